"""Lanes are episodes that are played side by side, so that one forward pass serves them all.

The two loops are here: whole episodes for ARS and evaluation, and rollouts for PPO. A kind of
environment only says how a lane is reset and stepped.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tuner.engine.kernels import bound, population
from tuner.engine.kernels.board import FACT_ROWS, LENGTHS, PLAYING, RETURNS, TERMINATED, TRUNCATED, Board
from tuner.engine.kernels.network import INPUTS, OUTPUTS, Network
from tuner.engine.kernels.player import NO_PLAYER, Player
from tuner.engine.kernels.vectors import LANES, aligned, padded
from tuner.envs.building import EndlessEpisode, episode_cap

# It gives the seed for a lane and the number of its episode. The two arguments broadcast.
ResetSeeds = Callable[[ArrayLike, ArrayLike], NDArray]
_SEEDS_AHEAD = 64  # episodes, since deriving one seed takes as long as deriving many


class Played(NamedTuple):
    """These are the results of whole episodes."""

    returns: NDArray  # float64 [policy, episode]
    lengths: NDArray  # float64 [policy, episode]
    sums: NDArray  # [2 × feature, episode], of the observations that were acted on, for the scaler
    infos: list[dict[str, Any]]  # of each episode's last step; compiled dynamics have none


class Episode(NamedTuple):
    """An episode that ended in a rollout."""

    total: float
    length: float
    is_success: Any  # from its last info, or else None


class Lanes:
    """Lanes play episodes of one environment side by side. Each kind of environment is a subclass.

    An instance serves either `play`, or `start` and `collect`. No lane's arithmetic depends on
    another's.
    """

    is_compiled = True

    def __init__(self, env: gym.Env, side_by_side: int) -> None:
        self.features = gym.spaces.flatdim(env.observation_space)
        self._action_size = int(np.prod(env.action_space.shape or ()))
        self._side_by_side = side_by_side
        self._episode_cap = episode_cap(env)
        self._count = 0  # of the lanes that are open
        self.infos: list[dict[str, Any]] = []

    # What each kind of environment has to say.

    def attach(self, board: Board, count: int) -> Board:
        """Get ready to play `count` lanes on a board. Compiled dynamics put themselves on it."""
        raise NotImplementedError

    def reset(self, first: int, seeds: NDArray) -> None:
        """Begin an episode in each lane from `first`, and put its observation on the board."""
        raise NotImplementedError

    def step(self) -> bool:
        """Step the lanes that play, unless a kernel has. Says whether an episode may have ended."""
        return True

    def write_masks(self, masks: NDArray) -> None:
        """Put the actions that each lane now allows into masks[lane, logit]. Only real lanes can."""
        raise NotImplementedError

    def fail(self, lane: int) -> None:
        """Raise the error that compiled dynamics met in a lane."""

    def watched(self) -> AbstractContextManager:
        """Give the context in which the environment's own code has to run."""
        return nullcontext()

    # The board, which both loops use.

    def open(self, count: int) -> None:
        """Make a board with room for `count` lanes."""
        width = padded(count, LANES)
        # The observations' sums lie below the facts, so that one call clears both, and one copies both.
        self._table = aligned(FACT_ROWS + 2 * self.features, width, dtype=float)
        board = Board(
            raw=aligned(self.features, width, dtype=float),
            actions=aligned(self._action_size, width),
            facts=self._table[:FACT_ROWS],
        )
        self.board = self.attach(board, count)
        self._sums = self._table[FACT_ROWS:]
        self._count = count

    # Whole episodes.

    def play(self, network: Network, policies: NDArray, scaler: NDArray, seeds: NDArray) -> Played:
        """Play one whole episode for each of seeds[policy, episode].

        Each row of `policies` is a flat vector of weights.
        """
        flat_seeds = seeds.ravel()
        episodes_per_policy = seeds.shape[1]
        batches = []
        infos = []
        with self.watched():
            for first in range(0, flat_seeds.size, self._side_by_side):
                end = min(first + self._side_by_side, flat_seeds.size)
                count = end - first
                if episodes_per_policy == 1:
                    lane_policies = policies[first:end]
                else:
                    lane_policies = policies[np.arange(first, end) // episodes_per_policy]
                self._play_batch(network, lane_policies, scaler, flat_seeds[first:end])
                batches.append(self._table[RETURNS:, :count].copy())
                infos += self.infos[:count]
        results = batches[0] if len(batches) == 1 else np.hstack(batches)
        returns = results[0].reshape(seeds.shape)
        lengths = results[1].reshape(seeds.shape)
        sums = results[2:]
        return Played(returns, lengths, sums, infos)

    def player(self, network: Network, parameters: int, episodes: int) -> Player:
        """Give the means for a kernel to play that many episodes without Python, or else NO_PLAYER."""
        return NO_PLAYER

    def _open_for_policies(self, network: Network, parameters: int, count: int) -> None:
        """Make a board for `count` lanes, with room for a policy in each."""
        self.open(count)
        width = self.board.facts.shape[1]
        widest_layer = int(network.layers[:, INPUTS : OUTPUTS + 1].max())
        self._weights = aligned(parameters, width)
        self._scratch = aligned(2 * widest_layer, width)

    def _play_batch(self, network: Network, policies: NDArray, scaler: NDArray, seeds: NDArray) -> None:
        """Play one episode in each lane, with a policy and a seed for each."""
        count = len(seeds)
        if count > self._count:
            self._open_for_policies(network, policies.shape[1], count)
        board = self.board
        facts = board.facts
        self._weights[:, :count] = policies.T
        self._table.fill(0)
        facts[PLAYING, :count] = 1
        self.reset(0, seeds)
        arguments = network, self._weights, scaler, board, self._sums, self._scratch
        play = bound(population.play, *arguments)

        if board.step:  # the kernel steps compiled dynamics itself, to the end of every episode
            error = play(*arguments)
            if error:
                self.fail(error - 1)
            if board.time_limit > self._episode_cap and facts[LENGTHS].max() > self._episode_cap:
                raise EndlessEpisode
            return

        for _ in range(self._episode_cap):
            play(*arguments)
            may_have_ended = self.step()
            if may_have_ended:
                facts[PLAYING] *= (facts[TERMINATED] + facts[TRUNCATED]) == 0
                if not facts[PLAYING].any():
                    return
        raise EndlessEpisode

    # Rollouts, in which a lane begins its next episode as soon as one ends.

    def start(self, count: int, reset_seeds: ResetSeeds) -> NDArray:
        """Begin an episode in each of `count` lanes, and give the observations [feature, lane]."""
        self.open(count)
        self._reset_seeds = reset_seeds
        self._episode_numbers = [0] * count
        lanes = np.arange(count)[:, None]
        self._seeds = np.array(reset_seeds(lanes, np.arange(_SEEDS_AHEAD)))
        self._last = np.zeros_like(self.board.raw)  # the observation that ended each lane's episode
        self.board.facts[PLAYING, :count] = 1
        with self.watched():
            self.reset(0, self._seeds[:, 0].copy())
        return self.board.raw

    def collect(self, kernel: Any, arguments: tuple, steps: int, masks: NDArray) -> list[Episode]:
        """Fill a rollout of `steps` steps, and give the episodes that ended in it.

        `kernel(*arguments, board, last, t)` records step t − 1, clears the board's TERMINATED and
        TRUNCATED, and chooses the actions of step t. last[feature, lane] is the observation that
        ended a lane's latest episode. `ppo_rollout.advance` is such a kernel.

        The kernel gives the next t, which is above `steps` once the rollout is full. If compiled
        dynamics failed in a lane, it gives −1 − lane.

        masks[t, lane, logit] gets the actions that step t allows, unless it is empty.
        """
        arguments = (*arguments, self.board, self._last)
        t = 0
        advance = bound(kernel, *arguments, t)
        facts = self.board.facts
        terminated = facts[TERMINATED, : self._count]
        truncated = facts[TRUNCATED, : self._count]
        episodes = []
        masked_steps = steps if masks.size else 0
        with self.watched():
            while True:
                if t < masked_steps:
                    self.write_masks(masks[t])
                t = advance(*arguments, t)
                if t < 0 or t > steps:
                    break
                may_have_ended = self.step()
                if may_have_ended:
                    ended_lanes = (terminated + truncated).nonzero()[0].tolist()
                    for lane in ended_lanes:
                        is_success = self.infos[lane].get("is_success") if self.infos else None
                        episodes.append(Episode(facts[RETURNS, lane], facts[LENGTHS, lane], is_success))
                        self._begin_next_episode(lane)
        if t < 0:
            self.fail(-t - 1)
        return episodes

    def _begin_next_episode(self, lane: int) -> None:
        self._last[:, lane] = self.board.raw[:, lane]
        self.board.facts[RETURNS:, lane] = 0  # the return and the length
        self._episode_numbers[lane] += 1
        episode = self._episode_numbers[lane]
        column = episode % _SEEDS_AHEAD
        if column == 0:
            self._seeds[lane] = self._reset_seeds(lane, episode + np.arange(_SEEDS_AHEAD))
        self.reset(lane, self._seeds[lane, column : column + 1])
