"""These lanes play real instances of an environment."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from tuner.engine.features import writer
from tuner.engine.kernels.board import LENGTHS, PLAYING, RETURNS, REWARDS, TERMINATED, TRUNCATED, Board
from tuner.engine.lanes import Lanes
from tuner.envs.instances import Instances


def action_type(space: gym.Space) -> np.dtype:
    """Give the dtype in which SB3 sends an environment its actions."""
    if isinstance(space, gym.spaces.Box):
        # SB3 clips float32 actions to the bounds, so a Box of integers gets floats too.
        return np.result_type(np.float32, space.dtype)
    if isinstance(space, gym.spaces.MultiBinary):
        return np.dtype(np.float32)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return np.dtype(np.int64)
    return np.dtype(space.dtype)


class RealLanes(Lanes):
    """Real lanes have an instance each. Kernels choose the actions, and Python steps the instances."""

    is_compiled = False

    def __init__(self, instances: Instances) -> None:
        env = instances.first()
        super().__init__(env, instances.side_by_side)
        self._instances = instances
        self.steps_taken = 0  # by all lanes, to show a run's progress
        self._observation_space = env.observation_space
        self._action_type = action_type(env.action_space)
        self._actions_shape = (-1, *(env.action_space.shape or ()))

    def attach(self, board: Board, count: int) -> Board:
        self._envs = self._instances.take(count)
        self._writers = [writer(self._observation_space, board.raw[:, lane]) for lane in range(count)]
        self._rewards = board.facts[REWARDS]
        self._returns = [0.0] * count
        self._steps = 0
        self._began_at = [0] * count  # the value of `_steps` when each lane's episode began
        self.infos = [{}] * count
        self._mask_methods: dict[int, Callable[[], Any]] = {}  # by lane, for its present episode
        return board

    def reset(self, first: int, seeds: NDArray) -> None:
        for lane, seed in enumerate(seeds.tolist(), first):
            observation = self._envs[lane].reset(seed=seed)[0]
            self._writers[lane](observation)
            self._returns[lane] = 0.0
            self._began_at[lane] = self._steps
            self._mask_methods.pop(lane, None)  # the episode may have a new instance
        # Each lane that plays, with its `step` and its writer. None once an episode begins or ends.
        self._playing: list | None = None

    def step(self) -> bool:
        """Step the instances that play. This is the fast engine's one loop over real environments."""
        if self._playing is None:
            lanes = self.board.facts[PLAYING].nonzero()[0].tolist()
            self._playing = [(lane, self._envs[lane].step, self._writers[lane]) for lane in lanes]
        # A new array each time, since an environment may keep the action that it gets.
        actions = self.board.actions.T.astype(self._action_type, order="C")
        actions = actions.reshape(self._actions_shape)
        rewards = self._rewards
        returns = self._returns
        self._steps += 1
        self.steps_taken += len(self._playing)
        for lane, step, write in self._playing:
            observation, reward, terminated, truncated, info = step(actions[lane])
            write(observation)
            reward = float(reward)
            rewards[lane] = reward
            returns[lane] += reward
            if terminated or truncated:
                facts = self.board.facts
                facts[TERMINATED, lane] = bool(terminated)
                facts[TRUNCATED, lane] = bool(truncated)
                facts[RETURNS, lane] = returns[lane]
                facts[LENGTHS, lane] = self._steps - self._began_at[lane]
                self.infos[lane] = dict(info)
                self._playing = None
        return self._playing is None

    def write_masks(self, masks: NDArray) -> None:
        methods = self._mask_methods
        logits = masks.shape[1]
        for lane, env in enumerate(self._envs):
            if lane not in methods:
                methods[lane] = env.get_wrapper_attr("action_masks")
            masks[lane] = np.asarray(methods[lane]()).reshape(logits)

    def watched(self) -> AbstractContextManager:
        return self._instances.watched()
