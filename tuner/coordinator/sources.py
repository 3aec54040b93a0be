"""A study's sources, which are the user's code and the data that it reads.

If they have changed, the study's runs must still give the results that are stored.
"""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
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
from tuner.records.runs import Run, Trial
from tuner.study_file.model import Study
from tuner.tools.text import joined
from tuner.usercode import modules
from tuner.usercode.workplace import Workplace, bytecode_of, defined_in_main

ROUNDING = 1e-6  # the share by which a repeated return may differ from the stored one
_HASH_DIGITS = 16
_log = logging.getLogger("tuner")


class _StoredRun(NamedTuple):
    """A run, with its place in the history."""

    trial: Trial
    replicate: int
    run: Run


class _Rerun(NamedTuple):
    """A job that repeats a stored run with today's sources."""

    arm: str
    job: Job
    stored: Run


def code_hashes(study: Study) -> dict[str, str]:
    """Hash the user's modules, and what the study names in the user's script or notebook."""
    files = modules.local_files(study.modules(), study.module_paths)
    hashes = {name: _hash(path.read_bytes()) for name, path in files.items()}
    for name, value in defined_in_main(study.names()).items():
        hashes[name] = _hash(bytecode_of(value))
    return hashes


def data_name(study: Study, path: str) -> str:
    """Name a data file by its place beside the study's modules, so that a project can move."""
    file = Path(path)
    holders = [folder for folder in study.module_paths if file.is_relative_to(folder)]
    base = holders[0] if holders else study.module_paths[0]
    if file.anchor != Path(base).anchor:  # no relative path leads to another drive
        return path
    return os.path.relpath(path, base)


def data_hashes(study: Study, names: Iterable[str]) -> dict[str, str]:
    """Hash the named data files and folders, leaving out any that this machine lacks."""
    hashes = {}
    for name in names:
        path = _find_data(study, name)
        if path is None:
            continue
        if path.is_dir():
            hashes[name] = _hash_folder(path)
        elif path.is_file():
            hashes[name] = _hash_file(path)
    return hashes


def _find_data(study: Study, name: str) -> Path | None:
    for folder in study.module_paths:
        path = Path(folder, name)
        if os.access(path, os.R_OK):
            return path
    return None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HASH_DIGITS]


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_HASH_DIGITS]


def _hash_folder(folder: Path) -> str:
    """Hash the names of a folder's files, other than the hidden ones."""
    names = [entry.name for entry in folder.iterdir() if entry.is_file()]
    listing = sorted(name for name in names if not name.startswith("."))
    return _hash(ascii(listing).encode())


def changed_sources(history: History, study: Study) -> list[str]:
    """List the files that are no longer what they were when the stored runs were made."""
    header = history.header
    then = header.code | header.data
    now = code_hashes(study) | data_hashes(study, header.data)
    changed = {name for name in then if now.get(name) != then[name]}
    for arm in study.arms:
        changed.update(header.missed_changes.get(arm, ()))
    return sorted(changed)


def refuse_other_results(history: History, study: Study, executor: Executor, workplace: Workplace) -> None:
    """After a change to the sources, repeat some stored runs of each arm.

    The study is refused if one gives another result. If none does, the new sources become its own.
    """
    changed = changed_sources(history, study)
    if not changed:
        return
    verb = "has" if len(changed) == 1 else "have"
    reason = f"{joined(changed[:5])} {verb} changed since the stored runs were made"
    _log.info("Repeating some runs of each arm, because %s.", reason)

    reruns = list(_reruns(history, study))
    if executor.is_inline and not workplace.definitions.problem:
        # The user's own process may still hold a module as it was before the edit.
        with Processes(1) as new_process:
            difference = _first_difference(reruns, study, new_process, workplace)
    else:
        difference = _first_difference(reruns, study, executor, workplace)
    if difference:
        raise InputError(
            f"{reason}, and {difference}. "
            "So the stored scores are not those of today's code and data. "
            "Undo the change, or start a new study with another --out. "
            "Nothing that is stored was changed"
        )
    _adopt_sources(history, study, changed)


def _adopt_sources(history: History, study: Study, changed: list[str]) -> None:
    """Store today's hashes, and note the changes that the arms outside `study` were not tried on."""
    header = history.header
    known_arms = header.removed | header.study.arms
    missed_changes = {}
    for arm in sorted(known_arms.keys() - study.arms.keys()):
        missed_earlier = header.missed_changes.get(arm, ())
        missed_changes[arm] = sorted({*missed_earlier, *changed})
    history.change_header(
        code=code_hashes(study),
        data=data_hashes(study, header.data),
        missed_changes=missed_changes,
    )


def _reruns(history: History, study: Study) -> Iterator[_Rerun]:
    """Yield the jobs that repeat some runs of each stored arm."""
    known_arms = history.header.removed | history.study.arms
    for name, arm in study.arms.items():
        if known_arms.get(name) != arm and all(run.is_lost for run in history.runs(name)):
            continue  # it is new, or starts anew
        stored = [own for task in history.study.task_names() for own in _runs_to_repeat(history, name, task)]
        for trial, replicate, run in stored:
            job = job_of(study, history.header.handlings, trial, replicate)
            yield _Rerun(name, replace(job, keep_model=False, variants={}), run)


def _runs_to_repeat(history: History, arm: str, task: str) -> list[_StoredRun]:
    """Choose an arm's latest run, its worst, and one that diverged, from its test if it has one.

    Edits are often meant for the last two.
    """
    all_runs = []
    for trial in history.trials(arm):
        for replicate, run in sorted(trial.runs.items()) if trial.task == task else ():
            all_runs.append(_StoredRun(trial, replicate, run))
    test_runs = [stored for stored in all_runs if stored.trial.phase == Phase.TEST]
    candidates = test_runs or all_runs
    complete = [stored for stored in candidates if stored.run.state == "complete"]
    diverged = [stored for stored in candidates if stored.run.state == "diverged"]

    chosen = []
    if complete:
        latest = complete[-1]
        worst = min(complete, key=lambda stored: history.scoring.merit(stored.run.score))
        chosen.append(latest)
        if worst.run is not latest.run:
            chosen.append(worst)
    if diverged:
        chosen.append(diverged[-1])
    return chosen


def _first_difference(reruns: list[_Rerun], study: Study, executor: Executor, workplace: Workplace) -> str | None:
    """Run the jobs, and describe the first that does not give its stored result, if any."""
    attempts = dict.fromkeys(range(len(reruns)), 0)  # of the unsettled reruns, by index

    def submit(index: int) -> None:
        attempts[index] += 1
        errand = job_errand(reruns[index].job, workplace)
        executor.submit(index, errand, study.limits.seconds_per_run)

    for index in range(len(reruns)):
        submit(index)
    while attempts:
        index, result = executor.wait()
        if isinstance(result, Failure) and attempts[index] <= study.limits.retries:
            submit(index)
        elif isinstance(result, Failure):
            return _described(reruns[index], result)
        elif _are_alike(result.run, reruns[index].stored):
            del attempts[index]
        else:
            return _described(reruns[index], result.run)
    return None


def _described(rerun: _Rerun, result: Run | Failure) -> str:
    """Say how the result of a rerun differs from the stored run."""
    stored = rerun.stored
    subject = f"the run of {rerun.arm} on seed {stored.seed}"
    then = "diverged" if stored.score is None else f"scored {stored.score:.6g}"
    if isinstance(result, Failure):
        return f"{subject}, which {then}, now fails ({result.cause})"
    now = "diverges" if result.score is None else f"scores {result.score:.6g}"
    return f"{subject} now {now}, where it {then}"


def _are_alike(repeated: Run, stored: Run) -> bool:
    if len(repeated.returns) != len(stored.returns):
        return False
    return np.allclose(repeated.returns, stored.returns, rtol=ROUNDING, atol=0)
