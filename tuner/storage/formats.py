"""The stored format, and the migrations that bring every earlier one up to it.

A migration is a function of plain values, so later changes to the records cannot alter what it does. It runs each
time that an old study is read. The result is stored only when the study goes on, in one transaction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tuner.errors import InputError
from tuner.storage import format_1, format_2

FORMAT = 3


@dataclass
class Contents:
    """A study as the database has it."""

    header: dict[str, Any]
    trials: list[dict[str, Any]]  # each with its `runs` by replicate, and whether it is `closed`
    seconds: float = 0.0  # that it has run for


# Each changes the header and the trials of one format, in place, into those of the next.
_MIGRATIONS: dict[int, Callable[[dict[str, Any], list[dict[str, Any]]], None]] = {
    1: format_1.migrate,
    2: format_2.migrate,
}


def refuse_newer(name: str, header: dict[str, Any]) -> None:
    """Every format has these two keys, so that any version can say this."""
    if header["format"] > FORMAT:
        raise InputError(
            f"'{name}' is stored in format {header['format']}, but this tuner reads up to format {FORMAT}. "
            f"Install tuner {header['written_by']} or later"
        )


def migrate(contents: Contents) -> None:
    for number in range(contents.header["format"], FORMAT):
        _MIGRATIONS[number](contents.header, contents.trials)
