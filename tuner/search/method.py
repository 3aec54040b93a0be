"""The constants of the search. They are the same for every task, and its parts follow from the budget."""

import math
from dataclasses import dataclass
from typing import NamedTuple

# A study stores this. Raise it when the same study file would lead to other trials, winners or verdicts.
METHOD_VERSION = 3


class Optimism(NamedTuple):
    """How many standard deviations the model adds to the mean of a setting, to choose the next one."""

    first: float  # at its first proposal
    last: float
    inward: float  # how much more the middle of the space gets at first, than a typical point


_SMALL_OPTIMISM = Optimism(first=2, last=1, inward=3)  # a small search has no runs to follow up a long shot
_LARGE_OPTIMISM = Optimism(first=4.5, last=1.5, inward=1.5)


@dataclass(frozen=True)
class Method:
    portfolio_share: float = 0.5  # the most of the proposals that go to settings which are known to work elsewhere
    design_share: float = 0.4  # of the proposals, which come before the model. The portfolio is among them
    design_limits: tuple[int, int] = (4, 80)  # trials
    least_sobol_points: int = 2  # after the portfolio, in case that suits the task badly
    small_and_large: tuple[int, int] = (30, 100)  # runs. A search in between mixes the constants of both
    small_optimism: Optimism = _SMALL_OPTIMISM
    large_optimism: Optimism = _LARGE_OPTIMISM
    rank_weight: float = 0.4  # of the scores' ranks beside the scores, for proposals. The race's model has none
    max_settings: int = 400  # in the model, which bounds the cost of a proposal in a search of any length
    window_share: float = 1 / 7  # of the trials
    widest_window: int = 10
    batch_share: float = 0.25  # of the window: that many proposals share one state of the model
    race_share: float = 0.25  # of the runs of a large search. A small one has no race
    shortlist: int = 3  # the model's favourites, among which their own runs decide
    prune_quantile: float = 0.25
    prune_share: float = 0.2  # of the proposals, which must have passed a checkpoint before it gets a threshold
    prune_limits: tuple[int, int] = (3, 8)  # runs

    def design_size(self, proposals: int, known: int = 0) -> int:
        """How many trials come before the model. The first `known` of them are not from the Sobol design."""
        size = _clip(int(proposals * self.design_share), self.design_limits)
        return max(size, known + self.least_sobol_points)

    def window(self, trials: int) -> int:
        return min(math.ceil(trials * self.window_share), self.widest_window) or 1

    def largeness(self, runs: float) -> float:
        """It rises from 0 for a small search to 1 for a large one."""
        small, large = self.small_and_large
        return min(max((runs - small) / (large - small), 0), 1)

    def race_share_at(self, runs: float) -> float:
        return self.race_share * self.largeness(runs)

    def optimism(self, runs: int) -> Optimism:
        weight = self.largeness(runs)
        pairs = zip(self.small_optimism, self.large_optimism, strict=True)
        return Optimism(*((1 - weight) * small + weight * large for small, large in pairs))

    def prune_after(self, proposals: int) -> int:
        return _clip(int(proposals * self.prune_share), self.prune_limits)


def _clip(number: int, limits: tuple[int, int]) -> int:
    least, most = limits
    return min(max(number, least), most)
