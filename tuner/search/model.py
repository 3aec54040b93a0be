"""What the search believes of every setting, from the scores so far."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

from tuner.search.gaussian_process import Kernel, Observations, Posterior, fit_kernel
from tuner.search.hazard import BAD_SCORES, COST, CRASHES, Hazard

_MOST_PENDING, _MOST_FITTED, _LEAST_BAD_RUNS = 100, 250, 3


@dataclass(frozen=True)
class Evidence:
    """The proposed trials, in order. The last ones are in flight, and have a point alone."""

    points: NDArray  # [trial, coordinate]
    merits: NDArray  # higher is better; NaN if every run crashed, and -inf if one diverged
    runs: NDArray
    lost: NDArray  # the runs that crashed or diverged
    counts_losses: bool  # whether those are held against a setting by their number, since no score stands for them

    def first(self, count: int) -> "Evidence":
        return replace(self, **{name: getattr(self, name)[:count] for name in ("points", "merits", "runs", "lost")})

    @property
    def scored(self) -> NDArray:
        """The indices of the trials that the model can learn from."""
        return np.flatnonzero(~np.isnan(self.merits))


class View(NamedTuple):
    """How a model sees the scores."""

    design_size: int  # the first trials, whose mean is expected of a setting about which nothing is known
    rank_weight: float
    most_settings: int


class Model:
    """A Gaussian process on tamed scores, and apart from that, what crashes and rare bad runs cost."""

    def __init__(self, evidence: Evidence, kernel: Kernel, view: View) -> None:
        scored = evidence.scored
        merits = _bounded(evidence.merits[scored])
        seen, self.firsts = _observe(evidence, view)
        self._scale = np.sort(_values(evidence, view)), np.sort(merits)
        unscored = np.delete(evidence.points, scored, axis=0)
        self.posterior = Posterior(kernel, seen, pending=unscored[-_MOST_PENDING:])
        lost = evidence.lost * evidence.counts_losses
        self._hazard = Hazard(evidence.points[: len(lost)], evidence.runs, lost)

        # Scores far below the usual ones are a bad mode if good settings have them too, or if they stand for losses.
        is_good = np.maximum(self.posterior.fitted, self.posterior.left_out) >= np.median(self.posterior.fitted)
        good_points, points = {point.tobytes() for point in seen.points[is_good]}, evidence.points[scored]
        was_lost, is_bad = evidence.lost[scored] > 0, merits < _above_bad_mode(merits)
        is_surprise = was_lost | [point.tobytes() in good_points for point in points]
        is_bad &= (is_bad & is_surprise).sum() >= _LEAST_BAD_RUNS
        prior = CRASHES if was_lost[is_bad].all() else BAD_SCORES
        self._bad_modes = Hazard(points, np.ones(len(points)), 1.0 * is_bad, prior)
        median = np.median(merits)
        self._depth = float(median - np.median(merits[is_bad])) if is_bad.any() else 0.0
        self._unit = (merits.max() - median) / 2 or merits.std() or 1  # the merit that counts as one deviation

    def as_merits(self, values: NDArray) -> NDArray:
        """From the posterior's units."""
        return np.interp(values, *self._scale)

    def shortfall(self, points: NDArray) -> NDArray:
        """The merit that a bad mode is expected to take from the mean, which taming hides from the Gaussian process.

        It counts double, since the region's edge is uncertain, and the search would otherwise settle right on it.
        """
        return 2 * self._depth * self._bad_modes.risk(points)

    def penalty(self, points: NDArray, hazard: bool = True) -> NDArray:
        """In the posterior's units."""
        return self.shortfall(points) / self._unit + (COST * self._hazard.risk(points) if hazard else 0)


def kernel_for(evidence: Evidence, view: View) -> Kernel:
    return fit_kernel(_observe(evidence, view._replace(most_settings=_MOST_FITTED))[0])


def _observe(evidence: Evidence, view: View) -> tuple[Observations, NDArray]:
    """Trials pooled by setting, and the first trial of each of those settings."""
    scored = evidence.scored
    values = _values(evidence, view)
    points = np.ascontiguousarray(evidence.points[scored])
    rows = points.view(f"V{points.shape[1] * 8}").ravel()  # as bytes, for speed
    _, firsts, setting, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    means = np.bincount(setting, values) / counts
    scatter = np.bincount(setting, (values - means[setting]) ** 2)
    keep = _subset(firsts, counts, view.most_settings)
    return Observations(points[firsts[keep]], means[keep], counts[keep], scatter[keep]), scored[firsts[keep]]


def _values(evidence: Evidence, view: View) -> NDArray:
    values = _tamed(evidence.merits[evidence.scored], view.rank_weight)
    return values - values[: view.design_size].mean()


def _tamed(merits: NDArray, rank_weight: float) -> NDArray:
    """The scores with their lowest tail drawn in, and some of their ranks. So no disaster hides the good region."""

    def unit(values: NDArray) -> NDArray:
        return (values - values.mean()) / (values.std() or 1)

    bounded = _bounded(merits)
    low = np.quantile(bounded, 0.15)
    scaled = (bounded - low) / (bounded.max() - low or bounded.std() or 1)
    normal_ranks = ndtri((rankdata(merits) - 0.5) / len(merits))
    return unit(unit(np.where(scaled < 0, np.tanh(scaled), scaled)) + rank_weight * unit(normal_ranks))


def _above_bad_mode(merits: NDArray) -> float:
    """The worst score of the usual ones. A bad mode lies below a gap that is twice as wide as their whole range."""
    ordered = np.sort(merits)
    gaps = np.flatnonzero(np.diff(ordered) > 2 * (ordered[-1] - ordered[1:]))
    gaps = gaps[gaps < len(ordered) / 3]  # or it would not be rare
    return float(ordered[gaps[-1] + 1] if len(gaps) else ordered[0])


def _bounded(merits: NDArray) -> NDArray:
    finite = merits[np.isfinite(merits)]
    return merits.clip(min=finite.min()) if len(finite) else np.zeros(len(merits))


def _subset(firsts: NDArray, counts: NDArray, most: int) -> NDArray:
    """At most that many settings: those with the most runs, and the others evenly through time."""
    by_time = np.argsort(firsts)
    if len(firsts) <= most:
        return by_time
    kept = by_time[np.argsort(-counts[by_time], kind="stable")[: most // 4]]
    others = by_time[~np.isin(by_time, kept)]
    return np.r_[kept, others[np.linspace(0, len(others) - 1, most - len(kept)).astype(int)]]
