"""Lanes on compiled dynamics. Each of their loops is one kernel, with the policy and the physics inside it."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import NDArray

from tuner.engine.bridge import unscaled
from tuner.engine.kernels import bound, dynamics, population, ppo_rollout
from tuner.engine.kernels.dynamics import STATE_ROWS, Dynamics
from tuner.engine.kernels.population import ARGMAX, CLIP, Network
from tuner.engine.kernels.ppo_rollout import Ongoing, new_step
from tuner.engine.kernels.scaler import Scaler
from tuner.engine.lanes import Collector, Played, ResetSeeds
from tuner.engine.real_lanes import RealLanes
from tuner.envs.instances import Instances
from tuner.records import Handling

MATCHED_POLICIES, MATCHED_STEPS = 24, 100
_OF_THE_EPISODE = ("state", "last_u", "steps_beyond_terminated", "spec", "render_mode", "_np_random", "_np_random_seed")
_COMPILED = {  # the kind, and the attribute that holds its one keyword argument
    classic_control.PendulumEnv: (dynamics.PENDULUM, "g"),
    classic_control.CartPoleEnv: (dynamics.CARTPOLE, "_sutton_barto_reward"),
    classic_control.AcrobotEnv: (dynamics.ACROBOT, ""),
    classic_control.MountainCarEnv: (dynamics.MOUNTAIN_CAR, "goal_velocity"),
    classic_control.Continuous_MountainCarEnv: (dynamics.CONTINUOUS_CAR, "goal_velocity"),
}


def compiled_dynamics(env: gym.Env) -> Dynamics | None:
    """Only for exactly one of Gymnasium's five classes, with a time limit and no wrapper that changes it."""
    limits = []
    while type(env) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        if isinstance(env, TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env  # type: ignore[attr-defined]
    if type(env) not in _COMPILED or not limits or env.render_mode == "human":
        return None
    kind, option = _COMPILED[type(env)]
    # A factory may have changed a mass, a list of torques or a method. A short match need not show that.
    stock = vars(type(env)())
    changed = {name for name, value in vars(env).items() if name not in stock or not _is_same(value, stock[name])}
    methods = [each for each in vars(type(env)).values() if inspect.isfunction(each)]
    is_patched = any(each.__code__.co_filename != inspect.getfile(type(env)) for each in methods)
    if is_patched or changed - {option, *_OF_THE_EPISODE}:
        return None
    return Dynamics(kind, float(getattr(env, option, 0)), int(min(limits)))


def _is_same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else a == b


def differs_from_compiled(env: gym.Env) -> bool:
    """Whether it looks like one of the five, and does not behave so. A constant of its class may have changed."""
    compiled = compiled_dynamics(env)
    if compiled is None:
        return False
    steps, features = min(compiled.time_limit, MATCHED_STEPS), gym.spaces.flatdim(env.observation_space)
    space: Any = env.action_space
    is_box = isinstance(space, gym.spaces.Box)
    outputs = 1 if is_box else int(space.n)
    bounds = np.array([space.low, space.high] if is_box else [[0], [0]], np.float32)
    layers = np.array([[0, features, outputs]], np.int64)
    network = Network(layers, max(features, outputs), True, False, CLIP if is_box else ARGMAX, bounds)
    # Linear policies with large weights swing the system up, so they also reach its limits and its goal.
    scale = 1 / np.minimum(env.observation_space.high, 1)  # type: ignore[attr-defined]
    drawn = np.random.default_rng(0).normal(size=(MATCHED_POLICIES, outputs, features + 1)) * [*scale, 0.1]
    policies = np.hstack([drawn[..., :-1].reshape(MATCHED_POLICIES, -1), drawn[..., -1]]).astype(np.float32)
    arguments = network, policies, unscaled(features), np.arange(MATCHED_POLICIES)[:, None]
    ours = CompiledLanes(compiled._replace(time_limit=steps), env.observation_space).play(*arguments)
    real = RealLanes(Instances(lambda index: TimeLimit(env, steps), Handling(format_1=True), 1)).play(*arguments)
    same = np.isclose(ours.returns, real.returns, rtol=1e-4).ravel()
    same &= np.isclose(ours.sums, real.sums, rtol=1e-3, atol=1e-4).all(axis=(0, 1))
    return same.mean() < 0.9  # rounding may flip one discrete action


class CompiledLanes:
    def __init__(self, env: Dynamics, observations: gym.Space) -> None:
        self._env, self._features = env, gym.spaces.flatdim(observations)
        self._play: Any = None

    def play(self, network: Network, policies: NDArray, scaler: Scaler, seeds: NDArray) -> Played:
        arguments = self._env, network, policies, scaler, seeds
        self._play = self._play or bound(population.play, *arguments)
        returns, lengths, sums = self._play(*arguments)
        return Played(returns, lengths, sums, infos=[])

    def start(self, count: int, reset_seeds: ResetSeeds) -> NDArray:
        self._reset_seeds = reset_seeds
        self._latest = new_step(np.zeros((self._features, count)))
        self._episodes = Ongoing(
            state=np.zeros((STATE_ROWS, count)),
            returns=np.zeros(count),
            lengths=np.zeros(count, np.int64),
            numbers=np.ones(count, np.int64),
        )
        ppo_rollout.start(self._env, self._episodes, reset_seeds(np.arange(count), 0), self._latest.raw)
        return self._latest.raw

    def collect(self, collector: Collector, noise: NDArray) -> tuple[float, int]:
        policy, rollout, normalizer, noise_steps, gamma = collector
        numbers = self._episodes.numbers
        steps = len(rollout.rewards) // len(numbers)
        # Enough for the case that every step ends an episode.
        coming = self._reset_seeds(np.arange(len(numbers))[:, None], numbers[:, None] + np.arange(steps))
        seeds = np.ascontiguousarray(coming)
        return ppo_rollout.collect(
            self._env, self._episodes, seeds, policy, rollout, normalizer, self._latest, noise, noise_steps, gamma
        )
