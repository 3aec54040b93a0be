"""Reading and writing Optuna's tables directly. This file alone knows them, and they are private to Optuna.

Optuna's own methods ask the database several questions for each attribute, which costs more than a compiled run takes
to train. Optuna still checks the schema's version when it opens the database. Each function may be repeated, in case
the connection was lost during a commit.
"""

import json
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, json_to_distribution
from optuna.distributions import distribution_to_json as to_json
from optuna.storages._rdb import models
from optuna.trial import TrialState
from sqlalchemy import Connection, delete, insert, select, update

_TABLES = models.BaseModel.metadata.tables
_STUDIES, _TRIALS, _PARAMS = (_TABLES[name] for name in ("studies", "trials", "trial_params"))
_USER, _SYSTEM = _TABLES["trial_user_attributes"], _TABLES["trial_system_attributes"]
_VALUES, _CURVES = _TABLES["trial_values"], _TABLES["trial_intermediate_values"]
Points = dict[str, tuple[Any, BaseDistribution]]


class TrialRow(NamedTuple):
    id: int
    number: int
    is_finished: bool
    started: datetime | None
    completed: datetime | None
    system_attrs: dict[str, Any]


def study_ids(connection: Connection) -> dict[str, int]:
    return {row.study_name: row.study_id for row in connection.execute(select(_STUDIES))}


def study_attributes(connection: Connection, kind: str, key: str) -> dict[int, Any]:
    """One user or system attribute of every study that has it."""
    table = _TABLES[f"study_{kind}_attributes"]
    found = connection.execute(select(table.c.study_id, table.c.value_json).filter_by(key=key))
    return {study_id: json.loads(value) for study_id, value in found}


def attributes_under(connection: Connection, study_id: int, prefix: str) -> dict[str, Any]:
    """Those of a study's system attributes whose keys start so."""
    table = _TABLES["study_system_attributes"]
    query = select(table.c.key, table.c.value_json).filter_by(study_id=study_id)
    found = connection.execute(query.where(table.c.key.startswith(prefix, autoescape=True)))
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


def distributions(connection: Connection, study_id: int) -> dict[str, BaseDistribution]:
    joined = select(_PARAMS.c.param_name, _PARAMS.c.distribution_json).join(_TRIALS)
    return {
        name: json_to_distribution(text)
        for name, text in connection.execute(joined.where(_TRIALS.c.study_id == study_id))
    }


def add_trial(
    connection: Connection,
    study_id: int,
    number: int,
    params: Points,
    user_attrs: dict[str, Any],
    system_attrs: dict[str, Any],
) -> int:
    """A running trial. Returns its id."""
    # Optuna has no index on the number. By the id, a search for a trial that is not there ends at the last one.
    last = select(_TRIALS.c.number).filter_by(study_id=study_id).order_by(_TRIALS.c.trial_id.desc()).limit(1)
    if (highest := connection.scalar(last)) is not None and highest >= number:
        return connection.scalars(select(_TRIALS.c.trial_id).filter_by(study_id=study_id, number=number)).one()
    row = {"study_id": study_id, "number": number, "state": TrialState.RUNNING, "datetime_start": _now()}
    trial_id = connection.execute(insert(_TRIALS), row).inserted_primary_key[0]  # type: ignore[index]
    _insert(connection, _PARAMS, trial_id, _params(params))
    _insert(connection, _USER, trial_id, _attributes(user_attrs))
    _insert(connection, _SYSTEM, trial_id, _attributes(system_attrs))
    return trial_id


def set_params(connection: Connection, trial_id: int, params: Points) -> None:
    connection.execute(delete(_PARAMS).filter_by(trial_id=trial_id))
    _insert(connection, _PARAMS, trial_id, _params(params))


def delete_system_attr(connection: Connection, trial_id: int, key: str) -> None:
    connection.execute(delete(_SYSTEM).filter_by(trial_id=trial_id, key=key))


def set_system_attr(connection: Connection, trial_id: int, key: str, value: Any) -> None:
    delete_system_attr(connection, trial_id, key)
    _insert(connection, _SYSTEM, trial_id, _attributes({key: value}))


def mark_trials(connection: Connection, study_id: int, key: str, values: dict[int, Any]) -> None:
    """Give these trials a user attribute, by their numbers, and take it from all the others."""
    own = select(_TRIALS.c.trial_id).filter_by(study_id=study_id)
    connection.execute(delete(_USER).filter_by(key=key).where(_USER.c.trial_id.in_(own)))
    for number, value in values.items():
        for trial_id in connection.scalars(own.filter_by(number=number)).all():
            _insert(connection, _USER, trial_id, _attributes({key: value}))


def finish_trial(
    connection: Connection,
    trial_id: int,
    state: TrialState,
    value: float | None,
    user_attrs: dict[str, Any],
    curve: dict[int, float],
) -> None:
    running = update(_TRIALS).filter_by(trial_id=trial_id, state=TrialState.RUNNING)
    if connection.execute(running.values(state=state, datetime_complete=_now())).rowcount == 0:
        return
    values = [] if value is None else [{"objective": 0, "value": value, "value_type": "FINITE"}]
    points = [
        {"step": step, "intermediate_value": height, "intermediate_value_type": "FINITE"}
        for step, height in curve.items()
        if step < 2**31  # the column's limit
    ]
    _insert(connection, _VALUES, trial_id, values)
    _insert(connection, _CURVES, trial_id, points)
    _insert(connection, _USER, trial_id, _attributes(user_attrs))


def reopen_trial(connection: Connection, trial_id: int, user_keys: list[str]) -> None:
    """Undo `finish_trial`, whose attributes are `user_keys`."""
    running = {"state": TrialState.RUNNING, "datetime_complete": None}
    connection.execute(update(_TRIALS).filter_by(trial_id=trial_id).values(running))
    connection.execute(delete(_USER).filter_by(trial_id=trial_id).where(_USER.c.key.in_(user_keys)))
    for table in (_VALUES, _CURVES):
        connection.execute(delete(table).filter_by(trial_id=trial_id))


def delete_trial(connection: Connection, trial_id: int) -> None:
    for table in (_VALUES, _CURVES, _PARAMS, _USER, _SYSTEM, _TRIALS):
        connection.execute(delete(table).filter_by(trial_id=trial_id))


def _now() -> datetime:
    """Optuna stores UTC, without saying so."""
    return datetime.now(UTC).replace(tzinfo=None)


def _params(params: Points) -> list[dict[str, Any]]:
    return [
        {"param_name": name, "param_value": each.to_internal_repr(value), "distribution_json": to_json(each)}
        for name, (value, each) in params.items()
    ]


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def _insert(connection: Connection, table: Any, trial_id: int, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(insert(table), [row | {"trial_id": trial_id} for row in rows])
