"""Which lost runs are the settings' own fault, and which hit all settings alike, as a flaky machine does.

Two explanations are weighed by Bayes' rule. In one, every run is lost at the same rate, which is usually low. In the
other, some region has a higher rate than the rest: one side of a value of one parameter, the surroundings of a
lost run, or one setting. Nothing is held against a setting until the second explanation is the likelier by far.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

_RATES = np.array([0.001, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 0.97])  # at which runs may be lost

# How likely each rate is to hold everywhere. A machine often loses a few runs, but it does not spoil their scores.
CRASHES = np.array([0.5, 0.17, 0.29, 0.025, 0.006, 0.004, 0.003, 0.002])
BAD_SCORES = np.array([0.95, 0.02, 0.01, 0.006, 0.005, 0.004, 0.003, 0.002])

# The prior of [rate outside, rate inside]. A region has any of the higher rates from 0.1 up.
_IS_HIGHER = np.triu(np.ones((len(_RATES), len(_RATES))), 1) * (_RATES >= 0.1)
_INSIDE_PRIOR = _IS_HIGHER / _IS_HIGHER.sum(axis=1, keepdims=True).clip(min=1)

_RADII = (1e-9, 0.1, 0.2, 0.35)  # as shares of the cube's diagonal
_MOST_CUTS = 48
_MOST_CENTRES = 24
_MOST_REGIONS = 4
ODDS = 3.0  # by which a region must beat chance
COST = 30.0  # of a setting that loses every run, in standard deviations of the scores


@dataclass(frozen=True)
class _Regions:
    """Regions that may lose more runs: both sides of each cut, and balls of each radius around each centre."""

    cuts: NDArray  # [cut, coordinate]
    centres: NDArray  # [centre, coordinate]

    def hold(self, points: NDArray) -> NDArray:
        """Whether each region holds each point, as [region, point]."""
        above = points[None] > self.cuts[:, None]  # [cut, point, coordinate]
        above = above.transpose(0, 2, 1).reshape(-1, len(points))
        distances = cdist(self.centres, points) / np.sqrt(points.shape[1])
        balls = [distances <= radius for radius in _RADII]
        return np.vstack([above, ~above, *balls])

    def log_prior(self) -> NDArray:
        """The logarithm of each region's prior probability, in the order of `hold`."""
        sides = 2 * self.cuts.size
        balls = len(self.centres) * len(_RADII)
        return np.log(np.r_[np.full(sides, 0.7 / sides), np.full(balls, 0.3 / balls)])


class Hazard:
    """The regions in which runs are lost more often, as the numbers of runs and of losses at each point show."""

    def __init__(self, points: NDArray, runs: NDArray, lost: NDArray, prior: NDArray = CRASHES) -> None:
        self._found: list[tuple[_Regions, NDArray]] = []  # with each one's probability times its excess rate
        while lost.any() and len(self._found) < _MOST_REGIONS:
            regions = _candidates(points, lost)
            held = regions.hold(points)
            odds, chances, excess = _weigh(held, runs, lost, regions.log_prior(), prior)
            if odds < ODDS:
                break

            # A region with half of the likeliest one's losses is another way to draw the same region.
            in_likeliest = held[chances.argmax()]
            shared_losses = held @ (lost * in_likeliest)
            chances *= shared_losses >= lost @ in_likeliest / 2
            self._found.append((regions, chances / chances.sum() * excess))

            # The losses elsewhere may have a region of their own.
            elsewhere = ~in_likeliest
            points = points[elsewhere]
            runs = runs[elsewhere]
            lost = lost[elsewhere]

    def risk(self, points: NDArray) -> NDArray:
        """The share of runs that are expected to be lost at each point, beyond those that are lost anywhere."""
        risk = np.zeros(len(points))
        for regions, weights in self._found:
            risk += weights @ regions.hold(points)
        return risk


def _candidates(points: NDArray, lost: NDArray) -> _Regions:
    """Choose the regions to weigh.

    A lost run lies in the region, so the region's edge is sought evenly, and closely around the outermost losses.
    """
    has_losses = lost > 0
    losing_points = points[has_losses]
    margins = np.array([[0.001], [0.004], [0.01], [0.02]])
    below_losses = losing_points.min(axis=0) - margins
    above_losses = losing_points.max(axis=0) + margins
    evenly = np.linspace(0, 1, _MOST_CUTS - 6)[1:-1, None].repeat(points.shape[1], axis=1)
    cuts = np.vstack([evenly, below_losses, above_losses])

    worst_first = np.argsort(-lost[has_losses], kind="stable")
    centres = losing_points[worst_first[:_MOST_CENTRES]]
    return _Regions(cuts, centres)


def _weigh(
    held: NDArray, runs: NDArray, lost: NDArray, log_region_prior: NDArray, rate_prior: NDArray
) -> tuple[float, NDArray, NDArray]:
    """Return the odds that some region has a higher rate; and if so, each region's probability and excess rate."""
    outside = _log_likelihood(~held @ runs, ~held @ lost)
    inside = _log_likelihood(held @ runs, held @ lost)
    pair_prior = rate_prior[:, None] * _INSIDE_PRIOR
    # Its axes are [region, rate outside, rate inside].
    log_joint = log_region_prior[:, None, None] + outside[:, :, None] + inside[:, None, :]

    log_by_region = logsumexp(log_joint, b=pair_prior)
    log_by_chance = logsumexp(outside[0] + inside[0], b=rate_prior)  # any region's two sides hold all runs
    odds = np.exp(min(log_by_region - log_by_chance, 50))

    posterior = pair_prior * np.exp((log_joint - log_by_region).clip(max=50))
    chances = posterior.sum(axis=(1, 2))
    rate_gaps = _RATES - _RATES[:, None]
    excess = (posterior * rate_gaps).sum(axis=(1, 2)) / chances.clip(min=1e-300)
    return odds, chances, excess


def _log_likelihood(runs: NDArray, lost: NDArray) -> NDArray:
    """The log-likelihood of each region's losses at each rate, as [region, rate]."""
    return np.outer(lost, np.log(_RATES)) + np.outer(runs - lost, np.log1p(-_RATES))
