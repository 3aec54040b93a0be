"""Giving each episode its seed."""

from functools import partial
from typing import Any

import gymnasium as gym

from tuner.seeds import env_resets


class SeededResets(gym.Wrapper):
    """Gives each episode the seed that a scheme has for it, whatever seed the caller passes."""

    def __init__(self, env: gym.Env, scheme: str, seed: int, n_envs: int, index: int) -> None:
        super().__init__(env)
        self._seed_of = partial(env_resets, scheme, seed, n_envs, index)
        self._episode = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._episode += 1
        return self.env.reset(seed=int(self._seed_of(self._episode - 1)), options=options)
