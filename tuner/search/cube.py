"""Optuna's distributions as coordinates of a unit cube, in which distance means difference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.tools.values import Params


class Cube:
    """A position has one coordinate for each parameter. Integers and choices each own a stretch of it."""

    def __init__(self, distributions: dict[str, BaseDistribution]) -> None:
        self._distributions, self.dimensions = distributions, len(distributions)
        axes = np.array([_axis(each) for each in distributions.values()]).T
        self._low, self._high, self._step = axes[:3]
        self._log = axes[3].astype(bool)
        self._start = self._warp(self._low - self._step / 2)
        self._width = (self._warp(self._high + self._step / 2) - self._start).clip(min=1e-300)
        self._choices = [len(getattr(each, "choices", ())) for each in distributions.values()]

    def position(self, params: Params) -> NDArray:
        """NaN for a parameter that a conditional space did not ask for."""
        values = [_internal(each, params.get(name, ...)) for name, each in self._distributions.items()]
        return (self._warp(np.array(values, float)) - self._start) / self._width

    def params(self, position: NDArray) -> Params:
        pairs = zip(self._distributions.items(), self._values(position).tolist(), strict=True)
        return {name: each.to_external_repr(value) for (name, each), value in pairs if not np.isnan(value)}

    def features(self, positions: NDArray) -> NDArray:
        """Positions moved to the values that they stand for, with one column for each of several choices."""
        values = self._values(positions)
        snapped = np.nan_to_num((self._warp(values) - self._start) / self._width, nan=0.5)
        columns = [
            (values[:, [i]] == np.arange(n)) / 2 if n > 2 else snapped[:, [i]] for i, n in enumerate(self._choices)
        ]
        return np.hstack(columns)

    def centrality(self, positions: NDArray) -> NDArray:
        """1 in the middle of the ranges, 0 at a typical point, and -2 in a corner. Choices have no middle."""
        ranges = positions[:, [not choices for choices in self._choices]]
        centralities = np.nan_to_num(1 - 12 * (ranges - 0.5) ** 2)
        return centralities.sum(axis=1) / max(ranges.shape[1], 1)

    def _values(self, positions: NDArray) -> NDArray:
        values = self._start + positions * self._width
        np.exp(values, out=values, where=self._log)
        steps = np.round((values - self._low) / np.where(self._step, self._step, 1))
        return np.where(self._step, self._low + steps * self._step, values).clip(self._low, self._high)

    def _warp(self, values: NDArray) -> NDArray:
        return np.log(values, out=values.copy(), where=self._log)


def _internal(distribution: BaseDistribution, value: Any) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices.index(value) if value in distribution.choices else np.nan
    return value if isinstance(value, int | float) else np.nan


def _axis(distribution: BaseDistribution) -> tuple[float, float, float, bool]:
    """Low, high, step (0 if continuous) and whether the scale is logarithmic."""
    if isinstance(distribution, CategoricalDistribution):
        return 0, len(distribution.choices) - 1, 1, False
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return distribution.low, distribution.high, distribution.step or 0, distribution.log
