"""VecNormalize's arithmetic. A scaler is float64 [row, feature], with these rows."""

import math

from numpy.typing import NDArray

from tuner.engine.kernels import part

MEAN, VARIANCE, COUNT, FACTOR, LIMIT, EPSILON = range(6)  # a feature that is left as it is has a count of 0


@part
def scaled(scaler: NDArray, i: int, raw: float) -> float:
    value, limit = (raw - scaler[MEAN, i]) * scaler[FACTOR, i], scaler[LIMIT, i]
    return -limit if value < -limit else limit if value > limit else value


@part
def merge(scaler: NDArray, i: int, total: float, squares: float, added: int) -> None:
    """Take in `added` values, by the sums of their distances from the mean and of those distances' squares."""
    if scaler[COUNT, i]:
        count = scaler[COUNT, i] + added
        shift = total / count
        variance = (scaler[VARIANCE, i] * scaler[COUNT, i] + squares) / count - shift * shift
        scaler[MEAN, i] += shift
        scaler[VARIANCE, i], scaler[COUNT, i] = 0.0 if variance < 0 else variance, count
        scaler[FACTOR, i] = 1 / math.sqrt(scaler[VARIANCE, i] + scaler[EPSILON, i])


@part
def update(scaler: NDArray, raw: NDArray, lanes: int) -> None:
    """Take in raw[feature, :lanes]."""
    for i in range(scaler.shape[1]):
        total = squares = 0.0
        for lane in range(lanes):
            distance = raw[i, lane] - scaler[MEAN, i]
            total, squares = total + distance, squares + distance * distance
        merge(scaler, i, total, squares, lanes)
