"""Checking a study before anything trains. The part that calls the user's simulator runs on a worker."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tuner.errors import StudyError, below
from tuner.executors import Errand, Executor
from tuner.executors.wire import Failure
from tuner.history import Header, History
from tuner.jobs import Check, CheckReport, OtherTraits, Replay, changed_environment, check_errand, replay_errand
from tuner.records.notices import Notice
from tuner.records.runs import ONLY_TASK
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.loading import StudyFile
from tuner.study_file.model import Defaults, Study, key_of
from tuner.tools.ticking import announced
from tuner.usercode.workplace import Workplace

DIFFERS_BY_PROCESS = (
    "The environment is different in each process: a second one gave another episode for the same seed and actions. "
    "Runs on different workers then meet different tasks, so their scores and intervals cannot be trusted. "
    "Probably its module draws from an unseeded generator or reads the clock when it is imported; give that a fixed "
    "seed. On a cluster, the machines may also have different data."
)


def check_spaces(study: Study) -> None:
    for name, arm in study.arms.items():
        with below(key_of(name)):
            ArmSpace(arm).check()


def suited(file: StudyFile, study: Study, check: Callable[[Study], CheckReport]) -> tuple[Study, CheckReport]:
    """Check a study. A new one then takes the defaults that suit its environment, if those are others."""
    try:
        return study, check(study)
    except OtherTraits as other:
        study = file.load(Defaults(traits=other.traits))
    check_spaces(study)
    return study, check(study)


def check_before_run(study: Study, history: History | None, executor: Executor, is_timed: bool) -> Check:
    check = Check(study, timed=int(is_timed), times_functions=is_timed, workers=executor.slots_per_machine)
    if history is None:
        return check
    return replace(check, recording=history.header.recording, is_new=False)


@announced("Checking the study and its environment")
def run_check(executor: Executor, check: Check, workplace: Workplace) -> CheckReport:
    """The check runs on a worker and is retried like a run, because it too calls the user's simulator."""
    limits, avoid = check.study.limits, list[str]()
    executor.get_ready(check_errand(check, workplace))
    seconds = limits.seconds_per_run + 30 if limits.seconds_per_run and not check.timed else None

    def attempt(errand: Errand, times: int = limits.retries + 1) -> Any:
        for _ in range(times):
            executor.submit("check", errand, seconds, avoid)
            if not isinstance(result := executor.wait()[1], Failure):
                break
            if result.bad_input:
                raise result.bad_input
            avoid.extend([result.place] if result.place else [])
        return result

    report = attempt(check_errand(check, workplace))
    if isinstance(report, Failure) and not report.traceback:  # some simulators kill a process that opens them twice
        careful = attempt(check_errand(replace(check, crashed=True), workplace), times=1)
        report = report if isinstance(careful, Failure) else careful
    _stop_at_failure(report)
    if executor.is_inline or not (check.names_modules and report.recording):
        return report
    changed = attempt(replay_errand(Replay(check.study.seed, report.handling, report.recording, 1), workplace))
    _stop_at_failure(changed)
    return _with_warning(report, changed) if changed else report


def refuse_changed_environment(header: Header, executor: Executor, workplace: Workplace) -> None:
    """For a study that has nothing left to run, and so needs no whole check."""
    episodes = max(map(len, header.recording.values()))
    replay = Replay(header.study.seed, header.handlings[ONLY_TASK], header.recording, episodes)
    executor.submit("replay", replay_errand(replay, workplace))
    changes = executor.wait()[1]
    _stop_at_failure(changes)
    for change in changes.values():
        raise changed_environment(change)


def _stop_at_failure(result: Any) -> None:
    if isinstance(result, Failure):
        raise StudyError(f"the environment failed when it was checked:\n{result}")


def _with_warning(report: CheckReport, changed: dict[str, str]) -> CheckReport:
    """Their recordings are left out, since those would keep the study from going on in any later process."""
    return replace(
        report,
        notices=[*report.notices, Notice("environment", DIFFERS_BY_PROCESS, is_finding=True)],
        recording={name: traces for name, traces in report.recording.items() if name not in changed},
    )
