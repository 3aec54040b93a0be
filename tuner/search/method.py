"""The constants of the search. They are the same for every task."""

from dataclasses import dataclass

# A study stores this. Raise it when the same study file would lead to other trials, winners or verdicts.
METHOD_VERSION = 3


@dataclass(frozen=True)
class Method:
    design_share: float = 0.4  # of the proposals, for the Sobol design that comes before the model
    design_limits: tuple[int, int] = (4, 80)  # trials
    optimism: tuple[float, float] = (4.5, 1.5)  # standard deviations, for the model's first and last proposal
    inward: float = 1.5  # how much more optimism the middle of the space gets at first, than a typical point
    rank_weight: float = 0.4  # of the scores' ranks beside the scores, for proposals. The race's model has none
    max_settings: int = 400  # in the model, which bounds the cost of a proposal in a search of any length
    batch_share: float = 0.25  # of the window: that many proposals share one state of the model
    race_share: float = 0.25  # of the runs
    prune_quantile: float = 0.25
    prune_after: int = 8  # runs that must have passed a checkpoint before it gets a threshold

    def design_size(self, proposals: int) -> int:
        least, most = self.design_limits
        return min(max(int(proposals * self.design_share), least), most)
