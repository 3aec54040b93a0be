"""The arrays through which a policy and its environments talk, with one lane for each episode."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FACTS = 6
REWARDS, TERMINATED, TRUNCATED, PLAYING, RETURNS, LENGTHS = range(FACTS)  # the rows of `Board.facts`; a flag is 0 or 1


class Board(NamedTuple):
    """The lanes are a multiple of LANES. Those that are left over do not play."""

    raw: NDArray  # float64 [feature, lane]: the observations
    actions: NDArray  # float32 [action, lane], which hold the index if the action is discrete
    facts: NDArray  # float64 [row, lane]
    step: int = 0  # the address of a C function that steps every lane and gives 0, if the dynamics are compiled
    context: int = 0  # its argument
    time_limit: float = np.inf
