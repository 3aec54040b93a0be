"""The migrations that bring every earlier format up to today's.

A migration is a function of plain values, so later changes to the records cannot alter what it does. It runs each
time that an old study is read. The result is stored only when the study goes on, in one transaction.
"""

from collections.abc import Callable
from typing import Any

from tuner.storage.earlier import format_1, format_2
from tuner.storage.record import FORMAT, Contents

# Each changes the header and the trials of one format, in place, into those of the next.
_MIGRATIONS: dict[int, Callable[[dict[str, Any], list[dict[str, Any]]], None]] = {
    1: format_1.migrate,
    2: format_2.migrate,
}


def migrate(contents: Contents) -> None:
    for number in range(contents.header["format"], FORMAT):
        _MIGRATIONS[number](contents.header, contents.trials)
