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

_RATES = np.array([0.001, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 0.97])
# How likely each rate is to hold everywhere. A machine often loses a few runs, but it does not spoil their scores.
CRASHES = np.array([0.5, 0.17, 0.29, 0.025, 0.006, 0.004, 0.003, 0.002])
BAD_SCORES = np.array([0.95, 0.02, 0.01, 0.006, 0.005, 0.004, 0.003, 0.002])
_HIGHER = np.triu(np.ones((8, 8)), 1) * (_RATES >= 0.1)
_INSIDE = _HIGHER / _HIGHER.sum(axis=1, keepdims=True).clip(min=1)  # the prior of [rate outside, rate inside]
_RADII = (1e-9, 0.1, 0.2, 0.35)  # of the cube's diagonal
_MOST_CUTS, _MOST_CENTRES, _MOST_REGIONS = 48, 24, 4
ODDS = 3.0  # by which a region must beat chance
COST = 30.0  # of a setting that loses every run, in standard deviations of the scores


@dataclass(frozen=True)
class _Regions:
    cuts: NDArray  # [cut, coordinate]
    centres: NDArray  # [centre, coordinate]

    def hold(self, points: NDArray) -> NDArray:
        """[region, point]"""
        above = (points[None] > self.cuts[:, None]).transpose(0, 2, 1).reshape(-1, len(points))
        distances = cdist(self.centres, points) / np.sqrt(points.shape[1])
        return np.vstack([above, ~above, *(distances <= radius for radius in _RADII)])

    def log_prior(self) -> NDArray:
        sides, balls = 2 * self.cuts.size, len(self.centres) * len(_RADII)
        return np.log(np.r_[np.full(sides, 0.7 / sides), np.full(balls, 0.3 / balls)])


class Hazard:
    """From the number of runs, and of lost runs, at each point."""

    def __init__(self, points: NDArray, runs: NDArray, lost: NDArray, prior: NDArray = CRASHES) -> None:
        self._found: list[tuple[_Regions, NDArray]] = []  # with each one's probability times its excess rate
        while lost.any() and len(self._found) < _MOST_REGIONS:
            regions = _candidates(points, lost)
            inside = regions.hold(points)
            odds, chances, excess = _weigh(inside, runs, lost, regions.log_prior(), prior)
            if odds < ODDS:
                break
            likeliest = inside[chances.argmax()]
            chances *= inside @ (lost * likeliest) >= lost @ likeliest / 2  # the other ways to draw the same region
            self._found.append((regions, chances / chances.sum() * excess))
            unexplained = ~likeliest  # the losses elsewhere may have a region of their own
            points, runs, lost = points[unexplained], runs[unexplained], lost[unexplained]

    def risk(self, points: NDArray) -> NDArray:
        """The share of runs that are expected to be lost at each point, beyond those that are lost anywhere."""
        return sum((weights @ regions.hold(points) for regions, weights in self._found), np.zeros(len(points)))


def _candidates(points: NDArray, lost: NDArray) -> _Regions:
    # A lost run lies in the region, so the region's edge is sought evenly, and closely around the outermost losses.
    at = points[lost > 0]
    steps = np.array([[0.001], [0.004], [0.01], [0.02]])
    evenly = np.linspace(0, 1, _MOST_CUTS - 6)[1:-1, None].repeat(points.shape[1], axis=1)
    cuts = np.vstack([evenly, at.min(axis=0) - steps, at.max(axis=0) + steps])
    return _Regions(cuts, at[np.argsort(-lost[lost > 0], kind="stable")[:_MOST_CENTRES]])


def _weigh(held: NDArray, runs: NDArray, lost: NDArray, log_prior: NDArray, everywhere: NDArray) -> tuple:
    """The odds that some region has a higher rate; and if so, each region's probability and excess rate."""

    def log_likelihood(runs: NDArray, lost: NDArray) -> NDArray:  # [region, rate]
        return np.outer(lost, np.log(_RATES)) + np.outer(runs - lost, np.log1p(-_RATES))

    outside, inside = log_likelihood(~held @ runs, ~held @ lost), log_likelihood(held @ runs, held @ lost)
    pairs = everywhere[:, None] * _INSIDE
    joint = log_prior[:, None, None] + outside[:, :, None] + inside[:, None, :]
    evidence = logsumexp(joint, b=pairs)
    by_chance = logsumexp(outside[0] + inside[0], b=everywhere)
    posterior = pairs * np.exp((joint - evidence).clip(max=50))
    chances = posterior.sum(axis=(1, 2))
    excess = (posterior * (_RATES - _RATES[:, None])).sum(axis=(1, 2)) / chances.clip(min=1e-300)
    return np.exp(min(evidence - by_chance, 50)), chances, excess
