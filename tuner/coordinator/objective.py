"""A study's training and scoring, as an objective for the user's own Optuna study."""

import logging
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution

from tuner.check.running import check_spaces, check_tasks
from tuner.errors import InputError, suggest
from tuner.jobs import Check, CheckReport, check_errand, job_errand, make_job
from tuner.optuna_glue.trials import ask
from tuner.records.phases import Phase
from tuner.records.runs import ONLY_TASK, Run, mean_curve
from tuner.records.scoring import Scoring, reward_attributes
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.loading import GivenStudy, StudyFile
from tuner.study_file.model import LimitsSection, Study
from tuner.tools.values import Params, strict_json
from tuner.usercode.workplace import Workplace

_log = logging.getLogger("tuner")
_UNUSED = "objective leaves search.prune, search.start_from and limits to your own Optuna study."
# SB3's random state is global, so threads would spoil each other's runs.
_ONE_AT_A_TIME = threading.Lock()


def objective(
    study: GivenStudy, overrides: Mapping[str, Any] | None = None, *, arm: str | None = None
) -> Callable[[optuna.Trial], float]:
    """Make a function for `study.optimize`, which gives its trials the attributes that `run_study` does.

    Each trial trains `search.seeds_per_trial` runs (1 for auto) in this process, on seeds of its
    own. There is no race and no test phase, so the best value overstates. `arm` is needed if
    several arms search. A `log: near_one` parameter x is suggested as "1-x", since Optuna has no
    such scale.
    """
    file = StudyFile(study, overrides)
    spec = file.load()
    if spec.tasks:
        raise InputError("objective scores one environment, so it takes no study that has `tasks`")
    name = _arm_to_search(spec, arm)
    workplace = spec.workplace()
    spec, report = _checked(file, spec, workplace)
    space = ArmSpace(spec.arms[name])
    for warning in (*report.warnings, *file.remarks(spec)):
        _log.warning(warning)
    if spec.search.prune or spec.search.start_from or spec.limits != LimitsSection():
        _log.warning(_UNUSED)
    handling = report.handling
    scoring = spec.scoring

    def train(params: Params, trial_number: int) -> list[Run]:
        seeds = spec.search.runs_per_trial
        first = trial_number * seeds
        jobs = []
        for replicate in range(first, first + seeds):
            jobs.append(make_job(spec, handling, name, params, Phase.SEARCH, replicate, 0, trial_number))
        with _ONE_AT_A_TIME:
            outcomes = [job_errand(job, workplace).run_here() for job in jobs]
        return [outcome.run for outcome in outcomes]

    def score(trial: optuna.Trial) -> float:
        _require_direction(trial.study, scoring.direction)
        drawn = _draw_params(trial, space)
        params = spec.arms[name].definition.resolve(drawn, handling.policy_of(name))
        runs = train(params, trial.number)
        attributes = _attributes(params, runs, scoring)
        for key, value in attributes.items():
            trial.set_user_attr(key, value)
        for steps, value in mean_curve(runs).items():
            trial.report(value, steps)
        if scoring.counts_losses and any(run.is_lost for run in runs):
            # A sampler never sees a NaN, and would go on sampling where runs diverge.
            return scoring.merit(-math.inf)
        return attributes["mean_reward"]

    return score


def _arm_to_search(study: Study, given: str | None) -> str:
    """Return the arm that the user has named, or else the only one with something to search."""
    tuned = study.tuned_arms()
    if given and given in tuned:
        return given
    if not given and len(tuned) == 1:
        return tuned[0]
    raise InputError(f"objective needs an arm with something to search. {suggest(given, tuned)}")


def _checked(file: StudyFile, study: Study, workplace: Workplace) -> tuple[Study, CheckReport]:
    """Run the check in this process. Return the study as it suits its environment, and the report."""

    def check(task: str, candidate: Study) -> CheckReport:
        return check_errand(Check(candidate), workplace).run_here()

    with file.locating():
        check_spaces(study)
        study, reports = check_tasks(study, check, file)
    return study, reports[ONLY_TASK]


def _require_direction(study: optuna.Study, direction: str) -> None:
    directions = [given.name.lower() for given in study.directions]
    if directions != [direction]:
        raise InputError(f"the score is to {direction}, so use create_study(direction='{direction}')")


def _draw_params(trial: optuna.Trial, space: ArmSpace) -> Params:
    """Let a trial suggest an arm's searched values. It is pruned if they make no setting."""

    def answer(name: str, distribution: BaseDistribution) -> Any:
        dimension = space.static.dimensions.get(name)
        if getattr(dimension, "log", None) == "near_one":
            name = f"1-{name}"
        return ask(trial, name, distribution)

    drawn = space.draw(answer)
    if drawn is None:
        raise optuna.TrialPruned
    return drawn.params


def _attributes(params: Params, runs: list[Run], scoring: Scoring) -> dict[str, Any]:
    """Return a trial's user attributes. `cause` is that of its first run that is not complete."""
    attributes = reward_attributes(scoring.table(runs))
    attributes["params"] = strict_json(params)
    for run in runs:
        if run.cause:
            attributes["cause"] = f"{run.state}: {run.cause}"
            break
    return attributes
