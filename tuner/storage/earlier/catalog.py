"""Finding a study of format 1 or 2 and its parts, whatever optuna-dashboard has renamed.

A *part* is one of the Optuna studies that made up a study of ours. The *head* is the part that has
the study's own name, its header and its test trials.

The dashboard renames a study by copying its trials and user attributes, and drops its system
attributes. So each part has its original name as a user attribute, its *tag*, and the header has a
copy in a table of ours.
"""

import json
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, delete, select

from tuner.storage import rows

HEADER = "tuner"  # the key of the system attribute that holds a header
PART = "tuner_part"  # the key of the user attribute that holds a tag
_COPIES = sqlalchemy.Table(
    "tuner_headers",
    sqlalchemy.MetaData(),
    sqlalchemy.Column("name", sqlalchemy.Text, primary_key=True),
    sqlalchemy.Column("header", sqlalchemy.Text),
)


class Catalog:
    """The Optuna studies of a database, with what tells which of ours they belong to."""

    def __init__(self, connection: Connection) -> None:
        self.ids = rows.study_ids(connection)  # of all Optuna studies, by their present names
        self._tags: dict[int, str] = rows.study_attributes(connection, "user", PART)
        self._headers: dict[int, dict[str, Any]] = rows.study_attributes(connection, "system", HEADER)
        self._copies: dict[str, str] = {}  # the headers as JSON, by the study's name
        if sqlalchemy.inspect(connection).has_table(_COPIES.name):
            self._copies = {row.name: row.header for row in connection.execute(select(_COPIES))}

    def find(self, part: str) -> int | None:
        """Return the id of the Optuna study that was originally given this name."""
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
        """Return a study's header, or None if there is no such study or all its parts are deleted."""
        head = self.find(name)
        if head in self._headers:
            return self._headers[head]
        has_part = any(tag == name or tag.startswith(f"{name}/") for tag in self._tags.values())
        if has_part and name in self._copies:
            return json.loads(self._copies[name])
        return None

    def names(self) -> list[str]:
        """Return the original names of our studies."""
        names = []
        for name, study_id in self.ids.items():
            if study_id in self._headers:
                names.append(self._tags.get(study_id, name))
        names += [name for name in self._copies if self.header(name)]
        return list(dict.fromkeys(names))

    def original(self, name: str) -> str:
        """Return the name that an Optuna study had before it was renamed."""
        if name not in self.ids:
            return name
        return self._tags.get(self.ids[name], name)

    def unclaimed(self) -> dict[str, int]:
        """Return, by name, the ids of the Optuna studies that are not known to be parts of ours."""
        prefixes = tuple(f"{name}/" for name in self.names())
        claimed_ids = self._tags.keys() | self._headers.keys()
        unclaimed = {}
        for name, study_id in self.ids.items():
            if study_id not in claimed_ids and not name.startswith(prefixes):
                unclaimed[name] = study_id
        return unclaimed


def drop_header_copy(connection: Connection, name: str) -> None:
    """Delete a migrated study's old header, so that an earlier version cannot go on from it."""
    if sqlalchemy.inspect(connection).has_table(_COPIES.name):
        connection.execute(delete(_COPIES).filter_by(name=name))
