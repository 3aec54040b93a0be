"""The first stage of a search: a sampler proposes settings, and each gets a few runs."""

from collections.abc import Sequence

import numpy as np

from tuner.history import Header
from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import Trial, returns_by_checkpoint, runs_of
from tuner.search.asking import Asking
from tuner.search.hazard import COST
from tuner.search.method import Method
from tuner.search.state import Estimates, SearchState


class Proposals:
    """A proposal sees the scores of a fixed set of older trials, even if newer ones have finished.

    That is why the number of workers changes nothing.
    """

    def __init__(self, state: SearchState, header: Header, asking: Asking, method: Method) -> None:
        study = header.study
        self._state, self._asking, self._method, self._keys = state, asking, method, study.search
        self._seeds = study.search.runs_per_trial
        self._header = header
        self._prunes_high = study.evaluation.prunes_high_returns
        self._first_points = list(header.first_points.get(state.arm, []))
        if (anchor := header.anchors.get(state.arm)) and anchor not in self._first_points:
            self._first_points.append(anchor)

    def is_over(self) -> bool:
        return self._state.spent + self._seeds > self._state.budget.proposals

    def next_trials(self) -> list[Trial]:
        state = self._state
        number = len(state.trials)
        visible = self._asking.visible()
        if state.done < visible:
            return []
        given = self._asking.space.at(self._first_points[number]) if number < len(self._first_points) else None
        point, params, distributions = given or self._asking.ask(state.budget.proposals // self._seeds)
        earlier = state.setting_at(point)
        trial = Trial(
            state.arm,
            state.repeat,
            number,
            phase=Phase.SEARCH,
            setting=number if earlier is None else earlier,
            point=point,
            params=self._header.resolved(state.arm, params),
            replicates=list(range(state.spent, state.spent + self._seeds)),
            budget=state.budget_number,
            thresholds=self._thresholds(state.trials[:visible]) if self._keys.prune else {},
            distributions=distributions,
        )
        return [trial]

    def winner(self) -> Winner | None:
        field = self._state.budget.field
        return self._state.best(field[:1] if field else self._state.settings(), Phase.SEARCH)

    def favourites(self, count: int) -> list[int]:
        """The most promising settings, best first. For a race, the model chooses them if there is one."""
        ranked = self._state.rank(self._state.settings(), Phase.SEARCH)
        if self._keys.finalists != 0 and (estimates := self._asking.estimates(ranked)):
            risks = self._state.risks()
            ranked.sort(key=lambda setting: COST * risks.get(setting, 0) - estimates[setting].promise)
        return ranked[:count]

    def estimates(self, settings: list[int]) -> Estimates:
        return self._asking.estimates(settings)

    def _thresholds(self, trials: Sequence[Trial]) -> dict[str, float]:
        """For each checkpoint, the training return beyond which a run is hopeless."""
        quantile = 1 - self._method.prune_quantile if self._prunes_high else self._method.prune_quantile
        return {
            str(steps): float(np.quantile(returns, quantile))
            for steps, returns in returns_by_checkpoint(runs_of(trials)).items()
            if len(returns) >= self._method.prune_after
        }
