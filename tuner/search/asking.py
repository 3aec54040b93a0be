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
from tuner.records.runs import SearchKey, Trial
from tuner.records.seeds import derive
from tuner.search.cube import Cube
from tuner.search.method import Method
from tuner.search.model import Evidence
from tuner.search.noise_aware import NoiseAwareSampler, Outlook
from tuner.search.state import Estimate, Estimates
from tuner.search.tasks import widths_of
from tuner.study_file.arm_space import ArmSpace, Drawn, at_random, nearest
from tuner.study_file.model import Study
from tuner.tools.values import Params

_OPTUNAS_SAMPLERS = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}


class Asking:
    """The noise-aware sampler proposes in batches, which are cut by the number of the proposal and never by timing."""

    def __init__(self, study: Study, key: SearchKey, trials: list[Trial], method: Method) -> None:
        """`trials` is the search's own list, which grows."""
        self._study = study
        self._trials = trials
        self._repeat = key.repeat
        self._tasks = study.tasks_of(key)
        self._widths = widths_of(study, self._tasks)
        self._method = method
        self.space = ArmSpace(study.arms[key.arm])
        self._cube = Cube(self.space.distributions)

        may_revisit = study.search.seeds_per_trial is None
        self._auto = NoiseAwareSampler(self._cube, self._settle, method, self._seed(0), may_revisit)
        self._batch: list[NDArray | int] = []
        self._batch_key: tuple[int, Outlook] | None = None  # the number of its first proposal, and what it was made for

        self._optuna_study = None if study.search.sampler == "auto" else study_in_memory()
        self._optuna_numbers: list[int] = []  # of the proposed trials, in that study

        self._proposed: list[Trial] = []
        self._positions = np.empty((0, self._cube.dimensions))  # of the proposed trials
        self._points = self._cube.features(self._positions)  # the same, as the model sees them
        self._outcomes = np.empty((0, 3))  # the merit, runs and lost runs of those whose scores were shown

    def is_in_design(self, outlook: Outlook) -> bool:
        """Whether the next proposal will be made without any score."""
        self._take_in_trials()
        return not self._optuna_study and len(self._proposed) < outlook.design

    def visible(self, outlook: Outlook) -> int:
        """The next proposal sees the scores of the trials whose numbers are below this."""
        self._take_in_trials()
        batch_size = self._batch_size(outlook)
        rest_of_batch = batch_size - len(self._proposed) % batch_size
        return max(len(self._trials) + rest_of_batch - outlook.window, 0)

    def ask(self, outlook: Outlook, known: Params | None = None) -> Drawn:
        """The next trial's setting. `known` has values that a trial of the design is to take."""
        self._take_in_trials()
        number = len(self._proposed)
        rng = np.random.default_rng(self._seed(number))
        if known or self.is_in_design(outlook):
            values = self._cube.params(self._auto.design_point(number)) | self.space.static.to_sampler(known or {})
            drawn = self.space.draw(partial(self._answer, values, rng))
        else:
            seen = self._take_in_scores(self.visible(outlook))
            drawn = self._ask_optuna() if self._optuna_study else self._ask_auto(seen, outlook, rng)
        while drawn is None:  # `suggest` ruled it out
            drawn = self.space.draw(lambda name, distribution: at_random(distribution, rng))
        return drawn

    def place(self, trials: list[Trial]) -> NDArray:
        """The coordinates of these trials' settings."""
        self._take_in_trials()
        index = {trial.number: k for k, trial in enumerate(self._proposed)}
        return self._points[[index[trial.number] for trial in trials]]

    def estimates(self, settings: list[int]) -> Estimates:
        """What the model makes of these settings, once every proposal has its score. Empty if there is no model."""
        seen = self._take_in_scores(len(self._trials))
        evidence = self._evidence(seen, seen)
        if self._optuna_study or len(evidence.scored) < 3 or not settings:
            return {}
        # Ranks would favour a setting that is often the best and sometimes fails, over one with a better mean.
        model = self._auto.model(evidence, self._method.design_size(seen), rank_weight=0)
        points = self.place([self._trials[setting] for setting in settings])
        mean = model.posterior.at(points).mean
        promises = mean - model.penalty(points, hazard=False)
        rows = np.transpose([promises, model.as_merits(mean), model.shortfall(points)]).tolist()
        return {setting: Estimate(*row) for setting, row in zip(settings, rows, strict=True)}

    def _batch_size(self, outlook: Outlook) -> int:
        if self._optuna_study:
            return 1
        return max(int(outlook.window * self._method.batch_share), 1)

    def _ask_auto(self, seen: int, outlook: Outlook, rng: np.random.Generator) -> Drawn | None:
        size = self._batch_size(outlook)
        place_in_batch = len(self._proposed) % size
        start = len(self._proposed) - place_in_batch
        if self._batch_key != (start, outlook):
            evidence = self._evidence(start, min(seen, start))
            self._batch = self._auto.propose(self._positions[:start], evidence, size, outlook)
            self._batch_key = (start, outlook)
        proposal = self._batch[place_in_batch]
        if isinstance(proposal, int):
            earlier = self._proposed[proposal]
            return Drawn(earlier.point, earlier.setting_params, earlier.distributions)
        return self.space.draw(partial(self._answer, self._cube.params(proposal), rng))

    def _evidence(self, proposed: int, seen: int) -> Evidence:
        merits, runs, lost = self._outcomes[:seen].T
        counts_losses = self._study.scoring.counts_losses
        tasks = np.array([self._tasks.index(trial.task) for trial in self._proposed[:seen]], int)
        return Evidence(self._points[:proposed], merits, runs, lost, counts_losses, tasks, self._widths)

    def _ask_optuna(self) -> Drawn | None:
        study = self._optuna_study
        assert study
        # A new seed each time, or a resumed search would start over.
        study.sampler = _OPTUNAS_SAMPLERS[self._study.search.sampler](seed=self._seed(len(self._proposed)))
        trial = study.ask()
        drawn = self.space.draw(partial(ask, trial))
        study.tell(trial, state=TrialState.FAIL)  # samplers ignore it, and see the stored one instead
        return drawn

    def _answer(self, values: Params, rng: np.random.Generator, name: str, distribution: Any) -> Any:
        if not self.space.is_conditional:
            return values[name]
        if name in values:
            return nearest(distribution, values[name])
        return at_random(distribution, rng)

    def _settle(self, candidates: NDArray) -> NDArray:
        """The candidates that `suggest` allows, with NaN for the parameters that it does not ask them for."""
        if not self.space.is_conditional:
            return candidates
        rng = np.random.default_rng(0)
        settled = []
        for values in map(self._cube.params, candidates):
            asked = self.space.asked(partial(self._answer, values, rng))
            if asked is not None:
                unconditional = {name: values[name] for name in self.space.unconditional}
                settled.append(self._cube.position(asked | unconditional))
        return np.reshape(settled, (-1, self._cube.dimensions))

    def _take_in_trials(self) -> None:
        first_new = self._proposed[-1].number + 1 if self._proposed else 0
        positions = [self._add(trial) for trial in self._trials[first_new:] if trial.phase == Phase.SEARCH]
        if positions:
            self._positions = np.vstack([self._positions, positions])
            # One by one, since a batch may round otherwise, and a resumed search takes in all trials at once.
            points = [self._cube.features(position[None]) for position in positions]
            self._points = np.vstack([self._points, *points])

    def _take_in_scores(self, visible: int) -> int:
        """Take in the scores of the trials whose numbers are below `visible`. Gives how many of them were proposed."""
        self._take_in_trials()
        seen = bisect_left(self._proposed, visible, key=lambda trial: trial.number)
        told = len(self._outcomes)
        outcomes = [self._outcome(trial) for trial in self._proposed[told:seen]]
        if outcomes:
            self._outcomes = np.vstack([self._outcomes, outcomes])
        for index in range(told, seen) if self._optuna_study else ():
            self._tell_optuna(index)
        return seen

    def _outcome(self, trial: Trial) -> tuple[float, int, int]:
        """The merit, the runs and the lost runs of a proposal."""
        runs = trial.finished_runs()
        merits = self._study.scoring.merits_for_search(runs, of_diverged=-np.inf)
        merit = sum(merits) / len(merits) if merits else np.nan
        return merit, len(runs), sum(run.is_lost for run in runs)

    def _tell_optuna(self, index: int) -> None:
        """Optuna's samplers never see a failed trial, and would go on asking where runs crash."""
        assert self._optuna_study
        merit, _, lost = self._outcomes[index]
        if len(self._tasks) > 1:
            merit = self._evidence(index + 1, index + 1).merits[index]
        told = -np.inf if lost and self._study.scoring.counts_losses else merit
        self._optuna_study.tell(self._optuna_numbers[index], float(told))

    def _add(self, trial: Trial) -> NDArray:
        """Take in a proposed trial, and give its position."""
        static = self.space.static
        static_point = {name: value for name, value in trial.point.items() if name not in trial.distributions}
        values = trial.point | static.to_sampler(static_point)
        self._proposed.append(trial)
        if self._optuna_study:
            distributions = {name: own for name, own in static.sampler_distributions().items() if name in values}
            distributions |= {name: json_to_distribution(text) for name, text in trial.distributions.items()}
            running = create_trial(state=TrialState.RUNNING, params=values, distributions=distributions)
            self._optuna_numbers.append(len(self._optuna_study.get_trials(deepcopy=False)))
            self._optuna_study.add_trial(running)
        return self._cube.position(values)

    def _seed(self, number: int) -> int:
        return int(derive(self._study.seed, "sampler", number, self._repeat))
