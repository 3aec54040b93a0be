"""Lanes on compiled dynamics. Each of their loops is one kernel, with the policy and the physics inside it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from numpy.typing import NDArray

from tuner.engine.kernels import bound, dynamics, population, ppo_rollout
from tuner.engine.kernels.dynamics import STATE_ROWS, Dynamics
from tuner.engine.kernels.population import Network
from tuner.engine.kernels.ppo_rollout import Ongoing, new_step
from tuner.engine.kernels.scaler import Scaler
from tuner.engine.lanes import Collector, Played, ResetSeeds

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
    # A factory function may have changed a mass or a length after construction.
    stock = vars(type(env)())
    changed = {name for name, value in vars(env).items() if np.isscalar(value) and value != stock.get(name)}
    if changed - {option, "render_mode"}:
        return None
    return Dynamics(kind, float(getattr(env, option, 0)), int(min(limits)))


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
