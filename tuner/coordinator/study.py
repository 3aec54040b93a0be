"""`run_study`: from a study file to its results."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner import modules
from tuner.analysis import Analysis
from tuner.coordinator import headers
from tuner.coordinator.changes import has_grown, second_chances
from tuner.coordinator.loop import Coordinator
from tuner.coordinator.progress import progress_display
from tuner.coordinator.publisher import Publisher
from tuner.coordinator.runner import run_check
from tuner.coordinator.warm_start import first_points
from tuner.errors import InputError, StudyError, below
from tuner.executors import Executor
from tuner.executors.inline import Inline
from tuner.executors.processes import Processes, usable_cores
from tuner.files import DEFINITIONS, file_name, write_whole
from tuner.history import History
from tuner.jobs import Check, CheckReport
from tuner.results import Results
from tuner.storage.opening import Claim
from tuner.storage.store import Store
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.loading import GivenStudy, StudyFile
from tuner.study_file.model import Study, key_of
from tuner.study_file.yaml_text import to_yaml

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
    return Results(conduct(StudyFile(study, overrides), out, workers, storage, cluster, progress))


def conduct(
    file: StudyFile,
    out: str | os.PathLike[str] | None,
    workers: int | None,
    storage: str | None,
    cluster: Any,
    progress: bool = True,
) -> Analysis:
    folder = Path("results", file_name(file.name)) if out is None else Path(out)
    _check_workers(workers, cluster)
    with _explained(file), Claim(folder, storage, file.name) as claim, progress_display(progress) as show:
        found = claim.read()
        # A study in which no run ever worked has nothing to lose, and gets a new start once it is mended.
        history = found if found and any(run.state != "failed" for run in found.runs()) else None
        study = file.load(history.study.defaults if history else None)
        if history and not _has_work(history, study, folder):
            return _revisit(study, history, claim.store(), folder)
        _check_spaces(study)
        workplace = study.workplace()
        with open_executor(study, workers, cluster) as executor:
            check = Check(study)
            if history:
                check = replace(check, recording=history.header.recording, format_1=history.header.handling.format_1)
            history = _prepare(study, history, run_check(executor, check, workplace), folder, file.remarks(study))
            store = claim.store()
            store.save(history, replacing=None if found is history else found)
            _write_resolved(study, folder)
            if workplace.definitions.pickled:
                write_whole(folder / DEFINITIONS, workplace.definitions.pickled)
            publisher = Publisher(store, history, folder)

            def on_run(phase: str, left: int) -> None:
                show(phase, left)
                publisher.now_and_then()

            Coordinator(study, history, store.save, executor, workplace, folder, on_run).run()
        return _conclude(publisher)


def check_study(file: StudyFile) -> tuple[Study, CheckReport]:
    """Validate a study and try its environment, as `run_study` does first. Also time a little training."""
    study = file.load()
    with _explained(file), Processes(1) as executor:
        _check_spaces(study)
        first_points(study)
        report = run_check(executor, Check(study, timed=True), study.workplace())
    return study, replace(report, warnings=[*report.warnings, *file.remarks(study)])


def _check_spaces(study: Study) -> None:
    for name, arm in study.arms.items():
        with below(key_of(name)):
            ArmSpace(arm).check()


def open_executor(study: Study, workers: int | None, cluster: Any) -> Executor:
    if cluster is not None:
        from tuner.executors.cluster import Cluster

        return Cluster(cluster, modules.local_files(study.modules(), study.module_paths))
    if workers != 0:
        return Processes(workers or usable_cores())
    if study.limits.seconds_per_run:
        _log.warning("With 0 workers nothing can end a run, so limits.seconds_per_run does not apply.")
    return Inline()


def _check_workers(workers: int | None, cluster: Any) -> None:
    if workers is not None and (type(workers) is not int or not 0 <= workers <= 1024):
        raise InputError(f"workers must be a whole number from 0 to 1024, not {workers!r}")
    if workers is not None and cluster is not None:
        raise InputError("a cluster has its own workers; give workers or cluster, not both")


def _has_work(history: History, study: Study, out: Path) -> bool:
    grown = has_grown(history.study, headers.as_stored(study, out), out)
    return grown or not history.header.finished or bool(second_chances(history, study))


def _revisit(study: Study, history: History, store: Store, out: Path) -> Analysis:
    """Nothing is left to run, but a description or a path may be new."""
    for warning in headers.drift(history.header, study):
        _log.warning(warning)
    wanted = headers.as_stored(study, out)
    if wanted.as_file() != history.study.as_file():
        history.change_header(study=wanted, published=False)
        _write_resolved(study, out)
    return _conclude(Publisher(store, history, out))


def _prepare(study: Study, history: History | None, report: CheckReport, out: Path, remarks: list[str]) -> History:
    for engine in dict.fromkeys(report.engines.values()):
        arms = ", ".join(arm for arm, each in report.engines.items() if each == engine)
        _log.info("Engine for %s: %s.", arms, engine)
    if history is None:
        history = headers.begin(study, report, out)
        for finding in report.findings:
            if finding not in report.warnings:
                _log.info("The environment: %s", finding)
    else:
        _log.info("Going on from %d stored runs.", len(history.runs()))
        for trial, replicate in second_chances(history, study):
            history.withdraw_run(trial, replicate)
        headers.go_on(history, study, report, out)
    history.change_header(remarks=remarks)
    for warning in (*history.header.warnings, *remarks):
        _log.warning(warning)
    return history


def _write_resolved(study: Study, out: Path) -> None:
    write_whole(out / "resolved.yaml", to_yaml(study.as_file(), flow=None))


def _conclude(publisher: Publisher) -> Analysis:
    analysis = publisher.finish()
    runs = analysis.history.runs()
    if all(run.score is None for run in runs):
        counts = ", ".join(f"{count} {state}" for state, count in Counter(run.state for run in runs).items())
        raise StudyError(f"no run came to a finite score ({counts}). The first cause:\n{runs[0].details}")
    return analysis


@contextmanager
def _explained(file: StudyFile) -> Iterator[None]:
    try:
        with file.locating():
            yield
    except OSError as error:
        where = f"cannot use {error.filename}: " if error.filename else ""
        raise StudyError(f"{where}{error.strerror or error}. What is stored is unharmed") from None
