"""The code and the data behind a study. If they have changed, its runs must still give the results that are stored."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuner.errors import InputError
from tuner.executors import Executor
from tuner.executors.processes import Processes
from tuner.executors.wire import Failure
from tuner.history import History
from tuner.jobs import Job, job_errand, job_of
from tuner.records.phases import Phase
from tuner.records.runs import Run
from tuner.study_file.model import Study
from tuner.tools.text import joined
from tuner.usercode import modules
from tuner.usercode.workplace import Workplace, bytecode_of, defined_in_main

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
    """Of those of the files that this machine has. A folder's hash is of the names of its files."""
    hashes = {}
    for name in names:
        places = (Path(folder, name) for folder in study.module_paths)
        path = next((place for place in places if os.access(place, os.R_OK)), None)
        if path and path.is_dir():
            listing = sorted(each.name for each in path.iterdir() if each.is_file() and not each.name.startswith("."))
            hashes[name] = hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]
        elif path and path.is_file():
            with path.open("rb") as file:
                hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return hashes


def changed_sources(history: History, study: Study) -> list[str]:
    """The names of the files that are no longer what they were when the stored runs were made."""
    then = history.header.code | history.header.data
    now = code_hashes(study) | data_hashes(study, history.header.data)
    changed = {name for name in then if now.get(name) != then[name]}
    changed.update(name for arm in study.arms for name in history.header.missed_changes.get(arm, ()))
    return sorted(changed)


def refuse_other_results(history: History, study: Study, executor: Executor, workplace: Workplace) -> None:
    """After a change to the sources, repeat some stored runs of each arm. Then the new sources are the study's."""
    if not (changed := changed_sources(history, study)):
        return
    what = f"{joined(changed[:5])} {'has' if len(changed) == 1 else 'have'} changed since the stored runs were made"
    _log.info("Repeating some runs of each arm, because %s.", what)
    # The user's own process may still hold a module as it was before the edit.
    needs_process = executor.is_inline and not workplace.definitions.problem
    with Processes(1) if needs_process else nullcontext(executor) as workers:
        difference = _first_difference(list(_witnesses(history, study)), study, workers, workplace)
    if difference:
        raise InputError(
            f"{what}, and {difference}. So the stored scores are not those of today's code and data. "
            "Undo the change, or start a new study with another --out. Nothing that is stored was changed"
        )
    header = history.header
    absent = (header.removed | header.study.arms).keys() - study.arms.keys()
    missed = {arm: sorted({*header.missed_changes.get(arm, ()), *changed}) for arm in sorted(absent)}
    history.change_header(code=code_hashes(study), data=data_hashes(study, header.data), missed_changes=missed)


class _Witness(NamedTuple):
    arm: str
    job: Job
    run: Run


def _witnesses(history: History, study: Study) -> Iterator[_Witness]:
    """Of each stored arm, the latest run, the worst, and one that diverged. Edits are often meant for the last two."""
    known = history.header.removed | history.study.arms
    for arm in study.arms:
        if known.get(arm) != study.arms[arm] and all(run.is_lost for run in history.runs(arm)):
            continue  # it is new, or starts anew
        stored = [(trial, *each) for trial in history.trials(arm) for each in sorted(trial.runs.items())]
        stored = [each for each in stored if each[0].phase == Phase.TEST] or stored
        complete = [each for each in stored if each[2].state == "complete"]
        by_merit = sorted(complete, key=lambda each: history.scoring.merit(each[2].score))
        diverged = [each for each in stored if each[2].state == "diverged"]
        chosen = {id(each[2]): each for each in (*complete[-1:], *by_merit[:1], *diverged[-1:])}
        for trial, replicate, run in chosen.values():
            job = job_of(study, history.header.handlings, trial, replicate)
            yield _Witness(arm, replace(job, keep_model=False, variants={}), run)


def _first_difference(witnesses: list[_Witness], study: Study, executor: Executor, workplace: Workplace) -> str | None:
    def submit(index: int) -> None:
        attempts[index] += 1
        executor.submit(index, job_errand(witnesses[index].job, workplace), study.limits.seconds_per_run)

    attempts = dict.fromkeys(range(len(witnesses)), 0)
    for index in range(len(witnesses)):
        submit(index)
    while attempts:
        index, result = executor.wait()
        arm, _, stored = witnesses[index]
        run = f"the run of {arm} on seed {stored.seed}"
        then = "diverged" if stored.score is None else f"scored {stored.score:.6g}"
        if not isinstance(result, Failure):
            del attempts[index]
            if not _are_alike(result.run, stored):
                now = "diverges" if result.run.score is None else f"scores {result.run.score:.6g}"
                return f"{run} now {now}, where it {then}"
        elif attempts[index] <= study.limits.retries:
            submit(index)
        else:
            return f"{run}, which {then}, now fails ({result.cause})"
    return None


def _are_alike(repeated: Run, stored: Run) -> bool:
    if len(repeated.returns) != len(stored.returns):
        return False
    return np.allclose(repeated.returns, stored.returns, rtol=ROUNDING, atol=0)
