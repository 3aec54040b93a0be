"""Finding the values that an instance carries from one episode to the next, and whether they shape its episodes.

A counter can take thousands of steps to show in the rewards. So each value that has moved is set far ahead, and an
episode is played again. A counter that is only for logging leaves that episode as it was.
"""

import copy
import io
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import cycle, islice
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tuner.envs.old_gym import layers
from tuner.envs.own_generators import is_the_users, packages_of

# Each is just below a round number, at which a count that goes in stages moves on.
FAR_AHEAD = (598, 9_998, 119_998, 99_999_998)
MOST_VALUES = 20_000
MOST_ITEMS = 1000  # of a list or an array that counts as one value
DEEPEST = 4  # attributes below the environment
MOST_TOLD_APART = 4  # values that are also tried one by one


class Place(NamedTuple):
    """Somewhere that an instance holds a value, and the value that was there."""

    name: str  # such as `course.level`
    held: Any
    value: Any  # a copy of what was held
    put: Callable[[Any], None]
    is_shared: bool  # whether a class or a module holds it, and so all instances of a process


class Carried(NamedTuple):
    """The names of the values that shape later episodes."""

    names: list[str]
    is_shared: bool


def places(env: gym.Env) -> dict[str, Place]:
    """Find the numbers, short lists and small arrays of an environment, its wrappers and their objects."""
    packages = packages_of(env)
    *wrappers, innermost = layers(env)
    seen = {id(layer): layer for layer in (*wrappers, innermost)}  # kept alive, so that no id is reused
    waiting = deque([("", innermost, False)])
    for wrapper in wrappers:
        waiting.append((f"{type(wrapper).__name__}.", wrapper, False))

    found: dict[str, Place] = {}
    while waiting and len(found) < MOST_VALUES:
        way, holder, is_shared = waiting.popleft()
        is_shared = is_shared or isinstance(holder, type | ModuleType)
        for field, value, put in _fields(holder, packages):
            name = way + field
            if _is_plain(value):
                found.setdefault(name, Place(name, value, copy.copy(value), put, is_shared))
            elif id(value) not in seen and way.count(".") < DEEPEST and _may_hold_state(value, packages):
                seen[id(value)] = value
                waiting.append((f"{name}.", value, is_shared))
    return found


def moved(before: dict[str, Place], after: dict[str, Place]) -> list[Place]:
    """List the places that differ between two moments that follow the very same episode."""
    differing = []
    for name, place in after.items():
        if name in before and not _is_same(before[name].value, place.value):
            differing.append(place)
    return differing


def shaping(candidates: list[Place], play: Callable[[], Any], reference: Any) -> Carried | None:
    """Find the candidates that make `play` differ from `reference` when they are set far ahead.

    The instance is of no use afterwards.
    """
    if not candidates:
        return None

    def changes_play(chosen: list[Place]) -> bool:
        return any(_changes(chosen, ahead, play, reference) for ahead in (None, *FAR_AHEAD))

    if not changes_play(candidates):
        return None
    # A value may have moved another one for good, such as a level. Then they cannot be told apart.
    if len(candidates) <= MOST_TOLD_APART and play() == reference:
        shaping_alone = [place for place in candidates if changes_play([place])]
        candidates = shaping_alone or candidates
    names = [place.name for place in candidates]
    return Carried(names, is_shared=any(place.is_shared for place in candidates))


def _changes(chosen: list[Place], ahead: int | None, play: Callable[[], Any], reference: Any) -> bool:
    """Whether setting some values ahead changes the episode.

    An error shows nothing, since a made-up value need not fit the others.
    """
    try:
        for place in chosen:
            place.put(_set_ahead(place.value, ahead))
        with _quiet(), suppress(Exception):
            return play() != reference or play() != reference  # a new level may begin only at the next reset
        return False
    finally:
        for place in chosen:
            place.put(place.held)


class _Contrary(int):
    """A count that answers each test for equality the other way, so that code which waits for one number runs."""

    def __add__(self, other: Any) -> Any:
        total = int(self) + other
        return _Contrary(total) if isinstance(other, int) else total

    def __mod__(self, other: Any) -> Any:
        remainder = int(self) % other
        return _Contrary(remainder) if isinstance(other, int) else remainder

    def __eq__(self, other: object) -> bool:
        return int(self) != other

    def __ne__(self, other: object) -> bool:
        return int(self) == other

    __hash__ = int.__hash__


def _set_ahead(value: Any, ahead: int | None) -> Any:
    """Return a value as it may be much later. Without `ahead`, a count becomes contrary instead."""
    if ahead is None:
        return _Contrary(value) if type(value) is int else copy.copy(value)
    if isinstance(value, list | deque):
        longer = copy.copy(value)
        longer.extend(islice(cycle(value), min(ahead, 10 * MOST_ITEMS)))
        return longer
    if isinstance(value, bool | np.bool_):
        return value
    with suppress(OverflowError), np.errstate(all="ignore"):
        if isinstance(value, np.ndarray):
            return np.full_like(value, ahead)
        return type(value)(ahead)
    return value


def _fields(holder: Any, packages: set[str]) -> Iterator[tuple[str, Any, Callable[[Any], None]]]:
    """Yield the name and the value of each thing that a holder has, with a function that replaces it.

    An instance also has its classes and their modules, if those are the user's.
    """
    if isinstance(holder, dict | list):
        pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
        for key, value in list(islice(pairs, MOST_ITEMS)):
            yield str(key), value, partial(holder.__setitem__, key)
        return
    for name, value in list(getattr(holder, "__dict__", {}).items()):
        if not name.startswith("__"):
            yield name, value, partial(setattr, holder, name)
    if not isinstance(holder, type | ModuleType):
        for owner in type(holder).__mro__:
            if is_the_users(owner.__module__, packages):
                yield owner.__name__, owner, lambda value: None
                yield owner.__module__, sys.modules.get(owner.__module__), lambda value: None


def _may_hold_state(value: Any, packages: set[str]) -> bool:
    if isinstance(value, ModuleType):
        return is_the_users(value.__name__, packages)
    kind = value if isinstance(value, type) else type(value)
    return isinstance(value, dict | list) or is_the_users(kind.__module__, packages)


def _is_plain(value: Any) -> bool:
    """Whether a value is a number, a list of numbers or a small array of them."""
    if isinstance(value, np.ndarray):
        return value.size <= MOST_ITEMS and value.dtype.kind in "iuf"
    if isinstance(value, list | deque):
        return all(isinstance(item, int | float | np.number) for item in islice(value, 10))
    return isinstance(value, int | float | np.number)


def _is_same(a: Any, b: Any) -> bool:
    with suppress(TypeError, ValueError):  # a list may hold anything after its first items
        return np.array_equal(a, b, equal_nan=True)
    return True


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the environment, which may report on the milestones that it seems to have reached."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
