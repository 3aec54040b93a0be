"""`run_study`: from a study file to its results."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.coordinator import changes
from tuner.coordinator.loop import Coordinator
from tuner.coordinator.runner import run_check
from tuner.coordinator.warm_start import first_points
from tuner.errors import BadKey, InputError, StudyError
from tuner.executors import Executor
from tuner.executors.inline import Inline
from tuner.executors.processes import Processes, usable_cores
from tuner.files import file_name, write_whole
from tuner.jobs import Facts, Findings
from tuner.results.dashboard import Publisher
from tuner.results.results import Results
from tuner.spec.loading import Source, StudySource
from tuner.spec.model import Study
from tuner.spec.reader import to_yaml
from tuner.storage.layout import Store, Stored
from tuner.storage.opening import Claim
from tuner.terminal.progress import progress_display

_log = logging.getLogger("tuner")


def run_study(
    study: StudySource,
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
    source = Source(study, overrides)
    spec = source.load()
    folder = Path("results", file_name(spec.name)) if out is None else Path(out)
    _check_workers(workers, cluster)
    with _explained(source), Claim(folder, storage, spec.name) as claim, progress_display(progress) as show:
        # A study in which no run ever worked has nothing to lose, and gets a new start once it is mended.
        found = claim.read()
        stored = found if found and any(run.state != "failed" for run in found.runs()) else None
        wanted, again = changes.as_stored(spec, folder), changes.second_chances(stored, spec) if stored else []
        if stored:
            changes.refuse_incomparable(stored.header.study, wanted, folder)
        if stored and stored.header.finished and not again and not changes.has_grown(stored.header.study, wanted):
            return _revisit(spec, stored, claim.store(), folder)
        with open_executor(spec, workers, cluster) as executor:
            stored = _prepare(spec, stored, run_check(executor, spec), folder)
            store = claim.store()
            store.write_header(stored.header, replacing=None if found is stored else found)
            for trial, replicate in again:
                del trial.runs[replicate]
                trial.closed = False
            if again:
                store.take_back(again, [], stored.header)
            _write_resolved(spec, folder)
            publisher = Publisher(store, stored, folder)

            def on_run(phase: str, left: int) -> None:
                show(phase, left)
                publisher.now_and_then()

            Coordinator(spec, store, stored, executor, folder, on_run).run()
        return _conclude(publisher)


def check_study(study: StudySource, overrides: Mapping[str, Any] | None = None) -> tuple[Study, Findings]:
    """Validate a study and try its environment, as `run_study` does first. Also time a little training."""
    source = Source(study, overrides)
    spec = source.load()
    with _explained(source), Processes(1) as executor:
        first_points(spec)
        return spec, run_check(executor, spec, timed=True)


def open_executor(study: Study, workers: int | None, cluster: Any) -> Executor:
    if cluster is not None:
        from tuner.executors.cluster import Cluster

        return Cluster(cluster, study)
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


def _revisit(spec: Study, stored: Stored, store: Store, out: Path) -> Results:
    """Nothing is left to run, but a description or a path may be new."""
    header = changes.new_header(spec, Facts(), out)
    for warning in changes.drift(stored.header, header):
        _log.warning(warning)
    if header.study != stored.header.study:
        stored.header.study, stored.header.published = header.study, False
        _write_resolved(spec, out)
    return _conclude(Publisher(store, stored, out))


def _write_resolved(spec: Study, out: Path) -> None:
    write_whole(out / "resolved.yaml", to_yaml(spec.as_file(), flow=None))


def _prepare(spec: Study, stored: Stored | None, findings: Findings, out: Path) -> Stored:
    header = changes.new_header(spec, findings.facts, out)
    warnings = findings.facts.warnings + (changes.drift(stored.header, header) if stored else [])
    for engine in dict.fromkeys(findings.engines.values()):
        arms = ", ".join(arm for arm, each in findings.engines.items() if each == engine)
        _log.info("Engine for %s: %s.", arms, engine)
    for warning in warnings:
        _log.warning(warning)
    if stored is None or spec.arms.keys() - stored.header.study.arms.keys():
        header.first_points = first_points(spec)
    if stored is None:
        return Stored(header)
    _log.info("Going on from %d stored runs.", len(stored.runs()))
    stored.header = changes.carry_over(stored.header, header)
    return stored


def _conclude(publisher: Publisher) -> Results:
    results = publisher.finish()
    runs = publisher.stored.runs()
    if all(run.score is None for run in runs):
        counts = ", ".join(f"{count} {state}" for state, count in Counter(run.state for run in runs).items())
        raise StudyError(f"no run came to a finite score ({counts}). The first cause:\n{runs[0].details}")
    return results


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        yield
    except BadKey as error:
        raise source.locate(error) from None
    except OSError as error:
        where = f"cannot use {error.filename}: " if error.filename else ""
        raise StudyError(f"{where}{error.strerror or error}. What is stored is unharmed") from None
