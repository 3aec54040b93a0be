"""A format 1 study whose head was renamed in optuna-dashboard has lost its header. This makes one again."""

import copy
import itertools
from pathlib import Path
from statistics import fmean
from typing import Any

from tuner.errors import InputError
from tuner.storage.rows import TrialRow
from tuner.study_file.yaml_text import Document

LOST = (
    "This study was renamed in optuna-dashboard, which deleted its header. That was rebuilt from its trials and "
    "resolved.yaml, so no run is lost. What is lost is its earlier warnings, the versions of its libraries, the hashes "
    "of your code, its first settings from search.start_from, and whether each episode got a new instance."
)
_NOT_IN_STUDY = ("algorithm", "params", "compare", "baseline")
Stored = dict[str, Any]  # a trial


def resolved_file(folder: Path) -> dict[str, Any] | None:
    path = folder / "resolved.yaml"
    content = Document.open(path).content if path.is_file() else None
    return content if isinstance(content, dict) and "name" in content else None


def refuse(location: object) -> InputError:
    return InputError(
        f"the study in {location} lost its header when it was renamed in optuna-dashboard. It can be rebuilt from "
        "resolved.yaml, but the study's folder has none. Put that file back; the database was left as it is"
    )


def rebuilt_header(resolved: dict[str, Any], trials: list[Stored], tests: list[TrialRow]) -> dict[str, Any]:
    arms = resolved["compare"] | ({"baseline": resolved["baseline"]} if resolved["baseline"] else {})
    study = {key: value for key, value in resolved.items() if key not in _NOT_IN_STUDY}
    study["arms"] = {name: arm | {"family": _family(arm, name, trials)} for name, arm in arms.items()}
    policies = [trial["params"].get("policy") for trial in trials]
    policy = "MultiInputPolicy" if "MultiInputPolicy" in policies else "MlpPolicy"
    looks = [_look(study, trials)] * _count_looks(tests) if tests else []
    is_tested = bool(looks) and all(len(row) == study["test"]["seeds"] for row in looks[-1]["replicates"])
    return {
        "format": 1,
        "study": study,
        "facts": {"policy": policy, "fresh_instances": False, "warnings": []},
        "versions": {},
        "sources": {},
        "hardware": "an unknown machine",
        "warnings": [LOST],
        "looks": [copy.deepcopy(look) for look in looks],
        "finished": is_tested and all(trial["closed"] for trial in trials) and _is_searched(study, trials),
    }


def _family(arm: dict[str, Any], name: str, trials: list[Stored]) -> str:
    """Importing the algorithm would tell, but reading a study imports nothing."""
    engines = {run["engine"] for trial in trials if trial["arm"] == name for run in trial["runs"].values()}
    if "function" in engines or "seeding" not in arm["params"]:
        return "function"
    return "ars" if "delta_std" in arm["params"] else "ppo" if "clip_range" in arm["params"] else "other"


def _is_searched(study: dict[str, Any], trials: list[Stored]) -> bool:
    budgets = {(trial["arm"], trial["repeat"]): trial["budget"] for trial in trials if trial["phase"] != "test"}
    return all(budget == study["search"]["runs"] for budget in budgets.values())


def _count_looks(tests: list[TrialRow]) -> int:
    """A look's trials were all made before any was closed."""
    pairs = itertools.pairwise(tests)
    return 1 + sum(bool(a.completed and b.started and b.started >= a.completed) for a, b in pairs)


def _look(study: dict[str, Any], trials: list[Stored]) -> dict[str, Any]:
    """The last one, which has the latest winners and the highest replicates."""
    tested, repeats = [trial for trial in trials if trial["phase"] == "test"], range(study["search"]["repeats"])
    latest = {(trial["arm"], trial["repeat"]): trial for trial in tested}
    used = [sorted({each for trial in tested if trial["repeat"] == k for each in trial["replicates"]}) for k in repeats]
    winners = {arm: [_winner(study, latest.get((arm, k)), trials) for k in repeats] for arm in study["arms"]}
    return {"winners": winners, "replicates": [row[-study["test"]["seeds"] :] for row in used]}


def _winner(study: dict[str, Any], tested: Stored | None, trials: list[Stored]) -> dict[str, Any] | None:
    if tested is None:
        return None
    search = [
        t for t in trials if (t["arm"], t["repeat"]) == (tested["arm"], tested["repeat"]) and t["phase"] != "test"
    ]
    own = [trial for trial in search if trial["source"] == tested["source"]]
    chosen_on = [trial for trial in own if trial["phase"] == "confirm"] or own
    worst = min((fmean(run["returns"]) for t in search for run in t["runs"].values() if run["returns"]), default=None)
    stand_in = worst if study["evaluation"]["failure_reward"] is None else study["evaluation"]["failure_reward"]
    runs = [run for trial in chosen_on for run in trial["runs"].values() if run["state"] != "failed"]
    scores: Any = [fmean(run["returns"]) if run["returns"] else stand_in for run in runs]
    return {"params": tested["params"], "trial": tested["source"], "score": fmean(scores) if scores else None}
