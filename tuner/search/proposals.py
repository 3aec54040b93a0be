"""The first stage of a search: a sampler proposes settings, and each gets a few runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.history import Header
from tuner.records.curve import as_judged
from tuner.records.phases import Phase
from tuner.records.plans import Budget, Winner
from tuner.records.runs import Trial, returns_by_checkpoint, runs_of
from tuner.search.asking import Asking
from tuner.search.hazard import COST
from tuner.search.method import Method
from tuner.search.noise_aware import Outlook
from tuner.search.state import Estimates, SearchState
from tuner.study_file.arm_space import Drawn
from tuner.study_file.model import SearchSection


class Proposals:
    """A proposal sees the scores of a fixed set of older trials, even if newer ones have finished.

    That is why the number of workers changes nothing. The first trials are an earlier study's best settings, the
    baseline's values, and the portfolio. The sampler chooses the others.
    """

    def __init__(self, state: SearchState, header: Header, asking: Asking, method: Method) -> None:
        self._state = state
        self._header = header
        self._asking = asking
        self._method = method
        self._keys = header.study.search
        self._seeds = self._keys.runs_per_trial
        self._first_points = list(header.first_points.get(state.key.arm, []))
        anchor = header.anchors.get(state.key.arm)
        if anchor and anchor not in self._first_points:
            self._first_points.append(anchor)
        portfolio = header.portfolios.get(state.key.arm, [])
        self._portfolio = [point for point in portfolio if point not in self._first_points]

    def is_over(self) -> bool:
        return self._state.spent + self._seeds > self._state.budget.proposals

    def next_trials(self) -> list[Trial]:
        state = self._state
        outlook = self._outlook()
        visible = self._asking.visible(outlook)
        if state.done < visible and not self._may_go_ahead(outlook):
            return []
        number = len(state.trials)
        point, params, distributions = self._draw(number, outlook)
        earlier = state.setting_at(point)
        task = self._next_task()
        on_that_task = [trial for trial in state.trials[:visible] if trial.task == task] if self._keys.prune else []
        trial = state.new_trial(
            number,
            Phase.SEARCH,
            task,
            params,
            setting=number if earlier is None else earlier,
            point=point,
            replicates=list(range(state.spent, state.spent + self._seeds)),
            thresholds=self._thresholds(on_that_task),
            distributions=distributions,
        )
        return [trial]

    def winner(self) -> Winner | None:
        field = self._state.budget.field or self.favourites(1)
        return self._state.best(field[:1], Phase.SEARCH)

    def favourites(self, count: int) -> list[int]:
        """The most promising settings, best first. The model chooses them if there is one."""
        state = self._state
        ranked = state.rank(state.settings(), Phase.SEARCH)
        estimates = self._asking.estimates(ranked)
        if not estimates:
            return ranked[:count]
        risks = state.risks()
        runs = state.runs(Phase.SEARCH)

        def standing(setting: int) -> tuple[bool, float]:
            was_completed = any(run.state == "complete" for run in runs[setting])
            return was_completed, estimates[setting].promise - COST * risks.get(setting, 0)

        ranked.sort(key=standing, reverse=True)
        size = self._method.shortlist
        ranked[:size] = state.rank(ranked[:size], Phase.SEARCH, estimates)
        return ranked[:count]

    def estimates(self, settings: list[int]) -> Estimates:
        return self._asking.estimates(settings)

    def _next_task(self) -> str:
        """The tasks take turns, in a new order each time. A fixed one would keep step with the Sobol sequence."""
        state = self._state
        if len(state.tasks) == 1:
            return state.tasks[0]
        counts = Counter(trial.task for trial in state.trials if trial.phase == Phase.SEARCH)
        fewest = min(counts[task] for task in state.tasks)
        due = sorted(task for task in state.tasks if counts[task] == fewest)
        rng = np.random.default_rng([self._header.study.seed, state.key.repeat, len(state.trials)])
        return due[rng.integers(len(due))]

    def _outlook(self) -> Outlook:
        budget = self._state.budget
        proposals = budget.proposals // self._seeds
        known = len(self._first_points) + self._portfolio_size(proposals)
        design = self._method.design_size(proposals, known)
        window = window_of(self._keys, budget, self._method)
        return Outlook(proposals, design, window)

    def _portfolio_size(self, proposals: int) -> int:
        room = int(proposals * self._method.portfolio_share) - len(self._first_points)
        return min(max(room, 0), len(self._portfolio))

    def _may_go_ahead(self, outlook: Outlook) -> bool:
        """A trial of the design needs no scores, so it waits only if the user or the clock limits what is in flight."""
        is_limited = self._keys.window or self._keys.prune or self._state.budget.least_window
        return self._asking.is_in_design(outlook) and not is_limited

    def _draw(self, number: int, outlook: Outlook) -> Drawn:
        place = number - len(self._first_points)  # in the portfolio
        if place < 0:
            return self._asking.space.at(self._first_points[number]) or self._asking.ask(outlook)
        if place < self._portfolio_size(outlook.proposals):
            return self._asking.ask(outlook, known=self._portfolio[place])
        return self._asking.ask(outlook)

    def _thresholds(self, trials: Sequence[Trial]) -> dict[str, float]:
        """For each checkpoint, the training return beyond which a run is hopeless."""
        evaluation = self._header.study.evaluation
        prunes_high = evaluation.prunes_high_returns
        judged = [replace(run, curve=as_judged(run.curve, evaluation.at, prunes_high)) for run in runs_of(trials)]
        quantile = self._method.prune_quantile
        if prunes_high:
            quantile = 1 - quantile
        least_runs = self._method.prune_after(self._state.budget.proposals // len(self._state.tasks))
        thresholds = {}
        for steps, returns in returns_by_checkpoint(judged).items():
            if len(returns) >= least_runs:
                # With Weibull's quantile, a new run falls beyond it as often as it should, however few these are.
                thresholds[str(steps)] = float(np.quantile(returns, quantile, method="weibull"))
        return thresholds


def window_of(keys: SearchSection, budget: Budget, method: Method) -> int:
    """How many trials may be in flight, under a budget."""
    return keys.window or max(method.window(budget.runs // keys.runs_per_trial), budget.least_window)
