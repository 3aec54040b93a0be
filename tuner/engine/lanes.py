"""Lanes: episodes that are played side by side, so that one forward pass serves them all.

The two loops are here: whole episodes for ARS and evaluation, and rollouts for PPO. A kind of environment only says
how a lane is reset and stepped.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tuner.engine.kernels import bound, population, ppo_rollout
from tuner.engine.kernels.board import FACTS, LENGTHS, PLAYING, RETURNS, TERMINATED, TRUNCATED, Board
from tuner.engine.kernels.network import Network
from tuner.engine.kernels.vectors import LANES, aligned, padded
from tuner.envs.building import EndlessEpisode, episode_cap

ResetSeeds = Callable[[ArrayLike, ArrayLike], NDArray]  # of a lane and the number of its episode; they broadcast
_SEEDS_AHEAD = 64  # episodes, since deriving one seed takes as long as deriving many


class Played(NamedTuple):
    returns: NDArray  # [policy, episode]
    lengths: NDArray  # likewise, and float64 too
    sums: NDArray  # [2 × feature, episode], of the observations that were acted on, for the normaliser
    infos: list[dict[str, Any]]  # of each episode's last step; compiled dynamics have none


class Lanes:
    """An instance serves either `play`, or `start` and `collect`. No lane's arithmetic depends on another's."""

    is_compiled = True

    def __init__(self, env: gym.Env, side_by_side: int) -> None:
        self.features = gym.spaces.flatdim(env.observation_space)
        self._outputs = int(np.prod(env.action_space.shape or ()))
        self._side_by_side, self._cap = side_by_side, episode_cap(env)
        self._count = 0  # of the lanes that are open
        self.infos: list[dict[str, Any]] = []

    # What each kind of environment has to say.

    def attach(self, board: Board, count: int) -> Board:
        """Get ready to play that many lanes on this board. Compiled dynamics put themselves on it."""
        raise NotImplementedError

    def reset(self, first: int, seeds: NDArray) -> None:
        """Begin an episode in each lane from `first`, and put its observation on the board."""
        raise NotImplementedError

    def step(self) -> bool:
        """Step the lanes that play, unless a kernel has. Says whether an episode may have ended."""
        return True

    def fail(self, lane: int) -> None:
        """Raise the error that compiled dynamics met in that lane."""

    def watched(self) -> AbstractContextManager:
        return nullcontext()

    # The loops.

    def play(self, network: Network, policies: NDArray, scaler: NDArray, seeds: NDArray) -> Played:
        """One whole episode for each of seeds[policy, episode]. `policies` are flat weight vectors."""
        flat, most, episodes = seeds.ravel(), self._side_by_side, seeds.shape[1]
        batches, infos = [], []
        with self.watched():
            for first in range(0, flat.size, most):
                end = min(first + most, flat.size)
                own = policies[first:end] if episodes == 1 else policies[np.arange(first, end) // episodes]
                self._play_batch(network, own, scaler, flat[first:end])
                batches.append(self._table[RETURNS:, : end - first].copy())
                infos += self.infos[: end - first]
        results = batches[0] if len(batches) == 1 else np.hstack(batches)
        return Played(results[0].reshape(seeds.shape), results[1].reshape(seeds.shape), results[2:], infos)

    def start(self, count: int, reset_seeds: ResetSeeds) -> NDArray:
        """Begin an episode in each of `count` lanes, and give the observations [feature, lane]."""
        self.open(count)
        self._reset_seeds, self._numbers = reset_seeds, [0] * count
        self._seeds = np.array(reset_seeds(np.arange(count)[:, None], np.arange(_SEEDS_AHEAD)))
        self._last = np.zeros_like(self.board.raw)
        self.board.facts[PLAYING, :count] = 1
        with self.watched():
            self.reset(0, self._seeds[:, 0].copy())
        return self.board.raw

    def collect(self, arguments: tuple, steps: int) -> tuple[float, int]:
        """Fill a rollout, by the first `arguments` of `advance`. Gives the sum and number of the episodes' returns."""
        arguments, t, finished = (*arguments, self.board, self._last), 0, list[float]()
        advance, facts = bound(ppo_rollout.advance, *arguments, t), self.board.facts
        terminated, truncated = facts[TERMINATED, : self._count], facts[TRUNCATED, : self._count]
        with self.watched():
            while 0 <= (t := advance(*arguments, t)) <= steps:  # below, the dynamics failed; above, it is full
                may_have_ended = self.step()
                if may_have_ended:
                    for lane in (terminated + truncated).nonzero()[0].tolist():
                        finished.append(facts[RETURNS, lane])
                        self._begin_next(lane)
        if t < 0:
            self.fail(-t - 1)
        return float(sum(finished)), len(finished)

    def _begin_next(self, lane: int) -> None:
        self._last[:, lane] = self.board.raw[:, lane]
        self.board.facts[RETURNS:, lane] = 0
        self._numbers[lane] += 1
        if (ahead := self._numbers[lane] % _SEEDS_AHEAD) == 0:
            self._seeds[lane] = self._reset_seeds(lane, self._numbers[lane] + np.arange(_SEEDS_AHEAD))
        self.reset(lane, self._seeds[lane, ahead : ahead + 1])

    def open(self, count: int) -> None:
        """The observations' sums lie below the board's facts, so that one call clears both, and one copies both."""
        lanes = padded(count, LANES)
        self._table = aligned(FACTS + 2 * self.features, lanes, dtype=float)
        board = Board(aligned(self.features, lanes, dtype=float), aligned(self._outputs, lanes), self._table[:FACTS])
        self.board, self._sums, self._count = self.attach(board, count), self._table[FACTS:], count

    def _play_batch(self, network: Network, policies: NDArray, scaler: NDArray, seeds: NDArray) -> None:
        count = len(seeds)
        if count > self._count:
            self.open(count)
            lanes, widest = self.board.facts.shape[1], int(network.layers[:, 1:].max())
            self._weights, self._scratch = aligned(policies.shape[1], lanes), aligned(2 * widest, lanes)
        board, facts = self.board, self.board.facts
        self._weights[:, :count] = policies.T
        self._table.fill(0)
        facts[PLAYING, :count] = 1
        self.reset(0, seeds)
        arguments = network, self._weights, scaler, board, self._sums, self._scratch
        play = bound(population.play, *arguments)
        if board.step:
            if error := play(*arguments):
                self.fail(error - 1)
            if board.time_limit > self._cap and facts[LENGTHS].max() > self._cap:
                raise EndlessEpisode
            return
        for _ in range(self._cap):
            play(*arguments)
            if self.step():
                facts[PLAYING] *= facts[TERMINATED] + facts[TRUNCATED] == 0
                if not facts[PLAYING].any():
                    return
        raise EndlessEpisode
