"""The scores of trials and tests, and the independent units that a statement about an arm rests on."""

from collections.abc import Iterable, Iterator

import numpy as np

from tuner.history import History
from tuner.records import Trial
from tuner.scoring import evened

Scores = list[dict[int, float]]  # an arm's test scores, by repeat and replicate


def test_scores(history: History, arm: str) -> Scores:
    scoring, stand_in = history.scoring, history.test_stand_in()
    by_repeat = [{key: scoring.returns(run, stand_in) for key, run in row.items()} for row in history.test_runs(arm)]
    return [{key: float(np.mean(returns)) for key, returns in row.items() if returns} for row in by_repeat]


def trial_scores(history: History, arm: str, repeat: int) -> Iterator[tuple[Trial, float]]:
    """The trials of a search that Optuna calls complete, with the values that it has for them."""
    trials, scoring = history.searches.get((arm, repeat), []), history.scoring
    for trial, stand_in in zip(trials, scoring.stand_ins(trials), strict=True):
        runs = trial.finished_runs()
        if (returns := scoring.table(runs, stand_in)) and any(run.state != "pruned" for run in runs):
            yield trial, float(evened(returns).mean())


def flat(scores: Scores) -> list[float]:
    return [score for row in scores for score in row.values()]


def counts_searches(history: History, *arms: str) -> bool:
    """Whether the unit of a statement about these arms is a whole search, and not a run."""
    return any((arm, 1) in history.searches for arm in arms)


def units(rows: Iterable[Iterable[float]], by_search: bool) -> list[float]:
    """From values by repeat and replicate."""
    lists = [list(row) for row in rows]
    return [float(np.mean(row)) for row in lists if row] if by_search else [value for row in lists for value in row]
