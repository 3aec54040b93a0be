"""The check of training functions, which have no environment of ours to try."""

import time
from contextlib import suppress

from tuner.jobs import Check, CheckReport, make_job
from tuner.records.handling import Handling
from tuner.records.phases import Phase
from tuner.study_file.arm_space import ArmSpace
from tuner.training.function import run_function
from tuner.usercode import modules


def check_functions(check: Check) -> CheckReport:
    """Check a study that has training functions alone."""
    study = check.study
    for arm in study.arms.values():
        modules.load(arm.algorithm)
    first_arm = next(iter(study.arms.values()))
    engine = "the objective" if first_arm.family == "objective" else "the training function"
    if study.env or any(arm.timesteps for arm in study.arms.values()):
        engine += ", which gets neither env nor timesteps"
    seconds = time_functions(check)
    return CheckReport(Handling(), dict.fromkeys(study.arms, engine), seconds=seconds, test_seconds=seconds)


def time_functions(check: Check) -> dict[str, float]:
    """Time each arm's function by one whole call in the middle of its ranges, since no part can be timed."""
    seconds = {}
    for name, arm in check.study.arms.items():
        if check.times_functions and arm.family == "function":
            job = make_job(check.study, Handling(), name, ArmSpace(arm).examples()[0], Phase.SEARCH, 0)
            modules.load(arm.algorithm)
            start = time.perf_counter()
            with suppress(Exception):  # the study will meet that error too, and deal with it
                run_function(job)
            seconds[name] = time.perf_counter() - start
    return seconds
