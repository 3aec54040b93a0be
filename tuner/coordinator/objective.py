"""A study's training and scoring, as an objective for the user's own Optuna study."""

import logging
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import optuna

from tuner.check.running import check_spaces, suited
from tuner.errors import InputError, suggest
from tuner.jobs import Check, check_errand, job_errand, make_job
from tuner.optuna_glue.trials import ask
from tuner.records.phases import Phase
from tuner.records.runs import mean_curve
from tuner.records.scoring import reward_attributes
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.loading import GivenStudy, StudyFile
from tuner.study_file.model import LimitsSection
from tuner.tools.values import strict_json

_log = logging.getLogger("tuner")
_UNUSED = "objective leaves search.prune, search.start_from and limits to your own Optuna study."
_ONE_AT_A_TIME = threading.Lock()  # SB3's random state is global, so threads would spoil each other's runs


def objective(
    study: GivenStudy, overrides: Mapping[str, Any] | None = None, *, arm: str | None = None
) -> Callable[[optuna.Trial], float]:
    """A function for `study.optimize`, which stores the same attributes on its trials as `run_study` does.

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
        check_spaces(spec)
        spec, report = suited(file, spec, lambda each: check_errand(Check(each), workplace).run_here())
    space = ArmSpace(spec.arms[name])
    for warning in (*report.warnings, *file.remarks(spec)):
        _log.warning(warning)
    if spec.search.prune or spec.search.start_from or spec.limits != LimitsSection():
        _log.warning(_UNUSED)
    given, handling, scoring = spec.arms[name], report.handling, spec.scoring
    seeds = spec.search.runs_per_trial

    def score(trial: optuna.Trial) -> float:
        if [each.name.lower() for each in trial.study.directions] != [scoring.direction]:
            raise InputError(
                f"the score is to {scoring.direction}, so use create_study(direction='{scoring.direction}')"
            )
        near_one = {name for name, each in space.static.dimensions.items() if getattr(each, "log", 0) == "near_one"}
        drawn = space.draw(lambda name, each: ask(trial, f"1-{name}" if name in near_one else name, each))
        if drawn is None:
            raise optuna.TrialPruned
        params = given.definition.resolve(drawn.params, handling.policy_of(name))
        replicates = range(trial.number * seeds, (trial.number + 1) * seeds)
        jobs = [make_job(spec, handling, name, params, Phase.SEARCH, each, 0, trial.number) for each in replicates]
        with _ONE_AT_A_TIME:
            runs = [job_errand(job, workplace).run_here().run for job in jobs]
        attributes: dict[str, Any] = reward_attributes(scoring.table(runs)) | {"params": strict_json(params)}
        if odd := next((run for run in runs if run.cause), None):
            attributes["cause"] = f"{odd.state}: {odd.cause}"
        for key, value in attributes.items():
            trial.set_user_attr(key, value)
        for steps, value in mean_curve(runs).items():
            trial.report(value, steps)
        if scoring.counts_losses and any(run.is_lost for run in runs):
            return scoring.merit(-math.inf)  # a sampler never sees a NaN, and would go on sampling where runs diverge
        return attributes["mean_reward"]

    return score
