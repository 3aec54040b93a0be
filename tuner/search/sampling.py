"""Asking a sampler for settings, so that the answers do not depend on timing or on restarts.

A sampler is shown the proposed trials in order. The stored Optuna study would not do for that, since it holds results
that came early, and the race's runs.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import json_to_distribution
from optuna.samplers import GPSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from tuner.optuna_trial import ask
from tuner.quiet import study_in_memory
from tuner.records import Trial
from tuner.search.cube import Cube
from tuner.search.method import Method
from tuner.search.sampler import NoiseAwareSampler
from tuner.seeds import derive
from tuner.study_file.arm_space import ArmSpace, Drawn, at_random, nearest
from tuner.study_file.model import Study
from tuner.values import Params

_OPTUNAS = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}


class Sampling:
    def __init__(self, study: Study, space: ArmSpace, trials: list[Trial], repeat: int, method: Method) -> None:
        """`trials` is the search's own list, which grows."""
        self._study, self._space, self._trials, self._repeat = study, space, trials, repeat
        self._cube = Cube(space.distributions)
        seeds = study.search.seeds_per_trial
        self._auto = NoiseAwareSampler(
            self._cube,
            self._settle,
            seed=self._seed(0),
            design_size=method.design_size(study.search.runs // (seeds or 1)),
            optimism=method.optimism,
            max_settings=method.max_settings,
            revisit=seeds is None,
        )
        self._view = None if study.search.sampler == "auto" else study_in_memory()  # for a sampler of Optuna's
        self._proposed: list[Trial] = []
        self._positions: list[NDArray] = []  # of the proposed trials
        self._in_view: list[int] = []  # their numbers there
        self._merits: list[float] = []  # of those whose score the sampler has been shown

    def ask(self, visible: int) -> Drawn:
        """The next trial's setting, in the light of the trials whose numbers are below `visible`."""
        self._show(visible)
        rng = np.random.default_rng(self._seed(len(self._proposed)))
        drawn = self._ask_optuna() if self._view else self._ask_auto(rng)
        while drawn is None:  # `suggest` ruled it out
            drawn = self._space.draw(lambda name, distribution: at_random(distribution, rng))
        return drawn

    def estimates(self) -> dict[int, float]:
        """How good the noise-aware model believes each setting to be."""
        self._show(len(self._trials))
        believed = self._auto.estimates(np.array(self._positions), np.array(self._merits))
        return {self._proposed[index].number: merit for index, merit in believed.items()}

    def _ask_auto(self, rng: np.random.Generator) -> Drawn | None:
        proposal = self._auto.propose(np.array(self._positions), np.array(self._merits))
        if isinstance(proposal, int):
            earlier = self._proposed[proposal]
            return Drawn(earlier.point, earlier.params, earlier.distributions)
        return self._space.draw(partial(self._answer, self._cube.params(proposal), rng))

    def _ask_optuna(self) -> Drawn | None:
        assert self._view
        # A new seed each time, or a resumed search would start over.
        self._view.sampler = _OPTUNAS[self._study.search.sampler](seed=self._seed(len(self._proposed)))
        trial = self._view.ask()
        drawn = self._space.draw(partial(ask, trial))
        self._view.tell(trial, state=TrialState.FAIL)  # samplers ignore it, and see the stored one instead
        return drawn

    def _answer(self, values: Params, rng: np.random.Generator, name: str, distribution: Any) -> Any:
        if not self._space.is_conditional:
            return values[name]
        return nearest(distribution, values[name]) if name in values else at_random(distribution, rng)

    def _settle(self, candidates: NDArray) -> NDArray:
        if not self._space.is_conditional:
            return candidates
        settled, rng = [], np.random.default_rng(0)
        for values in map(self._cube.params, candidates):
            if (asked := self._space.asked(partial(self._answer, values, rng))) is not None:
                settled.append(self._cube.position(asked | {name: values[name] for name in self._space.unconditional}))
        return np.reshape(settled, (-1, self._cube.dimensions))

    def _show(self, visible: int) -> None:
        """Bring the sampler up to date: the points of all proposed trials, and the scores of the visible ones."""
        first_new = self._proposed[-1].number + 1 if self._proposed else 0
        for trial in self._trials[first_new:]:
            if trial.phase == "search":
                self._add(trial)
        while len(self._merits) < len(self._proposed) and self._proposed[len(self._merits)].number < visible:
            index = len(self._merits)
            self._merits.append(self._study.scoring.sampler_merit(self._proposed[index].finished_runs()))
            if self._view:
                self._view.tell(self._in_view[index], self._merits[index])

    def _add(self, trial: Trial) -> None:
        static = self._space.static
        values = trial.point | static.to_sampler({k: v for k, v in trial.point.items() if k not in trial.distributions})
        self._proposed.append(trial)
        self._positions.append(self._cube.position(values))
        if self._view:
            asked = {name: json_to_distribution(text) for name, text in trial.distributions.items()}
            distributions = {name: each for name, each in static.sampler_distributions().items() if name in values}
            self._in_view.append(len(self._view.get_trials(deepcopy=False)))
            self._view.add_trial(
                create_trial(state=TrialState.RUNNING, params=values, distributions=distributions | asked)
            )

    def _seed(self, number: int) -> int:
        return int(derive(self._study.seed, "sampler", number, self._repeat))
