"""A scaler does VecNormalize's arithmetic. It is an array of float64 [row, feature]."""

import math

from numpy.typing import NDArray

from tuner.engine.kernels import part

# A feature that is left as it is has a count of 0.
SCALER_ROWS = 6
MEAN, VARIANCE, COUNT, FACTOR, LIMIT, EPSILON = range(SCALER_ROWS)


@part
def scaled(scaler: NDArray, feature: int, raw: float) -> float:
    """Normalise one value of a feature, and clip it."""
    value = (raw - scaler[MEAN, feature]) * scaler[FACTOR, feature]
    limit = scaler[LIMIT, feature]
    if value < -limit:
        return -limit
    if value > limit:
        return limit
    return value


@part
def merge(scaler: NDArray, feature: int, distances: float, squares: float, added: int) -> None:
    """Take `added` values into a feature's statistics.

    They are given by the sum of their distances from the mean, and that of those distances' squares.
    """
    if scaler[COUNT, feature]:
        count = scaler[COUNT, feature] + added
        shift = distances / count
        all_squares = scaler[VARIANCE, feature] * scaler[COUNT, feature] + squares
        variance = all_squares / count - shift * shift
        scaler[MEAN, feature] += shift
        scaler[VARIANCE, feature] = 0.0 if variance < 0 else variance
        scaler[COUNT, feature] = count
        std = math.sqrt(scaler[VARIANCE, feature] + scaler[EPSILON, feature])
        scaler[FACTOR, feature] = 1 / std


@part
def update(scaler: NDArray, raw: NDArray, lanes: int) -> None:
    """Take raw[feature, :lanes] into the statistics."""
    for feature in range(scaler.shape[1]):
        distances = 0.0
        squares = 0.0
        for lane in range(lanes):
            distance = raw[feature, lane] - scaler[MEAN, feature]
            distances += distance
            squares += distance * distance
        merge(scaler, feature, distances, squares, lanes)
