"""A Gaussian process over settings in the unit cube, for scores that are noisy.

A run's score is the sum of a smooth function of the setting, a part of the setting's own that its
neighbours do not share, and the luck of the seed. More runs of a setting average out the last alone.
Equation numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning (2006).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

LOCAL_NOISE_PRIOR = 8  # runs' worth of belief that a setting is as noisy as all the others


@dataclass(frozen=True)
class Observations:
    points: NDArray  # [setting, coordinate]
    means: NDArray  # [setting], of scores that are scaled to unit variance
    counts: NDArray  # [setting]
    scatter: NDArray  # [setting], the sum of squares of its runs about their mean


@dataclass(frozen=True)
class Kernel:
    """Matern 5/2 (equation 4.17), with one length for each coordinate. The other three are variances.

    k(a, b) = smooth × (1 + r + r²/3) × exp(−r) + own × [a = b],    where r = √5 × |(a − b) / lengths|
    """

    lengths: NDArray
    smooth: float
    own: float
    noise: float

    def likeness(self, a: NDArray, b: NDArray) -> NDArray:
        """The correlation of the smooth function."""
        return _matern(np.sqrt(5) * cdist(a / self.lengths, b / self.lengths))

    def covariance(self, likeness: NDArray) -> NDArray:
        return self.smooth * likeness + self.own * (likeness == 1)


def _matern(r: NDArray) -> NDArray:
    return (1 + r + r * r / 3) * np.exp(-r)


def _inverse(factor: NDArray) -> NDArray:
    lower = dpotri(factor, lower=True)[0]
    return lower + np.tril(lower, -1).T


def fit_kernel(seen: Observations) -> Kernel:
    """The most probable kernel, under log-normal priors that keep a few noisy runs from misleading it.

    With the means y, their covariance K = matern + diag(own + noise / counts), the number m of runs beyond each
    setting's first, and z = log(parameters) − centre, it minimises

        loss = ½ (y·K⁻¹y + log |K|) + ½ (m log noise + scatter / noise) + ½ z·z

    The terms are the means' likelihood (equation 5.8), that of the runs about their means, and the prior. The
    first has the slope Σ S ∘ ∂K/∂θ by any parameter θ, where S = ½ (K⁻¹ − K⁻¹y yᵀK⁻¹) (equation 5.9).
    """
    n, dimensions = seen.points.shape
    # The more parameters there are, the less each tends to matter.
    centre = np.log([0.1 * max(dimensions, 2)] * dimensions + [1.0, 0.02, 0.2])
    repeats, scatter = seen.counts.sum() - n, seen.scatter.sum()

    def loss(logs: NDArray) -> tuple[float, NDArray]:
        scaled, (smooth, own, noise) = seen.points / np.exp(logs[:-3]), np.exp(logs[-3:])
        r = np.sqrt(5) * cdist(scaled, scaled)
        decay = smooth * np.exp(-r)
        matern = (1 + r + r * r / 3) * decay
        factor = cholesky(matern + np.diag(own + noise / seen.counts), lower=True)
        inverse = _inverse(factor)
        weights = inverse @ seen.means
        z = logs - centre
        doubled = seen.means @ weights + repeats * np.log(noise) + scatter / noise + z @ z
        half_log_determinant = np.log(factor.diagonal()).sum()

        # The slopes are by the logarithms of the parameters. For a symmetric G, Σ G (a − b)² = 2 Σ a (a ΣG − G b).
        slope = (inverse - np.outer(weights, weights)) / 2  # S
        by_squares = 5 / 3 * slope * (1 + r) * decay  # G
        by_lengths = 2 * (scaled * (by_squares.sum(axis=1)[:, None] * scaled - by_squares @ scaled)).sum(axis=0)
        by_smooth = (slope * matern).sum()
        by_own = own * slope.trace()
        by_noise = noise * slope.diagonal() @ (1 / seen.counts) + (repeats - scatter / noise) / 2
        return doubled / 2 + half_log_determinant, np.r_[by_lengths, by_smooth, by_own, by_noise] + z

    bounds = np.c_[centre - 5, centre + 5]
    best = np.exp(minimize(loss, centre, jac=True, bounds=bounds, options={"maxiter": 30, "ftol": 1e-4}).x)
    return Kernel(best[:-3], *best[-3:])


class Posterior:
    """What is estimate of the true scores (equations 2.25 and 2.26).

    Runs at `pending` points have no score. They leave the mean as it is and shrink the deviation, which spreads out
    the trials that are in flight together.
    """

    def __init__(self, kernel: Kernel, seen: Observations, pending: NDArray) -> None:
        self.kernel, self._points, n = kernel, np.vstack([seen.points, pending]), len(seen.means)
        likeness = kernel.likeness(self._points, self._points)
        covariance = kernel.covariance(likeness)
        inverse = _inverse(cholesky(covariance[:n, :n] + np.diag(kernel.noise / seen.counts), lower=True))
        self.left_out = seen.means - inverse @ seen.means / inverse.diagonal()  # by the others alone (equation 5.12)
        noise = _local_noise(kernel, seen, likeness[:n, :n], inverse)
        errors = np.r_[noise / seen.counts, np.full(len(pending), kernel.noise)]
        self._factor = cholesky(covariance + np.diag(errors), lower=True, check_finite=False)
        self._weights = solve_triangular(self._factor[:n, :n], seen.means, lower=True)
        residuals = errors[:n] * solve_triangular(self._factor[:n, :n], self._weights, lower=True, trans="T")
        self.fitted = seen.means - residuals  # the mean at the observed settings

    def at(self, points: NDArray) -> "PosteriorAt":
        covariance = self.kernel.covariance(self.kernel.likeness(points, self._points)).T
        shared = solve_triangular(self._factor, covariance, lower=True, overwrite_b=True, check_finite=False)
        return PosteriorAt(self.kernel, points, self._weights @ shared[: len(self._weights)], shared)


class PosteriorAt:
    """The posterior at some points. `shared` is L⁻¹k, whose squares are the variance that the runs explain."""

    def __init__(self, kernel: Kernel, points: NDArray, mean: NDArray, shared: NDArray) -> None:
        self.mean, self._kernel, self._points, self._shared = mean, kernel, points, shared
        self._variance = kernel.smooth + kernel.own - np.einsum("ij,ij->j", shared, shared)

    @property
    def deviation(self) -> NDArray:
        return np.sqrt(self._variance.clip(min=0))

    def add_pending(self, index: int) -> None:
        """One more run will be made at that point. This adds a row to the Cholesky factor."""
        prior = self._kernel.covariance(self._kernel.likeness(self._points[[index]], self._points))[0]
        row = (prior - self._shared[:, index] @ self._shared) / np.sqrt(self._variance[index] + self._kernel.noise)
        self._shared, self._variance = np.vstack([self._shared, row]), self._variance - row**2


def _local_noise(kernel: Kernel, seen: Observations, likeness: NDArray, inverse: NDArray) -> NDArray:
    """The variance of a run at each setting, since settings that learn at all are often the noisiest.

    It is a weighted mean of the squared residuals nearby, over the degrees of freedom that the fit leaves them.
    That is one step of the heteroscedastic model of Kersting et al. (2007).
    """
    errors = kernel.noise / seen.counts
    residuals = errors * (inverse @ seen.means)
    squares = seen.scatter + seen.counts * residuals**2
    freedom = seen.counts - 1 + errors * inverse.diagonal()
    weights = likeness**2
    return (weights @ squares + LOCAL_NOISE_PRIOR * kernel.noise) / (weights @ freedom + LOCAL_NOISE_PRIOR)
