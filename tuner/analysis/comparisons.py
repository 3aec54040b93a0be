"""The verdicts between arms."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from tuner import stats
from tuner.analysis.units import Scores, counts_searches, flat, test_scores, units
from tuner.history import History


def compare_arms(history: History) -> list[dict[str, Any]]:
    """Each pair of the arms and the baseline."""
    scores = {name: test_scores(history, name) for name in history.study.arms}
    pairs = list(combinations(scores, 2))
    return [_compare(history, a, b, scores, len(pairs)) for a, b in pairs]


def _compare(history: History, a: str, b: str, scores: dict[str, Scores], comparisons: int) -> dict[str, Any]:
    """Paired by replicate. With repeated searches, the repeats are the units."""
    scoring, look = history.study.scoring, len(history.header.looks)
    by_search = counts_searches(history, a, b)
    by_repeat = [[x[key] - y[key] for key in x if key in y] for x, y in zip(scores[a], scores[b], strict=True)]
    differences = units(by_repeat, by_search)
    alpha = stats.alpha_for(look, comparisons)
    interval = stats.interval(differences, alpha)
    verdict = scoring.verdict(interval)
    more = stats.more_needed(differences, stats.alpha_for(look + 1, comparisons)) if verdict == "undecided" else None
    of_a, of_b = (scoring.merit(np.array(flat(scores[name]))) for name in (a, b))
    return {
        "a": a,
        "b": b,
        "difference": float(np.mean(differences)) if differences else None,
        "interval": interval and list(interval),
        "level": 1 - alpha,
        "verdict": verdict,
        "probability_of_improvement": stats.probability_of_improvement(of_a, of_b) if len(of_a) and len(of_b) else None,
        "more_seeds": None if by_search or more is None else math.ceil(more / len(by_repeat)),
        "more_repeats": more if by_search else None,
    }
