"""Reading and writing Optuna's tables directly. This file alone knows them, and they are private to Optuna.

Optuna's own methods ask the database several questions for each attribute, which costs more than a compiled run takes
to train. Optuna still checks the schema's version when it opens the database.
"""

import json
import time
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, json_to_distribution
from optuna.distributions import distribution_to_json as to_json
from optuna.storages._rdb import models
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy import Connection, delete, func, insert, select, update

_TABLES = models.BaseModel.metadata.tables
_STUDIES = _TABLES["studies"]
_TRIALS = _TABLES["trials"]
_PARAMS = _TABLES["trial_params"]
_USER = _TABLES["trial_user_attributes"]
_SYSTEM = _TABLES["trial_system_attributes"]
_VALUES = _TABLES["trial_values"]
_CURVES = _TABLES["trial_intermediate_values"]
Points = dict[str, tuple[Any, BaseDistribution]]


class TrialRow(NamedTuple):
    id: int
    number: int
    is_finished: bool
    started: datetime | None
    completed: datetime | None
    system_attrs: dict[str, Any]


class Shown(NamedTuple):
    """All that Optuna has of one of our trials."""

    state: TrialState
    params: Points
    attributes: dict[str, Any]
    value: float | None = None
    curve: dict[int, float] | None = None
    started: float | None = None  # as `time.time` gives it. Runs of formats 1 and 2 have no times
    completed: float | None = None


def study_ids(connection: Connection) -> dict[str, int]:
    return {row.study_name: row.study_id for row in connection.execute(select(_STUDIES))}


def study_attributes(connection: Connection, kind: str, key: str) -> dict[int, Any]:
    """One user or system attribute of every study that has it."""
    table = _TABLES[f"study_{kind}_attributes"]
    found = connection.execute(select(table.c.study_id, table.c.value_json).filter_by(key=key))
    return {study_id: json.loads(value) for study_id, value in found}


def attributes_like(connection: Connection, study_id: int, pattern: str) -> dict[str, Any]:
    """The system attributes of a study whose keys match a pattern of SQL's LIKE."""
    table = _TABLES["study_system_attributes"]
    query = select(table.c.key, table.c.value_json).filter_by(study_id=study_id)
    found = connection.execute(query.where(table.c.key.like(pattern)))
    return {key: json.loads(value) for key, value in found}


def replace_attributes(connection: Connection, kind: str, study_id: int, prefix: str, values: dict[str, Any]) -> None:
    """Put these in the place of a study's user or system attributes whose keys start so."""
    table = _TABLES[f"study_{kind}_attributes"]
    connection.execute(
        delete(table).filter_by(study_id=study_id).where(table.c.key.startswith(prefix, autoescape=True))
    )
    if values:
        connection.execute(insert(table), [row | {"study_id": study_id} for row in _attributes(values)])


def read_trials(connection: Connection, study_id: int) -> list[TrialRow]:
    attributes: dict[int, dict[str, Any]] = defaultdict(dict)
    joined = select(_SYSTEM.c.trial_id, _SYSTEM.c.key, _SYSTEM.c.value_json).join(_TRIALS)
    for trial_id, key, value in connection.execute(joined.where(_TRIALS.c.study_id == study_id)):
        attributes[trial_id][key] = json.loads(value)
    return [
        TrialRow(
            row.trial_id,
            row.number,
            row.state.is_finished(),
            row.datetime_start,
            row.datetime_complete,
            attributes[row.trial_id],
        )
        for row in connection.execute(select(_TRIALS).filter_by(study_id=study_id).order_by("number"))
    ]


def has_trial_attribute(connection: Connection, study_id: int, key: str) -> bool:
    """Whether any trial of a study has this system attribute."""
    joined = select(_SYSTEM.c.trial_id).join(_TRIALS).where(_TRIALS.c.study_id == study_id, _SYSTEM.c.key == key)
    return connection.scalar(joined.limit(1)) is not None


def distributions(connection: Connection, study_id: int) -> dict[str, BaseDistribution]:
    joined = select(_PARAMS.c.param_name, _PARAMS.c.distribution_json).join(_TRIALS)
    return {
        name: json_to_distribution(text)
        for name, text in connection.execute(joined.where(_TRIALS.c.study_id == study_id))
    }


def trial_states(connection: Connection, study_id: int) -> dict[int, tuple[int, TrialState]]:
    """The id and the state of each trial, by its number."""
    found = connection.execute(select(_TRIALS).filter_by(study_id=study_id))
    return {row.number: (row.trial_id, row.state) for row in found}


def add_study(connection: Connection, name: str, direction: str) -> int:
    """Add a study, and give its id. If another study has been given that name, it takes one like it."""
    taken = study_ids(connection)
    while name in taken:
        name += "'"
    study_id = connection.execute(insert(_STUDIES), {"study_name": name}).inserted_primary_key[0]  # type: ignore[index]
    row = {"study_id": study_id, "objective": 0, "direction": StudyDirection[direction.upper()]}
    connection.execute(insert(_TABLES["study_directions"]), row)
    return study_id


def delete_study(connection: Connection, study_id: int) -> None:
    for trial_id, _ in trial_states(connection, study_id).values():
        delete_trial(connection, trial_id)
    for table in ("study_directions", "study_user_attributes", "study_system_attributes", "studies"):
        connection.execute(delete(_TABLES[table]).filter_by(study_id=study_id))


def add_trial(connection: Connection, study_id: int, number: int, shown: Shown) -> int:
    """Add a trial, and give its id."""
    row: dict[str, Any] = {"study_id": study_id, "number": number, "state": shown.state}
    for column, moment in _times(shown).items():
        row[column] = moment or (_now() if shown.state.is_finished() else None)
    trial_id = connection.execute(insert(_TRIALS), row).inserted_primary_key[0]  # type: ignore[index]
    _insert_shown(connection, trial_id, shown)
    return trial_id


def change_trial(connection: Connection, trial_id: int, shown: Shown, our_keys: Collection[str]) -> None:
    """Write a trial anew. User attributes that are not among `our_keys` stay."""
    row: dict[str, Any] = {"state": shown.state}
    for column, moment in _times(shown).items():
        row[column] = moment or (func.coalesce(_TRIALS.c[column], _now()) if shown.state.is_finished() else None)
    connection.execute(update(_TRIALS).filter_by(trial_id=trial_id).values(row))
    connection.execute(delete(_USER).filter_by(trial_id=trial_id).where(_USER.c.key.in_(our_keys)))
    for table in (_PARAMS, _VALUES, _CURVES):
        connection.execute(delete(table).filter_by(trial_id=trial_id))
    _insert_shown(connection, trial_id, shown)


def set_running(connection: Connection, study_ids: Collection[int], starts: dict[int, float]) -> None:
    """Of the unfinished trials of some studies, those with these ids run, and the others wait."""
    running = update(_TRIALS).filter_by(state=TrialState.RUNNING).where(_TRIALS.c.study_id.in_(study_ids))
    connection.execute(running.values(state=TrialState.WAITING))
    for trial_id, started in starts.items():
        waiting = update(_TRIALS).filter_by(trial_id=trial_id, state=TrialState.WAITING)
        connection.execute(waiting.values(state=TrialState.RUNNING, datetime_start=_as_stored(started)))


def replace_curve(connection: Connection, trial_id: int, curve: dict[int, float]) -> None:
    connection.execute(delete(_CURVES).filter_by(trial_id=trial_id))
    _insert_curve(connection, trial_id, curve)


def delete_trial_attributes(connection: Connection, study_id: int, prefix: str) -> None:
    """Delete the system attributes of a study's trials whose keys start so."""
    own = select(_TRIALS.c.trial_id).filter_by(study_id=study_id)
    connection.execute(delete(_SYSTEM).where(_SYSTEM.c.trial_id.in_(own), _SYSTEM.c.key.startswith(prefix)))


def mark_trials(connection: Connection, study_id: int, key: str, values: dict[int, Any]) -> None:
    """Give these trials a user attribute, by their numbers, and take it from all the others."""
    own = select(_TRIALS.c.trial_id).filter_by(study_id=study_id)
    connection.execute(delete(_USER).filter_by(key=key).where(_USER.c.trial_id.in_(own)))
    for number, value in values.items():
        for trial_id in connection.scalars(own.filter_by(number=number)).all():
            _insert(connection, _USER, trial_id, _attributes({key: value}))


def delete_trial(connection: Connection, trial_id: int) -> None:
    for table in (_VALUES, _CURVES, _PARAMS, _USER, _SYSTEM, _TRIALS):
        connection.execute(delete(table).filter_by(trial_id=trial_id))


def _insert_shown(connection: Connection, trial_id: int, shown: Shown) -> None:
    _insert(connection, _PARAMS, trial_id, _params(shown.params))
    _insert(connection, _USER, trial_id, _attributes(shown.attributes))
    if shown.value is not None:
        _insert(connection, _VALUES, trial_id, [{"objective": 0, "value": shown.value, "value_type": "FINITE"}])
    _insert_curve(connection, trial_id, shown.curve or {})


def _insert_curve(connection: Connection, trial_id: int, curve: dict[int, float]) -> None:
    points = [
        {"step": step, "intermediate_value": height, "intermediate_value_type": "FINITE"}
        for step, height in curve.items()
        if step < 2**31  # the column's limit
    ]
    _insert(connection, _CURVES, trial_id, points)


def _times(shown: Shown) -> dict[str, datetime | None]:
    """The times that are known, by column. Optuna needs both for a finished trial."""
    times = {"datetime_start": shown.started, "datetime_complete": shown.completed}
    return {column: _as_stored(moment) if moment else None for column, moment in times.items()}


def _now() -> datetime:
    return _as_stored(time.time())


def _as_stored(moment: float) -> datetime:
    """Optuna stores UTC, without saying so."""
    return datetime.fromtimestamp(moment, UTC).replace(tzinfo=None)


def _params(params: Points) -> list[dict[str, Any]]:
    rows = []
    for name, (value, distribution) in params.items():
        internal = distribution.to_internal_repr(value)
        rows.append({"param_name": name, "param_value": internal, "distribution_json": to_json(distribution)})
    return rows


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def _insert(connection: Connection, table: Any, trial_id: int, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(insert(table), [row | {"trial_id": trial_id} for row in rows])
