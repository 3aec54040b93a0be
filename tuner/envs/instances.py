"""The instances of an environment that a run plays on. Both engines and evaluation get theirs from here."""

from functools import partial
from typing import Any, Self

import gymnasium as gym

from tuner.envs.building import MakeEnv, build_env
from tuner.records import Handling
from tuner.study_file.model import EnvSpec

SIDE_BY_SIDE = 16  # more would not share a forward pass any better, and would crowd the cache


class Instances:
    """They are made when they are first asked for, and closed together."""

    def __init__(self, make_env: MakeEnv, side_by_side: int = SIDE_BY_SIDE) -> None:
        self.side_by_side = side_by_side  # how many episodes to play at once, where there is a choice
        self._make_env = make_env
        self._open: list[gym.Env] = []

    def first(self) -> gym.Env:
        return self.take(1)[0]

    def take(self, count: int) -> list[gym.Env]:
        while len(self._open) < count:
            self._open.append(self._make_env())
        return self._open[:count]

    def close(self) -> None:
        while self._open:
            self._open.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_instances(spec: EnvSpec, handling: Handling) -> Instances:
    """Each way to handle a real environment is one case here."""
    make_env = partial(build_env, spec)
    match handling.instances:
        case "many":
            return Instances(make_env)
        case "fresh":
            return Instances(partial(_FreshEachEpisode, make_env))


class _FreshEachEpisode(gym.Wrapper):
    """Plays each seeded episode on a new instance."""

    def __init__(self, make_env: MakeEnv) -> None:
        super().__init__(make_env())
        self._make_env, self._used = make_env, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._used and seed is not None:
            self.env.close()
            self.env = self._make_env()
        self._used = True
        return self.env.reset(seed=seed, options=options)
