"""The two halves of an ARS iteration, as sb3-contrib computes them."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import kernel


@kernel
def perturb(weights: NDArray, deltas: NDArray, delta_std: float) -> NDArray:
    """The + candidates, then the - candidates."""
    n_delta = len(deltas)
    candidates = np.empty((2 * n_delta, len(weights)), float32)
    for k in range(n_delta):
        for i in range(len(weights)):
            candidates[k, i] = weights[i] + deltas[k, i] * float32(delta_std)
            candidates[n_delta + k, i] = weights[i] - deltas[k, i] * float32(delta_std)
    return candidates


@kernel
def update(
    weights: NDArray, deltas: NDArray, returns: NDArray, lengths: NDArray, bonus: float, n_top: int, rate: float
) -> None:
    """Step along the best `n_top` directions. Returns and lengths are [candidate, episode].

    weights += rate / (n_top × std) × Σ (fitness(+delta) − fitness(−delta)) × delta, where std is that of the
    2 × n_top fitnesses in the sum. This is Algorithm 2 of Mania, Guy and Recht (2018, arXiv 1803.07055).
    """
    n_delta = len(deltas)
    fitness, best = np.empty(2 * n_delta, float32), np.empty(n_delta, float32)
    for k in range(2 * n_delta):
        fitness[k] = returns[k].sum() + bonus * lengths[k].sum()
    for k in range(n_delta):
        best[k] = max(fitness[k], fitness[n_delta + k])
    top, kept = np.empty(n_top, np.int64), np.empty(2 * n_top)
    for place in range(n_top):
        top[place] = k = int(best.argmax())  # the first of equals
        kept[place], kept[n_top + place], best[k] = fitness[k], fitness[n_delta + k], -np.inf
    std = np.sqrt(kept.var() * len(kept) / (len(kept) - 1))
    for place in range(n_top):
        step = float32(rate / (n_top * std + 1e-6) * (kept[place] - kept[n_top + place]))
        for i in range(len(weights)):
            weights[i] += step * deltas[top[place], i]
