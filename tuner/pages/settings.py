"""What the arms are, and what their winners are set to."""

import json
import re
from typing import Any

from tuner.analysis import Analysis
from tuner.analysis.arms import chosen_winner
from tuner.study_file.model import BASELINE
from tuner.study_file.space import is_searched, searched
from tuner.tools.text import joined
from tuner.tools.values import Params


def tuned_values(analysis: Analysis, arm: str) -> dict[str, str]:
    """Those that the search chose for the arm's winner."""
    history, recheck = analysis.history, analysis.study.recheck
    repeat, winner = chosen_winner(history, arm) or (0, None)
    if recheck and arm == BASELINE:
        return _shown(recheck.entrants[0].point)
    if winner is None or winner.setting is None:
        return {}
    resolved = _flat(winner.params)  # training may have lowered a value, and a choice may stand for one
    point = history.searches[arm, repeat][winner.setting].point
    return _shown({name: resolved.get(name, value) for name, value in point.items()})


def other_values(analysis: Analysis, arm: str) -> dict[str, str]:
    tuned = tuned_values(analysis, arm)
    return _shown(
        {name: value for name, value in _flat(analysis.arms[arm]["params"] or {}).items() if name not in tuned}
    )


def listed(values: dict[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def description(analysis: Analysis, name: str) -> str:
    """What an arm tunes, and the fixed values that set it apart from the others."""
    study, arm = analysis.study, analysis.study.arms[name]
    if study.recheck:
        old = f"of the Optuna study {study.recheck.source}"
        if name == BASELINE:
            return f"The best trial {old}, number {study.recheck.entrants[0].number}."
        return f"The winner of a race among the {len(study.recheck.entrants)} best trials {old}."
    own = _flat(arm.params) | {"timesteps": arm.timesteps}
    peers = [
        _flat(each.params) | {"timesteps": each.timesteps}
        for each in study.arms.values()
        if each.algorithm == arm.algorithm
    ]
    apart = {
        key: value
        for key, value in own.items()
        if not any(searched(value, (key,))) and any(peer.get(key, ...) != value for peer in peers)
    }
    tuned = list(analysis.history.dimensions(name)) if arm.is_tuned else []
    what = f"Tunes {joined(tuned or [str(arm.suggest)])}" if arm.is_tuned else "Not tuned"
    algorithm = f"{arm.definition.title or arm.algorithm}. " if len(peers) < len(study.arms) else ""
    return f"{algorithm}{what}." + (f" It has {listed(_shown(apart))}." if apart else "")


def _flat(params: Params, way: str = "") -> Params:
    """By dotted names, as Optuna has them."""
    found: Params = {}
    for name, value in params.items():
        is_open = isinstance(value, dict) and value and not is_searched(value)
        found |= _flat(value, f"{way}{name}.") if is_open else {f"{way}{name}": value}
    return found


def _shown(values: Params) -> dict[str, str]:
    return {name: _as_text(value) for name, value in values.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return f"lin_{float(value[4:]):.4g}" if re.fullmatch(r"lin_\d+(\.\d+)?(e-\d+)?", value) else value
    if isinstance(value, float):
        return f"{1 - float(f'{1 - value:.3g}'):.12g}" if 0.99 < value < 1 else f"{value:.4g}"  # as for gamma
    return json.dumps(value, ensure_ascii=False)
