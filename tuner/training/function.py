"""Running the user's own code as a whole run: a training function, or the objective of an Optuna study."""

import copy
import random
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import optuna

from tuner.errors import InputError
from tuner.executors.progress import reporting
from tuner.jobs import Job, Outcome
from tuner.optuna_glue.copies import thawed
from tuner.optuna_glue.trials import AnsweredTrial
from tuner.records.runs import Run
from tuner.records.scoring import are_finite
from tuner.usercode import modules


def run_function(job: Job) -> Outcome:
    return _run(job, lambda train: train(copy.deepcopy(job.params), job.seed, list(job.episode_seeds)))


def run_objective(job: Job) -> Outcome:
    """The trial answers with the job's params. Its number is the seed, since many objectives seed themselves by it."""

    def answer(name: str, distribution: Any) -> Any:
        if name not in job.params:
            raise InputError(
                f"{job.algorithm} asks for '{name}', which the old trial with {job.params} lacks. "
                "Recheck with the objective that made the study"
            )
        return job.params[name]

    def call_once(objective: Any) -> Any:
        _seed_globals(job.seed)
        try:
            return objective(AnsweredTrial(answer, job.seed, partial(thawed, job.old_study, job.evaluation.direction)))
        except optuna.TrialPruned:  # no pruner asked for it, so the objective gave up by itself
            return np.nan

    def call(objective: Any) -> Any:
        had_torch = "torch" in sys.modules
        value = call_once(objective)
        if "torch" in sys.modules and not had_torch:  # it imported torch after the seeding
            return call_once(objective)
        return value

    return _run(job, call)


def _run(job: Job, call: Callable[[Any], Any]) -> Outcome:
    function = modules.load(job.algorithm)
    start = time.perf_counter()
    modules.enter_folder_of(modules.split(job.algorithm)[0])
    with reporting(dict):  # it has no steps to report, but that shows it to be alive
        given = call(function)
    run = Run(job.seed, job.episode_seeds, seconds=time.perf_counter() - start, engine="function")
    returns = _as_returns(given, job)
    if are_finite(returns):
        return Outcome(replace(run, returns=returns))
    cause = "the training function gave a return that is NaN or infinite"
    if job.family == "objective":
        cause = "the objective gave NaN or infinity, or pruned the trial"
    return Outcome(replace(run, state="diverged", cause=cause))


def _as_returns(given: Any, job: Job) -> list[float]:
    wanted = len(job.episode_seeds)
    returns = np.array(list(given) if np.iterable(given) else given, float)
    if given is None or returns.shape not in ((), (wanted,)):
        got = f"{returns.size} values" if returns.ndim == 1 else repr(given)[:80]
        or_else = "" if job.family == "objective" else f", or one return for each of {wanted} episode seeds"
        raise ValueError(f"{job.algorithm} must give one number{or_else}, not {got}")
    return returns.ravel().tolist()


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
