"""Lanes on the compiled forms of Gymnasium's five classic-control tasks."""

import inspect
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control
from gymnasium.wrappers import TimeLimit
from numpy.typing import NDArray

from tuner.engine.bridge import output_for, unscaled
from tuner.engine.kernels import classic, run
from tuner.engine.kernels.board import Board
from tuner.engine.kernels.dynamics import DRAWN, FRESH, OPTION, STATE_ROWS, classic_functions, context_of
from tuner.engine.kernels.generator import first_uniforms
from tuner.engine.kernels.network import Network
from tuner.engine.kernels.vectors import aligned
from tuner.engine.lanes import Lanes
from tuner.engine.real_lanes import RealLanes
from tuner.envs.building import time_limit
from tuner.envs.chain import is_stock_wrapper
from tuner.envs.generators import GLOBALS
from tuner.envs.instances import Instances
from tuner.records.handling import Handling

SIDE_BY_SIDE = 32  # so that a small network's weights stay in the first-level cache
MATCHED_POLICIES, MATCHED_STEPS = 24, 100
_OF_THE_EPISODE = ("state", "last_u", "steps_beyond_terminated", "spec", "render_mode", "_np_random", "_np_random_seed")
_COMPILED = {  # the physics, and the attribute that holds its one keyword argument
    classic_control.PendulumEnv: (classic.PENDULUM, "g"),
    classic_control.CartPoleEnv: (classic.CARTPOLE, "_sutton_barto_reward"),
    classic_control.AcrobotEnv: (classic.ACROBOT, ""),
    classic_control.MountainCarEnv: (classic.MOUNTAIN_CAR, "goal_velocity"),
    classic_control.Continuous_MountainCarEnv: (classic.CONTINUOUS_CAR, "goal_velocity"),
}


class Classic(NamedTuple):
    physics: classic.Physics
    option: float  # the one keyword argument that it has: g, sutton_barto_reward or goal_velocity
    time_limit: int


def classic_dynamics(env: gym.Env) -> Classic | None:
    """Only for exactly one of Gymnasium's five classes, with a time limit and no wrapper that changes it."""
    limit = time_limit(env, shortest=True)
    while is_stock_wrapper(env):
        env = env.env  # type: ignore[attr-defined]
    if type(env) not in _COMPILED or not limit or env.render_mode == "human":
        return None
    physics, option = _COMPILED[type(env)]
    # A factory may have changed a mass, a list of torques or a method. A short match need not show that.
    stock = vars(type(env)())
    changed = {name for name, value in vars(env).items() if name not in stock or not _is_same(value, stock[name])}
    methods = [each for each in vars(type(env)).values() if inspect.isfunction(each)]
    is_patched = any(each.__code__.co_filename != inspect.getfile(type(env)) for each in methods)
    if is_patched or changed - {option, *_OF_THE_EPISODE}:
        return None
    return Classic(physics, float(getattr(env, option, 0)), int(limit))


def _is_same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else a == b


def differs_from_compiled(env: gym.Env) -> bool:
    """Whether it looks like one of the five, and does not behave so. A constant of its class may have changed."""
    compiled = classic_dynamics(env)
    if compiled is None:
        return False
    steps, features = min(compiled.time_limit, MATCHED_STEPS), gym.spaces.flatdim(env.observation_space)
    outputs = gym.spaces.flatdim(env.action_space)
    network = Network(np.array([[0, features, outputs]], np.int64), True, False, *output_for(env.action_space))
    # Linear policies with large weights swing the system up, so they also reach its limits and its goal.
    scale = 1 / np.minimum(env.observation_space.high, 1)  # type: ignore[attr-defined]
    drawn = np.random.default_rng(0).normal(size=(MATCHED_POLICIES, outputs, features + 1)) * [*scale, 0.1]
    policies = np.hstack([drawn[..., :-1].reshape(MATCHED_POLICIES, -1), drawn[..., -1]]).astype(np.float32)
    arguments = network, policies, unscaled(features), np.arange(MATCHED_POLICIES)[:, None]
    ours = ClassicLanes(compiled._replace(time_limit=steps), env).play(*arguments)
    handling = Handling(generators=GLOBALS)  # so that a draw from one of these is no surprise
    real = RealLanes(Instances(lambda index: TimeLimit(env, steps), handling, 1)).play(*arguments)
    same = np.isclose(ours.returns, real.returns, rtol=1e-4).ravel()
    same &= np.isclose(ours.sums, real.sums, rtol=1e-3, atol=1e-4).all(axis=0)
    return same.mean() < 0.9  # rounding may flip one discrete action


class ClassicLanes(Lanes):
    def __init__(self, dynamics: Classic, env: gym.Env) -> None:
        super().__init__(env, SIDE_BY_SIDE)
        self._dynamics, self._pool = dynamics, np.zeros(8, np.int64)
        start, self._step = classic_functions(dynamics.physics)
        self._start = start.ctypes

    def attach(self, board: Board, count: int) -> Board:
        self.state = aligned(STATE_ROWS, board.facts.shape[1], dtype=float)
        self.state[OPTION] = self._dynamics.option
        self._context, self._drawn = context_of(board, self.state), self.state[DRAWN : FRESH + 1]
        limit = float(self._dynamics.time_limit)
        return board._replace(step=self._step.address, context=self._context.ctypes.data, time_limit=limit)

    def reset(self, first: int, seeds: NDArray) -> None:
        run(first_uniforms, seeds, self._drawn, first, self._pool)
        self._start(self.board.context)
