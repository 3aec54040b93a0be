"""The errors that users see. Each is printed as its message, without a traceback of ours."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]  # the way to a value in a study file, such as ("search", "runs")


class InputError(ValueError):
    """The study file, an argument or the environment is wrong. Commands exit with status 2."""


class StudyError(RuntimeError):
    """The study could not go on. What it has stored is kept. Commands exit with status 1."""


class BadKey(InputError):
    """A wrong value in a study. Whoever knows the file adds its name and the line."""

    def __init__(self, key: Key, reason: str) -> None:
        super().__init__(key, reason)
        self.key, self.reason = key, reason

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {self.reason}" if self.key else self.reason


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def suggest(name: object, valid: Iterable[str], otherwise: str = "") -> str:
    """A sentence with the valid name nearest to `name`, or with all of them if none is near."""
    names = {each.lower(): each for each in valid}
    typed = str(name).lower()
    if near := get_close_matches(typed, names):
        nearest = min(near, key=lambda each: sorted(each) != sorted(typed))  # swapped letters come first
        return f"Did you mean '{names[nearest]}'?"
    return f"Choose from: {', '.join(names.values())}." if names and not otherwise else otherwise


@contextmanager
def below(key: Key) -> Iterator[None]:
    """For code that knows only the end of a key."""
    try:
        yield
    except BadKey as error:
        raise BadKey((*key, *error.key), error.reason) from None
