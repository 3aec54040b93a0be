"""A Gaussian process over settings in the unit cube, for scores that are noisy.

A run's score is the sum of a smooth function of the setting, a part of the setting's own that its
neighbours do not share, and the luck of the seed. More runs of a setting average out the last alone.
Equation numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning (2006).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist


@dataclass(frozen=True)
class Observations:
    points: NDArray  # [setting, coordinate]
    means: NDArray  # [setting], of scores that are scaled to unit variance
    counts: NDArray  # [setting]
    scatter: float  # the sum of squares of runs about their setting's mean


@dataclass(frozen=True)
class Kernel:
    """Matern 5/2 (equation 4.17), with one length for each coordinate. The other three are variances.

    k(a, b) = smooth × (1 + r + r²/3) × exp(−r) + own × [a = b],    where r = √5 × |(a − b) / lengths|
    """

    lengths: NDArray
    smooth: float
    own: float
    noise: float

    def between(self, a: NDArray, b: NDArray) -> NDArray:
        r = np.sqrt(5) * cdist(a / self.lengths, b / self.lengths)
        return self.smooth * (1 + r + r * r / 3) * np.exp(-r) + self.own * (r < 1e-9)


def fit_kernel(seen: Observations) -> Kernel:
    """The most probable kernel, under log-normal priors that keep a few noisy runs from misleading it.

    With the means y, their covariance K = matern + diag(own + noise / counts), the number m of runs beyond each
    setting's first, and z = log(parameters) − centre, it minimises

        loss = ½ (y·K⁻¹y + log |K|) + ½ (m log noise + scatter / noise) + ½ z·z

    The terms are the means' likelihood (equation 5.8), that of the runs about their means, and the prior. The
    first has the slope Σ S ∘ ∂K/∂θ by any parameter θ, where S = ½ (K⁻¹ − K⁻¹y yᵀK⁻¹) (equation 5.9).
    """
    n, dimensions = seen.points.shape
    centre = np.log([0.25 * np.sqrt(dimensions)] * dimensions + [1.0, 0.02, 0.2])
    squares = (seen.points[:, None] - seen.points[None]) ** 2
    repeats = seen.counts.sum() - n

    def loss(logs: NDArray) -> tuple[float, NDArray]:
        lengths, (smooth, own, noise) = np.exp(logs[:-3]), np.exp(logs[-3:])
        r = np.sqrt(5 * squares @ lengths**-2)
        decay = smooth * np.exp(-r)
        matern = (1 + r + r * r / 3) * decay
        factor = cholesky(matern + np.diag(own + noise / seen.counts), lower=True)
        inverse = cho_solve((factor, True), np.eye(n))
        weights = inverse @ seen.means
        z = logs - centre
        doubled = seen.means @ weights + repeats * np.log(noise) + seen.scatter / noise + z @ z
        half_log_determinant = np.log(factor.diagonal()).sum()

        # The slopes are by the logarithms of the parameters.
        slope = (inverse - np.outer(weights, weights)) / 2  # S
        by_lengths = 5 / 3 * np.tensordot(slope * (1 + r) * decay, squares) / lengths**2
        by_smooth = (slope * matern).sum()
        by_own = own * slope.trace()
        by_noise = noise * slope.diagonal() @ (1 / seen.counts) + (repeats - seen.scatter / noise) / 2
        return doubled / 2 + half_log_determinant, np.r_[by_lengths, by_smooth, by_own, by_noise] + z

    bounds = np.c_[centre - 5, centre + 5]
    best = np.exp(minimize(loss, centre, jac=True, bounds=bounds, options={"maxiter": 30, "ftol": 1e-5}).x)
    return Kernel(best[:-3], *best[-3:])


class Posterior:
    """What is believed of the true scores (equations 2.25 and 2.26).

    Runs at `pending` points have no score yet. They leave the mean as it is and shrink the deviation,
    which spreads out the trials that are in flight together.
    """

    def __init__(self, kernel: Kernel, seen: Observations, pending: NDArray) -> None:
        self._kernel, self._points = kernel, np.vstack([seen.points, pending])
        n = len(seen.means)
        noise = kernel.noise / np.r_[seen.counts, np.ones(len(pending))]
        self._factor = cholesky(kernel.between(self._points, self._points) + np.diag(noise), lower=True)
        self._weights = solve_triangular(self._factor[:n, :n], seen.means, lower=True)

    def at(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The mean and standard deviation at each point."""
        covariance = self._kernel.between(points, self._points).T
        shared = solve_triangular(self._factor, covariance, lower=True, overwrite_b=True, check_finite=False)
        variance = self._kernel.smooth + self._kernel.own - np.einsum("ij,ij->j", shared, shared)
        return self._weights @ shared[: len(self._weights)], np.sqrt(variance.clip(min=0))
