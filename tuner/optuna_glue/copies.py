"""A copy of an Optuna study as plain values, so that an objective can read `trial.study` on any worker."""

import warnings
from datetime import datetime
from typing import Any, Literal

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial

from tuner.optuna_glue.quiet import quiet_optuna
from tuner.optuna_glue.trials import distributions_as_json, distributions_from_json


def frozen(name: str, trials: list[FrozenTrial], user_attrs: dict[str, Any]) -> dict[str, Any]:
    """Copy an Optuna study into plain values."""
    return {
        "name": name,
        "user_attrs": user_attrs,
        "trials": [_frozen_trial(trial) for trial in trials],
    }


def thawed(copy: dict[str, Any], direction: Literal["maximize", "minimize"]) -> optuna.Study:
    """Make an Optuna study from a frozen copy.

    It lives in memory, so whatever an objective writes to it reaches neither the old study nor another run.
    """
    with quiet_optuna():
        study = optuna.create_study(study_name=copy.get("name"), direction=direction)
    for key, value in copy.get("user_attrs", {}).items():
        study.set_user_attr(key, value)
    # Optuna warns of choices that are lists, and the user has seen that warning before.
    with warnings.catch_warnings(action="ignore"):
        study.add_trials(map(_thawed_trial, copy.get("trials", [])))
    # Optuna's own `stop` would raise, since no `optimize` is running.
    study.stop = lambda: None  # type: ignore[method-assign]
    return study


def _frozen_trial(trial: FrozenTrial) -> dict[str, Any]:
    return {
        "state": trial.state.name,
        "value": trial.value,
        "params": trial.params,
        "distributions": distributions_as_json(trial.distributions),
        "user_attrs": trial.user_attrs,
        "constraints": trial.constraints,
        "reports": list(trial.intermediate_values.items()),
        "times": [_frozen_time(trial.datetime_start), _frozen_time(trial.datetime_complete)],
    }


def _thawed_trial(copy: dict[str, Any]) -> FrozenTrial:
    trial = create_trial(
        state=TrialState[copy["state"]],
        value=copy["value"],
        params=copy["params"],
        distributions=distributions_from_json(copy["distributions"]),
        user_attrs=copy["user_attrs"],
        intermediate_values=dict(map(tuple, copy["reports"])),
        constraints=copy["constraints"],
    )
    started, completed = copy["times"]
    trial.datetime_start = _thawed_time(started)
    trial.datetime_complete = _thawed_time(completed)
    return trial


def _frozen_time(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def _thawed_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
