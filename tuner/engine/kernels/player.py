"""A player lets a kernel play one batch of episodes, in dynamics whose resets are compiled too."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.engine.kernels import section
from tuner.engine.kernels.board import LENGTHS, PLAYING, Board
from tuner.engine.kernels.native import call, call_kernel
from tuner.engine.kernels.network import Network
from tuner.engine.kernels.vectors import LANES, load, total


class Player(NamedTuple):
    """A player holds the arguments of `population.play` and of `first_uniforms`."""

    board: Board
    weights: NDArray
    sums: NDArray
    scratch: NDArray
    drawn: NDArray
    pool: NDArray
    table: NDArray  # the facts and the sums as one flat array
    # The addresses of those two kernels, and of a C function that starts the fresh lanes.
    play: int = 0
    first_uniforms: int = 0
    start: int = 0


_DOUBLES = np.empty((0, 0))
_SINGLES = np.empty((0, 0), np.float32)
# It has a player's types, so that lanes without a player compile nothing again.
NO_PLAYER = Player(
    board=Board(_DOUBLES, _SINGLES, _DOUBLES),
    weights=_SINGLES,
    sums=_DOUBLES,
    scratch=_SINGLES,
    drawn=_DOUBLES,
    pool=np.empty(0, np.int64),
    table=np.empty(0),
)


@section
def play_batch(player: Player, network: Network, policies: NDArray, scaler: NDArray, seeds: NDArray) -> int:
    """Play one whole episode for each seed, and leave the results on the board.

    The policies share the seeds out in order, and each gets as many as the others. Gives the steps.
    """
    board = player.board
    weights = player.weights
    table = player.table
    for i in range(len(table)):
        table[i] = 0
    episodes_per_policy = len(seeds) // len(policies)
    for lane in range(len(seeds)):
        board.facts[PLAYING, lane] = 1
        policy = lane // episodes_per_policy
        for i in range(len(weights)):
            weights[i, lane] = policies[policy, i]
    call_kernel(player.first_uniforms, (seeds, player.drawn, 0, player.pool))
    call(player.start, board.context)
    call_kernel(player.play, (network, weights, scaler, board, player.sums, player.scratch))
    steps = 0.0
    for lane in range(0, len(seeds), LANES):
        steps += total(load(board.facts, LENGTHS, lane))
    return int(steps)
