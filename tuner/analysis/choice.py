"""The decision: which of some settings is expected to do best. It needs no proof, so it is apart from the verdicts."""

from collections.abc import Mapping
from itertools import combinations
from typing import TypeVar

import numpy as np

from tuner.analysis.scores import Scores

Name = TypeVar("Name")
Merits = Mapping[int, float]  # by replicate, with -inf for a lost run
FORFEIT = 4  # of its best runs that a setting gives up for each run that it loses beyond its rival's
CAUTION = 0.75  # the weight of the margin after those forfeits. Alone, that would also hide the rival's disasters


def lead(a: Merits, b: Merits) -> int:
    """Gives 1 if a is expected to do better than b, -1 if worse, and 0 for a tie.

    With no lost runs, the better mean leads.

    Nobody knows what a lost run would have scored, so the rule uses no number for it. Each lost run cancels the
    rival's worst run. The margin of the remaining means is then mixed with a cautious one. In that, for each run that
    it loses beyond its rival's, a setting gives up its `FORFEIT` best runs, and the rival drops as many of its worst.
    So a setting has to be the further ahead the more runs it loses, and cannot lead once it has none left.
    """
    shared = sorted(a.keys() & b.keys())
    if shared:  # a repeat whose search found nothing has no runs
        of_a = np.sort([a[replicate] for replicate in shared])
        of_b = np.sort([b[replicate] for replicate in shared])
        return _lead(of_a, of_b)
    return _lead(np.sort(list(a.values())), np.sort(list(b.values())))


def _lead(a: np.ndarray, b: np.ndarray) -> int:
    """Applies the rule of `lead` to sorted merits, in which the lost runs come first."""
    lost = int(np.isinf(a).sum())
    excess = lost - int(np.isinf(b).sum())
    if excess < 0:
        return -_lead(b, a)
    if_equal = -1 if excess else 0
    count = min(len(a), len(b)) - lost
    kept = count - FORFEIT * excess
    if kept <= 0:
        return if_equal
    of_a = a[lost : lost + count]
    of_b = b[-count:]
    plain = of_a.mean() - of_b.mean()
    cautious = of_a[:kept].mean() - of_b[-kept:].mean()
    margin = CAUTION * cautious + (1 - CAUTION) * plain
    rounding = 1e-12 * max(np.abs(of_a).max(), np.abs(of_b).max())
    if abs(margin) <= rounding:
        return if_equal
    return 1 if margin > 0 else -1


def ranked(merits: Mapping[Name, Merits]) -> list[Name]:
    """Sorts the names from the best down, by how many of the others each leads. Equals keep their order."""
    points = dict.fromkeys(merits, 0)
    for a, b in combinations(merits, 2):
        outcome = lead(merits[a], merits[b])
        points[a] += outcome
        points[b] -= outcome
    return sorted(merits, key=lambda name: -points[name])


def best_repeat(scores: Scores, baseline: Scores | None) -> int | None:
    """Chooses the repeated search whose winner an arm hands over. It is None if no winner has a score.

    Each winner is marked down by its standard error, since the best of many means is likeliest a wild one's luck.
    """
    luck = _luck_of_seeds(scores, baseline) if baseline else {}
    cautious = {}
    for repeat in range(len(scores.runs)):
        own = scores.of_repeat(repeat)
        if not own.is_measured:
            continue
        merits = {replicate: merit - luck.get(replicate, 0) for replicate, merit in own.merits().items()}
        finite = [merit for merit in merits.values() if np.isfinite(merit)]
        error = float(np.std(finite)) / len(finite) ** 0.5
        cautious[repeat] = {replicate: merit - error for replicate, merit in merits.items()}
    return next(iter(ranked(cautious)), None)


def _luck_of_seeds(scores: Scores, baseline: Scores) -> dict[int, float]:
    """What each test seed adds to a merit. Each winner has other seeds, and the baseline has met them all.

    It is the baseline's luck on that seed, times the share of such luck that the winners have too.
    """
    of_winners = scores.merits()
    of_baseline = {replicate: merit for replicate, merit in baseline.merits().items() if np.isfinite(merit)}
    covariance = variance = 0.0
    for row in scores.runs:
        shared = [replicate for replicate in row if replicate in of_baseline and np.isfinite(of_winners[replicate])]
        if shared:
            deviations = np.array([of_baseline[replicate] for replicate in shared])
            deviations -= deviations.mean()
            covariance += deviations @ [of_winners[replicate] for replicate in shared]
            variance += deviations @ deviations
    if not variance:
        return {}
    share = min(max(covariance / variance, 0), 1)
    typical = np.mean(list(of_baseline.values()))
    return {replicate: float(share * (merit - typical)) for replicate, merit in of_baseline.items()}
