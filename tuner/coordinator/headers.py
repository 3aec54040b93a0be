"""The header of a new study, and what becomes of a stored one when its study goes on."""

import platform
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.coordinator.changes import replaced_arms
from tuner.coordinator.sources import code_hashes
from tuner.coordinator.warm_start import anchors, first_points, spent_tests
from tuner.history import Header, History
from tuner.jobs import CheckReport
from tuner.search.method import METHOD_VERSION
from tuner.study_file.model import Study
from tuner.study_file.stored import as_stored
from tuner.tools.files import file_name, hashed
from tuner.tools.quota import usable_cores
from tuner.usercode import modules


def begin(study: Study, report: CheckReport, out: Path) -> History:
    header = Header(
        study=as_stored(study, out),
        method=METHOD_VERSION,
        handling=report.handling,
        findings=report.findings,
        recording=report.recording,
        versions=modules.versions(),
        code=code_hashes(study),
        hardware=f"{_processor()}, {usable_cores()} cores, {platform.system()} {platform.machine()}",
        first_points=first_points(study),
        spent_tests=spent_tests(study.search.start_from),
        anchors=anchors(study, report.implied),
        folders=_folders(study.arms, [], {}),
        warnings=report.warnings,
    )
    return History.begin(header)


def go_on(history: History, study: Study, report: CheckReport, out: Path) -> None:
    """New runs of the stored arms are made like their stored ones."""
    back = history.header.removed.keys() & set(study.tuned_arms())
    deleted = [arm for arm in back if all(trial.phase == "test" for trial in history.trials(arm))]  # in the dashboard
    replaced = [*replaced_arms(history, study), *deleted]
    for arm in replaced:
        history.drop_arm(arm)
    _forget_changed_variants(history, study)
    history.close_finished_trials()
    old = history.header
    warnings = drift(old)
    if old.method != METHOD_VERSION:
        warnings.append(
            f"The study began with version {old.method} of the search method. It keeps its "
            f"{len(history.runs()):,} runs from then, and goes on with version {METHOD_VERSION}."
        )
    known = old.removed | old.study.arms
    new_arms = [name for name in study.arms if name not in known]
    unsearched = [*new_arms, *replaced]
    firsts = first_points(study) if set(unsearched) & set(study.tuned_arms()) else {}
    handling = old.handling.joined(report.handling)
    policies = {name: report.handling.policy_of(name) for name in unsearched}
    policies = {name: policy for name, policy in (handling.policies | policies).items() if policy != handling.policy}
    if unsearched:  # a new arm may bring new things to warn of
        warnings += report.warnings
    history.change_header(
        study=as_stored(study, out),
        method=METHOD_VERSION,
        handling=replace(handling, policies=policies),
        folders=_folders(new_arms, [*map(old.folder_name, known)], old.folders),
        recording=report.recording | old.recording,
        versions=modules.versions(),
        code=code_hashes(study),
        first_points=_updated(old.first_points, firsts, unsearched),
        anchors=_updated(old.anchors, anchors(study, report.implied), unsearched),
        removed={name: arm for name, arm in known.items() if name not in study.arms},
        warnings=list(dict.fromkeys(old.warnings + warnings)),
        finished=False,
        published=False,
    )
    if old.study.scoring != study.scoring:
        history.restate_scores()
    for name in study.tuned_arms():
        if name in known and known[name].params != study.arms[name].params:
            history.restate_spaces(name)


def drift(old: Header) -> list[str]:
    """A warning if the libraries are no longer those of the stored runs."""
    if names := modules.version_differences(old.versions, modules.versions()):
        return [
            f"Library versions have changed since the study began ({', '.join(names)}), so old and new runs may differ."
        ]
    return []


def _updated(old: dict[str, Any], new: dict[str, Any], arms: list[str]) -> dict[str, Any]:
    return {arm: old[arm] for arm in old if arm not in arms} | {arm: new[arm] for arm in new if arm in arms}


def _forget_changed_variants(history: History, study: Study) -> None:
    """The saved models are scored again on any variant that a run lacks."""
    same = [name for name, kwargs in study.test.variants.items() if history.study.test.variants.get(name) == kwargs]
    for trial in history.tests:
        for replicate, run in trial.runs.items():
            if run.variants.keys() - same:
                history.set_variants(
                    trial, replicate, {name: run.variants[name] for name in run.variants.keys() & same}
                )


def _folders(arms: Iterable[str], taken: list[str], folders: dict[str, str]) -> dict[str, str]:
    """To macOS and Windows, names that differ only in case are the same."""
    used, folders = {name.casefold() for name in taken}, dict(folders)
    for arm in arms:
        if file_name(arm).casefold() in used:
            folders[arm] = hashed(file_name(arm, 240), arm)
        used.add(file_name(arm).casefold())
    return folders


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in (info.read_text() if info.exists() else "").splitlines() if "model name" in line]
    return names[0].partition(":")[2].strip() if names else platform.processor()
