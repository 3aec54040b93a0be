"""The board holds the arrays through which a policy and its environments talk."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The rows of `Board.facts`. A flag is 0 or 1.
FACT_ROWS = 6
REWARDS, TERMINATED, TRUNCATED, PLAYING, RETURNS, LENGTHS = range(FACT_ROWS)


class Board(NamedTuple):
    """A board has one lane, a column of each array, for each episode.

    The number of lanes is a multiple of LANES. Those that are left over do not play.
    """

    raw: NDArray  # float64 [feature, lane]: the observations, before any scaling
    actions: NDArray  # float32 [action, lane]. A discrete action is its index
    facts: NDArray  # float64 [row, lane]
    # Only compiled dynamics set the rest.
    step: int = 0  # the address of a C function that steps every lane, and gives 0 unless it fails
    context: int = 0  # that function's argument
    time_limit: float = np.inf
