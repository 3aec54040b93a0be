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
        self.key = key
        self.reason = reason

    def __str__(self) -> str:
        if not self.key:
            return self.reason
        return f"{dotted(self.key)}: {self.reason}"


def dotted(key: Key) -> str:
    """Write a key as users do, such as search.runs."""
    return ".".join(map(str, key))


def suggest(name: object, valid: Iterable[str], otherwise: str = "") -> str:
    """Return a sentence that offers the valid name nearest to `name`.

    If none is near, it returns `otherwise`, or without that a sentence that lists them all.
    """
    spellings = {spelling.lower(): spelling for spelling in valid}
    typed = str(name).lower()
    matches = get_close_matches(typed, spellings)
    if matches:
        with_swapped_letters = [match for match in matches if sorted(match) == sorted(typed)]
        nearest = (with_swapped_letters or matches)[0]
        return f"Did you mean '{spellings[nearest]}'?"
    if otherwise or not spellings:
        return otherwise
    return f"Choose from: {', '.join(spellings.values())}."


@contextmanager
def below(key: Key) -> Iterator[None]:
    """Put `key` before the key of any BadKey from the block, whose code knows only the end of it."""
    try:
        yield
    except BadKey as error:
        raise BadKey((*key, *error.key), error.reason) from None
