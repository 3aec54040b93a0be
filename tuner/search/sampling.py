"""Asking an Optuna sampler for points, so that the answers do not depend on timing or on restarts."""

from optuna.samplers import GPSampler, RandomSampler, TPESampler
from optuna.storages import InMemoryStorage

from tuner.quiet import study_in_memory
from tuner.records import Trial
from tuner.search.method import Method
from tuner.search.sampler import NoiseAwareSampler
from tuner.seeds import derive
from tuner.space import Space
from tuner.study_file.model import Study
from tuner.values import Params

_OPTUNAS = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}


class Sampling:
    """The sampler's view of a search: an Optuna study in memory that is told the proposed trials in order.

    The stored study would not do. It holds results that came early, and the race's runs.
    """

    def __init__(self, study: Study, space: Space, trials: list[Trial], repeat: int, method: Method) -> None:
        """`trials` is the search's own list, which grows."""
        self._study, self._space, self._trials, self._repeat = study, space, trials, repeat
        self._distributions = space.sampler_distributions()
        seeds = study.search.seeds_per_trial
        self._auto = NoiseAwareSampler(
            self._distributions,
            seed=self._seed(0),
            design_size=method.design_size(study.search.runs // (seeds or 1)),
            optimism=method.optimism,
            max_settings=method.max_settings,
            revisit=seeds is None,
        )
        self._storage = InMemoryStorage()
        self._view = study_in_memory(self._storage)
        self._proposed: list[Trial] = []  # by their number in the view
        self._points: dict[tuple, Params] = {}  # 1 - (1 - x) need not be x, and a repeat has to be exact
        self._opened = 0  # trials of the view. The latest may still be waiting for its trial in the search
        self._told = 0  # trials of the view that have their score

    def ask(self, visible: int) -> Params:
        """The point of the next trial, in the light of the trials whose numbers are below `visible`."""
        self._show(visible)
        name = self._study.search.sampler
        # Optuna's samplers get a new seed each time, or a resumed search would start over.
        self._view.sampler = self._auto if name == "auto" else _OPTUNAS[name](seed=self._seed(len(self._proposed)))
        drawn = self._view.ask(self._distributions).params
        self._opened += 1
        return self._points.get(tuple(drawn.values())) or self._space.from_sampler(drawn)

    def estimates(self) -> dict[int, float]:
        """How good the noise-aware model believes each setting to be."""
        self._show(len(self._trials))
        return {self._proposed[index].number: merit for index, merit in self._auto.estimates(self._view).items()}

    def _show(self, visible: int) -> None:
        """Bring the view up to date: the points of all proposed trials, and the scores of the visible ones."""
        first_new = self._proposed[-1].number + 1 if self._proposed else 0
        for trial in self._trials[first_new:]:
            if trial.phase == "search":
                self._add(trial)
        while self._told < len(self._proposed) and self._proposed[self._told].number < visible:
            runs = self._proposed[self._told].finished_runs()
            self._view.tell(self._told, self._study.scoring.sampler_merit(runs))
            self._told += 1

    def _add(self, trial: Trial) -> None:
        index = len(self._proposed)
        if index == self._opened:  # it was stored or given, and not asked for here
            self._view.ask()
            self._opened += 1
        self._proposed.append(trial)
        drawn = self._space.to_sampler(trial.point)
        self._points[tuple(drawn[name] for name in self._distributions)] = trial.point
        # Also over what the sampler drew, so that it sees the very same numbers after a restart.
        for name, each in self._distributions.items():
            self._storage.set_trial_param(index, name, each.to_internal_repr(drawn[name]), each)

    def _seed(self, number: int) -> int:
        return int(derive(self._study.seed, "sampler", number, self._repeat))
