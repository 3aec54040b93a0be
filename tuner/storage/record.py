"""The record of a study, in tables of its own. optuna-dashboard does not know them, so nothing done there harms it.

| Table | One row for each | Its JSON |
|---|---|---|
| tuner_studies | study, with the seconds that it has run | `Header` |
| tuner_trials | trial | `Trial`, without its runs |
| tuner_runs | run | `Run` |
| tuner_statuses | study | `Status` |
| tuner_notes | note | A copy of one that was written in the dashboard |

A *part* is a list of trials that are numbered together, such as one search or the test.
"""

import json
from dataclasses import asdict, dataclass, fields
from functools import cache
from importlib import metadata
from typing import Any

import sqlalchemy
from sqlalchemy import Column, Connection, Float, Integer, Table, Text, delete, insert, select, update

from tuner.errors import InputError
from tuner.history import Header, History, Unsaved
from tuner.records.live import RunningRun, Status
from tuner.records.phases import Phase
from tuner.records.runs import Origin, Run, Trial
from tuner.tools.text import encodable

FORMAT = 3
FIRST_WITH_TABLES = 3  # earlier formats kept the record in Optuna's attributes

_METADATA = sqlalchemy.MetaData()


def _trial_key() -> list[Column]:
    return [
        Column("study", Text, primary_key=True),
        Column("part", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
    ]


_STUDIES = Table(
    "tuner_studies", _METADATA, Column("study", Text, primary_key=True), Column("json", Text), Column("seconds", Float)
)
_TRIALS = Table("tuner_trials", _METADATA, *_trial_key(), Column("json", Text))
_RUNS = Table(
    "tuner_runs", _METADATA, *_trial_key(), Column("replicate", Integer, primary_key=True), Column("json", Text)
)
_STATUSES = Table("tuner_statuses", _METADATA, Column("study", Text, primary_key=True), Column("json", Text))
NOTES = Table("tuner_notes", _METADATA, *_trial_key(), Column("json", Text))  # copies of those of the dashboard


@dataclass
class Contents:
    """A study as plain values, in the format that its header names."""

    header: dict[str, Any]
    trials: list[dict[str, Any]]  # each with its `runs` by replicate
    seconds: float = 0.0  # that it has run for

    def as_history(self) -> History:
        header = Header.model_validate({key: self.header[key] for key in self.header.keys() - stamp().keys()})
        return History(header, map(_as_trial, self.trials), self.seconds)


@cache
def stamp() -> dict[str, Any]:
    """Every format has these two keys, so that any version can say which one to install."""
    return {"format": FORMAT, "written_by": metadata.version("tuner")}


def refuse_newer(name: str, header: dict[str, Any]) -> None:
    if header["format"] > FORMAT:
        raise InputError(
            f"'{name}' is stored in format {header['format']}, but this tuner reads up to format {FORMAT}. "
            f"Install tuner {header['written_by']} or later"
        )


def create_tables(connection: Connection) -> None:
    _METADATA.create_all(connection)


def study_names(connection: Connection) -> list[str]:
    if not sqlalchemy.inspect(connection).has_table(_STUDIES.name):
        return []
    return list(connection.scalars(select(_STUDIES.c.study)))


def part_of(trial: Trial) -> str:
    """The name of the list that a trial is numbered in. The test's is empty."""
    if trial.phase.rules.tunes:
        return search_part(*trial.search_key)
    return "" if trial.phase == Phase.TEST else trial.phase.value


def search_part(arm: str, repeat: int, task: str) -> str:
    return f"{arm}/{repeat}/{task}" if task else f"{arm}/{repeat}"


def read(connection: Connection, name: str) -> Contents | None:
    if name not in study_names(connection):
        return None
    row = connection.execute(select(_STUDIES).filter_by(study=name)).one()
    header = json.loads(row.json)
    refuse_newer(name, header)
    trials = {}
    for trial in connection.execute(select(_TRIALS).filter_by(study=name).order_by(_TRIALS.c.number)):
        trials[trial.part, trial.number] = json.loads(trial.json) | {"runs": {}}
    for run in connection.execute(select(_RUNS).filter_by(study=name).order_by(_RUNS.c.replicate)):
        trials[run.part, run.number]["runs"][run.replicate] = json.loads(run.json)
    return Contents(header, list(trials.values()), row.seconds)


def write(connection: Connection, name: str, history: History, unsaved: Unsaved) -> None:
    """Doing this twice does no harm, since a lost connection leaves open whether a commit took place."""
    if unsaved.header:
        header = stamp() | history.header.model_dump(mode="json")
        _put(connection, _STUDIES, {"study": name}, header)
    if unsaved.header or unsaved.seconds:
        connection.execute(update(_STUDIES).filter_by(study=name).values(seconds=history.seconds))
    for trial in unsaved.withdrawn:
        for table in (_TRIALS, _RUNS):
            connection.execute(delete(table).filter_by(**_key(name, trial)))
    for trial in unsaved.trials.values():
        _put(connection, _TRIALS, _key(name, trial), _fields(trial))
    for trial, replicate in unsaved.runs:
        run = trial.runs.get(replicate)
        _put(connection, _RUNS, _key(name, trial) | {"replicate": replicate}, run and _fields(run))


def read_status(connection: Connection, name: str) -> Status | None:
    if not sqlalchemy.inspect(connection).has_table(_STATUSES.name):
        return None
    text = connection.scalar(select(_STATUSES.c.json).filter_by(study=name))
    if text is None:
        return None
    stored = json.loads(text)
    running = [RunningRun(**run) for run in stored.pop("running")]
    return Status(**stored, running=running)


def write_status(connection: Connection, name: str, status: Status | None) -> None:
    _put(connection, _STATUSES, {"study": name}, status and asdict(status))


def erase(connection: Connection, name: str) -> None:
    for table in (_STUDIES, _TRIALS, _RUNS):
        connection.execute(delete(table).filter_by(study=name))


def _put(connection: Connection, table: Table, key: dict[str, Any], value: Any) -> None:
    """None removes the row."""
    connection.execute(delete(table).filter_by(**key))
    if value is not None:
        connection.execute(insert(table), key | {"json": json.dumps(value)})


def _key(name: str, trial: Trial) -> dict[str, Any]:
    return {"study": name, "part": part_of(trial), "number": trial.number}


def _fields(record: Trial | Run) -> dict[str, Any]:
    """Like asdict, without its slow deep copy, and without a trial's runs."""
    return {field.name: getattr(record, field.name) for field in fields(record) if field.name != "runs"}


def _as_trial(stored: dict[str, Any]) -> Trial:
    runs = {replicate: _as_run(run) for replicate, run in stored["runs"].items()}
    converted: dict[str, Any] = {"phase": Phase(stored["phase"]), "runs": runs}
    converted["standings"] = {int(setting): score for setting, score in stored.get("standings", {}).items()}
    if origin := stored.get("origin"):
        converted["origin"] = Origin(Phase(origin[0]), *origin[1:])
    return Trial(**stored | converted)


def _as_run(stored: dict[str, Any]) -> Run:
    converted: dict[str, Any] = {"cause": stored["cause"] and encodable(stored["cause"])}
    for curve in ("curve", "evaluations"):
        converted[curve] = [tuple(point) for point in stored.get(curve, ())]
    return Run(**stored | converted)
