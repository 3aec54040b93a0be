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
from tuner.tools.values import Params

NEAR = 0.03  # a value this near to a bound sits on it, as a share of the range on its own scale
BY_CHANCE = 0.05  # the chance that any of the parameters without an effect seems to have one
_MOST_OTHERS = 8  # parameters whose effect is taken out of the scores first


class Bound(NamedTuple):
    """One end of a parameter's range."""

    name: str
    side: str  # lower or upper
    value: float


def limiting_bounds(history: History, arm: str) -> list[Bound]:
    """The bounds that the winner sits on, and that the scores improve towards.

    With repeats, half of the winners must sit on a bound. Among many, one always does by chance.
    """
    if history.study.recheck:
        return []
    ranges = _ranges(history, arm)
    winners = _winning_points(history, arm)
    natural_ends = history.study.arms[arm].definition.natural_ends
    winners_on: Counter[Bound] = Counter()
    for point in winners:
        winners_on.update(_bounds_at(point, ranges))

    limiting = []
    for bound, count in winners_on.items():
        if 2 * count < len(winners):
            continue
        if natural_ends.get(bound.name) == bound.value:  # there is nothing beyond it to search
            continue
        if _chance_of_rise(history, arm, ranges, bound) <= BY_CHANCE / len(ranges):
            limiting.append(bound)
    return limiting


def _ranges(history: History, arm: str) -> dict[str, Range]:
    """The arm's ranges that hold more than one value."""
    return {
        name: dimension
        for name, dimension in history.dimensions(arm).items()
        if isinstance(dimension, Range) and dimension.low < dimension.high
    }


def _winning_points(history: History, arm: str) -> list[Params]:
    """The point of the winner of each of the arm's searches that has one."""
    points = []
    for repeat, winner in enumerate(history.winners(arm)):
        if winner and winner.setting is not None:
            points.append(history.search(arm, repeat)[winner.setting].point)
    return points


def _bounds_at(point: Params, ranges: dict[str, Range]) -> Iterator[Bound]:
    """Yield the bounds that a point sits on."""
    for name, dimension in ranges.items():
        if name not in point:
            continue
        place = dimension.place(point[name])
        is_least_count = dimension.type == "int" and dimension.low in (0, 1)
        if place <= NEAR and not is_least_count:
            yield Bound(name, "lower", dimension.low)
        elif place >= 1 - NEAR:
            yield Bound(name, "upper", dimension.high)


def _chance_of_rise(history: History, arm: str, ranges: dict[str, Range], bound: Bound) -> float:
    """The p-value that the trials' ranks improve towards the bound.

    A search drifts to good values of the parameters that matter, and the others drift along. So the effects of those
    that matter most are fitted too.
    """
    points, merits = _first_trials(history, arm, bound.name)
    if len(merits) < 4:
        return 1.0
    ranks = _ranks(merits)
    places = {name: _places(points, name, dimension) for name, dimension in ranges.items()}
    direction = 1 if bound.side == "upper" else -1
    towards_bound = places.pop(bound.name) * direction
    others = _strongest_effects(ranks, towards_bound, list(places.values()))
    return _chance_of_correlation(towards_bound, ranks, others)


def _first_trials(history: History, arm: str, name: str) -> tuple[list[Params], NDArray]:
    """The point and the merit of the first trial of each setting that has the parameter `name`."""
    points = []
    merits = []
    for repeat in range(history.study.search.repeats):
        for trial, score in trial_scores(history, arm, repeat):
            if trial.number == trial.setting and name in trial.point:
                points.append(trial.point)
                merits.append(history.scoring.merit(score))
    return points, np.array(merits)


def _ranks(merits: NDArray) -> NDArray:
    """The ranks in steps of two, so that ties share a whole number."""
    ordered = np.sort(merits)
    beaten = np.searchsorted(ordered, merits, "left")
    beaten_or_tied = np.searchsorted(ordered, merits, "right")
    return (beaten + beaten_or_tied).astype(float)


def _places(points: list[Params], name: str, dimension: Range) -> NDArray:
    """Where each point lies in one range, from 0 to 1. A point without that parameter lies in the middle."""
    return np.array([dimension.place(point[name]) if name in point else 0.5 for point in points])


def _strongest_effects(ranks: NDArray, own: NDArray, places: list[NDArray]) -> list[NDArray]:
    """Choose the columns to fit beside `own`.

    They are a constant, and a parabola in each of the parameters that explain most of what `own` does not.
    """
    columns = [np.ones(len(ranks))]
    for _ in range(min(len(places), len(ranks) // 10, _MOST_OTHERS)):
        unexplained = []
        for place in places:
            residuals = _residuals(ranks, [own, *columns, place, place**2])
            unexplained.append(np.square(residuals).sum())
        best = places.pop(int(np.argmin(unexplained)))
        columns += [best, best**2]
    return columns


def _chance_of_correlation(a: NDArray, b: NDArray, others: list[NDArray]) -> float:
    """The p-value of a one-sided t-test that `a` and `b` rise together, beyond what `others` explain."""
    x = _residuals(a, others)
    y = _residuals(b, others)
    if min(x @ x, y @ y) < 1e-12:
        return 1.0
    correlation = min(x @ y / np.sqrt((x @ x) * (y @ y)), 1 - 1e-12)
    freedom = len(b) - len(others) - 1
    t = correlation * np.sqrt(freedom / max(1 - correlation**2, 1e-12))
    return float(stdtr(freedom, -t))


def _residuals(values: NDArray, columns: list[NDArray]) -> NDArray:
    """What is left of the values after a least-squares fit of the columns."""
    design = np.column_stack(columns)
    coefficients = np.linalg.lstsq(design, values, rcond=None)[0]
    return values - design @ coefficients
