"""VecNormalize's arithmetic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.engine.kernels import kernel, loop
from tuner.engine.kernels.functions import clip


class Scaler(NamedTuple):
    moments: NDArray  # float64 [4, feature]: mean, variance, count, and 1 / sqrt(variance + epsilon)
    limit: float
    epsilon: float
    enabled: bool  # if not, the moments make scaling change nothing


@loop
def scale(scaler: Scaler, raw: NDArray, scaled: NDArray) -> None:
    for i in range(len(raw)):
        mean, factor = scaler.moments[0, i], scaler.moments[3, i]
        for lane in range(raw.shape[1]):
            scaled[i, lane] = clip((raw[i, lane] - mean) * factor, -scaler.limit, scaler.limit)


@loop
def add_to_sums(scaler: Scaler, raw: NDArray, playing: NDArray, sums: NDArray) -> None:
    """Sum the distances from the mean, and their squares, in sums[2, feature, lane]."""
    for i in range(len(raw)):
        mean = scaler.moments[0, i]
        for lane in range(raw.shape[1]):
            distance = raw[i, lane] - mean if playing[lane] else 0.0
            sums[0, i, lane] += distance
            sums[1, i, lane] += distance * distance


@kernel
def merge_sums(scaler: Scaler, sums: NDArray, added: int) -> None:
    """Take in `added` values, whose sums are those of `add_to_sums`."""
    for i in range(sums.shape[1]):
        total = squares = 0.0
        for lane in range(sums.shape[2]):
            total, squares = total + sums[0, i, lane], squares + sums[1, i, lane]
        _merge(scaler, i, total, squares, added)


@loop
def update(scaler: Scaler, raw: NDArray) -> None:
    for i in range(len(raw) if scaler.enabled else 0):
        total = squares = 0.0
        for lane in range(raw.shape[1]):
            distance = raw[i, lane] - scaler.moments[0, i]
            total, squares = total + distance, squares + distance * distance
        _merge(scaler, i, total, squares, raw.shape[1])


@loop
def _merge(scaler: Scaler, i: int, total: float, squares: float, added: int) -> None:
    moments = scaler.moments
    count = moments[2, i] + added
    shift = total / count
    moments[0, i] += shift
    moments[1, i] = max((moments[1, i] * moments[2, i] + squares) / count - shift * shift, 0.0)
    moments[2, i] = count
    moments[3, i] = 1 / np.sqrt(moments[1, i] + scaler.epsilon)
