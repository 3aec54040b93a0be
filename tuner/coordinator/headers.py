"""The header of a new study, and what becomes of a stored one when its study goes on."""

import platform
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.check.running import notices_of
from tuner.coordinator.changes import replaced_arms
from tuner.coordinator.sources import code_hashes
from tuner.coordinator.warm_start import anchors, first_points, portfolios, spent_on_pretrained, spent_tests
from tuner.history import Header, History
from tuner.jobs import CheckReport, Reports
from tuner.records.handling import Handling
from tuner.records.notices import Notice
from tuner.search.method import METHOD_VERSION
from tuner.study_file.model import Study
from tuner.study_file.stored import as_stored
from tuner.tools.files import file_name, hashed
from tuner.tools.quota import usable_cores
from tuner.tools.values import Params
from tuner.usercode import modules


def begin(study: Study, reports: Reports, out: Path) -> History:
    header = Header(
        study=as_stored(study, out),
        method=METHOD_VERSION,
        handlings={task: report.handling for task, report in reports.items()},
        recordings={task: report.recording for task, report in reports.items()},
        versions=modules.versions(),
        code=code_hashes(study),
        hardware=f"{_processor()}, {usable_cores()} cores, {platform.system()} {platform.machine()}",
        first_points=first_points(study),
        spent_tests=[*spent_tests(study.search.start_from), *spent_on_pretrained(study)],
        anchors=anchors(study, _implied(reports)),
        portfolios=portfolios(study),
        folders=_folders(study.arms, [], {}),
        notices=notices_of(reports),
    )
    return History.begin(header)


def go_on(history: History, study: Study, reports: Reports, out: Path) -> None:
    """New runs of the stored arms are made like their stored ones."""
    replaced = replaced_arms(history, study)
    for arm in replaced:
        history.drop_arm(arm)
    _forget_changed_variants(history, study)
    history.close_finished_trials()
    old = history.header
    history.add_notices(drift(old))
    if old.method != METHOD_VERSION:
        text = (
            f"The study began with version {old.method} of the search method. It keeps its "
            f"{len(history.runs()):,} runs from then, and goes on with version {METHOD_VERSION}."
        )
        history.add_notices([Notice("method", text)])
    known = old.removed | old.study.arms
    new_arms = [name for name in study.arms if name not in known]
    unsearched = [*new_arms, *replaced]
    firsts = first_points(study) if set(unsearched) & set(study.tuned_arms()) else {}
    # Arms are tuned alike, so a new one gets no portfolio in a study that was begun without.
    new_portfolios = portfolios(study) if old.trained_by >= 3 else {}
    if unsearched:  # a new arm may bring new things to warn of
        history.add_notices(notice for notice in notices_of(reports) if notice.warns)
    if reports.keys() - old.handlings.keys():
        history.add_notices(notices_of(reports))
    stored = as_stored(study, out)
    history.change_header(
        study=stored.model_copy(update={"pretrained": old.study.pretrained | study.pretrained}),  # of removed arms too
        method=METHOD_VERSION,
        handlings={task: _handling(old.handlings.get(task), report, unsearched) for task, report in reports.items()},
        folders=_folders(new_arms, [*map(old.folder_name, known)], old.folders),
        recordings={task: report.recording | old.recordings.get(task, {}) for task, report in reports.items()},
        versions=modules.versions(),
        code=code_hashes(study),
        first_points=_updated(old.first_points, firsts, unsearched),
        anchors=_updated(old.anchors, anchors(study, _implied(reports)), unsearched),
        portfolios=_updated(old.portfolios, new_portfolios, unsearched),
        removed={name: arm for name, arm in known.items() if name not in study.arms},
        finished=False,
        published=False,
    )
    has_wider_space = any(known.get(name, arm).params != arm.params for name, arm in study.arms.items())
    if has_wider_space or old.study.scoring != study.scoring:  # Optuna wants one set of choices for all trials
        history.restate_trials()


def _implied(reports: Reports) -> Params:
    return next(iter(reports.values())).implied


def _handling(old: Handling | None, report: CheckReport, new_arms: list[str]) -> Handling:
    """A task keeps its handling, and adds what its new arms need."""
    if old is None:
        return report.handling
    handling = old.joined(report.handling)
    policies = handling.policies | {name: report.handling.policy_of(name) for name in new_arms}
    return replace(handling, policies={name: policy for name, policy in policies.items() if policy != handling.policy})


def drift(old: Header) -> list[Notice]:
    """A warning if the libraries are no longer those of the stored runs."""
    names = ", ".join(modules.version_differences(old.versions, modules.versions()))
    text = f"Library versions have changed since the study began ({names}), so old and new runs may differ."
    return [Notice("versions", text)] if names else []


def _updated(old: dict[str, Any], new: dict[str, Any], arms: list[str]) -> dict[str, Any]:
    """The values of `new` for these arms, and those of `old` for the others."""
    kept = {arm: value for arm, value in old.items() if arm not in arms}
    return kept | {arm: value for arm, value in new.items() if arm in arms}


def _forget_changed_variants(history: History, study: Study) -> None:
    """The saved models are scored again on any variant that a run lacks."""
    same = [name for name, kwargs in study.test.variants.items() if history.study.test.variants.get(name) == kwargs]
    for trial in history.tests:
        for replicate, run in trial.runs.items():
            if run.variants.keys() - same:
                kept = {name: returns for name, returns in run.variants.items() if name in same}
                history.set_variants(trial, replicate, kept)


def _folders(arms: Iterable[str], taken: list[str], folders: dict[str, str]) -> dict[str, str]:
    """To macOS and Windows, names that differ only in case are the same."""
    used = {name.casefold() for name in taken}
    folders = dict(folders)
    for arm in arms:
        if file_name(arm).casefold() in used:
            folders[arm] = hashed(file_name(arm, 240), arm)
        used.add(file_name(arm).casefold())
    return folders


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in (info.read_text() if info.exists() else "").splitlines() if "model name" in line]
    return names[0].partition(":")[2].strip() if names else platform.processor()
