"""What the arms are, and what their winners are set to."""

import json
import re
from typing import Any, NamedTuple

from tuner.analysis import Analysis
from tuner.analysis.arms import chosen_winner
from tuner.study_file.model import BASELINE, Arm
from tuner.study_file.space import is_searched, searched
from tuner.study_file.yaml_text import to_yaml
from tuner.tools.text import joined
from tuner.tools.values import Params

_ACROSS = {"shared": ", with one setting for all tasks", "each": ", with a setting for each task"}


class WholeSetting(NamedTuple):
    lines: str  # the YAML that comes before `params`
    params: tuple[tuple[str, bool], ...]  # each as "name: value", and whether it was tuned


def winner_params(analysis: Analysis, arm: str) -> Params | None:
    """All values of the setting that an arm hands over. On a task, that is the one which the whole study chose."""
    repeat = analysis.repeat_of(arm)
    return None if repeat is None else analysis.arms[arm].winners[repeat].params


def tuned_values(analysis: Analysis, arm: str, repeat: int | None = None) -> dict[str, str]:
    """The values that a search chose for its winner, as text. By default it is the winner that the arm hands over."""
    history = analysis.history
    recheck = analysis.study.recheck
    if repeat is None:
        repeat = analysis.repeat_of(arm)
    repeat, winner = chosen_winner(history, arm, repeat) or (0, None)
    if recheck and arm == BASELINE:
        return _shown(recheck.entrants[0].point)
    if winner is None or winner.setting is None:
        return {}
    resolved = _flat(winner.params)  # training may have lowered a value, and a choice may stand for one
    point = history.search(arm, repeat)[winner.setting].point
    return _shown({name: resolved.get(name, value) for name, value in point.items()})


def other_values(analysis: Analysis, arm: str) -> dict[str, str]:
    """The values of an arm's winner that no search chose, as text."""
    tuned = tuned_values(analysis, arm)
    values = {}
    for key in ("algorithm", "timesteps"):  # they are part of the choice only where the arms differ in them
        if len({getattr(other, key) for other in analysis.study.arms.values()}) > 1:
            values[key] = getattr(analysis.study.arms[arm], key)
    values |= _flat(winner_params(analysis, arm) or {})
    return _shown({name: value for name, value in values.items() if name not in tuned})


def whole_setting(analysis: Analysis, arm: str) -> WholeSetting | None:
    """All that an arm hands over, in full digits, as the lines of a study file."""
    params = winner_params(analysis, arm)
    if params is None:
        return None
    given = analysis.study.arms[arm]
    keys: Params = {} if given.family == "objective" else {"algorithm": given.algorithm}
    if given.timesteps is not None:
        keys["timesteps"] = given.timesteps
    tuned = tuned_values(analysis, arm)
    entries = []
    for name, value in params.items():
        is_tuned = any(key == name or key.startswith(f"{name}.") for key in tuned)
        entries.append((to_yaml({name: value}, flow=True).strip()[1:-1], is_tuned))
    return WholeSetting(to_yaml(keys) if keys else "", tuple(entries))


def is_same_setting(analysis: Analysis, a: str, b: str) -> bool:
    """Whether two arms hand over the same, as when a search chooses the baseline's values."""

    def handed_over(part: Analysis, name: str) -> tuple:
        arm = part.study.arms[name]
        return arm.algorithm, arm.timesteps, winner_params(part, name)

    return all(handed_over(part, a) == handed_over(part, b) for part in analysis.parts.values())


def listed(values: dict[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def description(analysis: Analysis, name: str) -> str:
    """Says what an arm tunes, and which fixed values set it apart from the others."""
    study = analysis.study
    if study.recheck:
        old = f"of the Optuna study {study.recheck.source}"
        if name == BASELINE:
            return f"The best trial {old}, number {study.recheck.entrants[0].number}."
        return f"The winner of a race among the {len(study.recheck.entrants)} best trials {old}."

    arm = study.arms[name]
    peers = [other for other in study.arms.values() if other.algorithm == arm.algorithm]
    sentences = []
    if len(peers) < len(study.arms):
        sentences.append(f"{arm.definition.title or arm.algorithm}.")
    if arm.is_tuned:
        tuned = list(analysis.record.dimensions(name)) or [str(arm.suggest)]
        across = _ACROSS[analysis.record.study.arms[name].across] if analysis.tasks else ""
        sentences.append(f"Tunes {joined(tuned)}{across}.")
    else:
        sentences.append("Not tuned.")
    distinct = _distinct_values(arm, peers)
    if distinct:
        sentences.append(f"It has {listed(_shown(distinct))}.")
    for task, own in analysis.tasks.items():
        own_peers = [other for other in own.study.arms.values() if other.algorithm == arm.algorithm]
        on_task = _distinct_values(own.study.arms[name], own_peers)
        changed = {key: value for key, value in on_task.items() if (key, value) not in distinct.items()}
        if changed:
            sentences.append(f"On {task}, it has {listed(_shown(changed))}.")
    return " ".join(sentences)


def _distinct_values(arm: Arm, peers: list[Arm]) -> Params:
    """The fixed values of an arm that some peer does not share."""
    of_peers = [_values_of(peer) for peer in peers]
    distinct = {}
    for name, value in _values_of(arm).items():
        is_fixed = not any(searched(value, (name,)))
        if is_fixed and any(name not in values or values[name] != value for values in of_peers):
            distinct[name] = value
    return distinct


def _values_of(arm: Arm) -> Params:
    return _flat(arm.params) | {"timesteps": arm.timesteps}


def _flat(params: Params, prefix: str = "") -> Params:
    """Flattens nested parameters into dotted names, as Optuna has them."""
    flat: Params = {}
    for name, value in params.items():
        if isinstance(value, dict) and value and not is_searched(value):
            flat |= _flat(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _shown(values: Params) -> dict[str, str]:
    return {name: as_text(value) for name, value in values.items()}


def as_text(value: Any) -> str:
    """Writes a value with the few digits that matter."""
    if isinstance(value, str):
        if re.fullmatch(r"lin_\d+(\.\d+)?(e-\d+)?", value):
            start = float(value.removeprefix("lin_"))
            return f"lin_{start:.4g}"
        return value
    if isinstance(value, float):
        if 0.99 < value < 1:  # what matters is the distance from 1, as for gamma
            distance = float(f"{1 - value:.3g}")
            return f"{1 - distance:.12g}"
        return f"{value:.4g}"
    return json.dumps(value, ensure_ascii=False)
