"""Who leads a search that is still running. This goes by the means alone, so it is quick, and optimistic."""

from typing import NamedTuple

from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial


class Leader(NamedTuple):
    repeat: int
    setting: int
    phase: Phase  # that the score is from
    score: float
    runs: int


def leader(history: History, arm: str, repeat: int | None = None) -> Leader | None:
    """Finds the leading setting of one search, or without `repeat`, of all the arm's searches."""

    def rank(candidate: Leader) -> tuple[bool, float]:
        return candidate.phase == Phase.RACE, history.scoring.merit(candidate.score)

    leaders = []
    for key in history.searches:
        if key.arm == arm and repeat in (None, key.repeat):
            leaders.append(_leader_of_search(history, arm, key.repeat))
    return max(filter(None, leaders), key=rank, default=None)


def _leader_of_search(history: History, arm: str, repeat: int) -> Leader | None:
    """Finds the setting with the best mean. During a race, only those that are still in it count."""
    trials = history.search(arm, repeat)
    scoring = history.scoring
    latest = next(filter(_has_returns, reversed(trials)), None)
    if latest is None:
        return None

    contenders = {trial.setting for trial in trials if trial.race_round == latest.race_round}
    runs: dict[int, list[Run]] = {}
    for trial in trials:
        if trial.phase == latest.phase and trial.setting in contenders:
            runs.setdefault(trial.setting or 0, []).extend(trial.runs.values())

    means = {setting: scoring.mean(own) for setting, own in runs.items()}
    scores = {setting: mean for setting, mean in means.items() if mean is not None}
    best = max(scores, key=lambda setting: scoring.merit(scores[setting]))
    return Leader(repeat, best, latest.phase, scores[best], len(scoring.table(runs[best])))


def _has_returns(trial: Trial) -> bool:
    return any(run.returns for run in trial.runs.values())
