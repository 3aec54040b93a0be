"""The bounds of ranges that may have kept a search from a better setting."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from tuner.analysis.scores import trial_scores
from tuner.history import History
from tuner.study_file.space import Range

NEAR = 0.03  # of a range's width, on its own scale
BY_CHANCE = 0.05  # that any of the parameters without an effect seems to have one
_MOST_OTHERS = 8  # parameters whose effect is taken out of the scores first


class Bound(NamedTuple):
    name: str
    side: str  # lower or upper
    value: float


def limiting_bounds(history: History, arm: str) -> list[Bound]:
    """The bounds that the winner sits on, and that the scores improve towards.

    With repeats, half of the winners must sit on a bound. Among many, one always does by chance.
    """
    if history.study.recheck:
        return []
    ranges = {name: each for name, each in history.dimensions(arm).items() if isinstance(each, Range)}
    ranges = {name: each for name, each in ranges.items() if each.low < each.high}
    points = [
        history.searches[arm, repeat][winner.setting].point
        for repeat, winner in enumerate(history.winners(arm))
        if winner and winner.setting is not None
    ]
    natural_ends = history.study.arms[arm].definition.natural_ends
    counts = Counter(bound for point in points for bound in _bounds_at(point, ranges))
    return [
        bound
        for bound, count in counts.items()
        if 2 * count >= len(points)
        and natural_ends.get(bound.name) != bound.value
        and _chance_of_rise(history, arm, ranges, bound) <= BY_CHANCE / len(ranges)
    ]


def _bounds_at(point: dict, ranges: dict[str, Range]) -> Iterator[Bound]:
    for name in filter(point.__contains__, ranges):
        each = ranges[name]
        place = each.place(point[name])
        is_least_count = each.type == "int" and each.low in (0, 1)
        if place <= NEAR and not is_least_count:
            yield Bound(name, "lower", each.low)
        elif place >= 1 - NEAR:
            yield Bound(name, "upper", each.high)


def _chance_of_rise(history: History, arm: str, ranges: dict[str, Range], bound: Bound) -> float:
    """The p-value that the trials' ranks improve towards the bound.

    A search drifts to good values of the parameters that matter, and the others drift along. So the effects of those
    that matter most are fitted too.
    """
    tried = [
        (trial, score)
        for repeat in range(history.study.search.repeats)
        for trial, score in trial_scores(history, arm, repeat)
        if trial.number == trial.setting and bound.name in trial.point
    ]
    merits = np.array([history.scoring.merit(score) for _, score in tried])
    if len(merits) < 4:
        return 1.0
    ordered = np.sort(merits)
    ranks = (np.searchsorted(ordered, merits, "left") + np.searchsorted(ordered, merits, "right")).astype(float)
    places = {
        name: np.array([each.place(trial.point[name]) if name in trial.point else 0.5 for trial, _ in tried])
        for name, each in ranges.items()
    }
    towards = places.pop(bound.name) * (1 if bound.side == "upper" else -1)
    others = _strongest_effects(ranks, towards, list(places.values()))
    x, y = _residuals(towards, others), _residuals(ranks, others)
    if min(x @ x, y @ y) < 1e-12:
        return 1.0
    correlation = min(x @ y / np.sqrt((x @ x) * (y @ y)), 1 - 1e-12)
    freedom = len(ranks) - len(others) - 1
    return float(stdtr(freedom, -correlation * np.sqrt(freedom / max(1 - correlation**2, 1e-12))))


def _strongest_effects(ranks: NDArray, own: NDArray, places: list[NDArray]) -> list[NDArray]:
    """A constant, and a parabola in each of the parameters that explain most of what `own` does not."""
    columns = [np.ones(len(ranks))]
    for _ in range(min(len(places), len(ranks) // 10, _MOST_OTHERS)):
        left = [np.square(_residuals(ranks, [own, *columns, place, place**2])).sum() for place in places]
        best = places.pop(int(np.argmin(left)))
        columns += [best, best**2]
    return columns


def _residuals(values: NDArray, columns: list[NDArray]) -> NDArray:
    design = np.column_stack(columns)
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
