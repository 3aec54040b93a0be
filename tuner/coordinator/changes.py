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
from tuner.jobs import CheckReport
from tuner.records.runs import ONLY_TASK, Trial, runs_of
from tuner.study_file.envs import Overlay
from tuner.study_file.model import Study
from tuner.study_file.space import dimension_from, is_searched

_FREE = ("description", "module_paths", "limits.", "search.window")
_DERIVED: Any = {"defaults": True, "recheck": {"old"}, "arms": {"__all__": {"family"}}}
_ABSENT = object()


class Difference(NamedTuple):
    key: Key
    before: Any
    after: Any

    @property
    def is_wider(self) -> bool:
        if self.key[2:3] != ("params",) or not (is_searched(self.before) and is_searched(self.after)):
            return False
        return dimension_from(self.after).holds(dimension_from(self.before))

    @property
    def is_allowed(self) -> bool:
        match self.key:
            case ("search", "repeats") | ("test", "seeds"):
                return self.after > self.before
            case ("search", "runs") | ("arms", _) | ("test", "variants", *_):
                return True
            case ("evaluation", "env"):  # an empty one changes no score
                return self.before is None and self.after == Overlay().model_dump()
            case ("search", "start_from"):  # its settings are stored, so the folder may move
                return None not in (self.before, self.after)
        return self.is_wider

    @property
    def makes_work(self) -> bool:
        """Whether a finished study has something to do about it."""
        if self.key == ("search", "runs"):
            return self.after > self.before
        return self.key not in (("search", "start_from"), ("evaluation", "env"))

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {_shown(self.before)} -> {_shown(self.after)}"


def differences(history: History, new: Study, out: Path) -> list[Difference]:
    """`new` is refused if its runs would not be comparable with the stored ones."""
    arms = history.study.arms | {name: arm for name, arm in history.header.removed.items() if name in new.arms}
    old = history.study.model_copy(update={"arms": arms})
    anew = replaced_arms(history, new)

    def matters(difference: Difference) -> bool:
        key = difference.key
        is_free = dotted(key).startswith(_FREE) or _is_log_folder(difference)
        is_replaced = key[0] == "arms" and key[1] in anew
        return not (is_free or is_replaced or _is_new_default(difference, new))

    found = list(filter(matters, _walk(old.model_dump(exclude=_DERIVED), new.model_dump(exclude=_DERIVED), ())))
    must_change = [("evaluation", "failure_reward")] if pays_to_fail(history) or search_pays_to_fail(history) else []
    if refused := [f"  {each}" for each in found if not (each.is_allowed or each.key in must_change)]:
        raise InputError(
            f"{out} holds this study with other settings, so its runs would not be comparable:\n"
            + "\n".join(refused)
            + f"\nUndo the change, or start {_new_study(old, out)}"
        )
    back = history.header.removed.keys() & new.arms.keys()
    return found + [Difference(("arms", name), _ABSENT, name) for name in {*anew, *back}]


def refuse_other_handling(history: History, report: CheckReport, out: Path) -> None:
    """A study of an earlier version cannot go on if its environment would now give other results."""
    header = history.header
    faults = [each.fault for each in report.mended if each.since > header.trained_by]
    if header.trained_by == 2 and report.handling.remembers and not header.handlings[ONLY_TASK].remembers:
        faults.append("what an instance carries from one episode to the next was lost")
    if faults:
        raise InputError(
            f"the version that began {out} handled its environment in another way: {'; '.join(faults)}. "
            "New runs would not be comparable with the stored ones, which stay as they are.\n"
            f"Start {_new_study(history.study, out)}"
        )


def _new_study(old: Study, out: Path) -> str:
    if old.recheck:
        return "a new study with another --out"
    flags = f"--set search.start_from={shlex.quote(str(out))} --set seed={old.seed + 1}"
    return f"a new study with another --out. To begin that with this one's best settings, add {flags}"


def replaced_arms(history: History, new: Study) -> list[str]:
    """Those that are changed and have nothing to lose, since no run of theirs came to a score."""
    old = history.header.removed | history.study.arms
    changed = [name for name, arm in new.arms.items() if old.get(name, arm) != arm]
    return [name for name in changed if all(run.is_lost for run in history.runs(name))]


def remarks(history: History | None, new: Study, changes: list[Difference]) -> list[str]:
    """Warnings of a change that will not have the effect that it asks for."""
    if history is None:
        return []
    found = []
    runs = {arm: len(runs_of(trials)) for (arm, _), trials in history.searches.items() if arm in new.arms}
    most = max(runs.values(), default=0)
    if most > new.search.runs and set(new.searches()) - set(history.searches):
        found.append(f"A new search gets the {most:,} runs that the others have had, although search.runs is lower.")
    if not has_more_time(history.study, new):
        wider = {each.key[1] for each in changes if each.is_wider}
        spent = [arm for arm in runs if arm in wider and runs[arm] >= new.search.runs]
        found += [
            f"{arm}: its space is wider, but its runs are spent. Raise search.runs to search it." for arm in spent
        ]
    return found


def has_more_time(old: Study, new: Study) -> bool:
    return old.limits.time is not None and (new.limits.time or float("inf")) > old.limits.time


def second_chances(history: History, new: Study) -> list[tuple[Trial, int]]:
    """The failed test runs, if the code, the data or a run's limits have changed, or if no test run worked.

    A failed search run has shaped later trials, and stays.
    """
    before, after = (each.limits.model_dump(exclude={"time"}) for each in (history.study, new))
    tests = history.test_trials()
    failed = [(trial, replicate) for trial in tests for replicate, run in trial.runs.items() if run.state == "failed"]
    if failed and (before != after or len(failed) == len(runs_of(tests)) or changed_sources(history, new)):
        return failed
    return []


def _walk(before: Any, after: Any, key: Key) -> Iterator[Difference]:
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
    """A later version of the algorithm may have more parameters. At their defaults they change nothing."""
    match difference.key:
        case ("arms", str(arm), "params", str(name)) if difference.before is _ABSENT:
            return difference.after == find_algorithm(new.arms[arm].algorithm).defaults().get(name, _ABSENT)
    return False


def _shown(value: Any) -> str:
    return "(absent)" if value is _ABSENT else f"{json.dumps(value, ensure_ascii=False):.200}"
