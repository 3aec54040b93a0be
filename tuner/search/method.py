"""The constants of the search. They are the same for every task, and its parts follow from the budget."""

import math
from dataclasses import dataclass
from typing import NamedTuple

# A study stores this. Raise it when the same study file would lead to other trials, winners or verdicts.
METHOD_VERSION = 3


class Manner(NamedTuple):
    """How boldly a search proposes. Optimism is in standard deviations, which the model adds to a setting's mean."""

    design_share: float  # of the proposals, which come before the model. The portfolio is among them
    first_optimism: float
    last_optimism: float
    inward: float  # how much more optimism the middle of the space gets at first, than a typical point


# A model learns little from a few scores, and has no runs left to follow up a long shot.
_SMALL = Manner(design_share=0.6, first_optimism=3, last_optimism=1.5, inward=3)
_LARGE = Manner(design_share=0.4, first_optimism=4.5, last_optimism=1.5, inward=1.5)


@dataclass(frozen=True)
class Method:
    small: Manner = _SMALL
    large: Manner = _LARGE
    manner_ramp: tuple[int, int] = (30, 75)  # the proposals between which the one turns into the other
    # The most of the proposals that go to the portfolio. Its first four settings bring nearly all of its gain, and
    # further ones crowd out the design on a task that they do not suit.
    portfolio_share: float = 1 / 3
    design_limits: tuple[int, int] = (4, 80)  # trials
    least_sobol_points: int = 2  # after the portfolio, in case that suits the task badly
    rank_weight: float = 0.4  # of the scores' ranks beside the scores, for proposals. The race's model has none
    max_settings: int = 400  # in the model, which bounds the cost of a proposal in a search of any length
    window_share: float = 1 / 7  # of the trials
    widest_window: int = 10
    batch_share: float = 0.25  # of the window: that many proposals share one state of the model
    race_share: float = 0.25  # of the runs of a large search. A small one has no race
    race_ramp: tuple[int, int] = (30, 100)  # the runs between which the race grows to that share
    shortlist: int = 6  # the model's favourites, among which their own runs decide
    prune_quantile: float = 0.25
    prune_share: float = 0.2  # of the proposals, which must have passed a checkpoint before it gets a threshold
    prune_limits: tuple[int, int] = (3, 8)  # runs

    def design_size(self, proposals: int, known: int = 0) -> int:
        """How many trials come before the model. The first `known` of them are not from the Sobol design."""
        size = _clip(int(proposals * self.manner(proposals).design_share), self.design_limits)
        return max(size, known + self.least_sobol_points)

    def window(self, trials: int) -> int:
        return min(math.ceil(trials * self.window_share), self.widest_window) or 1

    def race_share_at(self, runs: float) -> float:
        return self.race_share * _progress(runs, self.race_ramp)

    def manner(self, proposals: int) -> Manner:
        weight = _progress(proposals, self.manner_ramp)
        pairs = zip(self.small, self.large, strict=True)
        return Manner(*((1 - weight) * small + weight * large for small, large in pairs))

    def prune_after(self, proposals: int) -> int:
        return _clip(int(proposals * self.prune_share), self.prune_limits)


def _progress(number: float, ramp: tuple[int, int]) -> float:
    """It rises from 0 at the start of the ramp to 1 at its end."""
    start, end = ramp
    return min(max((number - start) / (end - start), 0), 1)


def _clip(number: int, limits: tuple[int, int]) -> int:
    least, most = limits
    return min(max(number, least), most)
