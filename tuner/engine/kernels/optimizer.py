"""This is the Adam optimiser (Kingma and Ba, 2014, arXiv 1412.6980), as torch computes it.

AdamW and RMSprop are the same arithmetic with other constants. RMSprop is Adam with no memory of
the gradient, and no correction of the averages' bias.
"""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tuner.engine.kernels import section
from tuner.engine.kernels.vectors import WIDE, Vector, aligned, load_wide, padded, store, total, vectorised, where

# The rows of `Optimizer.table`. MEAN and SQUARE are the moving averages of the gradient and of its
# square. CLIPPED is the gradient of the latest step, and EARLIER has the weights before that step.
_ROWS = 6
WEIGHTS, GRADIENT, MEAN, SQUARE, CLIPPED, EARLIER = range(_ROWS)

_NEGLIGIBLE = 1e-30

_squared = vectorised(lambda x: x * x)
_plus_square = vectorised(lambda so_far, x: so_far + x * x)
_times = vectorised(lambda x, factor: x * factor)
_plus_times = vectorised(lambda so_far, x, factor: so_far + x * factor)


class Optimizer(NamedTuple):
    """An optimizer holds the weights, the state of their averages, and its constants."""

    # float32 [row, parameter], padded with zeros to whole vectors. A policy's weights are a view.
    table: NDArray
    steps: NDArray  # int64 [1]
    beta1: float
    beta2: float
    corrects_bias: bool
    epsilon: float  # is added to the root of the mean square
    inner_epsilon: float  # is added under that root, as TensorFlow's RMSprop does
    weight_decay: float  # is added to the gradient
    decoupled_decay: float  # shrinks the weights themselves, as AdamW does
    is_watched: bool = False  # whether to fill CLIPPED and EARLIER, which only a callback can see


def new_table(weights: NDArray, first_matrix: int) -> NDArray:
    """Make an optimizer's table, with a copy of `weights`.

    It is aligned at the index `first_matrix`, since a product is a third slower on a matrix that is not.
    """
    size = _ROWS * padded(len(weights), WIDE)
    start = -first_matrix % WIDE
    table = aligned(start + size)[start:].reshape(_ROWS, -1)
    table[WEIGHTS, : len(weights)] = weights
    return table


@section
def optimizer_step(optimizer: Optimizer, max_grad_norm: float, learning_rate: float) -> None:
    """Step the weights by the gradient in the table, with its norm clipped to `max_grad_norm`."""
    table = optimizer.table
    squares = _squared(load_wide(table, GRADIENT, 0))
    for i in range(WIDE, table.shape[1], WIDE):
        squares = _plus_square(squares, load_wide(table, GRADIENT, i))
    norm = math.sqrt(total(squares))
    shrink = max_grad_norm / (norm + 1e-6)
    if shrink > 1:
        shrink = 1.0

    beta1 = optimizer.beta1
    beta2 = optimizer.beta2
    optimizer.steps[0] += 1
    steps = float(optimizer.steps[0]) if optimizer.corrects_bias else math.inf
    step_size = learning_rate / (1 - beta1**steps)
    unbias = 1 / math.sqrt(1 - beta2**steps)
    kept_share = 1 - learning_rate * optimizer.decoupled_decay
    for i in range(0, table.shape[1], WIDE):
        weights = load_wide(table, WEIGHTS, i)
        mean = load_wide(table, MEAN, i)
        square = load_wide(table, SQUARE, i)
        clipped = _times(load_wide(table, GRADIENT, i), shrink)
        if optimizer.is_watched:
            store(table, CLIPPED, i, clipped)
            store(table, EARLIER, i, weights)
        gradient = _plus_times(clipped, weights, optimizer.weight_decay)
        mean = _next_mean(mean, gradient, beta1, 1 - beta1)
        square = _next_square(square, gradient, beta2, 1 - beta2)
        divisor = _divisor(square, unbias, optimizer.inner_epsilon, optimizer.epsilon)
        weights = _next_weights(weights, kept_share, mean, step_size, divisor)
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
def _divisor(square: Vector, unbias: Any, inner_epsilon: Any, epsilon: Any) -> Vector:
    return (square + inner_epsilon).function("sqrt") * unbias + epsilon


@vectorised
def _next_weights(weights: Vector, kept_share: Any, mean: Vector, step_size: Any, divisor: Vector) -> Vector:
    return weights * kept_share - mean * step_size / divisor


@vectorised
def _flush_to_zero(mean: Vector, square: Vector) -> tuple[Vector, Vector]:
    """Make tiny averages 0. Those of a dead unit would decay to subnormal numbers, which are slow."""
    mean = where(abs(mean) < _NEGLIGIBLE, 0, mean)
    square = where(square < _NEGLIGIBLE, 0, square)
    return mean, square
