"""Playing many deterministic policies at once: on compiled dynamics, or in lockstep on real environments."""

from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.training import bridge
from tuner.training.envs import EndlessEpisode, MakeEnv, episode_cap
from tuner.training.evaluation import Episodes
from tuner.training.kernels import bound, population
from tuner.training.kernels.scaler import Scaler
from tuner.training.kernels.vectors import WIDTH

MAX_ENVS = 16  # more would not share the forward pass any better, and would crowd the cache


class Played(NamedTuple):
    returns: NDArray  # [policy, episode]
    lengths: NDArray
    sums: NDArray  # of the observations that were acted on, for the normaliser
    infos: list[dict[str, Any]]  # of each episode's last step; compiled dynamics have none


class Player:
    def __init__(self, model: BaseAlgorithm, make_env: MakeEnv, real: bool = False) -> None:
        self._network, self._make_env = bridge.actor_network(model.policy), make_env
        self._envs = [make_env()]
        self._kernel: Any = None
        self._dynamics = None if real else bridge.compiled_dynamics(self._envs[0])

    def play(self, policies: NDArray, scaler: Scaler, seeds: NDArray) -> Played:
        """One episode for each of seeds[policy, episode]. `policies` are flat weight vectors."""
        if self._dynamics:
            arguments = self._dynamics, self._network, policies, scaler, seeds
            self._kernel = self._kernel or bound(population.play, *arguments)
            returns, lengths, sums = self._kernel(*arguments)
            return Played(returns, lengths, sums, infos=[])
        owners, batches = np.arange(seeds.size) // seeds.shape[1], []
        for first in range(0, seeds.size, MAX_ENVS):
            lanes = slice(first, first + MAX_ENVS)
            batches.append(self._lockstep(policies[owners[lanes]], scaler, seeds.ravel()[lanes].tolist()))
        returns, lengths, sums = (np.concatenate([each[i] for each in batches], axis=-1) for i in range(3))
        infos = [info for batch in batches for info in batch.infos]
        return Played(returns.reshape(seeds.shape), lengths.reshape(seeds.shape), sums, infos)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _lockstep(self, policies: NDArray, scaler: Scaler, seeds: list[int]) -> Played:
        n, network, first = len(seeds), self._network, self._envs[0]
        self._envs += [self._make_env() for _ in range(n - len(self._envs))]
        padded = n + -n % WIDTH
        raw, slots = observation_table(first.observation_space, padded)
        for env, slot, seed in zip(self._envs, slots, seeds, strict=False):
            slot[...] = env.reset(seed=seed)[0]
        x, y = np.empty((2, network.width, padded), np.float32)
        sums, playing = np.zeros((2, len(raw), padded)), np.arange(padded) < n
        actions, space = np.empty((network.bounds.shape[1], padded), np.float32), first.action_space
        weights = np.zeros((policies.shape[1], padded), np.float32)
        weights[:, :n] = policies.T
        arguments = network, weights, scaler, raw, playing, sums, x, y, actions
        act = self._kernel = self._kernel or bound(population.act, *arguments)
        returns, lengths, infos = [0.0] * n, np.zeros(n, np.int64), [{}] * n  # type: ignore[var-annotated]
        lanes = [(lane, self._envs[lane].step, slots[lane]) for lane in range(n)]
        for length in range(1, episode_cap(first) + 1):
            act(*arguments)
            chosen = bridge.env_actions(actions, space)
            for lane, step, slot in lanes:
                slot[...], reward, terminated, truncated, info = step(chosen[lane])
                returns[lane] += float(reward)
                if terminated or truncated:
                    playing[lane], lengths[lane], infos[lane] = False, length, dict(info)
                    lanes = [each for each in lanes if each[0] != lane]
            if not lanes:
                return Played(np.array(returns), lengths, sums[..., :n].copy(), infos)
        raise EndlessEpisode


def observation_table(space: gym.Space, lanes: int) -> tuple[NDArray, list[NDArray]]:
    """An array [feature, lane], and for each lane a view of it in the shape of an observation."""
    shaped = np.zeros((*space.shape, lanes))  # type: ignore[misc]
    return shaped.reshape(-1, lanes), [shaped[..., lane] for lane in range(lanes)]


def evaluate_fast(model: BaseAlgorithm, make_env: MakeEnv, seeds: list[int], real: bool) -> Episodes:
    """Like `evaluate`. No lane's arithmetic depends on another, so MAX_ENVS does not change the returns."""
    with closing(Player(model, make_env, real)) as player:
        weights = bridge.flat_weights(model.policy)
        played = player.play(weights[None], bridge.observation_scaler(model), np.array([seeds]))
    return Episodes(seeds, played.returns[0], played.lengths[0], played.infos)
