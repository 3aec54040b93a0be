"""From format 2 to format 3."""

from statistics import fmean
from typing import Any


def migrate(header: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    failure_reward = header["study"]["evaluation"]["failure_reward"]
    for look in header["looks"]:
        del look["comparisons"]
        for arm, winners in look["winners"].items():
            for repeat, winner in enumerate(winners):
                if winner and failure_reward is None:
                    _measure_again(winner, [each for each in trials if (each["arm"], each["repeat"]) == (arm, repeat)])


def _measure_again(winner: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    """The score that a winner was chosen on counted a diverged run as the worst score of its search."""
    known = winner.get("trials") or len(trials)
    own = [trial for trial in trials if trial["setting"] == winner["setting"] and trial["number"] < known]
    raced = [trial for trial in own if trial["phase"] == "confirm"]
    searched = [trial for trial in own if trial["phase"] == "search"]
    runs = [run for trial in raced or searched for run in trial["runs"].values()]
    scores = [fmean(run["returns"]) for run in runs if run["returns"]]
    if scores and any(run["state"] == "diverged" for run in runs):
        winner["score"] = fmean(scores)
