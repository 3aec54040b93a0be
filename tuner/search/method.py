"""The constants of the search. They are the same for every task."""

from dataclasses import dataclass

# A study stores this. Raise it when the same study file would lead to other trials, winners or verdicts.
METHOD_VERSION = 1


@dataclass(frozen=True)
class Method:
    design_share: float = 0.3  # of the trials, for the Sobol design that comes before the model
    design_limits: tuple[int, int] = (4, 60)  # trials
    optimism: float = 3.0  # standard deviations
    max_settings: int = 200  # in the model, which bounds the cost of a proposal in a search of any length
    race_share: float = 0.25  # of the runs
    prune_quantile: float = 0.25
    prune_after: int = 8  # runs that must have passed a checkpoint before it gets a threshold

    def design_size(self, trials: int) -> int:
        least, most = self.design_limits
        return min(max(int(trials * self.design_share), least), most)
