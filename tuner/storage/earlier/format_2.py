"""From format 2 to format 3."""

from statistics import fmean
from typing import Any

_RENEWED = (
    "The version that made these runs gave each training episode a new instance of the environment. If a normaliser "
    "or a curriculum lives in it, the agents trained without that. Run the study again with another --out."
)


def migrate(header: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    _date_handling(header)
    _join_notices(header)
    header["handlings"] = {"": header.pop("handling")}
    for arm in (header["study"]["arms"] | header.get("removed", {})).values():
        arm.pop("own_arguments", None)
    failure_reward = header["study"]["evaluation"]["failure_reward"]
    for look in header["looks"]:
        del look["comparisons"]
        for arm, winners in look["winners"].items():
            for repeat, winner in enumerate(winners):
                if winner and failure_reward is None:
                    _measure_again(winner, [each for each in trials if (each["arm"], each["repeat"]) == (arm, repeat)])


def _date_handling(header: dict[str, Any]) -> None:
    """Its runs stay those of an earlier handling of the environment, which decides whether it can grow."""
    handling = header["handling"]
    header["trained_by"] = 1 if handling.pop("format_1", False) else 2
    handling["repeats"] = bool(header.get("recording")) or header["trained_by"] == 1
    if handling.pop("renew", "never") == "in training":
        header["warnings"] = [*header["warnings"], _RENEWED]


def _join_notices(header: dict[str, Any]) -> None:
    findings = header.pop("findings", [])
    warnings = header.pop("warnings")
    notices = [
        {"code": "environment", "text": text, "warns": text in warnings, "is_finding": True} for text in findings
    ]
    for text in warnings:
        if text not in findings:
            notices.append({"code": "too slow" if "was passed over" in text else "earlier", "text": text})
    header["notices"] = notices + [{"code": "file", "text": text} for text in header.pop("remarks", [])]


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
