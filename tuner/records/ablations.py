"""The plan of an ablation, which is fixed before its first run."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from tuner.tools.values import Params


class Block(IntEnum):
    """The sets of seeds of an ablation. Whatever is chosen on one is confirmed on the next."""

    ONE_AT_A_TIME = 0
    FIRST_TRY = 1
    SECOND_TRY = 2


@dataclass(frozen=True)
class TunedValue:
    """A parameter in which the winner differs from the baseline. Its values are by task, where it was tuned."""

    key: list[str | int]  # the way to it in `params`
    of_winner: dict[str, Any]
    of_baseline: dict[str, Any]


@dataclass(frozen=True)
class Ablation:
    """What one winner's ablation compares, and on how many seeds."""

    repeat: int
    winner: dict[str, Params]  # by task, as it was tested
    baseline: dict[str, Params]  # likewise
    unadjusted: dict[str, Params]  # the winner, without what its algorithm derives from the other values
    values: dict[str, TunedValue]  # by parameter
    unchanged: list[str] = field(default_factory=list)  # tuned parameters that have the baseline's values already
    skipped: list[str] = field(default_factory=list)  # those for which the baseline has no value
    fixed: list[str] = field(default_factory=list)  # all else that sets the arm apart from the baseline
    first_replicate: int = 0  # those before it were used for the arm's earlier winners
    looks: list[int] = field(default_factory=list)  # the number of seeds of each call that has finished
    seeds: int = 0  # that the latest call has asked for

    def with_look(self) -> "Ablation":
        """The plan as it is once the latest call has finished. A call that adds no seeds is no new look."""
        return self if self.seeds in self.looks else replace(self, looks=[*self.looks, self.seeds])

    def replicates(self, block: Block, seeds: int) -> range:
        """The blocks take turns, so that each can grow."""
        return range(self.first_replicate + block, self.first_replicate + len(Block) * seeds, len(Block))
