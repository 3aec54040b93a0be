"""Lanes on real instances of an environment. Kernels choose the actions, and Python steps each instance."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tuner.engine.kernels import bound, population, ppo_rollout
from tuner.engine.kernels.population import Network
from tuner.engine.kernels.ppo_rollout import new_step
from tuner.engine.kernels.scaler import Scaler
from tuner.engine.kernels.vectors import WIDTH
from tuner.engine.lanes import Collector, Played, ResetSeeds
from tuner.envs.building import EndlessEpisode, episode_cap
from tuner.envs.instances import Instances

OnEnd = Callable[[int, bool, bool, dict[str, Any]], None]  # takes the lane, terminated, truncated and the info


class RealLanes:
    """No lane's arithmetic depends on another, so the number of lanes does not change an episode."""

    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        env = instances.first()
        self._observations, self._actions, self._cap = env.observation_space, env.action_space, episode_cap(env)
        # SB3 clips float32 actions to a Box's bounds, so it sends floats to a Box of integers too.
        as_sb3 = isinstance(self._actions, gym.spaces.Box) and not instances.handling.format_1
        self._action_type = np.result_type(np.float32, self._actions.dtype) if as_sb3 else self._actions.dtype
        self._act: Any = None
        self._record: Any = None
        self._stepping: list[tuple[int, Callable, NDArray]] = []  # each playing lane, its `step`, and its slot
        self._returns: list[float] = []  # so far, by lane

    def play(self, network: Network, policies: NDArray, scaler: Scaler, seeds: NDArray) -> Played:
        owners = np.arange(seeds.size) // seeds.shape[1]
        most, batches = self._instances.side_by_side, []
        with self._instances.watched():
            for first in range(0, seeds.size, most):
                chosen = slice(first, first + most)
                batches.append(
                    self._play_batch(network, policies[owners[chosen]], scaler, seeds.ravel()[chosen].tolist())
                )
        return Played(
            returns=np.concatenate([batch.returns for batch in batches]).reshape(seeds.shape),
            lengths=np.concatenate([batch.lengths for batch in batches]).reshape(seeds.shape),
            sums=np.concatenate([batch.sums for batch in batches], axis=-1),
            infos=[info for batch in batches for info in batch.infos],
        )

    def start(self, count: int, reset_seeds: ResetSeeds) -> NDArray:
        self._reset_seeds = reset_seeds
        self._episode_numbers = [0] * count
        with self._instances.watched():
            self._begin(reset_seeds(np.arange(count), 0).tolist(), columns=count)
        return self._latest.raw

    def collect(self, collector: Collector, noise: NDArray) -> tuple[float, int]:
        policy, rollout, normalizer, noise_steps, gamma = collector
        latest, finished = self._latest, list[float]()
        act = self._act = self._act or bound(ppo_rollout.act, policy, rollout, 0, noise[0])
        record = self._record = self._record or bound(ppo_rollout.record, policy, rollout, 0, normalizer, latest, gamma)

        def begin_next(lane: int, terminated: bool, truncated: bool, info: dict[str, Any]) -> None:
            finished.append(self._returns[lane])
            latest.terminated[lane], latest.truncated[lane] = terminated, truncated
            latest.last[:, lane] = latest.raw[:, lane]
            self._episode_numbers[lane] += 1
            self._reset(lane, int(self._reset_seeds(lane, self._episode_numbers[lane])))

        with self._instances.watched():
            for t in range(len(rollout.rewards) // len(self._envs)):
                before = len(finished)
                self._step(act(policy, rollout, t, noise[t // noise_steps]), begin_next)
                record(policy, rollout, t, normalizer, latest, gamma)
                if len(finished) > before:
                    latest.terminated[:] = latest.truncated[:] = False
        return sum(finished), len(finished)

    def _play_batch(self, network: Network, policies: NDArray, scaler: Scaler, seeds: list[int]) -> Played:
        """One policy and one seed for each lane. The kernel needs whole vectors, so some columns stay idle."""
        count = len(seeds)
        columns = count + -count % WIDTH
        self._begin(seeds, columns)
        raw = self._latest.raw
        weights = np.zeros((policies.shape[1], columns), np.float32)
        weights[:, :count] = policies.T
        playing = np.arange(columns) < count
        sums = np.zeros((2, len(raw), columns))
        x, y = np.empty((2, network.width, columns), np.float32)
        actions = np.empty((network.bounds.shape[1], columns), np.float32)
        arguments = network, weights, scaler, raw, playing, sums, x, y, actions
        act = self._act = self._act or bound(population.act, *arguments)
        lengths = np.zeros(count, np.int64)
        infos: list[dict[str, Any]] = [{}] * count

        def retire(lane: int, terminated: bool, truncated: bool, info: dict[str, Any]) -> None:
            playing[lane], lengths[lane], infos[lane] = False, length, dict(info)
            self._stepping = [each for each in self._stepping if each[0] != lane]

        length = 0
        while self._stepping:
            length += 1
            if length > self._cap:
                raise EndlessEpisode
            act(*arguments)
            self._step(actions, retire)
        return Played(np.array(self._returns), lengths, sums[..., :count].copy(), infos)

    def _begin(self, seeds: list[int], columns: int) -> None:
        self._envs = self._instances.take(len(seeds))
        shaped = np.zeros((*self._observations.shape, columns))  # type: ignore[misc]
        self._latest = new_step(shaped.reshape(-1, columns))
        self._slots = [shaped[..., lane] for lane in range(len(seeds))]  # views, each in an observation's shape
        self._stepping = [(lane, env.step, self._slots[lane]) for lane, env in enumerate(self._envs)]
        self._returns = [0.0] * len(seeds)
        for lane, seed in enumerate(seeds):
            self._reset(lane, seed)

    def _reset(self, lane: int, seed: int) -> None:
        self._slots[lane][...] = self._envs[lane].reset(seed=seed)[0]
        self._returns[lane] = 0.0

    def _step(self, actions: NDArray, on_end: OnEnd) -> None:
        """The one loop of the fast engine that steps real environments. `actions` is [action, lane]."""
        # A new array each time, since an environment may keep the action that it gets.
        rows = actions.T.astype(self._action_type, order="C").reshape(-1, *self._actions.shape or ())
        rewards, returns = self._latest.rewards, self._returns
        for lane, step, slot in self._stepping:
            slot[...], reward, terminated, truncated, info = step(rows[lane])
            rewards[lane] = reward = float(reward)
            returns[lane] += reward
            if terminated or truncated:
                on_end(lane, terminated, truncated, info)
