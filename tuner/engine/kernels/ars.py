"""This kernel is the loop of ARS, with the arithmetic of sb3-contrib."""

import math
from typing import NamedTuple

from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import kernel, section
from tuner.engine.kernels.network import Network
from tuner.engine.kernels.player import Player, play_batch
from tuner.engine.kernels.scaler import merge

# The columns of `top`: a direction's index, and the fitnesses of its two candidates.
TOP_COLUMNS = 3
DIRECTION, PLUS, MINUS = range(TOP_COLUMNS)


class Search(NamedTuple):
    """A search holds a policy, and all that an iteration needs to improve it."""

    network: Network
    weights: NDArray  # float32 [parameter]
    scaler: NDArray
    candidates: NDArray  # float32 [candidate, parameter]
    top: NDArray
    alive_bonus: float


class Block(NamedTuple):
    """A block is some iterations that follow each other. Each has a row of these arrays."""

    deltas: NDArray  # float32 [iteration, direction, parameter]
    seeds: NDArray  # int64 [iteration, lane]
    totals: NDArray  # float64 [iteration, 2]: the sum of the returns, and that of the lengths


@kernel
def iterate(
    search: Search,
    block: Block,
    player: Player,
    returns: NDArray,
    lengths: NDArray,
    sums: NDArray,
    delta_std: float,
    learning_rate: float,
    iteration: int,
    steps: int,
    pause: int,
    resumes: bool,
) -> tuple[int, int]:
    """Do a block's iterations from `iteration`, and stop in one of them just before its update.

    That one is the first in which the training's `steps` reach `pause`, or else the block's last.
    Without a player it is the first, and the caller has to play its candidates. Gives that
    iteration and the steps before it. A call that `resumes` from those makes its update alone.

    `returns`, `lengths` and `sums` are the candidates' results. With a player, they lie on its board.
    """
    weights = search.weights
    scaler = search.scaler
    while True:
        deltas = block.deltas[iteration]
        if not resumes:
            _perturb(weights, deltas, delta_std, search.candidates)
            if not player.start:
                break
            played = play_batch(player, search.network, search.candidates, scaler, block.seeds[iteration])
            if steps + played >= pause or iteration == len(block.deltas) - 1:
                break
        return_sum, new_steps = _update(
            weights, deltas, returns, lengths, search.alive_bonus, learning_rate, search.top
        )
        _merge_sums(scaler, sums, new_steps)
        block.totals[iteration, 0] = return_sum
        block.totals[iteration, 1] = new_steps
        if resumes:
            break
        iteration += 1
        steps += new_steps
    return iteration, steps


@section
def _perturb(weights: NDArray, deltas: NDArray, delta_std: float, candidates: NDArray) -> None:
    """Fill `candidates` with the weights plus each delta, and then with the weights minus each."""
    n_delta = len(deltas)
    for direction in range(n_delta):
        opposite = n_delta + direction
        for i in range(len(weights)):
            candidates[direction, i] = weights[i] + deltas[direction, i] * float32(delta_std)
            candidates[opposite, i] = weights[i] - deltas[direction, i] * float32(delta_std)


@section
def _update(
    weights: NDArray,
    deltas: NDArray,
    returns: NDArray,
    lengths: NDArray,
    alive_bonus: float,
    learning_rate: float,
    top: NDArray,
) -> tuple[float, int]:
    """Step the weights along the best directions, as many as `top` has room for.

        weights += learning_rate / (n_top × std) × Σ (fitness(+delta) − fitness(−delta)) × delta

    Here std is that of the 2 × n_top fitnesses in the sum. This is Algorithm 2 of Mania, Guy and
    Recht (2018, arXiv 1803.07055).

    `returns` and `lengths` are [candidate, episode], and `top` is float64 scratch [rank, column].
    Gives the sum of the returns and the sum of the lengths.
    """
    n_delta = len(deltas)
    n_top = len(top)
    return_sum = 0.0
    length_sum = 0.0
    for direction in range(n_delta):
        opposite = n_delta + direction
        plus = 0.0
        minus = 0.0
        for episode in range(returns.shape[1]):
            plus += returns[direction, episode] + alive_bonus * lengths[direction, episode]
            minus += returns[opposite, episode] + alive_bonus * lengths[opposite, episode]
            return_sum += returns[direction, episode] + returns[opposite, episode]
            length_sum += lengths[direction, episode] + lengths[opposite, episode]
        # sb3-contrib ranks the fitnesses as float32.
        plus = float(float32(plus))
        minus = float(float32(minus))
        best = plus if plus > minus else minus

        # An insertion sort, in which the first of equals stays ahead.
        rank = direction if direction < n_top else n_top
        while rank > 0 and best > top[rank - 1, PLUS] and best > top[rank - 1, MINUS]:
            if rank < n_top:
                for column in range(TOP_COLUMNS):
                    top[rank, column] = top[rank - 1, column]
            rank -= 1
        if rank < n_top:
            top[rank, DIRECTION] = direction
            top[rank, PLUS] = plus
            top[rank, MINUS] = minus

    mean = 0.0
    for rank in range(n_top):
        mean += (top[rank, PLUS] + top[rank, MINUS]) / (2 * n_top)
    squares = 0.0
    for rank in range(n_top):
        plus_distance = top[rank, PLUS] - mean
        minus_distance = top[rank, MINUS] - mean
        squares += plus_distance * plus_distance + minus_distance * minus_distance
    std = math.sqrt(squares / (2 * n_top - 1))

    step_size = learning_rate / (n_top * std + 1e-6)
    for rank in range(n_top):
        step = float32(step_size * (top[rank, PLUS] - top[rank, MINUS]))
        direction = int(top[rank, DIRECTION])
        for i in range(len(weights)):
            weights[i] += step * deltas[direction, i]
    return return_sum, int(length_sum)


@section
def _merge_sums(scaler: NDArray, sums: NDArray, added: int) -> None:
    """Take `added` observations into a scaler.

    They are given by the sums[2 × feature, episode] of `population.play`.
    """
    for feature in range(scaler.shape[1]):
        distances = 0.0
        squares = 0.0
        for episode in range(sums.shape[1]):
            distances += sums[2 * feature, episode]
            squares += sums[2 * feature + 1, episode]
        merge(scaler, feature, distances, squares, added)
