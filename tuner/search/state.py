"""Where one search stands. Its stages read this, and make their trials with it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tuner.history import History
from tuner.optuna_glue.trials import label_of
from tuner.records.phases import Phase
from tuner.records.plans import Budget, Winner
from tuner.records.runs import Run, SearchKey, Trial, runs_of
from tuner.records.scoring import Scoring
from tuner.search.hazard import COST, Hazard
from tuner.search.tasks import normalised_runs
from tuner.tools.values import Params


class Estimate(NamedTuple):
    """What a model makes of a setting, from its search runs and those of the settings nearby."""

    promise: float  # in standard deviations of the scores
    merit: float
    shortfall: float  # what rare bad runs take from that


Estimates = dict[int, Estimate]  # by setting


class Standing(NamedTuple):
    """What a setting is ranked by. Higher is better."""

    was_completed: bool
    merit: float
    minus_lost: int


class Stage(Protocol):
    """A part of a search. It begins when the one before it is over."""

    def is_over(self) -> bool:
        """Whether it will make no more trials. Runs of its last ones may still be out."""

    def next_trials(self) -> list[Trial]:
        """There are none while they would depend on runs that are still out."""

    def winner(self) -> Winner | None:
        """The best setting by this stage's runs, if it has any to go by."""


class Source(Stage, Protocol):
    """The first stage, from which the settings come."""

    def favourites(self, count: int) -> list[int]:
        """The most promising settings, best first."""

    def estimates(self, settings: list[int]) -> Estimates:
        """Empty if there is no model."""


class SearchState:
    def __init__(self, history: History, key: SearchKey, place: Callable[[list[Trial]], NDArray]) -> None:
        """`place` gives the coordinates of trials' settings, between 0 and 1."""
        self.key = key
        self.tasks = history.study.tasks_of(key)
        self.place = place
        self.trials = history.searches[key]
        self.scoring = history.scoring
        self.spent = 0  # runs that trials have been given
        self.done = 0  # the trials before this one have all their runs
        self._history = history
        self._settings: dict[tuple, int] = {}  # by point
        self._counted = 0

    def catch_up(self) -> None:
        """Take in the trials and runs that the history has gained."""
        for trial in self.trials[self._counted :]:
            self.spent += len(trial.replicates)
            self._settings.setdefault(_identity(trial.point), trial.number)
        self._counted = len(self.trials)
        while self.done < len(self.trials) and self.trials[self.done].done:
            self.done += 1

    @property
    def budget(self) -> Budget:
        return self._history.budgets(self.key)[-1]

    @property
    def budget_number(self) -> int:
        return len(self._history.budgets(self.key)) - 1

    def last_field(self) -> tuple[int, ...]:
        fields = [budget.field for budget in self._history.budgets(self.key) if budget.field]
        return fields[-1] if fields else ()

    def new_trial(self, number: int, phase: Phase, task: str, params: Params, **fields: Any) -> Trial:
        """A trial of this search, whose setting has these params before its task changes any."""
        arm, repeat, own_task = self.key
        fields |= self._history.header.on_task(arm, params, task)
        return Trial(arm, repeat, number, phase, is_for_one_task=bool(own_task), budget=self.budget_number, **fields)

    def settings(self) -> list[int]:
        return list(self._settings.values())

    def setting_at(self, point: Params) -> int | None:
        return self._settings.get(_identity(point))

    def runs(self, phase: Phase) -> dict[int, list[Run]]:
        """The runs of a phase, by setting."""
        runs: dict[int, list[Run]] = {}
        for trial in self.trials:
            if trial.phase == phase and trial.setting is not None:
                runs.setdefault(trial.setting, []).extend(trial.finished_runs())
        return runs

    def rank(self, settings: Iterable[int], phase: Phase, estimates: Estimates | None = None) -> list[int]:
        """Best first. Those whose runs were all pruned come last, and those with no finite score are left out."""
        standings = self._standings(settings, phase, estimates)
        return sorted(standings, key=standings.__getitem__, reverse=True)

    def race_standings(self, settings: Iterable[int], estimates: Estimates) -> dict[int, float]:
        """What `rank` goes by in the race, as scores. They are stored, so that the report can show them."""
        standings = self._standings(settings, Phase.RACE, estimates)
        return {
            setting: float(self.scoring.merit(own.merit)) for setting, own in standings.items() if own.was_completed
        }

    def _standings(self, settings: Iterable[int], phase: Phase, estimates: Estimates | None) -> dict[int, Standing]:
        """The standing of each setting that has a finite score.

        In the search, the model's estimate counts as one more run. In the race, a setting's search runs can count
        against it but not for it. It was chosen for their luck, so good ones say little, while a bad one may be a
        rare mode that its few runs in the race have missed. So it is there with the estimate, which brings in the runs
        of the settings nearby.
        """
        scoring, comparable = self._comparable()
        own = {setting: list(map(comparable, runs)) for setting, runs in self.runs(phase).items()}
        searched = {setting: list(map(comparable, runs)) for setting, runs in self.runs(Phase.SEARCH).items()}
        scores = [run.score for run in map(comparable, runs_of(self.trials)) if run.score is not None]
        worst = min(map(scoring.merit, scores), default=0.0)
        spread = float(np.std(scores or [0])) or 1.0
        risks = self.risks()

        def standing(setting: int) -> Standing:
            runs = own.get(setting, [])
            estimate = (estimates or {}).get(setting)
            earlier = []
            if phase == Phase.RACE:
                earlier = [run for run in searched.get(setting, []) if run.state != "pruned"]
            merits = scoring.merits_for_search(runs, worst)
            with_earlier = scoring.merits_for_search(runs + earlier, worst)
            mean = min(fmean(sample) for sample in (merits, with_earlier) if sample)
            if estimate and len(self.tasks) > 1:  # its own runs miss some tasks, and the model knows about all
                mean = fmean([*merits, *[estimate.merit] * len(self.tasks)]) - estimate.shortfall
            elif estimate and phase == Phase.RACE:
                mean = min(mean, (mean + estimate.merit) / 2) - estimate.shortfall
            elif estimate:
                mean = fmean([*merits, estimate.merit]) - estimate.shortfall
            was_completed = any(run.state == "complete" for run in runs + earlier)
            lost = sum(run.is_lost for run in runs)
            return Standing(was_completed, mean - COST * spread * risks.get(setting, 0), -lost)

        def has_score(setting: int) -> bool:
            return any(run.score is not None for run in own.get(setting, []) + searched.get(setting, []))

        return {setting: standing(setting) for setting in settings if has_score(setting)}

    def _comparable(self) -> tuple[Scoring, Callable[[Run], Run]]:
        """The rules by which this search's runs are compared, and what to make of each run first."""
        if len(self.tasks) == 1:
            return self.scoring, lambda run: run
        normalised = normalised_runs(self._history.study, self.trials, self.tasks)
        return Scoring(), lambda run: normalised.get(id(run), run)

    def risks(self) -> dict[int, float]:
        """By setting, the share of runs that it loses by its own fault."""
        if not (self.scoring.counts_losses and any(run.is_lost for run in runs_of(self.trials))):
            return {}
        bad_seeds = self._bad_race_seeds()
        lost: dict[int, list[bool]] = {setting: [] for setting in self.settings()}
        for trial in self.trials:
            for replicate, run in trial.runs.items():
                if trial.phase != Phase.RACE or replicate not in bad_seeds:
                    lost[trial.setting or 0].append(run.is_lost)
        points = self.place([self.trials[setting] for setting in lost])
        runs = np.array([len(flags) for flags in lost.values()])
        losses = np.array([sum(flags) for flags in lost.values()])
        risks = Hazard(points, runs, losses).risk(points)
        return dict(zip(lost, risks.tolist(), strict=True))

    def _bad_race_seeds(self) -> set[int]:
        """The replicates on which every finalist was lost. They say nothing about any of them."""
        lost: dict[int, list[bool]] = defaultdict(list)
        for trial in self.trials:
            if trial.phase == Phase.RACE:
                for replicate, run in trial.runs.items():
                    lost[replicate].append(run.is_lost)
        return {replicate for replicate, flags in lost.items() if len(flags) > 2 and all(flags)}

    def scored(self, settings: Iterable[int], phase: Phase) -> list[int]:
        """Those of the settings that have a score in the phase."""
        runs = self.runs(phase)
        return [setting for setting in settings if any(run.score is not None for run in runs.get(setting, []))]

    def best(self, settings: Iterable[int], phase: Phase, estimates: Estimates | None = None) -> Winner | None:
        """The best of these settings, among those that have a score in the phase."""
        scored = self.scored(settings, phase)
        if not scored:
            return None
        best = self.rank(scored, phase, estimates)[0]
        score = self.scoring.mean(self.runs(phase)[best]) if len(self.tasks) == 1 else None
        return Winner(self.trials[best].setting_params, best, score, len(self.trials), self.key.task)


def _identity(point: Params) -> tuple:
    return tuple((name, label_of(point[name])) for name in sorted(point))  # an old study may have lists as choices
