"""A Gaussian process over settings in the unit cube, for scores that are noisy.

A run's score is the sum of a smooth function of the setting, a part of the setting's own that its
neighbours do not share, and the luck of the seed. More runs of a setting average out the last alone.
With several tasks, the function has a part that they share and a part for each, and the posterior is of their mean.
Equation numbers are those of Rasmussen and Williams, Gaussian Processes for Machine Learning (2006).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

LOCAL_NOISE_PRIOR = 8  # runs' worth of belief that a setting is as noisy as all the others


@dataclass(frozen=True)
class Observations:
    """The scores so far, pooled by setting."""

    points: NDArray  # [setting, coordinate]
    means: NDArray  # [setting], of scores that are scaled to unit variance
    counts: NDArray  # [setting]
    scatter: NDArray  # [setting], the sum of squares of its runs about their mean
    tasks: NDArray | None = None  # [setting], the index of the task. A setting is there once for each task that it met
    n_tasks: int = 1


@dataclass(frozen=True)
class Kernel:
    """A Matern 5/2 kernel (equation 4.17), with one length for each coordinate. The other fields are variances.

    k(a, b) = smooth × (1 + r + r²/3) × exp(−r) + own × [a = b],    where r = √5 × |(a − b) / lengths|
    """

    lengths: NDArray
    smooth: float
    own: float
    noise: float
    shared: float = 1.0  # the correlation between two tasks' scores of one setting

    def likeness(self, a: NDArray, b: NDArray) -> NDArray:
        """The correlation of the smooth function between each point of `a` and each of `b`."""
        return _matern(np.sqrt(5) * cdist(a / self.lengths, b / self.lengths))

    def covariance(self, likeness: NDArray) -> NDArray:
        """The covariance of the true scores. Only a setting itself has a likeness of 1, and shares `own`."""
        return self.smooth * likeness + self.own * (likeness == 1)


def _matern(r: NDArray) -> NDArray:
    return (1 + r + r * r / 3) * np.exp(-r)


def _inverse(factor: NDArray) -> NDArray:
    """Invert a symmetric matrix, given its lower Cholesky factor."""
    lower = dpotri(factor, lower=True)[0]
    return lower + np.tril(lower, -1).T


def fit_kernel(seen: Observations) -> Kernel:
    """Find the most probable kernel, under log-normal priors that keep a few noisy runs from misleading it.

    With the means y, their covariance K = matern + diag(own + noise / counts), the number m of runs beyond each
    setting's first, and z = log(parameters) − centre, it minimises

        loss = ½ (y·K⁻¹y + log |K|) + ½ (m log noise + scatter / noise) + ½ z·z

    The terms are the means' likelihood (equation 5.8), that of the runs about their means, and the prior. The
    first has the slope Σ S ∘ ∂K/∂θ by any parameter θ, where S = ½ (K⁻¹ − K⁻¹y yᵀK⁻¹) (equation 5.9).
    """
    settings, dimensions = seen.points.shape
    usual_length = 0.1 * max(dimensions, 2)  # the more parameters there are, the less each tends to matter
    usual_variances = [1.0, 0.02, 0.2]  # smooth, own and noise
    centre = np.log([usual_length] * dimensions + usual_variances)
    has_tasks = seen.n_tasks > 1
    apart = np.zeros((settings, settings))  # 1 where two observations are of different tasks
    if has_tasks and seen.tasks is not None:
        centre = np.r_[centre, 0]  # the logit of `shared`
        apart += np.not_equal.outer(seen.tasks, seen.tasks)
    repeats = seen.counts.sum() - settings  # m
    scatter = seen.scatter.sum()

    def loss_and_slopes(logs: NDArray) -> tuple[float, NDArray]:
        lengths = np.exp(logs[:dimensions])
        smooth, own, noise = np.exp(logs[dimensions : dimensions + 3])
        shared = expit(logs[-1]) if has_tasks else 1.0
        scaled = seen.points / lengths
        r = np.sqrt(5) * cdist(scaled, scaled)
        coupling = 1 - (1 - shared) * apart
        decay = smooth * np.exp(-r) * coupling
        matern = (1 + r + r * r / 3) * decay
        factor = cholesky(matern + np.diag(own + noise / seen.counts), lower=True)
        inverse = _inverse(factor)
        weights = inverse @ seen.means
        z = logs - centre
        doubled = seen.means @ weights + repeats * np.log(noise) + scatter / noise + z @ z
        half_log_determinant = np.log(factor.diagonal()).sum()
        loss = doubled / 2 + half_log_determinant

        # The slopes are by the logarithms of the parameters.
        by_covariance = (inverse - np.outer(weights, weights)) / 2  # S
        by_squares = 5 / 3 * by_covariance * (1 + r) * decay  # G
        # For a symmetric G, Σ G (a − b)² = 2 Σ a (a ΣG − G b).
        weighted_gaps = by_squares.sum(axis=1)[:, None] * scaled - by_squares @ scaled
        by_lengths = 2 * (scaled * weighted_gaps).sum(axis=0)
        by_smooth = (by_covariance * matern).sum()
        by_own = own * by_covariance.trace()
        by_noise_of_means = noise * by_covariance.diagonal() @ (1 / seen.counts)
        by_noise = by_noise_of_means + (repeats - scatter / noise) / 2
        by_shared = [(by_covariance * matern / coupling * apart).sum() * shared * (1 - shared)] if has_tasks else []
        slopes = np.r_[by_lengths, by_smooth, by_own, by_noise, by_shared] + z
        return loss, slopes

    bounds = np.c_[centre - 5, centre + 5]
    options = {"maxiter": 30, "ftol": 1e-4}
    result = minimize(loss_and_slopes, centre, jac=True, bounds=bounds, options=options)
    best = np.exp(result.x)
    smooth, own, noise = best[dimensions : dimensions + 3]
    return Kernel(best[:dimensions], smooth, own, noise, shared=expit(result.x[-1]) if has_tasks else 1.0)


class Posterior:
    """The estimate of the true scores, given the runs so far (equations 2.25 and 2.26).

    Runs at `pending` points have no score. They leave the mean as it is and shrink the deviation, which spreads out
    the trials that are in flight together.
    """

    def __init__(self, kernel: Kernel, seen: Observations, pending: NDArray) -> None:
        self.kernel = kernel
        self._points = np.vstack([seen.points, pending])
        n = len(seen.means)  # the observed settings come first
        likeness = kernel.likeness(self._points, self._points)
        # Any task is correlated this much with the mean of all. A pending run is taken to be on that mean.
        self._with_mean = kernel.shared + (1 - kernel.shared) / seen.n_tasks
        coupling = np.full(likeness.shape, self._with_mean)
        if seen.tasks is not None:
            coupling[:n, :n] = np.where(np.equal.outer(seen.tasks, seen.tasks), 1, kernel.shared)
        covariance = kernel.covariance(likeness) * coupling

        # A first fit takes every setting to be equally noisy.
        with_even_noise = covariance[:n, :n] + np.diag(kernel.noise / seen.counts)
        inverse = _inverse(cholesky(with_even_noise, lower=True))
        # This is each setting's mean as the others alone predict it (equation 5.12).
        self.left_out = seen.means - inverse @ seen.means / inverse.diagonal()

        # The second fit gives each setting the noise that the first one found near it.
        noise = _local_noise(kernel, seen, likeness[:n, :n], inverse)
        errors = np.r_[noise / seen.counts, np.full(len(pending), kernel.noise)]
        self._factor = cholesky(covariance + np.diag(errors), lower=True, check_finite=False)
        seen_factor = self._factor[:n, :n]
        self._weights = solve_triangular(seen_factor, seen.means, lower=True)
        residuals = errors[:n] * solve_triangular(seen_factor, self._weights, lower=True, trans="T")
        self.fitted = seen.means - residuals  # the mean at the observed settings

    def at(self, points: NDArray) -> "PosteriorAt":
        """Evaluate the posterior at some points."""
        kernel = replace(
            self.kernel, smooth=self.kernel.smooth * self._with_mean, own=self.kernel.own * self._with_mean
        )
        covariance = kernel.covariance(kernel.likeness(points, self._points)).T
        shared = solve_triangular(self._factor, covariance, lower=True, overwrite_b=True, check_finite=False)
        mean = self._weights @ shared[: len(self._weights)]
        return PosteriorAt(kernel, points, mean, shared)


class PosteriorAt:
    """The posterior at some points. `shared` is L⁻¹k, whose squares are the variance that the runs explain."""

    def __init__(self, kernel: Kernel, points: NDArray, mean: NDArray, shared: NDArray) -> None:
        self.mean = mean
        self._kernel = kernel
        self._points = points
        self._shared = shared
        explained = np.einsum("ij,ij->j", shared, shared)
        self._variance = kernel.smooth + kernel.own - explained

    @property
    def deviation(self) -> NDArray:
        return np.sqrt(self._variance.clip(min=0))

    def add_pending(self, index: int) -> None:
        """Account for one more run that will be made at a point. This adds a row to the Cholesky factor."""
        likeness = self._kernel.likeness(self._points[[index]], self._points)
        prior_covariance = self._kernel.covariance(likeness)[0]
        covariance = prior_covariance - self._shared[:, index] @ self._shared
        row = covariance / np.sqrt(self._variance[index] + self._kernel.noise)
        self._shared = np.vstack([self._shared, row])
        self._variance = self._variance - row**2


def _local_noise(kernel: Kernel, seen: Observations, likeness: NDArray, inverse: NDArray) -> NDArray:
    """Estimate the variance of a run at each setting, since settings that learn at all are often the noisiest.

    It is a weighted mean of the squared residuals nearby, over the degrees of freedom that the fit leaves them.
    That is one step of the heteroscedastic model of Kersting et al. (2007).
    """
    errors = kernel.noise / seen.counts
    residuals = errors * (inverse @ seen.means)
    squares = seen.scatter + seen.counts * residuals**2
    freedom = seen.counts - 1 + errors * inverse.diagonal()
    weights = likeness**2
    nearby_squares = weights @ squares + LOCAL_NOISE_PRIOR * kernel.noise
    nearby_freedom = weights @ freedom + LOCAL_NOISE_PRIOR
    return nearby_squares / nearby_freedom
