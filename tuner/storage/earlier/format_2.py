"""The migration from format 2 to format 3."""

from statistics import fmean
from typing import Any

_RENEWED = (
    "The version that made these runs gave each training episode a new instance of the environment. If a normaliser "
    "or a curriculum lives in it, the agents trained without that. Run the study again with another --out."
)


def migrate(header: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    """Change a header and its trials, in place, into those of format 3."""
    _date_handling(header)
    _join_notices(header)
    header["handlings"] = {"": header.pop("handling")}
    header["recordings"] = {"": header.pop("recording", {})}
    header["study"]["defaults"]["inherits_by_name"] = True
    arms = header["study"]["arms"] | header.get("removed", {})
    for arm in arms.values():
        arm.pop("own_arguments", None)
    failure_reward = header["study"]["evaluation"]["failure_reward"]
    for look in header["looks"]:
        del look["comparisons"]
        if failure_reward is None:
            _measure_winners_again(look, trials)


def _date_handling(header: dict[str, Any]) -> None:
    """Note which format's handling of the environment made the runs.

    That decides whether the study can grow.
    """
    handling = header["handling"]
    is_from_format_1 = bool(handling.pop("format_1", False))
    header["trained_by"] = 1 if is_from_format_1 else 2
    handling["repeats"] = bool(header.get("recording")) or is_from_format_1
    handling["narrow_engine"] = True
    renew = handling.pop("renew", "never")
    if renew == "in training":
        header["warnings"] = [*header["warnings"], _RENEWED]


def _join_notices(header: dict[str, Any]) -> None:
    """Replace the header's lists of findings, warnings and remarks by one list of notices."""
    findings = header.pop("findings", [])
    warnings = header.pop("warnings")
    remarks = header.pop("remarks", [])
    notices = []
    for text in findings:
        warns = text in warnings
        notices.append({"code": "environment", "text": text, "warns": warns, "is_finding": True})
    for text in warnings:
        if text not in findings:
            code = "too slow" if "was passed over" in text else "earlier"
            notices.append({"code": code, "text": text})
    for text in remarks:
        notices.append({"code": "file", "text": text})
    header["notices"] = notices


def _measure_winners_again(look: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    for arm, winners in look["winners"].items():
        arm_trials = [trial for trial in trials if trial["arm"] == arm]
        for repeat, winner in enumerate(winners):
            if winner:
                _measure_again(winner, [trial for trial in arm_trials if trial["repeat"] == repeat])


def _measure_again(winner: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    """Take the diverged runs out of the score that a winner was chosen on.

    Format 2 counted such a run as the worst score of its search.
    """
    known_count = winner.get("trials") or len(trials)
    known = [trial for trial in trials if trial["number"] < known_count]
    of_winner = [trial for trial in known if trial["setting"] == winner["setting"]]
    raced = [trial for trial in of_winner if trial["phase"] == "confirm"]
    searched = [trial for trial in of_winner if trial["phase"] == "search"]
    runs = []
    for trial in raced or searched:
        runs.extend(trial["runs"].values())
    scores = [fmean(run["returns"]) for run in runs if run["returns"]]
    if scores and any(run["state"] == "diverged" for run in runs):
        winner["score"] = fmean(scores)
