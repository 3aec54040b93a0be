"""Finding a study of format 1 or 2 and its parts, whatever optuna-dashboard has renamed.

The dashboard renames a study by copying its trials and user attributes, and drops its system attributes. So each part
has its own name as a user attribute, and the header has a copy in a table of ours.
"""

import json
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, delete, select

from tuner.storage import rows

HEADER, PART = "tuner", "tuner_part"  # the keys of the system attribute and of the user attribute
_COPIES = sqlalchemy.Table(
    "tuner_headers",
    sqlalchemy.MetaData(),
    sqlalchemy.Column("name", sqlalchemy.Text, primary_key=True),
    sqlalchemy.Column("header", sqlalchemy.Text),
)


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self.ids = rows.study_ids(connection)  # of all Optuna studies, by their present names
        self._tags: dict[int, str] = rows.study_attributes(connection, "user", PART)
        self._stamps: dict[int, dict[str, Any]] = rows.study_attributes(connection, "system", HEADER)
        self._copies: dict[str, str] = {}
        if sqlalchemy.inspect(connection).has_table(_COPIES.name):
            self._copies = {row.name: row.header for row in connection.execute(select(_COPIES))}

    def find(self, part: str) -> int | None:
        """The id of the Optuna study that was given this name."""
        named = self.ids.get(part)
        if named is not None and self._tags.get(named) == part:
            return named
        tagged = [study_id for study_id, tag in self._tags.items() if tag == part]
        if tagged:
            return min(tagged)
        if named in self._tags:  # the name now belongs to another part of the study
            return None
        return named  # format 1 has no tags

    def header(self, name: str) -> dict[str, Any] | None:
        """None if there is no study of ours with that name, or every part of it has been deleted."""
        if (head := self.find(name)) in self._stamps:
            return self._stamps[head]
        has_part = any(tag == name or tag.startswith(f"{name}/") for tag in self._tags.values())
        return json.loads(self._copies[name]) if has_part and name in self._copies else None

    def names(self) -> list[str]:
        """Of our studies."""
        stamped = [self._tags.get(each, name) for name, each in self.ids.items() if each in self._stamps]
        return list(dict.fromkeys([*stamped, *filter(self.header, self._copies)]))

    def original(self, name: str) -> str:
        """The name that an Optuna study had before it was renamed."""
        return self._tags.get(self.ids.get(name, -1), name)

    def unclaimed(self) -> dict[str, int]:
        """The Optuna studies that are not known to belong to one of ours."""
        heads = tuple(f"{name}/" for name in self.names())
        known = self._tags.keys() | self._stamps.keys()
        return {name: each for name, each in self.ids.items() if each not in known and not name.startswith(heads)}


def drop_header_copy(connection: Connection, name: str) -> None:
    """Once a study has today's format, so that an earlier version cannot go on from what it was."""
    if sqlalchemy.inspect(connection).has_table(_COPIES.name):
        connection.execute(delete(_COPIES).filter_by(name=name))
