"""This is the Adam optimiser (Kingma and Ba, 2014, arXiv 1412.6980), as torch computes it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.engine.kernels import section
from tuner.engine.kernels.vectors import WIDE, Vector, aligned, load_wide, padded, store, total, vectorised, where

# The rows of `Adam.table`. The last two are the moving averages of the gradient and of its square.
_ROWS = 4
WEIGHTS, GRADIENT, MEAN, SQUARE = range(_ROWS)

_NEGLIGIBLE = 1e-30

_squared = vectorised(lambda x: x * x)
_plus_square = vectorised(lambda so_far, x: so_far + x * x)
_times = vectorised(lambda x, factor: x * factor)


class Adam(NamedTuple):
    """An Adam holds the optimiser's state and its constants."""

    # float32 [row, parameter], padded with zeros to whole vectors. A policy's weights are a view.
    table: NDArray
    steps: NDArray  # int64 [1]
    beta1: float
    beta2: float
    epsilon: float


def new_adam(weights: NDArray, betas: tuple[float, float], epsilon: float) -> Adam:
    """Make an optimiser that starts from a copy of `weights`."""
    table = aligned(_ROWS, padded(len(weights), WIDE))
    table[WEIGHTS, : len(weights)] = weights
    beta1, beta2 = betas
    return Adam(table, np.zeros(1, np.int64), float(beta1), float(beta2), float(epsilon))


@section
def adam_step(adam: Adam, max_grad_norm: float, learning_rate: float) -> None:
    """Step the weights by the gradient in the table, with its norm clipped to `max_grad_norm`."""
    table = adam.table
    squares = _squared(load_wide(table, GRADIENT, 0))
    for i in range(WIDE, table.shape[1], WIDE):
        squares = _plus_square(squares, load_wide(table, GRADIENT, i))
    norm = math.sqrt(total(squares))
    shrink = max_grad_norm / (norm + 1e-6)
    if shrink > 1:
        shrink = 1.0

    adam.steps[0] += 1
    steps = float(adam.steps[0])
    step_size = learning_rate / (1 - adam.beta1**steps)
    unbias = 1 / math.sqrt(1 - adam.beta2**steps)
    for i in range(0, table.shape[1], WIDE):
        weights = load_wide(table, WEIGHTS, i)
        gradient = load_wide(table, GRADIENT, i)
        mean = load_wide(table, MEAN, i)
        square = load_wide(table, SQUARE, i)
        gradient = _times(gradient, shrink)
        mean = _next_mean(mean, gradient, adam.beta1, 1 - adam.beta1)
        square = _next_square(square, gradient, adam.beta2, 1 - adam.beta2)
        weights = _next_weights(weights, mean, square, step_size, unbias, adam.epsilon)
        mean, square = _flush_to_zero(mean, square)
        store(table, WEIGHTS, i, weights)
        store(table, MEAN, i, mean)
        store(table, SQUARE, i, square)


@vectorised
def _next_mean(mean: Vector, gradient: Vector, old_share: Any, new_share: Any) -> Vector:
    return old_share * mean + new_share * gradient


@vectorised
def _next_square(square: Vector, gradient: Vector, old_share: Any, new_share: Any) -> Vector:
    return old_share * square + new_share * gradient * gradient


@vectorised
def _next_weights(
    weights: Vector,
    mean: Vector,
    square: Vector,
    step_size: Any,
    unbias: Any,
    epsilon: Any,
) -> Vector:
    return weights - mean * step_size / (square.function("sqrt") * unbias + epsilon)


@vectorised
def _flush_to_zero(mean: Vector, square: Vector) -> tuple[Vector, Vector]:
    """Make tiny averages 0. Those of a dead unit would decay to subnormal numbers, which are slow."""
    mean = where(abs(mean) < _NEGLIGIBLE, 0, mean)
    square = where(square < _NEGLIGIBLE, 0, square)
    return mean, square
