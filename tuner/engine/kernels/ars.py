"""The two halves of an ARS iteration, as sb3-contrib computes them."""

import math

from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import kernel
from tuner.engine.kernels.scaler import merge

DIRECTION, PLUS, MINUS = range(3)  # the columns of `top`


@kernel
def perturb(weights: NDArray, deltas: NDArray, delta_std: float, candidates: NDArray) -> None:
    """The + candidates, then the - candidates."""
    n_delta = len(deltas)
    for k in range(n_delta):
        for i in range(len(weights)):
            candidates[k, i] = weights[i] + deltas[k, i] * float32(delta_std)
            candidates[n_delta + k, i] = weights[i] - deltas[k, i] * float32(delta_std)


@kernel
def update(
    weights: NDArray, deltas: NDArray, returns: NDArray, lengths: NDArray, bonus: float, rate: float, top: NDArray
) -> tuple[float, int]:
    """Step along the best directions, as many as `top` has room for. Gives the sums of the returns and the lengths.

    weights += rate / (n_top × std) × Σ (fitness(+delta) − fitness(−delta)) × delta, where std is that of the
    2 × n_top fitnesses in the sum. This is Algorithm 2 of Mania, Guy and Recht (2018, arXiv 1803.07055).
    Returns and lengths are [candidate, episode], and `top` is float64 scratch [place, (direction, +, -)].
    """
    n_delta, n_top, all_returns, all_steps = len(deltas), len(top), 0.0, 0.0
    for k in range(n_delta):
        plus = minus = 0.0
        for episode in range(returns.shape[1]):
            plus += returns[k, episode] + bonus * lengths[k, episode]
            minus += returns[n_delta + k, episode] + bonus * lengths[n_delta + k, episode]
            all_returns += returns[k, episode] + returns[n_delta + k, episode]
            all_steps += lengths[k, episode] + lengths[n_delta + k, episode]
        plus, minus = float(float32(plus)), float(float32(minus))  # sb3-contrib ranks them so
        best, place = plus if plus > minus else minus, k if k < n_top else n_top
        # An insertion sort, in which the first of equals stays ahead.
        while place > 0 and best > top[place - 1, PLUS] and best > top[place - 1, MINUS]:
            for column in range(3 if place < n_top else 0):
                top[place, column] = top[place - 1, column]
            place -= 1
        if place < n_top:
            top[place, DIRECTION], top[place, PLUS], top[place, MINUS] = k, plus, minus
    mean = squares = 0.0
    for place in range(n_top):
        mean += (top[place, PLUS] + top[place, MINUS]) / (2 * n_top)
    for place in range(n_top):
        plus, minus = top[place, PLUS] - mean, top[place, MINUS] - mean
        squares += plus * plus + minus * minus
    std = math.sqrt(squares / (2 * n_top - 1))
    step_size = rate / (n_top * std + 1e-6)
    for place in range(n_top):
        step = float32(step_size * (top[place, PLUS] - top[place, MINUS]))
        k = int(top[place, DIRECTION])
        for i in range(len(weights)):
            weights[i] += step * deltas[k, i]
    return all_returns, int(all_steps)


@kernel
def merge_sums(scaler: NDArray, sums: NDArray, added: int) -> None:
    """Take in `added` observations, by the sums[2 × feature, episode] of `population.play`."""
    for i in range(scaler.shape[1]):
        total = squares = 0.0
        for episode in range(sums.shape[1]):
            total, squares = total + sums[2 * i, episode], squares + sums[2 * i + 1, episode]
        merge(scaler, i, total, squares, added)
