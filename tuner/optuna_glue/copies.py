"""A copy of an Optuna study as plain values, so that an objective can read `trial.study` on any worker."""

import warnings
from datetime import datetime
from typing import Any, Literal

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from tuner.optuna_glue.quiet import quiet_optuna


def frozen(name: str, trials: list[FrozenTrial], user_attrs: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "user_attrs": user_attrs, "trials": [_frozen_trial(trial) for trial in trials]}


def thawed(copy: dict[str, Any], direction: Literal["maximize", "minimize"]) -> optuna.Study:
    """A study in memory, so whatever an objective writes to it reaches neither the old study nor another run."""
    with quiet_optuna():
        study = optuna.create_study(study_name=copy.get("name"), direction=direction)
    for key, value in copy.get("user_attrs", {}).items():
        study.set_user_attr(key, value)
    with warnings.catch_warnings(action="ignore"):  # about choices that are lists, of which the user was warned before
        study.add_trials(map(_thawed_trial, copy.get("trials", [])))
    study.stop = lambda: None  # type: ignore[method-assign]  # it would raise, since no `optimize` is running
    return study


def _frozen_trial(trial: FrozenTrial) -> dict[str, Any]:
    return {
        "state": trial.state.name,
        "value": trial.value,
        "params": trial.params,
        "distributions": {name: distribution_to_json(each) for name, each in trial.distributions.items()},
        "user_attrs": trial.user_attrs,
        "constraints": trial.constraints,
        "reports": list(trial.intermediate_values.items()),
        "times": [time and time.isoformat() for time in (trial.datetime_start, trial.datetime_complete)],
    }


def _thawed_trial(copy: dict[str, Any]) -> FrozenTrial:
    trial = create_trial(
        state=TrialState[copy["state"]],
        value=copy["value"],
        params=copy["params"],
        distributions={name: json_to_distribution(text) for name, text in copy["distributions"].items()},
        user_attrs=copy["user_attrs"],
        intermediate_values=dict(map(tuple, copy["reports"])),
        constraints=copy["constraints"],
    )
    trial.datetime_start, trial.datetime_complete = (time and datetime.fromisoformat(time) for time in copy["times"])
    return trial
