"""Rebuilding the header that a study of format 1 lost when it was renamed in optuna-dashboard."""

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
StoredTrial = dict[str, Any]


def resolved_file(folder: Path) -> dict[str, Any] | None:
    """Return the content of a folder's resolved.yaml, or None if it has none that names a study."""
    path = folder / "resolved.yaml"
    if not path.is_file():
        return None
    content = Document.open(path).content
    if isinstance(content, dict) and "name" in content:
        return content
    return None


def lost_header_error(location: object) -> InputError:
    return InputError(
        f"the study in {location} lost its header when it was renamed in optuna-dashboard. It can be rebuilt from "
        "resolved.yaml, but the study's folder has none. Put that file back; the database was left as it is"
    )


def rebuilt_header(resolved: dict[str, Any], trials: list[StoredTrial], tests: list[TrialRow]) -> dict[str, Any]:
    """Make a header of format 1 from resolved.yaml, all trials, and the rows of the test trials."""
    study = _study(resolved, trials)
    policies = [trial["params"].get("policy") for trial in trials]
    policy = "MultiInputPolicy" if "MultiInputPolicy" in policies else "MlpPolicy"
    looks = []
    if tests:
        # Only the last look can be rebuilt, so it stands in for the earlier ones.
        last_look = _last_look(study, trials)
        looks = [copy.deepcopy(last_look) for _ in range(_count_looks(tests))]
    return {
        "format": 1,
        "study": study,
        "facts": {"policy": policy, "fresh_instances": False, "warnings": []},
        "versions": {},
        "sources": {},
        "hardware": "an unknown machine",
        "warnings": [LOST],
        "looks": looks,
        "finished": _is_finished(study, trials, looks),
    }


def _study(resolved: dict[str, Any], trials: list[StoredTrial]) -> dict[str, Any]:
    """Turn the content of resolved.yaml into the study that a header holds."""
    arms = dict(resolved["compare"])
    if resolved["baseline"]:
        arms["baseline"] = resolved["baseline"]
    study = {key: value for key, value in resolved.items() if key not in _NOT_IN_STUDY}
    study["arms"] = {name: arm | {"family": _family(arm, name, trials)} for name, arm in arms.items()}
    return study


def _family(arm: dict[str, Any], name: str, trials: list[StoredTrial]) -> str:
    """Infer an arm's family from its params and runs.

    Importing the algorithm would tell, but reading a study imports nothing.
    """
    arm_trials = [trial for trial in trials if trial["arm"] == name]
    engines = {run["engine"] for run in _runs_of(arm_trials)}
    params = arm["params"]
    if "function" in engines or "seeding" not in params:
        return "function"
    if "delta_std" in params:
        return "ars"
    if "clip_range" in params:
        return "ppo"
    return "other"


def _is_finished(study: dict[str, Any], trials: list[StoredTrial], looks: list[dict[str, Any]]) -> bool:
    """Whether the study has had all its test seeds and all its search runs."""
    if not looks:
        return False
    if any(len(replicates) != study["test"]["seeds"] for replicates in looks[-1]["replicates"]):
        return False
    if not all(trial["closed"] for trial in trials):
        return False
    last_budgets = {}
    for trial in trials:
        if trial["phase"] != "test":
            last_budgets[_search_of(trial)] = trial["budget"]
    return all(budget == study["search"]["runs"] for budget in last_budgets.values())


def _count_looks(tests: list[TrialRow]) -> int:
    """Count the looks, using that the trials of one look were all made before any was closed."""
    looks = 1
    for earlier, later in itertools.pairwise(tests):
        if earlier.completed and later.started and later.started >= earlier.completed:
            looks += 1
    return looks


def _last_look(study: dict[str, Any], trials: list[StoredTrial]) -> dict[str, Any]:
    """Rebuild the last look, which has the latest winners and the highest replicates."""
    tests = [trial for trial in trials if trial["phase"] == "test"]
    repeats = range(study["search"]["repeats"])

    latest_tests = {_search_of(trial): trial for trial in tests}
    winners = {}
    for arm in study["arms"]:
        winners[arm] = [_winner(study, latest_tests.get((arm, repeat)), trials) for repeat in repeats]

    seeds = study["test"]["seeds"]
    replicates = []
    for repeat in repeats:
        used: set[int] = set()
        for trial in tests:
            if trial["repeat"] == repeat:
                used.update(trial["replicates"])
        replicates.append(sorted(used)[-seeds:])
    return {"winners": winners, "replicates": replicates}


def _winner(study: dict[str, Any], test: StoredTrial | None, trials: list[StoredTrial]) -> dict[str, Any] | None:
    """Rebuild the winner that a test trial tested, with the score that it was chosen on."""
    if test is None:
        return None
    searched = [trial for trial in trials if trial["phase"] != "test"]
    search = [trial for trial in searched if _search_of(trial) == _search_of(test)]
    of_winner = [trial for trial in search if trial["source"] == test["source"]]
    raced = [trial for trial in of_winner if trial["phase"] == "confirm"]

    diverged_score = _diverged_score(study, search)
    scores: list[Any] = []
    for run in _runs_of(raced or of_winner):
        if run["state"] != "failed":
            scores.append(fmean(run["returns"]) if run["returns"] else diverged_score)
    score = fmean(scores) if scores else None
    return {"params": test["params"], "trial": test["source"], "score": score}


def _diverged_score(study: dict[str, Any], search: list[StoredTrial]) -> float | None:
    """Return what format 1 gave a diverged run: `failure_reward`, or its search's worst score."""
    failure_reward = study["evaluation"]["failure_reward"]
    if failure_reward is not None:
        return failure_reward
    scores = [fmean(run["returns"]) for run in _runs_of(search) if run["returns"]]
    return min(scores, default=None)


def _search_of(trial: StoredTrial) -> tuple[str, int]:
    return trial["arm"], trial["repeat"]


def _runs_of(trials: list[StoredTrial]) -> list[dict[str, Any]]:
    return [run for trial in trials for run in trial["runs"].values()]
