"""Asking an Optuna sampler for trials, so that the answers do not depend on timing or on restarts."""

import math

from optuna.samplers import GPSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage

from tuner.phases.sampler import NoiseAwareSampler
from tuner.quiet import study_in_memory
from tuner.records import Params, Trial
from tuner.seeds import derive
from tuner.spec.model import Study
from tuner.spec.space import Space

_PLAIN = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}


class Proposals:
    """The sampler's view of a search: a study in memory that is told its trials in order.

    The stored study would not do. It holds results that came early, and the confirmation runs.
    """

    def __init__(self, study: Study, space: Space, repeat: int) -> None:
        self._space, self._search, self._root, self._repeat = space, study.search, study.seed, repeat
        self._distributions = space.sampler_distributions()
        seeds = study.search.seeds_per_trial
        self._auto = NoiseAwareSampler(
            self._distributions, self._seed(0), study.search.runs // (seeds or 1), revisit=seeds is None
        )
        self._storage = InMemoryStorage()
        self._view = study_in_memory(self._storage)
        self._view.sampler = self._auto
        self._trials: list[Trial] = []
        self._points: dict[tuple, Params] = {}  # 1 - (1 - x) need not be x, and a repeat has to be exact
        self._asked = False
        self._told = 0

    def ask(self) -> Params:
        """The next point. Its trial must be added before the next question."""
        if self._search.sampler in _PLAIN:  # a new seed each time, or a resumed search would start over
            self._view.sampler = _PLAIN[self._search.sampler](seed=self._seed(len(self._trials)))
        drawn = self._view.ask(self._distributions).params
        self._asked = True
        return self._points.get(tuple(drawn.values())) or self._space.from_sampler(drawn)

    def add(self, trial: Trial) -> None:
        drawn = self._space.to_sampler(trial.point)
        self._trials.append(trial)
        self._points[tuple(drawn[name] for name in self._distributions)] = trial.point
        if not self._asked:
            self._view.ask()
        self._asked = False
        # Also over what the sampler drew, so that it sees the very same numbers after a restart.
        for name, each in self._distributions.items():
            self._storage.set_trial_param(len(self._trials) - 1, name, each.to_internal_repr(drawn[name]), each)

    def tell(self, before: int) -> None:
        """Reveal the scores of the trials whose numbers are below `before`."""
        while self._told < len(self._trials) and self._trials[self._told].number < before:
            runs = self._trials[self._told].finished_runs()
            scores = [-math.inf if run.score is None else run.score for run in runs if run.state != "failed"]
            # A sampler never sees a failed trial, and would go on sampling where runs diverge or crash.
            self._view.tell(self._told, sum(scores) / len(scores) if scores else -math.inf)
            self._told += 1

    def estimates(self) -> dict[int, float]:
        """How good the noise-aware model believes each setting to be, by its source trial."""
        return {self._trials[index].number: value for index, value in self._auto.estimates(self._view).items()}

    def _seed(self, number: int) -> int:
        return int(derive(self._root, "sampler", number, self._repeat))
