"""A study's training and scoring, as an objective for the user's own Optuna study."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.errors import BadKey, InputError, suggest
from tuner.jobs import Check, make_job
from tuner.records import mean_curve, reward_attributes, scored, worst_score
from tuner.spec.loading import Source, StudySource
from tuner.spec.model import Limits
from tuner.spec.params import resolve
from tuner.spec.space import Space

_UNUSED = "objective leaves search.prune, search.start_from and limits to your own Optuna study."
_ONE_AT_A_TIME = threading.Lock()  # SB3's random state is global, so threads would spoil each other's runs


def objective(
    study: StudySource, overrides: Mapping[str, Any] | None = None, *, arm: str | None = None
) -> Callable[[optuna.Trial], float]:
    """A function to maximise, which stores the same attributes on its trials as `run_study` does.

    Each trial trains `search.seeds_per_trial` runs (1 for auto) in this process, on seeds of its own. There is
    no race and no test phase, so the best value overstates. `arm` is needed if several arms search.
    A `log: near_one` parameter x is suggested as "1-x", since Optuna has no such scale.
    """
    source = Source(study, overrides)
    spec = source.load()
    searching = list(dict(spec.searches()))
    if arm not in searching and (arm or len(searching) != 1):
        raise InputError(f"objective needs an arm with something to search. {suggest(arm, searching)}")
    name = arm or searching[0]
    try:
        facts = Check(spec, spec.module_paths).run().facts
    except BadKey as error:
        raise source.locate(error) from None
    unused = spec.search.prune or spec.search.start_from or spec.limits != Limits()
    for warning in [*facts.warnings, *[_UNUSED] * bool(unused)]:
        logging.getLogger("tuner").warning(warning)
    space, seeds = Space(spec.arms[name].params), spec.search.seeds_per_trial or 1

    def score(trial: optuna.Trial) -> float:
        if trial.study.directions != [optuna.study.StudyDirection.MAXIMIZE]:
            raise InputError("higher rewards are better, so create the study with direction='maximize'")
        params = resolve(spec.arms[name], space.params(_suggest(trial, space)), facts.policy)
        replicates = range(trial.number * seeds, (trial.number + 1) * seeds)
        with _ONE_AT_A_TIME:
            runs = [make_job(spec, facts, name, params, "search", each).run().run for each in replicates]
        failure_reward = spec.evaluation.failure_reward
        if failure_reward is None and any(run.score is None for run in runs):
            earlier = [each.value for each in trial.study.get_trials(False, [TrialState.COMPLETE])]
            failure_reward = min((v for v in (*earlier, worst_score(runs)) if v is not None), default=None)
        attributes: dict[str, Any] = reward_attributes(scored(runs, failure_reward)) | {"params": params}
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
