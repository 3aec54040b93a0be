"""Asking a sampler for settings, so that the answers do not depend on timing or on restarts.

A sampler is shown the proposed trials in order. The stored Optuna study would not do for that, since it holds results
that came early, and the race's runs.
"""

from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import json_to_distribution
from optuna.samplers import GPSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from tuner.optuna_glue.quiet import study_in_memory
from tuner.optuna_glue.trials import ask
from tuner.records.phases import Phase
from tuner.records.runs import Trial
from tuner.records.seeds import derive
from tuner.search.cube import Cube
from tuner.search.method import Method
from tuner.search.model import Evidence
from tuner.search.noise_aware import NoiseAwareSampler
from tuner.search.state import Estimate
from tuner.study_file.arm_space import ArmSpace, Drawn, at_random, nearest
from tuner.study_file.model import Study
from tuner.tools.values import Params

_OPTUNAS = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}


class Asking:
    """The noise-aware sampler proposes in batches, which are cut by the number of the proposal and never by timing."""

    def __init__(self, study: Study, arm: str, trials: list[Trial], repeat: int, method: Method) -> None:
        """`trials` is the search's own list, which grows."""
        self._study, self._trials, self._repeat = study, trials, repeat
        self.space = ArmSpace(study.arms[arm])
        self._cube, keys = Cube(self.space.distributions), study.search
        self._auto = NoiseAwareSampler(self._cube, self._settle, method, self._seed(0), keys.seeds_per_trial is None)
        self._view = None if keys.sampler == "auto" else study_in_memory()  # for a sampler of Optuna's
        self._batch_size = 1 if self._view else max(int(keys.window * method.batch_share), 1)
        self._batch: tuple[tuple[int, int], list[NDArray | int]] = (-1, 0), []  # with its start and its budget
        self._proposed: list[Trial] = []
        self._positions = np.empty((0, self._cube.dimensions))  # of the proposed trials
        self._points = self._cube.features(self._positions)  # the same, as the model sees them
        self._in_view: list[int] = []  # their numbers there
        self._outcomes = np.empty((0, 3))  # the merit, runs and lost runs of those that were shown

    def visible(self) -> int:
        """The next proposal sees the scores of the trials whose numbers are below this."""
        self._show(0)
        rest_of_batch = self._batch_size - len(self._proposed) % self._batch_size
        return max(len(self._trials) + rest_of_batch - self._study.search.window, 0)

    def ask(self, planned: int) -> Drawn:
        """The next trial's setting, in a search that will have made `planned` proposals."""
        seen = self._show(self.visible())
        rng = np.random.default_rng(self._seed(len(self._proposed)))
        drawn = self._ask_optuna() if self._view else self._ask_auto(seen, planned, rng)
        while drawn is None:  # `suggest` ruled it out
            drawn = self.space.draw(lambda name, distribution: at_random(distribution, rng))
        return drawn

    def place(self, trials: list[Trial]) -> NDArray:
        """Their settings' coordinates."""
        self._show(0)
        index = {trial.number: k for k, trial in enumerate(self._proposed)}
        return self._points[[index[trial.number] for trial in trials]]

    def estimates(self, settings: list[int]) -> dict[int, Estimate]:
        """What the model makes of these settings, once every proposal has its score. Empty if there is no model."""
        seen = self._show(len(self._trials))
        evidence = self._evidence(seen, seen)
        if self._view or len(evidence.scored) < 3 or not settings:
            return {}
        # Ranks would favour a setting that is often the best and sometimes fails, over one with a better mean.
        model = self._auto.model(evidence, seen, rank_weight=0)
        points = self.place([self._trials[setting] for setting in settings])
        mean = model.posterior.at(points).mean
        columns = mean - model.penalty(points, hazard=False), model.as_merits(mean), model.shortfall(points)
        return {setting: Estimate(*row) for setting, row in zip(settings, np.transpose(columns).tolist(), strict=True)}

    def _ask_auto(self, seen: int, planned: int, rng: np.random.Generator) -> Drawn | None:
        place = len(self._proposed) % self._batch_size
        start = len(self._proposed) - place
        if self._batch[0] != (start, planned):
            positions, evidence = self._positions[:start], self._evidence(start, min(seen, start))
            self._batch = (start, planned), self._auto.propose(positions, evidence, self._batch_size, planned)
        proposal = self._batch[1][place]
        if isinstance(proposal, int):
            earlier = self._proposed[proposal]
            return Drawn(earlier.point, earlier.params, earlier.distributions)
        return self.space.draw(partial(self._answer, self._cube.params(proposal), rng))

    def _evidence(self, proposed: int, seen: int) -> Evidence:
        merits, runs, lost = self._outcomes[:seen].T
        return Evidence(self._points[:proposed], merits, runs, lost, self._study.scoring.counts_losses)

    def _ask_optuna(self) -> Drawn | None:
        assert self._view
        # A new seed each time, or a resumed search would start over.
        self._view.sampler = _OPTUNAS[self._study.search.sampler](seed=self._seed(len(self._proposed)))
        trial = self._view.ask()
        drawn = self.space.draw(partial(ask, trial))
        self._view.tell(trial, state=TrialState.FAIL)  # samplers ignore it, and see the stored one instead
        return drawn

    def _answer(self, values: Params, rng: np.random.Generator, name: str, distribution: Any) -> Any:
        if not self.space.is_conditional:
            return values[name]
        return nearest(distribution, values[name]) if name in values else at_random(distribution, rng)

    def _settle(self, candidates: NDArray) -> NDArray:
        if not self.space.is_conditional:
            return candidates
        settled, rng = [], np.random.default_rng(0)
        for values in map(self._cube.params, candidates):
            if (asked := self.space.asked(partial(self._answer, values, rng))) is not None:
                settled.append(self._cube.position(asked | {name: values[name] for name in self.space.unconditional}))
        return np.reshape(settled, (-1, self._cube.dimensions))

    def _show(self, visible: int) -> int:
        """Take in all proposed trials, and the scores of the visible ones. Gives how many of those there are."""
        first_new = self._proposed[-1].number + 1 if self._proposed else 0
        if positions := [self._add(trial) for trial in self._trials[first_new:] if trial.phase == Phase.SEARCH]:
            self._positions = np.vstack([self._positions, positions])
            # One by one, since a batch may round otherwise, and a resumed search takes in all trials at once.
            self._points = np.vstack([self._points, *(self._cube.features(each[None]) for each in positions)])
        seen = bisect_left(self._proposed, visible, key=lambda trial: trial.number)
        if outcomes := [self._tell(index) for index in range(len(self._outcomes), seen)]:
            self._outcomes = np.vstack([self._outcomes, outcomes])
        return seen

    def _tell(self, index: int) -> tuple[float, int, int]:
        """Gives the outcome of that proposal, which a sampler of Optuna's is told too."""
        merit, runs, lost = self._outcome(self._proposed[index])
        if self._view:  # Optuna's samplers never see a failed trial, and would go on asking where runs crash
            self._view.tell(self._in_view[index], -np.inf if lost and self._study.scoring.counts_losses else merit)
        return merit, runs, lost

    def _outcome(self, trial: Trial) -> tuple[float, int, int]:
        scoring, runs = self._study.scoring, trial.finished_runs()
        merits = scoring.merits_for_search(runs, of_diverged=-np.inf)
        lost = sum(run.is_lost for run in runs)
        return sum(merits) / len(merits) if merits else np.nan, len(runs), lost

    def _add(self, trial: Trial) -> NDArray:
        """Gives its position."""
        static = self.space.static
        values = trial.point | static.to_sampler({k: v for k, v in trial.point.items() if k not in trial.distributions})
        self._proposed.append(trial)
        if self._view:
            asked = {name: json_to_distribution(text) for name, text in trial.distributions.items()}
            distributions = {name: each for name, each in static.sampler_distributions().items() if name in values}
            self._in_view.append(len(self._view.get_trials(deepcopy=False)))
            self._view.add_trial(
                create_trial(state=TrialState.RUNNING, params=values, distributions=distributions | asked)
            )
        return self._cube.position(values)

    def _seed(self, number: int) -> int:
        return int(derive(self._study.seed, "sampler", number, self._repeat))
