"""Lanes on real instances of an environment. Kernels choose the actions, and Python steps each instance."""

from contextlib import AbstractContextManager

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tuner.engine.features import writer
from tuner.engine.kernels.board import LENGTHS, PLAYING, RETURNS, REWARDS, TERMINATED, TRUNCATED, Board
from tuner.engine.lanes import Lanes
from tuner.envs.instances import Instances


def action_type(space: gym.Space) -> np.dtype:
    """As SB3 sends it. It clips float32 actions to a Box's bounds, so a Box of integers gets floats too."""
    if isinstance(space, gym.spaces.Box):
        return np.result_type(np.float32, space.dtype)
    if isinstance(space, gym.spaces.MultiBinary | gym.spaces.MultiDiscrete):
        return np.dtype(np.float32 if isinstance(space, gym.spaces.MultiBinary) else np.int64)
    return np.dtype(space.dtype)


class RealLanes(Lanes):
    is_compiled = False

    def __init__(self, instances: Instances) -> None:
        env = instances.first()
        super().__init__(env, instances.side_by_side)
        self._instances, self._observations = instances, env.observation_space
        self._action_type = action_type(env.action_space)
        self._action_shape = (-1, *(env.action_space.shape or ()))

    def attach(self, board: Board, count: int) -> Board:
        self._envs = self._instances.take(count)
        self._writers = [writer(self._observations, board.raw[:, lane]) for lane in range(count)]
        self._returns, self._began, self._steps = [0.0] * count, [0] * count, 0
        self._rewards, self.infos = board.facts[REWARDS], [{}] * count
        return board

    def reset(self, first: int, seeds: NDArray) -> None:
        for lane, seed in enumerate(seeds.tolist(), first):
            self._writers[lane](self._envs[lane].reset(seed=seed)[0])
            self._returns[lane], self._began[lane] = 0.0, self._steps
        self._stepping: list | None = None

    def step(self) -> bool:
        """The one loop of the fast engine that steps real environments."""
        if self._stepping is None:
            playing = self.board.facts[PLAYING].nonzero()[0].tolist()
            self._stepping = [(lane, self._envs[lane].step, self._writers[lane]) for lane in playing]
        # A new array each time, since an environment may keep the action that it gets.
        rows = self.board.actions.T.astype(self._action_type, order="C").reshape(self._action_shape)
        rewards, returns = self._rewards, self._returns
        self._steps += 1
        for lane, step, write in self._stepping:
            observation, reward, terminated, truncated, info = step(rows[lane])
            write(observation)
            rewards[lane] = reward = float(reward)
            returns[lane] += reward
            if terminated or truncated:
                ending = bool(terminated), bool(truncated), returns[lane], self._steps - self._began[lane]
                self.board.facts[[TERMINATED, TRUNCATED, RETURNS, LENGTHS], lane] = ending
                self.infos[lane], self._stepping = dict(info), None
        return self._stepping is None

    def watched(self) -> AbstractContextManager:
        return self._instances.watched()
