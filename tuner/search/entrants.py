"""The first stage of a recheck: the old study's best trials enter the race, and nothing is proposed."""

import numpy as np
from numpy.typing import NDArray

from tuner.history import Header
from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import ONLY_TASK, Trial
from tuner.search.race import share_out
from tuner.search.state import Estimates, SearchState


class Entrants:
    """The entrants make the race's first round, so a setting's number is its rank in the old study."""

    def __init__(self, state: SearchState, header: Header) -> None:
        assert header.study.recheck
        self._state = state
        self._entrants = header.study.recheck.entrants

    def is_over(self) -> bool:
        return bool(self._state.trials)

    def next_trials(self) -> list[Trial]:
        state = self._state
        shares = share_out(max(state.budget.runs, len(self._entrants)), len(self._entrants))
        return [
            state.new_trial(
                number,
                Phase.RACE,
                ONLY_TASK,
                entrant.params,
                setting=number,
                point=entrant.point,
                replicates=list(range(runs)),
                distributions=entrant.distributions,
            )
            for number, (entrant, runs) in enumerate(zip(self._entrants, shares, strict=True))
        ]

    def winner(self) -> Winner | None:
        return None

    def favourites(self, count: int) -> list[int]:
        return self._state.rank(self._state.settings(), Phase.RACE)[:count]

    def estimates(self, settings: list[int]) -> Estimates:
        return {}


def apart(trials: list[Trial]) -> NDArray:
    """Coordinates in which no entrant is nearer to one than to another."""
    return np.eye(len(trials))
