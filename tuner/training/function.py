"""Running the user's own training function."""

import copy
import time

import numpy as np

from tuner import modules
from tuner.jobs import Check, CheckReport, Job, Outcome
from tuner.records import Handling, Run
from tuner.scoring import are_finite


def run_function(job: Job) -> Outcome:
    train, start = modules.load(job.algorithm), time.perf_counter()
    modules.enter_folder_of(modules.split(job.algorithm)[0])
    given = train(copy.deepcopy(job.params), job.seed, list(job.episode_seeds))
    seconds, wanted = time.perf_counter() - start, len(job.episode_seeds)
    returns = np.array(list(given) if np.iterable(given) else given, float)
    if returns.shape != (wanted,):
        got = f"{returns.size} values" if returns.ndim == 1 else repr(given)[:80]
        raise ValueError(f"{job.algorithm} must give one return for each of {wanted} episode seeds, not {got}")
    if not are_finite(returns):
        cause = "the training function gave a return that is NaN or infinite"
        return Outcome(Run(job.seed, job.episode_seeds, "diverged", seconds=seconds, engine="function", cause=cause))
    return Outcome(Run(job.seed, job.episode_seeds, returns=returns.tolist(), seconds=seconds, engine="function"))


def check_functions(check: Check) -> CheckReport:
    """For a study that has training functions alone."""
    study = check.study
    for arm in study.arms.values():
        modules.load(arm.algorithm)
    engine = "the training function"
    if study.env or any(arm.timesteps for arm in study.arms.values()):
        engine += ", which gets neither env nor timesteps"
    return CheckReport(Handling(), dict.fromkeys(study.arms, engine))
