"""`run_study`: from a study file to its results."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tuner.analysis import Analysis
from tuner.check.paths import refuse_shared_paths
from tuner.check.running import (
    check_before_run,
    check_spaces,
    check_tasks,
    notices_of,
    refuse_changed_environment,
    run_check,
)
from tuner.coordinator import headers
from tuner.coordinator.changes import (
    Difference,
    differences,
    has_more_time,
    refuse_other_handling,
    remarks,
    second_chances,
)
from tuner.coordinator.clock import Clock, Stopwatch
from tuner.coordinator.course import Course
from tuner.coordinator.early import forget_unless_alike
from tuner.coordinator.progress import progress_display
from tuner.coordinator.publisher import Publisher
from tuner.coordinator.runner import Runner
from tuner.coordinator.sources import changed_sources, refuse_other_results
from tuner.coordinator.stages import run_stages
from tuner.coordinator.variants import refuse_missing_models
from tuner.coordinator.warm_start import first_points
from tuner.errors import InputError, StudyError
from tuner.executors import Executor
from tuner.executors.inline import Inline
from tuner.executors.processes import Processes
from tuner.history import History
from tuner.jobs import Check, CheckReport, Reports
from tuner.pages.cautions import failing_pays
from tuner.records.live import Status
from tuner.records.notices import ABOUT_THE_FILE, about_the_file, warnings_among
from tuner.results import Results
from tuner.search.budgets import plan_budgets, plan_finish, spent
from tuner.search.method import Method
from tuner.storage.opening import Claim, find_folder, reading
from tuner.storage.store import Store
from tuner.study_file.loading import GivenStudy, StudyFile
from tuner.study_file.model import Study
from tuner.study_file.stored import as_found, as_stored, keep_pretrained, stored_workplace, with_pretrained
from tuner.study_file.yaml_text import to_yaml
from tuner.tools.files import DEFINITIONS, file_name, write_whole
from tuner.tools.quota import usable_cores
from tuner.usercode import modules
from tuner.usercode.workplace import Workplace

TIMED_SETTINGS = 4
LONG_LIMIT = 300  # seconds
_log = logging.getLogger("tuner")


def run_study(
    study: GivenStudy,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    storage: str | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> Results:
    """Run a study, go on with it if it was interrupted or has grown, or just return its results.

    :param study: a name, the path of a study file, or a dict in the shape of one
    :param out: the study's own folder; by default results/NAME
    :param workers: processes; by default one for each usable core. 0 trains in this process
    :param overrides: values by dotted key, such as {"search.runs": 20}
    :param storage: a database URL, instead of study.db in `out`
    :param cluster: a Dask scheduler's address or a `distributed.Client`, instead of local workers
    :param progress: whether to show progress on standard error
    :raises InputError: before anything runs, if the study or its environment is wrong
    :raises StudyError: if the study cannot go on
    """
    options = Options(workers, cluster, storage, progress)
    return Results(conduct(StudyFile(study, overrides), out, options))


@dataclass(frozen=True)
class Options:
    """Where a study runs, which changes none of its results."""

    workers: int | None = None
    cluster: Any = None
    storage: str | None = None
    progress: bool = True
    started: float = field(default_factory=lambda: time.monotonic())  # when the user gave the command

    def __post_init__(self) -> None:
        if self.workers is not None and (type(self.workers) is not int or not 0 <= self.workers <= 1024):
            raise InputError(f"workers must be a whole number from 0 to 1024, not {self.workers!r}")
        if self.workers is not None and self.cluster is not None:
            raise InputError("a cluster has its own workers; give workers or cluster, not both")


def conduct(file: StudyFile, out: str | os.PathLike[str] | None, options: Options) -> Analysis:
    """Open a study's folder, check the study, and run what it lacks."""
    folder = Path("results", file_name(file.name)) if out is None else Path(out)
    with (
        explained(file),
        Claim(folder, options.storage, file.name) as claim,
        progress_display(options.progress) as show,
    ):
        found = claim.read()
        # A study in which no run ever worked has nothing to lose, and gets a new start once it is mended.
        history = found if found and _any_run_worked(found) else None
        study = _load(file, history, folder)
        changes = differences(history, as_stored(study, folder), folder) if history else []
        if history and not _has_work_left(history, study, changes):
            return _revisit(study, history, claim.store(), folder, options)

        check_spaces(study)
        refuse_shared_paths(study)
        if history:
            refuse_missing_models(history, study, folder)
        workplace = study.workplace()
        with open_executor(study, options) as executor:

            def check(task: str, own: Study) -> CheckReport:
                return run_check(executor, _check_before_run(own, task, history, executor), workplace)

            study, reports = check_tasks(study, check, file)
            if history:
                _make_comparable(history, study, reports, folder, executor, workplace)
            # These compare with the stored study, which `_prepare` replaces.
            is_new_plan = not history or bool(changes) or study.limits.time != history.study.limits.time
            has_grown = bool(history and has_more_time(history.study, study))
            on_the_file = [*file.remarks(study), *remarks(history, study, changes)]
            history = _prepare(study, history, reports, folder, on_the_file)

            runner = Runner(executor, study, history, workplace, folder)
            watch = Stopwatch(history.seconds, options.started)
            clock = Clock(history, reports, watch, runner.workers, has_grown) if study.limits.time else None
            if clock is None:
                plan_budgets(history, Method())
            elif is_new_plan:
                clock.refuse_if_short()

            store = claim.store()
            keep_pretrained(study, folder)
            store.save(history, replacing=None if found is history else found)
            _write_resolved(study, folder)
            if workplace.definitions.pickled:
                write_whole(folder / DEFINITIONS, workplace.definitions.pickled)
            publisher = _coordinate(history, runner, store, folder, show, watch, clock)
        return _conclude(publisher)


def _load(file: StudyFile, history: History | None, folder: Path) -> Study:
    """A study that goes on keeps the defaults that it began with, and its copies of pretrained models."""
    if history is None:
        return file.load()
    return file.load(history.study.defaults, with_pretrained(history.study, folder).pretrained_files)


def _check_before_run(study: Study, task: str, history: History | None, executor: Executor) -> Check:
    """Timing a training function takes a whole run. Under a long limit, the search's first runs tell that instead."""
    limit = study.limits.time or 0
    check = check_before_run(study, task, history, executor, is_timed=bool(limit))
    if limit > LONG_LIMIT and study.tuned_arms():
        return replace(check, times_functions=False)
    return check


def finish(given: str, options: Options) -> Analysis:
    """Race what a stored study has proposed, and test the winners. It needs no study file."""
    folder = find_folder(given)
    with reading(folder, options.storage) as (store, _):
        name = store.name
    with explained(), Claim(folder, options.storage, name) as claim, progress_display(options.progress) as show:
        history = claim.read()
        store = claim.store()
        assert history
        if history.header.finished:
            return _conclude(Publisher(store, history, folder))
        study, workplace = reopen(history, folder)
        with open_executor(study, options) as executor:
            reports = check_stored(history, study, executor, workplace)
            _make_comparable(history, study, reports, folder, executor, workplace)
            _prepare(study, history, reports, folder, remarks=None)
            plan_finish(history, Method())
            store.save(history)
            runner = Runner(executor, study, history, workplace, folder)
            publisher = _coordinate(history, runner, store, folder, show, Stopwatch(history.seconds, options.started))
        return _conclude(publisher)


def reopen(history: History, folder: Path) -> tuple[Study, Workplace]:
    """A stored study as it can run without its file, and the workplace of its code."""
    study = with_pretrained(as_found(history.study, folder), folder)
    workplace = stored_workplace(history.study, folder)
    with chdir(workplace.folder):
        workplace.enter()  # the coordinator calls `suggest` itself
        check_spaces(study)
    return study, workplace


def check_stored(history: History, study: Study, executor: Executor, workplace: Workplace) -> Reports:
    """Check each task of a reopened study, which is refused if its environment has changed."""

    def check(task: str, own: Study) -> CheckReport:
        return run_check(executor, check_before_run(own, task, history, executor, is_timed=False), workplace)

    return check_tasks(study, check)[1]


def check_study(file: StudyFile, workers: int, times_functions: bool) -> tuple[Study, Reports]:
    """Validate a study and try its environments, as `run_study` does first. Also time a little training."""
    study = file.load()
    workplace = study.workplace()
    with explained(file), progress_display(True), Processes(1) as executor:

        def check(task: str, own: Study) -> CheckReport:
            request = Check(own, TIMED_SETTINGS, times_functions or bool(own.limits.time), workers=workers)
            return run_check(executor, request, workplace)

        check_spaces(study)
        refuse_shared_paths(study)
        first_points(study)
        return check_tasks(study, check, file)


def _coordinate(
    history: History,
    runner: Runner,
    store: Store,
    out: Path,
    show: Callable[[Status], None],
    watch: Stopwatch,
    clock: Clock | None = None,
) -> Publisher:
    """Run the stages, with their status on the terminal and in the dashboard. An early end is marked as a stop."""
    publisher = Publisher(store, history, out)

    def show_and_publish(status: Status) -> None:
        show(status)
        publisher.now_and_then(status)

    try:
        run_stages(Course(history, runner, out, store.save, show_and_publish, watch, clock))
    except KeyboardInterrupt:
        history.set_seconds(watch.seconds())
        store.database.hurry()
        with suppress(StudyError):  # the database may be why the user gave up
            store.save(history)
            publisher.stopped()
        raise
    except (StudyError, InputError):
        store.database.hurry()
        with suppress(StudyError):
            publisher.stopped()
        raise
    return publisher


def _any_run_worked(history: History) -> bool:
    arms = [*history.study.arms, *history.header.removed]
    return any(run.state != "failed" for arm in arms for run in history.runs(arm))


def open_executor(study: Study, options: Options) -> Executor:
    if options.cluster is not None:
        from tuner.executors.cluster import Cluster

        return Cluster(options.cluster, modules.local_files(study.modules(), study.module_paths))
    if options.workers != 0:
        return Processes(options.workers or usable_cores())
    if study.limits.seconds_per_run:
        _log.warning("With 0 workers nothing can end a run, so limits.seconds_per_run does not apply.")
    return Inline()


def _has_work_left(history: History, study: Study, changes: list[Difference]) -> bool:
    if not history.header.finished or any(change.makes_work for change in changes):
        return True
    can_grow = any(spent(trials) < study.search.runs for trials in history.searches.values())
    return (can_grow and has_more_time(history.study, study)) or bool(second_chances(history, study))


def _revisit(study: Study, history: History, store: Store, out: Path, options: Options) -> Analysis:
    """Nothing is left to run. The stored result is given only if it is that of today's code and data."""
    header = history.header
    has_own_environment = any(header.recordings.values()) and bool(header.code)
    if has_own_environment or changed_sources(history, study):
        with open_executor(study, options) as executor:
            if has_own_environment:
                refuse_changed_environment(header, executor, study.workplace())
            refuse_other_results(history, study, executor, study.workplace())
        store.save(history)
    for warning in headers.drift(header):
        _log.warning(warning.text)
    wanted = as_stored(study, out)
    if wanted.as_file() != history.study.as_file():
        history.change_header(study=wanted, published=False)
        _write_resolved(study, out)
    return _conclude(Publisher(store, history, out))


def _make_comparable(
    history: History, study: Study, reports: Reports, out: Path, executor: Executor, workplace: Workplace
) -> None:
    """Refuse a study whose new runs would not be like its stored ones. Failed runs that may now work are made again."""
    refuse_other_handling(history, reports, out)
    forget_unless_alike(history, study, bool(changed_sources(history, study)))
    failed = second_chances(history, study)
    refuse_other_results(history, study, executor, workplace)
    for trial, replicate in failed:
        history.withdraw_run(trial, replicate)


def _prepare(study: Study, history: History | None, reports: Reports, out: Path, remarks: list[str] | None) -> History:
    """Begin the history, or make it ready to go on. Without `remarks`, those on the study file stay as they are."""
    for task, report in reports.items():
        for engine in dict.fromkeys(report.engines.values()):
            arms = ", ".join(arm for arm, own in report.engines.items() if own == engine)
            _log.info("Engine for %s%s: %s.", arms, f" on {task}" if task else "", engine)
    if history is None:
        history = headers.begin(study, reports, out)
        for notice in notices_of(reports):
            if notice.is_finding and not notice.warns:
                _log.info("The environment: %s", notice)
    else:
        _log.info("Going on from %d stored runs.", len(history.runs()))
        headers.go_on(history, study, reports, out)
    if remarks is not None:
        history.drop_notices(ABOUT_THE_FILE)
        history.add_notices(about_the_file(remarks))
    for warning in warnings_among(history.header.notices):
        _log.warning(warning)
    return history


def _write_resolved(study: Study, out: Path) -> None:
    """Its paths are there twice, so that it runs when it is moved with its project, and when it is moved alone."""
    paths = [*as_stored(study, out).module_paths, *study.module_paths]
    if not study.recheck:  # no study file can say that
        write_whole(out / "resolved.yaml", to_yaml(study.as_file() | {"module_paths": paths}, flow=None))


def _conclude(publisher: Publisher) -> Analysis:
    """Write the final pages and the report, and raise if the study has no usable result."""
    analysis = publisher.finish()
    runs = analysis.record.runs()
    if all(run.score is None for run in runs):
        counts = ", ".join(f"{count} {state}" for state, count in Counter(run.state for run in runs).items())
        raise StudyError(f"no run came to a finite score ({counts}). The first cause:\n{runs[0].details}")
    if analysis.pays_to_fail:
        raise StudyError(f"nothing can be recommended, because {failing_pays(analysis.record.study)}")
    return analysis


@contextmanager
def explained(file: StudyFile | None = None) -> Iterator[None]:
    """Turn a bad key, or an error of the file system, into a message for the user."""
    try:
        with file.locating() if file else nullcontext():
            yield
    except OSError as error:
        where = f"cannot use {error.filename}: " if error.filename else ""
        raise StudyError(f"{where}{error.strerror or error}. What is stored is unharmed") from None
