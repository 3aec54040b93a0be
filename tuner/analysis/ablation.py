"""Which of a winner's tuned values matter, and the shortest change from the baseline that keeps its gain.

First each value is set back alone. Those that are proven to matter make the first candidate, which is tried on fresh
seeds. It fails if values stand in for each other, or if each adds too little to be proven. Then the others are set back
one after another, for as long as the gain stays, and what is left is tried on fresh seeds again.

So n values take at most 2n + 7 settings. The whole has an error budget of its own, apart from that of the test.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from tuner.analysis import stats
from tuner.analysis.ablation_runs import AblationRuns, RunsMissing, Setting, standing_ablation
from tuner.analysis.comparisons import Comparison, compare_settings, loses_more_runs
from tuner.analysis.scores import Scores
from tuner.history import History
from tuner.records.ablations import Ablation, Block
from tuner.study_file.model import BASELINE

KEPT = 0.8  # the share of the winner's gain that a change must be seen to keep
KEPT_WHILE_CHOOSING = 0.9  # more, since luck flatters what is chosen
# The shares of a look's error rate. A try has three comparisons, and there are at most two tries.
_OF_ALL_VALUES = 2 / 3
_OF_COMPARISON_IN_TRY = (1 - _OF_ALL_VALUES) / 6

Outcome = Literal["confirmed", "unproven", "no gain"]


@dataclass(frozen=True)
class Change:
    """Some of the tuned values, with the others set back, beside the winner and the baseline on the same seeds."""

    parameters: list[str]
    gain: Comparison  # of the winner against the baseline
    against_baseline: Comparison
    against_winner: Comparison
    lost_runs: int
    loses_more_runs: bool  # than the winner
    share_of_gain: float | None  # None if the winner's scores are no better than the baseline's, or one has none

    def keeps(self, share: float) -> bool:
        """Whether it is seen to keep that share of the gain. This is an estimate, and the verdicts say what is sure."""
        if self.against_winner.verdict == "worse" or self.loses_more_runs or self.against_baseline.lead <= 0:
            return False
        # Without a share, the gain lies in losing fewer runs.
        return self.share_of_gain is None or self.share_of_gain >= share

    @property
    def outcome(self) -> Outcome:
        if self.against_baseline.verdict == "better":
            return "confirmed"
        return "unproven" if _is_likely_ahead(self.against_baseline) else "no gain"


@dataclass(frozen=True)
class Findings:
    """The result of one look at an ablation."""

    plan: Ablation
    seeds: int
    effects: dict[str, Comparison]  # by parameter: the winner against the setting with it set back; the largest first
    lost_by_winner: int  # the runs that it lost on the seeds of those effects
    lost_runs: dict[str, int]  # by parameter: those lost with it set back
    shortest: Change  # all the values, if no fewer have kept the gain


def findings_of(history: History, arm: str, repeat: int | None) -> Findings | None:
    """What the last finished look has found. One that was interrupted shows nothing, as a peek is a look too."""
    ablation = standing_ablation(history, arm, repeat)
    if ablation is None or not ablation.looks:
        return None
    try:
        return Inquiry(history, arm, ablation).findings()
    except RunsMissing:  # failed runs were withdrawn, or other rules for scores now lead to other settings
        return None


def least_seeds(values: int, look: int) -> int:
    """The fewest seeds on which each comparison of an ablation can come to a verdict."""
    share = min(_OF_ALL_VALUES / values, _OF_COMPARISON_IN_TRY)
    return stats.least_units(share * stats.alpha_of_look(look))


class Inquiry:
    """The last look of a plan. Each step follows from the stored runs, so resuming is the same code from the top."""

    def __init__(self, history: History, arm: str, plan: Ablation) -> None:
        self._arm = arm
        self._plan = plan
        self._seeds = plan.looks[-1]
        self._look = len(plan.looks)
        self._runs = AblationRuns(history, plan, self._seeds)

    def findings(self) -> Findings:
        """Work through the ablation.

        :raises RunsMissing: at the first step that lacks runs
        """
        names = list(self._plan.values)
        settings = [Setting(self._arm), *(Setting(self._arm, (name,)) for name in names)]
        winner, *others = self._runs.scores(settings, Block.ONE_AT_A_TIME)
        set_back = dict(zip(names, others, strict=True))
        effects = self._effects(winner, set_back)
        lost_runs = {name: scores.lost_seeds for name, scores in set_back.items()}
        return Findings(self._plan, self._seeds, effects, winner.lost_seeds, lost_runs, self._shortest(effects))

    def _effects(self, winner: Scores, set_back: dict[str, Scores]) -> dict[str, Comparison]:
        share = _OF_ALL_VALUES / len(set_back)
        effects = {name: compare_settings(winner, other, share, self._look) for name, other in set_back.items()}

        def size(name: str) -> tuple[int, float]:
            return effects[name].lead, winner.scoring.merit(effects[name].difference or 0)

        return {name: effects[name] for name in sorted(effects, key=size, reverse=True)}

    def _shortest(self, effects: dict[str, Comparison]) -> Change:
        names = list(effects)
        whole = self._try(names, Block.FIRST_TRY)
        if not _is_likely_ahead(whole.gain):
            return whole
        proven = [name for name in names if effects[name].verdict == "better"]
        first = self._try(proven, Block.FIRST_TRY)
        if first.keeps(KEPT) and first.outcome != "no gain":
            return first

        kept = names
        for name in reversed(names):
            fewer = [other for other in kept if other != name]
            if name not in proven and self._try(fewer, Block.FIRST_TRY).keeps(KEPT_WHILE_CHOOSING):
                kept = fewer
        if kept == names:
            return whole
        second = self._try(kept, Block.SECOND_TRY)
        return second if second.keeps(KEPT) and second.outcome != "no gain" else whole

    def _try(self, kept: Collection[str], block: Block) -> Change:
        set_back = tuple(name for name in self._plan.values if name not in kept)
        settings = [Setting(self._arm), Setting(BASELINE), Setting(self._arm, set_back)]
        winner, baseline, candidate = self._runs.scores(settings, block)
        gain = compare_settings(winner, baseline, _OF_COMPARISON_IN_TRY, self._look)
        against_winner = compare_settings(candidate, winner, _OF_COMPARISON_IN_TRY, self._look)
        share = None
        if gain.difference and winner.scoring.merit(gain.difference) > 0 and against_winner.difference is not None:
            share = 1 + against_winner.difference / gain.difference
        return Change(
            parameters=list(kept),
            gain=gain,
            against_baseline=compare_settings(candidate, baseline, _OF_COMPARISON_IN_TRY, self._look),
            against_winner=against_winner,
            lost_runs=candidate.lost_seeds,
            loses_more_runs=loses_more_runs(candidate, winner),
            share_of_gain=share,
        )


def _is_likely_ahead(comparison: Comparison) -> bool:
    return comparison.lead > 0 and comparison.certainty != "toss-up"
