"""What may differ between a stored study and the one that the user now asks for."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tuner.algorithms import find_algorithm
from tuner.analysis.scores import pays_to_fail, search_pays_to_fail
from tuner.coordinator.sources import changed_sources
from tuner.errors import InputError, Key, dotted
from tuner.history import History
from tuner.jobs import Reports
from tuner.records.runs import ONLY_TASK, Trial, runs_of
from tuner.study_file.envs import Overlay
from tuner.study_file.model import Arm, Study
from tuner.study_file.space import dimension_from, is_searched

# Keys that begin with one of these may change freely.
_FREE = ("description", "module_paths", "limits.", "search.window")
# These parts of a study are not from its file, so they are not compared.
_DERIVED: Any = {
    "defaults": True,
    "clock_sets_seeds": True,
    "pretrained": True,
    "recheck": {"old"},
    "arms": {"__all__": {"family"}},
}
_ABSENT = object()


class Difference(NamedTuple):
    """One key whose value is no longer that of the stored study."""

    key: Key
    before: Any
    after: Any

    @property
    def is_wider(self) -> bool:
        """Whether a range or a choice has changed to one that holds all its earlier values."""
        if self.key[2:3] != ("params",):  # as in arms.NAME.params
            return False
        if not (is_searched(self.before) and is_searched(self.after)):
            return False
        return dimension_from(self.after).holds(dimension_from(self.before))

    @property
    def is_allowed(self) -> bool:
        """Whether the study can go on with this difference."""
        match self.key:
            case ("search", "repeats") | ("test", "seeds"):
                return self.after > self.before
            case ("tasks", _) | ("arms", _, "tasks", _):  # a new one
                return self.before is _ABSENT
            case ("tasks", _, "params" | "timesteps", *_) | ("search", "across"):  # they count where an arm has them
                return True
            case ("search", "runs") | ("arms", _) | ("test", "variants", *_) | ("agent", "episodes"):
                return True
            case ("evaluation", "env"):  # an empty one changes no score
                return self.before is None and self.after == Overlay().model_dump()
            case ("search", "start_from"):  # its settings are stored, so the folder may move
                return self.before is not None and self.after is not None
        return self.is_wider

    @property
    def makes_work(self) -> bool:
        """Whether this difference gives a finished study something to do."""
        if self.key == ("search", "runs"):
            return self.after > self.before
        return self.key not in (("search", "start_from"), ("evaluation", "env"))

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {_shown(self.before)} -> {_shown(self.after)}"


def differences(history: History, new: Study, out: Path) -> list[Difference]:
    """List how `new` differs from the stored study.

    It is refused if its runs would not be comparable with the stored ones.
    """
    restored = {name: arm for name, arm in history.header.removed.items() if name in new.arms}
    old = history.study.model_copy(update={"arms": history.study.arms | restored})
    replaced = replaced_arms(history, new)

    for path, digest in new.pretrained.items():
        if old.pretrained.get(path, digest) != digest:
            reason = f"{path} or its normaliser has changed since the study began, so its runs would not be comparable"
            raise InputError(f"{reason}. Bring the old file back from {out / 'pretrained'}, or choose another --out")

    if bool(old.tasks) != bool(new.tasks):
        raise InputError(f"{out} holds this study {'with' if old.tasks else 'without'} tasks; choose another --out")

    before = old.model_dump(exclude=_DERIVED)
    after = new.model_dump(exclude=_DERIVED)
    found = []
    for difference in _walk(before, after, ()):
        if _matters(difference, new, replaced):
            found.append(difference)
    _refuse_incomparable(history, found, out)

    for name in sorted({*replaced, *restored}):
        found.append(Difference(("arms", name), _ABSENT, name))
    return found


def _matters(difference: Difference, new: Study, replaced: list[str]) -> bool:
    """Whether a difference bears on the stored runs, or on those that are still to come."""
    key = difference.key
    if dotted(key).startswith(_FREE) or _is_log_folder(difference):
        return False
    if key[0] == "arms" and key[1] in replaced:
        return False
    return not _is_new_default(difference, new)


def _refuse_incomparable(history: History, found: list[Difference], out: Path) -> None:
    refused = [difference for difference in found if not difference.is_allowed]
    if not history.header.looks:  # no test has begun, so its size is still free
        refused = [difference for difference in refused if difference.key != ("test", "seeds")]
    if pays_to_fail(history) or search_pays_to_fail(history):
        # Such a study has to change its failure_reward.
        must_change = ("evaluation", "failure_reward")
        refused = [difference for difference in refused if difference.key != must_change]
    if refused:
        listing = "\n".join(f"  {difference}" for difference in refused)
        raise InputError(
            f"{out} holds this study with other settings, so its runs would not be comparable:\n"
            f"{listing}\n"
            f"Undo the change, or start {_new_study_advice(history.study, out)}"
        )


def refuse_other_handling(history: History, reports: Reports, out: Path) -> None:
    """Refuse to grow a study of an earlier version if its environment now gives other results."""
    header = history.header
    report = next(iter(reports.values()))  # those versions had no tasks
    faults = [mended.fault for mended in report.mended if mended.since > header.trained_by]
    if header.trained_by == 2 and report.handling.remembers and not header.handlings[ONLY_TASK].remembers:
        faults.append("what an instance carries from one episode to the next was lost")
    if faults:
        raise InputError(
            f"the version that began {out} handled its environment in another way: "
            f"{'; '.join(faults)}. "
            "New runs would not be comparable with the stored ones, which stay as they are.\n"
            f"Start {_new_study_advice(history.study, out)}"
        )


def _new_study_advice(old: Study, out: Path) -> str:
    """Return the end of a sentence that tells the user to start a new study."""
    advice = "a new study with another --out"
    if old.recheck:
        return advice
    flags = f"--set search.start_from={shlex.quote(str(out))} --set seed={old.seed + 1}"
    return f"{advice}. To begin that with this one's best settings, add {flags}"


def replaced_arms(history: History, new: Study) -> list[str]:
    """List the changed arms that can start anew, because no run of theirs came to a score."""
    old_arms = history.header.removed | history.study.arms
    replaced = []
    for name, arm in new.arms.items():
        is_changed = name in old_arms and _on_old_tasks(arm, old_arms[name]) != old_arms[name]
        if is_changed and all(run.is_lost for run in history.runs(name)):
            replaced.append(name)
    return replaced


def _on_old_tasks(arm: Arm, old: Arm) -> Arm:
    """A new task is no change to an arm."""
    return arm.model_copy(update={"tasks": {name: own for name, own in arm.tasks.items() if name in old.tasks}})


def remarks(history: History | None, new: Study, changes: list[Difference]) -> list[str]:
    """Return a warning for each change that will not have the effect that it asks for."""
    if history is None:
        return []
    spent_runs: dict[str, int] = {}  # by arm
    for (arm, _, _), trials in history.searches.items():
        if arm in new.arms:
            spent_runs[arm] = max(len(runs_of(trials)), spent_runs.get(arm, 0))

    warnings = []
    most = max(spent_runs.values(), default=0)
    new_searches = set(new.searches()) - set(history.searches)
    if new_searches and most > new.search.runs:
        warnings.append(f"A new search gets the {most:,} runs that the others have had, although search.runs is lower.")
    if not has_more_time(history.study, new):
        widened_arms = {change.key[1] for change in changes if change.is_wider}
        for arm, spent in spent_runs.items():
            if arm in widened_arms and spent >= new.search.runs:
                warnings.append(f"{arm}: its space is wider, but its runs are spent. Raise search.runs to search it.")
    return warnings


def has_more_time(old: Study, new: Study) -> bool:
    """Whether limits.time has been raised or removed."""
    if old.limits.time is None:
        return False
    new_time = new.limits.time or float("inf")
    return new_time > old.limits.time


def second_chances(history: History, new: Study) -> list[tuple[Trial, int]]:
    """List the failed test runs that are to be tried again, by trial and replicate.

    All are if the code, the data or a run's limits have changed, or if no test run worked.
    A failed search run has shaped later trials, and stays.
    """
    tests = history.test_trials()
    failed = []
    for trial in tests:
        for replicate, run in trial.runs.items():
            if run.state == "failed":
                failed.append((trial, replicate))
    if not failed:
        return []

    old_limits = history.study.limits.model_dump(exclude={"time"})
    new_limits = new.limits.model_dump(exclude={"time"})
    have_all_failed = len(failed) == len(runs_of(tests))
    if old_limits != new_limits or have_all_failed or changed_sources(history, new):
        return failed
    return []


def _walk(before: Any, after: Any, key: Key) -> Iterator[Difference]:
    """Yield the differences of two values at `key`. A range or a choice differs as a whole."""
    if "params" in key and (is_searched(before) or is_searched(after)):
        if str(before) != str(after):  # as text, since the order of labels counts
            yield Difference(key, before, after)
    elif isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _walk(before.get(name, _ABSENT), after.get(name, _ABSENT), (*key, name))
    elif before != after:
        yield Difference(key, before, after)


def _is_log_folder(difference: Difference) -> bool:
    return difference.key[2:] == ("params", "tensorboard_log")


def _is_new_default(difference: Difference, new: Study) -> bool:
    """Whether a parameter is new and has its default, so that it changes nothing.

    A later version of an algorithm may have more parameters.
    """
    match difference.key:
        case ("arms", str(arm), "params", str(name)) if difference.before is _ABSENT:
            defaults = find_algorithm(new.arms[arm].algorithm).defaults()
            return difference.after == defaults.get(name, _ABSENT)
    return False


def _shown(value: Any) -> str:
    if value is _ABSENT:
        return "(absent)"
    return json.dumps(value, ensure_ascii=False)[:200]
