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
    comparisons = max(len(pairs), history.header.looks[-1].comparisons)
    return [_compare(history, a, b, scores, comparisons) for a, b in pairs]


def flipped(comparison: dict[str, Any]) -> dict[str, Any]:
    difference, interval, chance = (comparison[key] for key in ("difference", "interval", "probability_of_improvement"))
    return comparison | {
        "a": comparison["b"],
        "b": comparison["a"],
        "difference": difference and -difference,
        "interval": interval and [-interval[1], -interval[0]],
        "verdict": {"better": "worse", "worse": "better"}.get(comparison["verdict"], "undecided"),
        "probability_of_improvement": None if chance is None else 1 - chance,
    }


def fails_more_often(history: History, arm: str, rival: str) -> bool:
    """In the test, if the study holds lost runs against an arm by their number."""
    own, other = ({key: run for row in history.test_runs(name) for key, run in row.items()} for name in (arm, rival))
    shared = own.keys() & other.keys()
    lost = ([runs[key].is_lost for key in shared] for runs in (own, other))
    return history.scoring.counts_losses and stats.fails_more_often(*lost)


def ignores_seeds(history: History) -> bool:
    """Whether a rechecked objective gives each setting one score, whatever the seed."""
    if not history.study.recheck:
        return False
    scores = (flat(test_scores(history, arm)) for arm in history.study.arms)
    return all(len(each) > 1 and math.isclose(min(each), max(each), rel_tol=1e-12) for each in scores)


def _compare(history: History, a: str, b: str, scores: dict[str, Scores], comparisons: int) -> dict[str, Any]:
    """Paired by replicate. With repeated searches, the repeats are the units."""
    scoring, look = history.scoring, len(history.header.looks)
    by_search = counts_searches(history, a, b)
    by_repeat = [[x[key] - y[key] for key in x if key in y] for x, y in zip(scores[a], scores[b], strict=True)]
    differences = units(by_repeat, by_search)
    alpha = stats.alpha_for(look, comparisons)
    interval = stats.interval(differences, alpha)
    verdict = scoring.verdict(interval)
    more = stats.more_needed(differences, stats.alpha_for(look + 1, comparisons)) if verdict == "undecided" else None
    leader, rival = (a, b) if verdict == "better" else (b, a)
    if fails_more_often(history, leader, rival) or ignores_seeds(history):
        verdict = "undecided"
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
