"""The first stage of a search: a sampler proposes settings, and each gets a few runs."""

from collections.abc import Sequence

import numpy as np

from tuner.history import Header
from tuner.records import Trial, Winner, returns_by_checkpoint, runs_of
from tuner.search.method import Method
from tuner.search.sampling import Sampling
from tuner.search.state import SearchState
from tuner.study_file.arm_space import ArmSpace


class Proposals:
    """A proposal uses only trials that are at least `search.window` older, even if newer ones have finished.

    That is why the number of workers changes nothing.
    """

    def __init__(self, state: SearchState, header: Header, method: Method) -> None:
        study = header.study
        self._state, self._method, self._keys = state, method, study.search
        self._seeds = study.search.seeds_per_trial or 1
        self._arm, self._policy = study.arms[state.arm], header.handling.policy_of(state.arm)
        self._prunes_high = study.evaluation.prunes_high_returns
        self._first_points = header.first_points.get(state.arm, [])
        self._space = ArmSpace(self._arm)
        self._sampling = Sampling(study, self._space, state.trials, state.repeat, method)

    def is_over(self) -> bool:
        return self._state.spent + self._seeds > self._state.budget.proposals

    def next_trials(self) -> list[Trial]:
        state = self._state
        number = len(state.trials)
        visible = max(number - self._keys.window + 1, 0)
        if state.done < visible:
            return []
        given = self._space.at(self._first_points[number]) if number < len(self._first_points) else None
        point, params, distributions = given or self._sampling.ask(visible)
        earlier = state.setting_at(point)
        trial = Trial(
            state.arm,
            state.repeat,
            number,
            phase="search",
            setting=number if earlier is None else earlier,
            point=point,
            params=self._arm.definition.resolve(params, self._policy),
            replicates=list(range(state.spent, state.spent + self._seeds)),
            budget=state.budget_number,
            thresholds=self._thresholds(state.trials[:visible]) if self._keys.prune else {},
            distributions=distributions,
        )
        return [trial]

    def winner(self) -> Winner | None:
        return self._state.best(self._state.settings(), "search")

    def favourites(self, count: int) -> list[int]:
        """The most promising settings, best first. If there is a model and a choice to make, the model makes it."""
        ranked = self._state.rank(self._state.settings(), "search")
        if self._keys.sampler == "auto" and len(ranked) > count:
            estimates = self._sampling.estimates()
            ranked.sort(key=lambda setting: -estimates.get(setting, -np.inf))
        return ranked[:count]

    def _thresholds(self, trials: Sequence[Trial]) -> dict[str, float]:
        """For each checkpoint, the training return beyond which a run is hopeless."""
        quantile = 1 - self._method.prune_quantile if self._prunes_high else self._method.prune_quantile
        return {
            str(steps): float(np.quantile(returns, quantile))
            for steps, returns in returns_by_checkpoint(runs_of(trials)).items()
            if len(returns) >= self._method.prune_after
        }
