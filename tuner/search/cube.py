"""Optuna's distributions as coordinates of a unit cube, in which distance means difference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tuner.tools.values import Params


class Cube:
    """Converts between a sampler's values and positions in the unit cube.

    A position has one coordinate for each parameter. Integers and choices each own a stretch of it.
    """

    def __init__(self, distributions: dict[str, BaseDistribution]) -> None:
        self._distributions = distributions
        self.dimensions = len(distributions)
        axes = np.array([_axis(distribution) for distribution in distributions.values()]).T
        self._low, self._high, self._step, is_log = axes
        self._is_log = is_log.astype(bool)
        self._start = self._warp(self._low - self._step / 2)
        end = self._warp(self._high + self._step / 2)
        self._width = (end - self._start).clip(min=1e-300)
        self._choice_counts = [_choice_count(distribution) for distribution in distributions.values()]

    def position(self, params: Params) -> NDArray:
        """The position of a setting. It has NaN for a parameter that a conditional space did not ask for."""
        values = []
        for name, distribution in self._distributions.items():
            values.append(_as_number(distribution, params.get(name, ...)))
        return self._positions(np.array(values, float))

    def params(self, position: NDArray) -> Params:
        """The setting at a position, without the parameters whose coordinate is NaN."""
        values = self._values(position).tolist()
        params = {}
        for (name, distribution), value in zip(self._distributions.items(), values, strict=True):
            if not np.isnan(value):
                params[name] = distribution.to_external_repr(value)
        return params

    def features(self, positions: NDArray) -> NDArray:
        """Turn positions into the points that a model sees.

        Each moves to the value that it stands for. A parameter with over two choices gets a column for each.
        """
        values = self._values(positions)
        snapped = np.nan_to_num(self._positions(values), nan=0.5)
        columns = []
        for axis, choice_count in enumerate(self._choice_counts):
            if choice_count > 2:
                is_chosen = values[:, [axis]] == np.arange(choice_count)
                columns.append(is_chosen / 2)
            else:
                columns.append(snapped[:, [axis]])
        return np.hstack(columns)

    def centrality(self, positions: NDArray) -> NDArray:
        """How central each position is: 1 in the middle of the ranges, 0 at a typical point, -2 in a corner.

        Choices have no middle, and do not count.
        """
        is_range = [count == 0 for count in self._choice_counts]
        ranges = positions[:, is_range]
        centralities = np.nan_to_num(1 - 12 * (ranges - 0.5) ** 2)
        return centralities.sum(axis=1) / max(ranges.shape[1], 1)

    def _positions(self, values: NDArray) -> NDArray:
        return (self._warp(values) - self._start) / self._width

    def _values(self, positions: NDArray) -> NDArray:
        """The values that positions stand for, on their steps and inside their ranges."""
        values = self._start + positions * self._width
        np.exp(values, out=values, where=self._is_log)
        steps = np.round((values - self._low) / np.where(self._step, self._step, 1))
        snapped = np.where(self._step, self._low + steps * self._step, values)
        return snapped.clip(self._low, self._high)

    def _warp(self, values: NDArray) -> NDArray:
        """Take the logarithm along the axes that have a log scale."""
        return np.log(values, out=values.copy(), where=self._is_log)


def _as_number(distribution: BaseDistribution, value: Any) -> float:
    """A value as a number on its axis, or NaN if it has none. A choice's number is its index."""
    if isinstance(distribution, CategoricalDistribution):
        if value in distribution.choices:
            return distribution.choices.index(value)
        return np.nan
    return value if isinstance(value, int | float) else np.nan


def _choice_count(distribution: BaseDistribution) -> int:
    """The number of a distribution's choices, which is 0 for a range."""
    return len(getattr(distribution, "choices", ()))


def _axis(distribution: BaseDistribution) -> tuple[float, float, float, bool]:
    """Describe an axis by its low, its high, its step (0 if continuous) and whether its scale is logarithmic."""
    if isinstance(distribution, CategoricalDistribution):
        return 0, len(distribution.choices) - 1, 1, False
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return distribution.low, distribution.high, distribution.step or 0, distribution.log
