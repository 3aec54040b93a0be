"""The model by which a search estimates the score of every setting, from the scores so far."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

from tuner.search.gaussian_process import Kernel, Observations, Posterior, fit_kernel
from tuner.search.hazard import BAD_SCORES, COST, CRASHES, Hazard
from tuner.search.tasks import on_one_scale

_MOST_PENDING = 100  # trials without a score that the posterior accounts for
_MOST_FITTED = 250  # settings that a kernel is fitted to
_LEAST_BAD_RUNS = 3  # that make a bad mode


@dataclass(frozen=True)
class Evidence:
    """The proposed trials, in order. The last ones are in flight, and have a point alone."""

    points: NDArray  # [trial, coordinate]
    raw_merits: NDArray  # in the units of each trial's task; NaN if every run crashed, and -inf if one diverged
    runs: NDArray
    lost: NDArray  # the runs that crashed or diverged
    counts_losses: bool  # whether those are held against a setting by their number, since no score stands for them
    tasks: NDArray  # the index of each trial's task
    widths: NDArray  # of each task's score_range, or NaN

    @cached_property
    def merits(self) -> NDArray:
        """The merits, on one scale if there are several tasks."""
        if len(self.widths) == 1:
            return self.raw_merits
        merits = self.raw_merits.copy()
        for task, width in enumerate(self.widths):
            own = (self.tasks == task) & np.isfinite(merits)
            if own.any():
                merits[own] = on_one_scale(merits[own], merits[own], width)
        return merits

    def first(self, count: int) -> "Evidence":
        """The evidence of the first `count` trials."""
        return replace(
            self,
            points=self.points[:count],
            raw_merits=self.raw_merits[:count],
            tasks=self.tasks[:count],
            runs=self.runs[:count],
            lost=self.lost[:count],
        )

    @property
    def scored(self) -> NDArray:
        """The indices of the trials that the model can learn from."""
        return np.flatnonzero(~np.isnan(self.raw_merits))


class View(NamedTuple):
    """How a model sees the scores."""

    design_size: int  # the first trials, whose mean is expected of a setting about which nothing is known
    rank_weight: float  # how much the scores' ranks count beside the scores
    most_settings: int


class Model:
    """A Gaussian process on tamed scores, and apart from that, what crashes and rare bad runs cost."""

    def __init__(self, evidence: Evidence, kernel: Kernel, view: View) -> None:
        scored = evidence.scored
        merits = _bounded(evidence.merits[scored])
        seen, self.firsts = _observe(evidence, view)
        self._sorted_values = np.sort(_values(evidence, view))
        self._sorted_merits = np.sort(merits)
        unscored = np.delete(evidence.points, scored, axis=0)
        self.posterior = Posterior(kernel, seen, pending=unscored[-_MOST_PENDING:])

        lost = evidence.lost * evidence.counts_losses
        self._hazard = Hazard(evidence.points[: len(lost)], evidence.runs, lost)

        points = evidence.points[scored]
        was_lost = evidence.lost[scored] > 0
        is_good = _is_good_setting(points, seen, self.posterior)
        is_bad = _in_bad_mode(merits, is_surprise=was_lost | is_good)
        prior = CRASHES if was_lost[is_bad].all() else BAD_SCORES
        self._bad_modes = Hazard(points, np.ones(len(points)), is_bad.astype(float), prior)

        median = np.median(merits)
        self._bad_mode_depth = float(median - np.median(merits[is_bad])) if is_bad.any() else 0.0
        self._merit_per_deviation = (merits.max() - median) / 2 or merits.std() or 1

    def as_merits(self, values: NDArray) -> NDArray:
        """Convert values from the posterior's units to merits."""
        return np.interp(values, self._sorted_values, self._sorted_merits)

    def shortfall(self, points: NDArray) -> NDArray:
        """The merit that a bad mode is expected to take from the mean, which taming hides from the Gaussian process.

        It counts double, since the region's edge is uncertain, and the search would otherwise settle right on it.
        """
        return 2 * self._bad_mode_depth * self._bad_modes.risk(points)

    def penalty(self, points: NDArray, hazard: bool = True) -> NDArray:
        """What bad modes cost at each point, in the posterior's units. With `hazard`, lost runs count too."""
        for_bad_modes = self.shortfall(points) / self._merit_per_deviation
        for_losses = COST * self._hazard.risk(points) if hazard else 0
        return for_bad_modes + for_losses


def kernel_for(evidence: Evidence, view: View) -> Kernel:
    """Fit a kernel to the scores so far."""
    seen, _ = _observe(evidence, view._replace(most_settings=_MOST_FITTED))
    return fit_kernel(seen)


def _observe(evidence: Evidence, view: View) -> tuple[Observations, NDArray]:
    """Pool the scored trials by setting and task. Also return the index of the first trial of each."""
    scored = evidence.scored
    values = _values(evidence, view)
    points = evidence.points[scored]
    tasks = evidence.tasks[scored]
    with_tasks = np.ascontiguousarray(np.column_stack([points, tasks]))
    rows = with_tasks.view(f"V{with_tasks.shape[1] * 8}").ravel()  # as bytes, for speed
    _, firsts, setting_of_trial, counts = np.unique(
        rows,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    means = np.bincount(setting_of_trial, values) / counts
    scatter = np.bincount(setting_of_trial, (values - means[setting_of_trial]) ** 2)

    kept = _subset(firsts, counts, view.most_settings)
    first = firsts[kept]
    seen = Observations(points[first], means[kept], counts[kept], scatter[kept], tasks[first], len(evidence.widths))
    return seen, scored[first]


def _values(evidence: Evidence, view: View) -> NDArray:
    """The scored trials' merits in the posterior's units, in which the first trials have a mean of 0."""
    values = _tamed(evidence.merits[evidence.scored], view.rank_weight)
    return values - values[: view.design_size].mean()


def _tamed(merits: NDArray, rank_weight: float) -> NDArray:
    """Compress very low merits, and mix in some of their ranks.

    That way one disaster does not hide the differences among good settings.
    """
    bounded = _bounded(merits)
    low = np.quantile(bounded, 0.15)
    spread = bounded.max() - low or bounded.std() or 1
    scaled = (bounded - low) / spread
    compressed = np.where(scaled < 0, np.tanh(scaled), scaled)
    normal_ranks = ndtri((rankdata(merits) - 0.5) / len(merits))
    return _standardised(_standardised(compressed) + rank_weight * _standardised(normal_ranks))


def _standardised(values: NDArray) -> NDArray:
    return (values - values.mean()) / (values.std() or 1)


def _is_good_setting(points: NDArray, seen: Observations, posterior: Posterior) -> NDArray:
    """Whether each point is a setting in the better half, judged with its own runs or without them."""
    is_good = np.maximum(posterior.fitted, posterior.left_out) >= np.median(posterior.fitted)
    good_points = {point.tobytes() for point in seen.points[is_good]}
    return np.array([point.tobytes() in good_points for point in points])


def _in_bad_mode(merits: NDArray, is_surprise: NDArray) -> NDArray:
    """Whether each merit belongs to a bad mode.

    Scores far below the usual ones are a bad mode if enough of them are a surprise: good settings have them too,
    or they stand for losses.
    """
    is_far_below = merits < _worst_usual_merit(merits)
    if (is_far_below & is_surprise).sum() >= _LEAST_BAD_RUNS:
        return is_far_below
    return np.zeros(len(merits), bool)


def _worst_usual_merit(merits: NDArray) -> float:
    """The worst of the usual merits. A bad mode lies below a gap that is twice as wide as their whole range."""
    ordered = np.sort(merits)
    range_above = ordered[-1] - ordered[1:]
    gaps = np.flatnonzero(np.diff(ordered) > 2 * range_above)
    gaps = gaps[gaps < len(ordered) / 3]  # or it would not be rare
    if len(gaps) == 0:
        return float(ordered[0])
    return float(ordered[gaps[-1] + 1])


def _bounded(merits: NDArray) -> NDArray:
    """Raise the -inf of diverged runs to the worst finite merit."""
    finite = merits[np.isfinite(merits)]
    if len(finite) == 0:
        return np.zeros(len(merits))
    return merits.clip(min=finite.min())


def _subset(firsts: NDArray, counts: NDArray, most: int) -> NDArray:
    """Choose at most that many settings: those with the most runs, and the others evenly through time."""
    by_time = np.argsort(firsts)
    if len(firsts) <= most:
        return by_time
    by_runs = by_time[np.argsort(-counts[by_time], kind="stable")]
    most_run = by_runs[: most // 4]
    others = by_time[~np.isin(by_time, most_run)]
    evenly = np.linspace(0, len(others) - 1, most - len(most_run)).astype(int)
    return np.r_[most_run, others[evenly]]
