"""What optuna-dashboard shows beside the trials. This file alone knows where it keeps that, which is private to it.

Its own functions take several queries for every 2 kB. Its `save_note` also raises the note's version, after which a
user who is typing in that note can no longer save it.
"""

import json
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from tuner.storage import rows
from tuner.storage.record import NOTES

HEADLINE = "tuner_says"  # the key of a study's user attribute
WINNER = "winner"  # that of a trial's
_TABLE = "headline:table"
_LAST_OPENING = "headline:note"  # the comment that opened our part of the note, when we last wrote it
_NOTE = "dashboard:note_str:"
_VERSION = "dashboard:note_ver"
_FIGURE = "dashboard:plot_data:"
_NOTE_KEY = re.compile(r"dashboard:(?:(?P<trial_id>\d+):)?note(?P<rest>_.*)")
_LABEL = "study:metric_names"
_PIECE = 2045  # letters of a text in one attribute

# Our part of a note lies between two Markdown comments. The checksum tells whether the user has edited it.
_OURS = re.compile(r"\[//\]: # \(tuner (\d+)\)\n\n(.*?)\n\n\[//\]: # \(tuner ends; your notes go below\)", re.DOTALL)
_OF_FORMAT_1 = re.compile(
    r'\*\*.*?the "best trial" is only the highest mean\.'
    r"|(\*\*Trial \d|This search has no winner).*?more runs of that earlier trial\.(\n(\n\| [^\n]*)+)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Page:
    """What the dashboard shows of one Optuna study, beside its trials."""

    label: str  # of the trials' values, which is the only text of ours on a plain dashboard's first screen
    headline: str  # one paragraph to a line
    note: str  # Markdown
    figures: dict[str, dict[str, Any] | None] = field(default_factory=dict)  # None removes one; others stay
    winners: dict[int, str] | None = None  # a mark for some trials, by number. None leaves the marks as they are
    table: list[list[str]] = field(default_factory=list)  # of the headline. Its first row is the header


def write_page(connection: Connection, study_id: int, page: Page) -> None:
    def replace(prefix: str, values: dict[str, Any]) -> None:
        rows.replace_attributes(connection, "system", study_id, prefix, values)

    replace(_LABEL, {_LABEL: [page.label]})
    rows.replace_attributes(connection, "user", study_id, HEADLINE, {HEADLINE: page.headline})
    replace(_TABLE, {_TABLE: page.table})
    replace(_LAST_OPENING, {_LAST_OPENING: _opening(page.note)})
    note = _read_note(connection, study_id)
    if _opening(page.note) not in note:  # a needless write could undo one of the user's at the same moment
        replace(_NOTE, _in_pieces(_NOTE, with_ours(note, page.note)))
    if not rows.attributes_like(connection, study_id, _VERSION):
        replace(_VERSION, {_VERSION: 1})
    for name, figure in page.figures.items():
        replace(f"{_FIGURE}{name}:", _in_pieces(f"{_FIGURE}{name}:", json.dumps(figure) if figure else ""))
    if page.winners is not None:
        rows.mark_trials(connection, study_id, WINNER, page.winners)


def has_page(connection: Connection, study_id: int) -> bool:
    """Whether a page is as we last wrote it. An editor that was opened before then saves our earlier note."""
    opening = rows.attributes_like(connection, study_id, _LAST_OPENING).get(_LAST_OPENING)
    return opening is not None and opening in _read_note(connection, study_id)


def read_headline(connection: Connection, study_id: int) -> dict[str, Any] | None:
    """The paragraphs and the table of a page's headline, unless the page is not ours."""
    text = rows.study_attributes(connection, "user", HEADLINE).get(study_id)
    if text is None:
        return None
    table = rows.attributes_like(connection, study_id, _TABLE).get(_TABLE, [])
    return {"paragraphs": text.split("\n"), "table": table}


def _read_note(connection: Connection, study_id: int) -> str:
    pieces = rows.attributes_like(connection, study_id, f"{_NOTE}%")
    return "".join(pieces[f"{_NOTE}{index}"] for index in range(len(pieces)))


def keep_notes(connection: Connection, study: str, page: str, study_id: int) -> None:
    """Copy the notes of a page and of its trials. The page's own gets the number -1."""
    notes: dict[str, dict[str, Any]] = {}
    for key, value in rows.attributes_like(connection, study_id, "dashboard:%note%").items():
        if found := _NOTE_KEY.fullmatch(key):
            notes.setdefault(found["trial_id"] or "", {})[found["rest"]] = value
    numbers = {"": -1}
    if notes.keys() - {""}:
        numbers |= {str(trial_id): number for number, (trial_id, _) in rows.trial_states(connection, study_id).items()}
    connection.execute(delete(NOTES).filter_by(study=study, part=page))
    for owner in notes.keys() & numbers.keys():
        row = {"study": study, "part": page, "number": numbers[owner], "json": json.dumps(notes[owner])}
        connection.execute(insert(NOTES), row)


def restore_notes(connection: Connection, study: str, page: str, study_id: int, trial_ids: dict[int, int]) -> None:
    for row in connection.execute(select(NOTES).filter_by(study=study, part=page)).all():
        if row.number == -1 or row.number in trial_ids:
            prefix = "dashboard:note" if row.number == -1 else f"dashboard:{trial_ids[row.number]}:note"
            values = {prefix + name: value for name, value in json.loads(row.json).items()}
            rows.replace_attributes(connection, "system", study_id, prefix, values)


def with_ours(note: str, ours: str) -> str:
    """Our text, and then all that the user wrote. An earlier text of ours goes, unless the user has edited it."""

    def if_edited(found: re.Match[str]) -> str:
        return "" if int(found[1]) == _checksum(found[2]) else found[2]

    old = _OF_FORMAT_1.match(note)
    users = _OURS.sub(if_edited, note[old.end() :] if old else note).strip("\n")
    return f"{_opening(ours)}\n\n{ours}\n\n[//]: # (tuner ends; your notes go below)\n\n{users}"


def _opening(ours: str) -> str:
    return f"[//]: # (tuner {_checksum(ours)})"


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _in_pieces(prefix: str, text: str) -> dict[str, str]:
    return {f"{prefix}{start // _PIECE}": text[start : start + _PIECE] for start in range(0, len(text), _PIECE)}
