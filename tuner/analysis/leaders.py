"""Who leads a search that is still running. This goes by the means alone, so it is quick, and optimistic."""

from typing import NamedTuple

from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.runs import Run


class Leader(NamedTuple):
    repeat: int
    setting: int
    phase: Phase  # that the score is from
    score: float
    runs: int


def leader(history: History, arm: str, repeat: int | None = None) -> Leader | None:
    """Of one search, or else of all the arm's."""
    keys = [key for key in history.searches if key[0] == arm and repeat in (None, key[1])]
    found = filter(None, (_leader(history, *key) for key in keys))
    return max(found, key=lambda each: (each.phase == Phase.RACE, history.scoring.merit(each.score)), default=None)


def _leader(history: History, arm: str, repeat: int) -> Leader | None:
    """During a race, it is the best of those that are still in it."""
    trials, scoring = history.searches[arm, repeat], history.scoring
    latest = next((trial for trial in reversed(trials) if any(run.returns for run in trial.runs.values())), None)
    if latest is None:
        return None
    field = {trial.setting for trial in trials if trial.race_round == latest.race_round}
    runs: dict[int, list[Run]] = {}
    for trial in trials:
        if trial.phase == latest.phase and trial.setting in field:
            runs.setdefault(trial.setting or 0, []).extend(trial.runs.values())
    scores = {setting: score for setting, own in runs.items() if (score := scoring.mean(own)) is not None}
    best = max(scores, key=lambda setting: scoring.merit(scores[setting]))
    return Leader(repeat, best, latest.phase, scores[best], len(scoring.table(runs[best])))
