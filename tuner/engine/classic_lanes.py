"""These lanes play the compiled forms of Gymnasium's five classic-control tasks."""

import inspect
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control
from numpy.typing import NDArray

from tuner.engine.kernels import bound_address, classic, population, run
from tuner.engine.kernels.board import Board
from tuner.engine.kernels.dynamics import DRAWN, FRESH, OPTION, STATE_ROWS, classic_functions, context_of
from tuner.engine.kernels.generator import POOL_SIZE, first_uniforms
from tuner.engine.kernels.network import Network
from tuner.engine.kernels.player import NO_PLAYER, Player
from tuner.engine.kernels.vectors import aligned
from tuner.engine.lanes import Lanes
from tuner.envs.building import time_limit
from tuner.envs.chain import is_stock_wrapper

SIDE_BY_SIDE = 32  # so that a small network's weights stay in the first-level cache

# Each class's physics, and the attribute that holds its one keyword argument.
_COMPILED = {
    classic_control.PendulumEnv: (classic.PENDULUM, "g"),
    classic_control.CartPoleEnv: (classic.CARTPOLE, "_sutton_barto_reward"),
    classic_control.AcrobotEnv: (classic.ACROBOT, ""),
    classic_control.MountainCarEnv: (classic.MOUNTAIN_CAR, "goal_velocity"),
    classic_control.Continuous_MountainCarEnv: (classic.CONTINUOUS_CAR, "goal_velocity"),
}
# These may differ from a new instance's, since they do not change the physics.
_HARMLESS_ATTRIBUTES = (
    "state",
    "last_u",
    "steps_beyond_terminated",
    "spec",
    "render_mode",
    "_np_random",
    "_np_random_seed",
)


class ClassicDynamics(NamedTuple):
    """Classic dynamics are all that compiled code needs to stand in for one of the five tasks."""

    physics: classic.Physics
    option: float  # the task's one keyword argument: g, sutton_barto_reward or goal_velocity
    time_limit: int


def classic_dynamics(env: gym.Env) -> ClassicDynamics | None:
    """Give the compiled dynamics that can stand in for an environment, if there are any.

    It must be exactly one of Gymnasium's five classes, with a time limit and no wrapper that
    changes it.
    """
    limit = time_limit(env, shortest=True)
    while is_stock_wrapper(env):
        env = env.env  # type: ignore[attr-defined]
    if type(env) not in _COMPILED or not limit or env.render_mode == "human":
        return None
    physics, option_name = _COMPILED[type(env)]
    # A factory may have changed a mass, a list of torques or a method. A short match need not show that.
    changed = _changed_attributes(env) - {option_name, *_HARMLESS_ATTRIBUTES}
    if changed or _has_patched_method(type(env)):
        return None
    option = float(getattr(env, option_name, 0))
    return ClassicDynamics(physics, option, int(limit))


def _changed_attributes(env: gym.Env) -> set[str]:
    """Name the attributes in which an environment differs from a new instance of its class."""
    stock = vars(type(env)())
    changed = set()
    for name, value in vars(env).items():
        if name not in stock or not _is_same(value, stock[name]):
            changed.add(name)
    return changed


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return a == b


def _has_patched_method(env_class: type) -> bool:
    """Say whether a class has a method that was written in another file."""
    class_file = inspect.getfile(env_class)
    methods = filter(inspect.isfunction, vars(env_class).values())
    return any(method.__code__.co_filename != class_file for method in methods)


class ClassicLanes(Lanes):
    """Classic lanes are both reset and stepped in compiled code."""

    def __init__(self, dynamics: ClassicDynamics, env: gym.Env) -> None:
        super().__init__(env, SIDE_BY_SIDE)
        self._dynamics = dynamics
        self._pool = np.zeros(POOL_SIZE, np.int64)
        self._start, self._step = classic_functions(dynamics.physics)

    def attach(self, board: Board, count: int) -> Board:
        self.state = aligned(STATE_ROWS, board.facts.shape[1], dtype=float)
        self.state[OPTION] = self._dynamics.option
        self._drawn = self.state[DRAWN : FRESH + 1]
        self._context = context_of(board, self.state)
        return board._replace(
            step=self._step.address,
            context=self._context.ctypes.data,
            time_limit=float(self._dynamics.time_limit),
        )

    def reset(self, first: int, seeds: NDArray) -> None:
        run(first_uniforms, seeds, self._drawn, first, self._pool)
        self._start.ctypes(self.board.context)

    def player(self, network: Network, parameters: int, episodes: int) -> Player:
        if episodes > SIDE_BY_SIDE:
            return NO_PLAYER
        self._open_for_policies(network, parameters, episodes)
        no_scaler = np.empty((0, 0))
        no_seeds = np.empty(0, np.int64)
        play = bound_address(population.play, network, self._weights, no_scaler, self.board, self._sums, self._scratch)
        return Player(
            board=self.board,
            weights=self._weights,
            sums=self._sums,
            scratch=self._scratch,
            drawn=self._drawn,
            pool=self._pool,
            table=self._table.reshape(-1),
            play=play,
            first_uniforms=bound_address(first_uniforms, no_seeds, self._drawn, 0, self._pool),
            start=self._start.address,
        )
