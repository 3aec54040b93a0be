"""Checking a study before anything trains. The part that calls the user's simulator runs on a worker."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tuner.errors import StudyError, below
from tuner.executors import Errand, Executor
from tuner.executors.wire import Failure
from tuner.history import Header, History
from tuner.jobs import (
    Check,
    CheckReport,
    OtherTraits,
    Replay,
    Reports,
    changed_environment,
    check_errand,
    replay_errand,
)
from tuner.records.notices import Notice, added
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.loading import StudyFile
from tuner.study_file.model import Defaults, Study, Traits, key_of
from tuner.study_file.tasks import within_task
from tuner.tools.ticking import announced
from tuner.usercode.workplace import Workplace

CheckOfTask = Callable[[str, Study], CheckReport]  # takes a task's name, and the study of that task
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


def check_tasks(study: Study, check: CheckOfTask, file: StudyFile | None = None) -> tuple[Study, Reports]:
    """Check each task. With `file`, a new study then takes the defaults that suit its environments."""
    reports = {}
    for task in study.task_names():
        try:
            with within_task(study, task):
                reports[task] = check(task, study.for_task(task))
        except OtherTraits as other:
            assert file
            suited = file.load(_with_traits(study, task, other.traits), study.pretrained_files)
            check_spaces(suited)
            return check_tasks(suited, check, file)
    return study, reports


def _with_traits(study: Study, task: str, traits: Traits) -> Defaults:
    if not study.tasks:
        return Defaults(traits=traits)
    of_tasks = study.defaults.task_traits | {task: traits}
    all_have_images = all(name in of_tasks and of_tasks[name].images for name in study.tasks)
    if all_have_images and not study.defaults.traits.images:  # so the default ranges can be those of a CNN
        return Defaults(traits=Traits(images=True), task_traits=of_tasks)
    return study.defaults.model_copy(update={"task_traits": of_tasks})


def check_before_run(study: Study, task: str, history: History | None, executor: Executor, is_timed: bool) -> Check:
    """`study` is that of the one task."""
    check = Check(study, timed=int(is_timed), times_functions=is_timed, workers=executor.slots_per_machine)
    if history is None or task not in history.header.handlings:
        return check
    header = history.header
    narrow_engine = header.handlings[task].narrow_engine
    return replace(check, recording=header.recordings.get(task, {}), is_new=False, narrow_engine=narrow_engine)


def notices_of(reports: Reports) -> list[Notice]:
    """What the checks have to say. A notice names its task, unless all tasks have it."""
    notices = []
    for task, report in reports.items():
        for notice in report.notices:
            is_of_all = all(notice in other.notices for other in reports.values())
            subject = ", ".join(filter(None, [task, notice.subject]))
            notices.append(notice if is_of_all else replace(notice, subject=subject))
    return added([], notices)


@announced("Checking the study and its environment")
def run_check(executor: Executor, check: Check, workplace: Workplace) -> CheckReport:
    """Run the check on a worker. It is retried like a run, because it too calls the user's simulator."""
    executor.get_ready(check_errand(check, workplace))
    attempts = _Attempts(executor, check)
    report = attempts.with_retries(check_errand(check, workplace))
    if isinstance(report, Failure) and not report.traceback:
        # Some simulators kill a process that opens them twice.
        careful = attempts.once(check_errand(replace(check, crashed=True), workplace))
        if not isinstance(careful, Failure):
            report = careful
    _stop_at_failure(report)
    if executor.is_inline or not (check.names_modules and report.recording):
        return report

    # The user's module may give another environment in each process that imports it.
    replay = Replay(check.study.seed, report.handling, report.recording, 1)
    changes = attempts.with_retries(replay_errand(replay, workplace))
    _stop_at_failure(changes)
    if changes:
        return _with_warning(report, changes)
    return report


class _Attempts:
    """Runs the errands of a check, and avoids the places where one of them has failed."""

    def __init__(self, executor: Executor, check: Check) -> None:
        limits = check.study.limits
        self._executor = executor
        self._retries = limits.retries
        self._seconds = None
        if limits.seconds_per_run and not check.timed:
            self._seconds = limits.seconds_per_run + 30
        self._avoid: list[str] = []

    def once(self, errand: Errand) -> Any:
        """Return an errand's result or its Failure. Bad input is raised, since no retry would mend it."""
        self._executor.submit("check", errand, self._seconds, self._avoid)
        _, result = self._executor.wait()
        if isinstance(result, Failure):
            if result.bad_input:
                raise result.bad_input
            if result.place:
                self._avoid.append(result.place)
        return result

    def with_retries(self, errand: Errand) -> Any:
        for _ in range(self._retries + 1):
            result = self.once(errand)
            if not isinstance(result, Failure):
                break
        return result


def refuse_changed_environment(header: Header, executor: Executor, workplace: Workplace) -> None:
    """Replay the recording of a study that has nothing left to run, and so needs no whole check."""
    for task, recording in header.recordings.items():
        if not recording:
            continue
        episodes = max(map(len, recording.values()))
        replay = Replay(header.study.for_task(task).seed, header.handlings[task], recording, episodes)
        executor.submit("replay", replay_errand(replay, workplace))
        changes = executor.wait()[1]
        _stop_at_failure(changes)
        for change in changes.values():
            with within_task(header.study, task):
                raise changed_environment(change)


def _stop_at_failure(result: Any) -> None:
    if isinstance(result, Failure):
        raise StudyError(f"the environment failed when it was checked:\n{result}")


def _with_warning(report: CheckReport, changed: dict[str, str]) -> CheckReport:
    """Warn of the environments that differ from one process to the next.

    Their recordings are left out, since those would keep the study from going on in any later process.
    """
    return replace(
        report,
        notices=[*report.notices, Notice("environment", DIFFERS_BY_PROCESS, is_finding=True)],
        recording={name: traces for name, traces in report.recording.items() if name not in changed},
    )
