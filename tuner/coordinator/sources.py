"""The code and the data behind a study. If they have changed, its runs must still give the results that are stored."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from tuner import modules
from tuner.errors import InputError
from tuner.executors import Executor
from tuner.executors.processes import Processes
from tuner.executors.wire import Failure
from tuner.history import History
from tuner.jobs import Job, job_task, make_job
from tuner.records import Run
from tuner.study_file.model import Study
from tuner.text import figure, joined
from tuner.workplace import Workplace, bytecode_of, defined_in_main

ROUNDING = 1e-6  # of a return
_log = logging.getLogger("tuner")


def code_hashes(study: Study) -> dict[str, str]:
    files = modules.local_files(study.modules(), study.module_paths)
    code = {name: path.read_bytes() for name, path in files.items()}
    code |= {name: bytecode_of(value) for name, value in defined_in_main(study.names()).items()}
    return {name: hashlib.sha256(content).hexdigest()[:16] for name, content in code.items()}


def data_name(study: Study, path: str) -> str:
    """A file is known by its place beside the study's modules, so that a project can move with its data."""
    folder = next((each for each in study.module_paths if Path(path).is_relative_to(each)), study.module_paths[0])
    return os.path.relpath(path, folder) if Path(path).anchor == Path(folder).anchor else path


def data_hashes(study: Study, names: Iterable[str]) -> dict[str, str]:
    """Of those of the files that this machine has."""
    hashes = {}
    for name in names:
        places = (Path(folder, name) for folder in study.module_paths)
        if path := next((place for place in places if os.access(place, os.R_OK) and place.is_file()), None):
            with path.open("rb") as file:
                hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return hashes


def changed_sources(history: History, study: Study) -> list[str]:
    """The names of the files that are no longer what they were when the stored runs were made."""
    then = history.header.code | history.header.data
    now = code_hashes(study) | data_hashes(study, history.header.data)
    return sorted(name for name in then if now.get(name) != then[name])


def refuse_other_results(history: History, study: Study, executor: Executor, workplace: Workplace) -> None:
    """After a change to the sources, repeat one stored run of each arm. Then the new sources are the study's."""
    if not (changed := changed_sources(history, study)):
        return
    what = f"{joined(changed[:5])} {'has' if len(changed) == 1 else 'have'} changed since the stored runs were made"
    _log.info("Repeating one run of each arm, because %s.", what)
    # The user's own process may still hold a module as it was before the edit.
    needs_process = executor.is_inline and not workplace.definitions.problem
    with Processes(1) if needs_process else nullcontext(executor) as workers:
        difference = _first_difference(dict(_witnesses(history, study)), study, workers, workplace)
    if difference:
        raise InputError(
            f"{what}, and {difference}. So the stored scores are not those of today's code and data. "
            "Undo the change, or start a new study with another --out. Nothing that is stored was changed"
        )
    history.change_header(code=code_hashes(study), data=data_hashes(study, history.header.data))


def _witnesses(history: History, study: Study) -> Iterator[tuple[str, tuple[Job, Run]]]:
    """The latest complete run of each stored arm, which is of its winner once that has been tested."""
    for arm in study.arms:
        complete = [
            (trial, replicate, run)
            for trial in history.trials(arm)
            for replicate, run in sorted(trial.runs.items())
            if run.state == "complete"
        ]
        if complete:
            trial, replicate, run = complete[-1]
            job = make_job(study, history.header.handling, arm, trial.params, trial.phase, replicate, trial.repeat)
            yield arm, (replace(job, keep_model=False, variants={}), run)


def _first_difference(
    witnesses: dict[str, tuple[Job, Run]], study: Study, executor: Executor, workplace: Workplace
) -> str | None:
    def submit(arm: str) -> None:
        attempts[arm] += 1
        executor.submit(arm, job_task(witnesses[arm][0], workplace), study.limits.seconds_per_run)

    attempts = dict.fromkeys(witnesses, 0)
    for arm in witnesses:
        submit(arm)
    while attempts:
        arm, result = executor.wait()
        stored = witnesses[arm][1]
        run = f"the run of {arm} on seed {stored.seed}"
        if not isinstance(result, Failure):
            del attempts[arm]
            if not _are_alike(result.run, stored):
                now = "diverges" if result.run.score is None else f"scores {result.run.score:.6g}"
                return f"{run} now {now}, where it scored {stored.score:.6g}"
        elif attempts[arm] <= study.limits.retries:
            submit(arm)
        else:
            return f"{run}, which scored {figure(stored.score)}, now fails ({result.cause})"
    return None


def _are_alike(repeated: Run, stored: Run) -> bool:
    if len(repeated.returns) != len(stored.returns):
        return False
    return np.allclose(repeated.returns, stored.returns, rtol=ROUNDING, atol=0)
