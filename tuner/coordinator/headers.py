"""The header of a new study, and what becomes of a stored one when its study goes on."""

import hashlib
import os
import platform
from dataclasses import asdict
from pathlib import Path

from tuner import modules
from tuner.coordinator.warm_start import first_points
from tuner.executors.processes import usable_cores
from tuner.history import Header, History
from tuner.jobs import CheckReport
from tuner.records import Handling
from tuner.search.method import METHOD_VERSION
from tuner.study_file.model import Study


def as_stored(study: Study, out: Path) -> Study:
    """With paths that are relative to its folder, so that the two can move together."""

    def relative(path: str) -> str:
        return os.path.relpath(path, out.resolve())

    start_from = study.search.start_from and relative(study.search.start_from)
    return study.with_paths([relative(path) for path in study.module_paths], start_from)


def begin(study: Study, report: CheckReport, out: Path) -> History:
    header = Header(
        study=as_stored(study, out),
        method=METHOD_VERSION,
        handling=report.handling,
        versions=modules.versions(),
        code=_code_hashes(study),
        hardware=f"{_processor()}, {usable_cores()} cores, {platform.system()} {platform.machine()}",
        first_points=first_points(study),
        warnings=report.warnings,
    )
    return History.begin(header)


def go_on(history: History, study: Study, report: CheckReport, out: Path) -> None:
    """The stored handling of the environment stays, so that new runs are made like the stored ones."""
    old = history.header
    warnings = drift(old, study)
    if old.method != METHOD_VERSION:
        warnings.append(
            f"The study began with version {old.method} of the search method. It keeps its "
            f"{len(history.runs()):,} runs from then, and goes on with version {METHOD_VERSION}."
        )
    if report.handling != old.handling:
        warnings.append(_handled_otherwise(old.handling, report))
    has_new_arms = study.arms.keys() - old.study.arms.keys()
    history.change_header(
        study=as_stored(study, out),
        method=METHOD_VERSION,
        versions=modules.versions(),
        code=_code_hashes(study),
        first_points=(first_points(study) if has_new_arms else {}) | old.first_points,
        warnings=list(dict.fromkeys(old.warnings + warnings)),
        finished=False,
        published=False,
    )


def drift(old: Header, study: Study) -> list[str]:
    """Warnings for what has changed around the study."""
    code = _code_hashes(study)
    changed = {
        "Library versions": modules.version_differences(old.versions, modules.versions()),
        "Your source files": sorted(name for name in old.code if code.get(name) != old.code[name]),
    }
    return [
        f"{what} have changed since the study began ({', '.join(names)}), so old and new runs may differ."
        for what, names in changed.items()
        if names
    ]


def _handled_otherwise(stored: Handling, report: CheckReport) -> str:
    then, now = asdict(stored), asdict(report.handling)
    differences = ", ".join(f"{key} {now[key]} instead of {then[key]}" for key in now if now[key] != then[key])
    sentences = [
        f"A new study would treat this environment differently ({differences}).",
        *report.warnings,
        "This study goes on as it was stored, so that its runs stay comparable. To start afresh, use another --out.",
    ]
    return " ".join(sentences)


def _code_hashes(study: Study) -> dict[str, str]:
    files = modules.local_files(study.modules(), study.module_paths)
    return {name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for name, path in files.items()}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in (info.read_text() if info.exists() else "").splitlines() if "model name" in line]
    return names[0].partition(":")[2].strip() if names else platform.processor()
