"""The instances of an environment that a run plays on. Both engines and evaluation get theirs from here."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import gymnasium as gym

from tuner.envs.building import MakeEnv, build_env, home_modules
from tuner.envs.generators import GLOBALS
from tuner.envs.remote import open_remote
from tuner.envs.seeding import RandomState, SeededGenerators, globals_used
from tuner.envs.spaces import AsDeclared
from tuner.records.handling import Handling
from tuner.study_file.envs import EnvSpec
from tuner.usercode import modules

SIDE_BY_SIDE = 16  # more would not share a forward pass any better, and would crowd the cache
Purpose = Literal["training", "native training", "scoring", "testing"]


class MissedHabit(Exception):
    """A run has met a habit that the check missed. It starts again with a handling that allows for it."""

    def __init__(self, handling: Handling) -> None:
        self.handling = handling


class Instances:
    """The instances of one environment. They are made when first asked for, and closed together."""

    def __init__(self, make_env: Callable[[int], gym.Env], handling: Handling, side_by_side: int) -> None:
        self.handling = handling
        self.side_by_side = side_by_side  # how many episodes to play at once, where there is a choice
        self._make_env = make_env  # takes the instance's index
        self._open: list[gym.Env] = []
        self.folder = Path.cwd()  # that each instance is built in

    def ask(self, method: str) -> list[Any]:
        """Call a method on each open instance that has it, and return the answers."""
        return [env.get_wrapper_attr(method)() for env in self._open if env.has_wrapper_attr(method)]

    def first(self) -> gym.Env:
        return self.take(1)[0]

    def opened(self) -> list[gym.Env]:
        return list(self._open)

    def take(self, count: int) -> list[gym.Env]:
        """Return the first `count` instances, and open those that are not yet open."""
        while len(self._open) < count:
            os.chdir(self.folder)  # an earlier instance may have gone elsewhere
            self._open.append(self._make_env(len(self._open)))
        return self._open[:count]

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Raise MissedHabit if the block draws from a global generator that episodes do not seed.

        Nothing but the environment may draw in the block.
        """
        with globals_used() as used:
            yield
        if unseen := self.handling.unwatched(used):
            generators = (*self.handling.generators, *unseen)
            raise MissedHabit(replace(self.handling, generators=generators))

    def close(self) -> None:
        while self._open:
            close_quietly(self._open.pop())
        os.chdir(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def close_quietly(env: gym.Env) -> str | None:
    """Close an instance, and return the first line of its error if there is one.

    Such an error spoils no result, so the check mentions it once, and runs do not.
    """
    try:
        env.close()
    except Exception as error:  # such as that of cv2.destroyAllWindows with no screen
        return f"{type(error).__name__}: {error}".strip().splitlines()[0]
    return None


def open_instances(spec: EnvSpec, handling: Handling, purpose: Purpose = "training", seed: int = 0) -> Instances:
    """Prepare the instances of an environment, in the way that its handling and their purpose ask for.

    `seed` is the run's, which only native training needs.
    """
    folder = Path.cwd()

    def make_env(index: int) -> gym.Env:
        is_remote = handling.instances == "isolated" or (handling.instances == "one" and index > 0)
        if purpose == "native training":
            process_seed = seed + index if is_remote else None
            make = partial(_unseeded, spec, handling, index, process_seed)
        else:
            make = partial(new_instance, spec, handling)
        if is_remote:
            make = partial(open_remote, make, handling.generators)
        if spec.instances == "fresh":
            return NewEachEpisode(make, folder)
        return make()

    # A reported score comes from one instance, so it stays true even if the check missed something.
    in_order = handling.remembers or purpose == "testing"
    side_by_side = SIDE_BY_SIDE if handling.instances == "many" and not in_order else 1
    return Instances(make_env, handling, side_by_side)


def new_instance(spec: EnvSpec, handling: Handling, variety: int = 0) -> gym.Env:
    """Build an instance in this process, whose episodes follow their seeds."""
    env = _built(spec, handling, variety)
    if handling.generators:
        return SeededGenerators(env, handling.generators)
    return env


def _unseeded(spec: EnvSpec, handling: Handling, index: int, process_seed: int | None) -> gym.Env:
    """Build an instance that draws from the generators of its process, as in plain SB3.

    An instance that has a process to itself seeds those with `process_seed`.
    """
    env = _built(spec, handling, index, [name for name in GLOBALS if name != "entropy"])
    if process_seed is not None:
        RandomState(GLOBALS).seed(process_seed)
    return env


def _built(spec: EnvSpec, handling: Handling, variety: int, generators: Collection[str] = GLOBALS) -> gym.Env:
    """Build an instance while the global generators are seeded with `variety`.

    With variety 0, the constructor finds them as the first one in a script would.
    """
    homes = home_modules(spec)
    for name in homes:
        modules.enter_folder_of(name)
    with RandomState(generators) as state:
        state.seed(variety)
        if variety == 0:
            for name in homes:
                modules.resume_generators_of(name)
        env = build_env(spec)
    return AsDeclared(env) if handling.cast_observations else env


class NewEachEpisode(gym.Wrapper):
    """Plays each seeded episode on a new instance."""

    def __init__(self, make_env: MakeEnv, folder: Path) -> None:
        super().__init__(make_env())
        self._make_env = make_env
        self._folder = folder
        self._is_used = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._is_used and seed is not None:
            close_quietly(self.env)
            os.chdir(self._folder)
            self.env = self._make_env()
        self._is_used = True
        return self.env.reset(seed=seed, options=options)
