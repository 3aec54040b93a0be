"""A study's training and scoring, as an objective for the user's own Optuna study."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.errors import InputError, suggest
from tuner.jobs import Check, check_task, job_task, make_job
from tuner.records import mean_curve
from tuner.scoring import reward_attributes
from tuner.space import Space
from tuner.study_file.loading import GivenStudy, StudyFile
from tuner.study_file.model import LimitsSection

_log = logging.getLogger("tuner")
_UNUSED = "objective leaves search.prune, search.start_from and limits to your own Optuna study."
_ONE_AT_A_TIME = threading.Lock()  # SB3's random state is global, so threads would spoil each other's runs


def objective(
    study: GivenStudy, overrides: Mapping[str, Any] | None = None, *, arm: str | None = None
) -> Callable[[optuna.Trial], float]:
    """A function to maximise, which stores the same attributes on its trials as `run_study` does.

    Each trial trains `search.seeds_per_trial` runs (1 for auto) in this process, on seeds of its own. There is
    no race and no test phase, so the best value overstates. `arm` is needed if several arms search.
    A `log: near_one` parameter x is suggested as "1-x", since Optuna has no such scale.
    """
    file = StudyFile(study, overrides)
    spec = file.load()
    tuned = spec.tuned_arms()
    if arm not in tuned and (arm or len(tuned) != 1):
        raise InputError(f"objective needs an arm with something to search. {suggest(arm, tuned)}")
    name = arm or tuned[0]
    workplace = spec.workplace()
    with file.locating():
        report = check_task(Check(spec), workplace).run_here()
    for warning in report.warnings:
        _log.warning(warning)
    if spec.search.prune or spec.search.start_from or spec.limits != LimitsSection():
        _log.warning(_UNUSED)
    given, handling, scoring = spec.arms[name], report.handling, spec.scoring
    space, seeds = Space(given.params), spec.search.seeds_per_trial or 1

    def score(trial: optuna.Trial) -> float:
        if [each.name.lower() for each in trial.study.directions] != [scoring.direction]:
            raise InputError(
                f"the score is to {scoring.direction}, so use create_study(direction='{scoring.direction}')"
            )
        params = given.definition.resolve(space.params(_suggest(trial, space)), handling.policy)
        replicates = range(trial.number * seeds, (trial.number + 1) * seeds)
        jobs = [make_job(spec, handling, name, params, "search", each) for each in replicates]
        with _ONE_AT_A_TIME:
            runs = [job_task(job, workplace).run_here().run for job in jobs]
        stand_in = None
        if any(run.score is None for run in runs):
            earlier = [each.value for each in trial.study.get_trials(False, [TrialState.COMPLETE])]
            stand_in = scoring.stand_in([*earlier, *(run.score for run in runs)])
        attributes: dict[str, Any] = reward_attributes(scoring.table(runs, stand_in)) | {"params": params}
        if odd := next((run for run in runs if run.cause), None):
            attributes["cause"] = f"{odd.state}: {odd.cause}"
        for key, value in attributes.items():
            trial.set_user_attr(key, value)
        for steps, value in mean_curve(runs).items():
            trial.report(value, steps)
        return float("nan") if attributes["mean_reward"] is None else attributes["mean_reward"]

    return score


def _suggest(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    drawn: dict[str, Any] = {}
    for name, each in space.sampler_distributions().items():
        label = name if each == space.distributions[name] else f"1-{name}"
        if isinstance(each, CategoricalDistribution):
            drawn[name] = trial.suggest_categorical(label, each.choices)
        elif isinstance(each, IntDistribution):
            drawn[name] = trial.suggest_int(label, each.low, each.high, step=each.step, log=each.log)
        elif isinstance(each, FloatDistribution):
            drawn[name] = trial.suggest_float(label, each.low, each.high, step=each.step, log=each.log)
    return space.from_sampler(drawn)
