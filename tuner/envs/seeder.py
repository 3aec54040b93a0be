"""Independent seeds and seeded environments, for people with a training script of their own."""

import copy
import math
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.envs.building import MakeEnv, build_env
from tuner.records.seeds import STREAM_LENGTH, derive
from tuner.study_file.envs import EnvSpec


class Seeder:
    """Hands out seeds that follow from one root seed, and never the same one twice."""

    def __init__(self, seed: int) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"the seed must be a whole number from 0, not {seed!r}")
        self._root = int(seed)
        self._used = 0

    def seeds(self, *shape: int) -> Any:
        """Return nested lists of seeds in that shape, or one seed.

        They are Python ints below 2**31, as SB3 needs.
        """
        indices = self._take(math.prod(shape)).reshape(shape)
        return derive(self._root, "seeder", indices).tolist()

    def env_factories(self, env: str | MakeEnv, n: int) -> list[MakeEnv]:
        """Return `n` functions without arguments, as vector environments take them.

        `env` is an id, module:id or module:Class, or a function that makes the environment. Each factory's
        environment has its own action-space stream, and its own seed for a first reset that gives none.
        """
        make = partial(build_env, EnvSpec(id=env)) if isinstance(env, str) else env
        taken = self._take(n)
        reset_seeds = derive(self._root, "seeder", taken).tolist()
        action_seeds = derive(self._root, "action spaces", taken).tolist()
        pairs = zip(reset_seeds, action_seeds, strict=True)
        return [partial(_SeededOnce, make, reset_seed, action_seed) for reset_seed, action_seed in pairs]

    def _take(self, count: int) -> np.ndarray:
        if not 0 <= count <= STREAM_LENGTH - self._used:
            raise ValueError(f"a Seeder has {STREAM_LENGTH:,} seeds, so it cannot give {count:,} more")
        self._used += count
        return np.arange(self._used - count, self._used)


class _SeededOnce(gym.Wrapper):
    """Gives the first reset a seed, unless its caller does."""

    def __init__(self, make_env: MakeEnv, seed: int, action_seed: int) -> None:
        super().__init__(make_env())
        self._seed: int | None = seed
        self.action_space = copy.deepcopy(self.env.action_space)  # instances may share their class's space
        self.action_space.seed(action_seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is None:
            seed = self._seed
        self._seed = None
        return self.env.reset(seed=seed, options=options)
