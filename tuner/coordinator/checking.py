"""Checking a study before anything trains. The part that calls the user's simulator runs on a worker."""

from dataclasses import replace
from typing import Any

from tuner.errors import StudyError, below
from tuner.executors import Executor
from tuner.executors.wire import Failure
from tuner.history import History
from tuner.jobs import Check, CheckReport, check_task
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.model import Study, key_of
from tuner.workplace import Workplace


def check_spaces(study: Study) -> None:
    for name, arm in study.arms.items():
        with below(key_of(name)):
            ArmSpace(arm).check()


def check_before_run(study: Study, history: History | None, executor: Executor, is_timed: bool) -> Check:
    check = Check(study, timed=int(is_timed), times_functions=is_timed, workers=executor.slots_per_machine)
    if history is None:
        return check
    return replace(check, recording=history.header.recording, format_1=history.header.handling.format_1)


def run_check(executor: Executor, check: Check, workplace: Workplace) -> CheckReport:
    """The check runs on a worker and is retried like a run, because it too calls the user's simulator."""
    limits, avoid = check.study.limits, list[str]()
    executor.get_ready(check_task(check, workplace))
    seconds = limits.seconds_per_run + 30 if limits.seconds_per_run and not check.timed else None

    def attempt(check: Check) -> Any:
        executor.submit("check", check_task(check, workplace), seconds, avoid)
        result = executor.wait()[1]
        avoid.extend([result.place] if isinstance(result, Failure) and result.place else [])
        if isinstance(result, Failure) and result.bad_input:
            raise result.bad_input
        return result

    for _ in range(limits.retries + 1):
        if not isinstance(result := attempt(check), Failure):
            return result
    # Some simulators kill a process that opens them twice.
    if not result.traceback and not isinstance(careful := attempt(replace(check, crashed=True)), Failure):
        return careful
    raise StudyError(f"the environment failed when it was checked:\n{result}")
