"""What may differ between a stored study and the one that the user now asks for."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tuner.algorithms import find_algorithm
from tuner.errors import InputError, Key, dotted
from tuner.history import History
from tuner.records import Trial
from tuner.space import is_searched
from tuner.study_file.model import Study

_FREE = ("description", "module_paths", "limits.", "search.window")
_MAY_RISE = ("search.runs", "search.repeats", "test.seeds")
_DERIVED: Any = {"defaults": True, "arms": {"__all__": {"family", "own_arguments"}}}
_ABSENT = object()


class _Difference(NamedTuple):
    key: Key
    before: Any
    after: Any

    @property
    def is_growth(self) -> bool:
        if dotted(self.key) in _MAY_RISE:
            return self.after > self.before
        return self.key[:-1] == ("arms",) and self.before is _ABSENT

    def __str__(self) -> str:
        return f"{dotted(self.key)}: {_shown(self.before)} -> {_shown(self.after)}"


def has_grown(old: Study, new: Study, out: Path) -> bool:
    """Whether `new` asks for more runs. It is refused if its runs would not be comparable with the stored ones."""
    differences = [
        each
        for each in _walk(old.model_dump(exclude=_DERIVED), new.model_dump(exclude=_DERIVED), ())
        if not dotted(each.key).startswith(_FREE) and not _is_new_default(each, new) and not _is_log_folder(each)
    ]
    if refused := [f"  {each}" for each in differences if not each.is_growth]:
        raise InputError(
            f"{out} holds this study with other settings, so its runs would not be comparable:\n"
            + "\n".join(refused)
            + "\nUndo the change, or start a new study with another --out. To begin that with this one's best "
            + f"settings, add --set search.start_from={shlex.quote(str(out))} --set seed={old.seed + 1}"
        )
    return bool(differences)


def second_chances(history: History, new: Study) -> list[tuple[Trial, int]]:
    """The failed test runs, if the limits have changed. A failed search run has shaped later trials, and stays."""
    tests = history.tests if new.limits != history.study.limits else []
    return [(trial, replicate) for trial in tests for replicate, run in trial.runs.items() if run.state == "failed"]


def _walk(before: Any, after: Any, key: Key) -> Iterator[_Difference]:
    if "params" in key and (is_searched(before) or is_searched(after)):
        if str(before) != str(after):  # as text, since the order of labels counts
            yield _Difference(key, before, after)
    elif isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _walk(before.get(name, _ABSENT), after.get(name, _ABSENT), (*key, name))
    elif before != after:
        yield _Difference(key, before, after)


def _is_log_folder(difference: _Difference) -> bool:
    return difference.key[2:] == ("params", "tensorboard_log")


def _is_new_default(difference: _Difference, new: Study) -> bool:
    """A later version of the algorithm may have more parameters. At their defaults they change nothing."""
    match difference.key:
        case ("arms", str(arm), "params", str(name)) if difference.before is _ABSENT:
            return difference.after == find_algorithm(new.arms[arm].algorithm).defaults().get(name, _ABSENT)
    return False


def _shown(value: Any) -> str:
    return "(absent)" if value is _ABSENT else f"{json.dumps(value, ensure_ascii=False):.200}"
