"""Giving each episode its seed, in every generator that the environment draws from."""

import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import gymnasium as gym

from tuner.envs.generators import GLOBALS, Exchange, exchanges, global_generators, seed_in_place, snapshot
from tuner.envs.old_gym import layers
from tuner.envs.own_generators import own_generators
from tuner.records.seeds import env_resets

OWN = "own"  # stands for all the generators that the environment made for itself
EVERY_GENERATOR = (*GLOBALS, OWN)


class RandomState:
    """A state of some generators that is held aside. Inside a `with` block, it is the one that they have."""

    def __init__(self, generators: Collection[str], env: gym.Env | None = None) -> None:
        self._globals = [generator for name, generator in global_generators().items() if name in generators]
        self._own: dict[str, Any] = {}
        self._innermost = None
        if env is not None and OWN in generators:
            self._own = own_generators(env)
            self._innermost = layers(env)[-1]
        self.exchanges: list[Exchange] = []
        for generator in (*self._globals, *self._own.values()):
            self.exchanges += exchanges(generator)

    def seed(self, seed: int) -> None:
        """Seed the generators, inside the block. Each own one gets a stream that follows from its name."""
        for generator in self._globals:
            seed_in_place(generator, seed % 2**32)
        for name, generator in self._own.items():
            seed_in_place(generator, zlib.crc32(f"{seed} {name}".encode(errors="replace")))
        if self._innermost is not None:  # in case its reset does not call super().reset(seed=seed)
            seed_in_place(self._innermost, seed)

    def __enter__(self) -> Self:
        for exchange in self.exchanges:
            exchange()
        return self

    def __exit__(self, *exception: object) -> None:
        for exchange in reversed(self.exchanges):  # backwards, since two names may lead to one state
            exchange()


class SeededGenerators(gym.Wrapper):
    """Gives each episode its own state of the generators, which neither the learner nor another episode disturbs."""

    def __init__(self, env: gym.Env, generators: Collection[str]) -> None:
        super().__init__(env)
        self._state = RandomState(generators, env)
        self._there = self._state.exchanges
        self._back = self._state.exchanges[::-1]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        with self._state:
            if seed is not None:
                self._state.seed(seed)
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        # This is `with self._state` written out, since that would cost half as much again.
        for exchange in self._there:
            exchange()
        try:
            return self.env.step(action)
        finally:
            for exchange in self._back:
                exchange()


class SeededResets(gym.Wrapper):
    """Gives each episode the seed that a scheme has for it, whatever seed the caller passes."""

    def __init__(self, env: gym.Env, scheme: str, seed: int, n_envs: int, index: int) -> None:
        super().__init__(env)
        self._seed_of = partial(env_resets, scheme, seed, n_envs, index)
        self._episode = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        episode_seed = int(self._seed_of(self._episode))
        self._episode += 1
        return self.env.reset(seed=episode_seed, options=options)


@contextmanager
def globals_used() -> Iterator[list[str]]:
    """Give a list that, after the block, names the global generators that it drew from or seeded."""
    generators = global_generators()
    before = {name: snapshot(generator) for name, generator in generators.items()}
    used: list[str] = []
    yield used
    for name, generator in generators.items():
        if snapshot(generator) != before[name]:
            used.append(name)
