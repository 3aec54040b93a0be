"""What may differ between a stored study and the one that the user now asks for."""

import hashlib
import json
import os
import platform
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tuner import modules
from tuner.errors import InputError, Key, dotted
from tuner.executors.processes import usable_cores
from tuner.jobs import Facts
from tuner.records import Trial
from tuner.spec.algorithms import find_algorithm
from tuner.spec.model import Study
from tuner.spec.space import is_searched
from tuner.storage.layout import Header, Stored

_FREE = ("description", "module_paths", "limits.", "search.window")
_MAY_RISE = ("search.runs", "search.repeats", "test.seeds")


def as_stored(study: Study, out: Path) -> Study:
    """With paths that are relative to its folder, so that the two can move together."""
    relative, earlier = partial(os.path.relpath, start=out.resolve()), study.search.start_from
    return study.with_paths([*map(relative, study.module_paths)], earlier and relative(earlier))


def new_header(study: Study, facts: Facts, out: Path) -> Header:
    files = modules.local_files(study.modules(), study.module_paths)
    return Header(
        study=as_stored(study, out),
        facts=facts,
        versions=modules.versions(),
        sources={name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for name, path in files.items()},
        hardware=f"{_processor()}, {usable_cores()} cores, {platform.system()} {platform.machine()}",
    )


def refuse_incomparable(old: Study, new: Study, out: Path) -> None:
    refused = [
        f"  {key}: {_shown(before)} -> {_shown(after)}"
        for key, before, after in _differences(old, new)
        if not (key in _MAY_RISE and after > before) and not (before is _ABSENT and key in _arm_keys(new))
    ]
    if refused:
        raise InputError(
            f"{out} holds this study with other settings, so its runs would not be comparable:\n"
            + "\n".join(refused)
            + "\nUndo the change, or start a new study with another --out. To begin that with this one's best "
            + f"settings, add --set search.start_from={shlex.quote(str(out))} --set seed={old.seed + 1}"
        )


def has_grown(old: Study, new: Study) -> bool:
    return any(_differences(old, new))


def second_chances(stored: Stored, new: Study) -> list[tuple[Trial, int]]:
    """The failed test runs, if the limits have changed. A failed search run has shaped later trials, and stays."""
    tests = stored.tests if new.limits != stored.header.study.limits else []
    return [(trial, replicate) for trial in tests for replicate, run in trial.runs.items() if run.state == "failed"]


def carry_over(old: Header, new: Header) -> Header:
    """The header for going on with `old`. Its facts stay, so that new runs are made like the stored ones."""
    return old.model_copy(
        update={
            "study": new.study,
            "first_points": new.first_points | old.first_points,
            "versions": new.versions,
            "sources": new.sources,
            "warnings": old.warnings + drift(old, new),
            "finished": False,
            "published": False,
        }
    )


def drift(old: Header, new: Header) -> list[str]:
    """Warnings for what has changed around the study."""
    versions = modules.version_differences(old.versions, new.versions)
    sources = sorted(name for name in old.sources if new.sources.get(name) != old.sources[name])
    changed = {"Library versions": versions, "Your source files": sources}
    return [
        f"{what} have changed since the study began ({', '.join(names)}), so old and new runs may differ."
        for what, names in changed.items()
        if names
    ]


_ABSENT = object()


def _differences(old: Study, new: Study) -> Iterator[tuple[str, Any, Any]]:
    def walk(before: Any, after: Any, key: Key) -> Iterator[tuple[str, Any, Any]]:
        ranged = "params" in key and (is_searched(before) or is_searched(after))
        if isinstance(before, dict) and isinstance(after, dict) and not ranged:
            for name in before | after:
                yield from walk(before.get(name, _ABSENT), after.get(name, _ABSENT), (*key, name))
        elif dotted(key).startswith(_FREE):
            return
        elif before != after or (ranged and str(before) != str(after)):  # the order of labels counts
            yield dotted(key), before, after

    stored = old.model_dump()
    for name in old.arms.keys() & new.arms.keys():  # a later tuner or SB3 may have more parameters with defaults
        defaults, arm = find_algorithm(new.arms[name].algorithm).defaults(), stored["arms"][name]
        arm["params"] = defaults | arm["params"] if arm["algorithm"] == new.arms[name].algorithm else arm["params"]
    return walk(stored, new.model_dump(), ())


def _arm_keys(study: Study) -> set[str]:
    return {f"arms.{name}" for name in study.arms}


def _shown(value: Any) -> str:
    return "(absent)" if value is _ABSENT else f"{json.dumps(value, ensure_ascii=False):.200}"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in (info.read_text() if info.exists() else "").splitlines() if "model name" in line]
    return names[0].partition(":")[2].strip() if names else platform.processor()
