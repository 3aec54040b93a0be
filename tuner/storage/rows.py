"""Writing trials straight into Optuna's tables.

Optuna's own methods ask the database several questions for each attribute, which costs more than a compiled
run takes to train. Reading goes through Optuna, and it checks the schema's version when it opens the database.
Each function may be repeated, in case the connection was lost during a commit.
"""

import json
from datetime import UTC, datetime
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.distributions import distribution_to_json as to_json
from optuna.storages._rdb import models
from optuna.trial import TrialState
from sqlalchemy import Connection, delete, insert, select, update

_Trial, _User, _System = models.TrialModel, models.TrialUserAttributeModel, models.TrialSystemAttributeModel
_RESULTS = models.TrialValueModel, models.TrialIntermediateValueModel


def add_trial(
    connection: Connection,
    study_id: int,
    number: int,
    params: dict[str, tuple[Any, BaseDistribution]],
    user_attrs: dict[str, Any],
    system_attrs: dict[str, Any],
) -> int:
    """A running trial. Returns its id."""
    if found := connection.scalar(select(_Trial.trial_id).filter_by(study_id=study_id, number=number)):
        return found
    row = {"study_id": study_id, "number": number, "state": TrialState.RUNNING, "datetime_start": _now()}
    trial_id = connection.execute(insert(_Trial), row).inserted_primary_key[0]  # type: ignore[index]
    rows = [
        {"param_name": name, "param_value": each.to_internal_repr(value), "distribution_json": to_json(each)}
        for name, (value, each) in params.items()
    ]
    _insert(connection, models.TrialParamModel, trial_id, rows)
    _insert(connection, _User, trial_id, _attributes(user_attrs))
    _insert(connection, _System, trial_id, _attributes(system_attrs))
    return trial_id


def set_system_attr(connection: Connection, trial_id: int, key: str, value: Any) -> None:
    connection.execute(delete(_System).filter_by(trial_id=trial_id, key=key))
    _insert(connection, _System, trial_id, _attributes({key: value}))


def finish_trial(
    connection: Connection,
    trial_id: int,
    state: TrialState,
    value: float | None,
    user_attrs: dict[str, Any],
    curve: dict[int, float],
) -> None:
    running = update(_Trial).filter_by(trial_id=trial_id, state=TrialState.RUNNING)
    if connection.execute(running.values(state=state, datetime_complete=_now())).rowcount == 0:
        return
    values = [] if value is None else [{"objective": 0, "value": value, "value_type": "FINITE"}]
    points = [
        {"step": step, "intermediate_value": height, "intermediate_value_type": "FINITE"}
        for step, height in curve.items()
        if step < 2**31  # the column's limit
    ]
    _insert(connection, models.TrialValueModel, trial_id, values)
    _insert(connection, models.TrialIntermediateValueModel, trial_id, points)
    _insert(connection, _User, trial_id, _attributes(user_attrs))


def reopen_trial(connection: Connection, trial_id: int, system_key: str, user_keys: list[str]) -> None:
    """Undo `finish_trial`, whose attributes are `user_keys`, and remove one system attribute."""
    running = {"state": TrialState.RUNNING, "datetime_complete": None}
    connection.execute(update(_Trial).filter_by(trial_id=trial_id).values(running))
    connection.execute(delete(_System).filter_by(trial_id=trial_id, key=system_key))
    connection.execute(delete(_User).filter_by(trial_id=trial_id).where(_User.key.in_(user_keys)))
    for model in _RESULTS:
        connection.execute(delete(model).filter_by(trial_id=trial_id))


def delete_trial(connection: Connection, trial_id: int) -> None:
    for model in (*_RESULTS, models.TrialParamModel, _User, _System, _Trial):
        connection.execute(delete(model).filter_by(trial_id=trial_id))


def _now() -> datetime:
    """Optuna stores UTC, without saying so."""
    return datetime.now(UTC).replace(tzinfo=None)


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def _insert(connection: Connection, model: Any, trial_id: int, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(insert(model), [row | {"trial_id": trial_id} for row in rows])
