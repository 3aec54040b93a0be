"""Where one search stands. Its stages read this, and make their trials with it."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from tuner.history import History
from tuner.records import Budget, Phase, Run, Trial, Winner, runs_of
from tuner.values import Params


class Stage(Protocol):
    """A part of a search. It begins when the one before it is over."""

    def is_over(self) -> bool:
        """Whether it will make no more trials. Runs of its last ones may still be out."""

    def next_trials(self) -> list[Trial]:
        """There are none while they would depend on runs that are still out."""

    def winner(self) -> Winner | None:
        """The best setting by this stage's runs, if it has any to go by."""


class SearchState:
    def __init__(self, history: History, arm: str, repeat: int) -> None:
        self.arm, self.repeat = arm, repeat
        self.trials = history.searches[arm, repeat]
        self.scoring = history.study.scoring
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
        return self._history.budgets(self.arm, self.repeat)[-1]

    @property
    def budget_number(self) -> int:
        return len(self._history.budgets(self.arm, self.repeat)) - 1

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

    def rank(self, settings: Iterable[int], phase: Phase) -> list[int]:
        """Those of `settings` that have a finite score in a phase, best first."""
        runs = self.runs(phase)
        return self.scoring.rank({setting: runs.get(setting, []) for setting in settings}, runs_of(self.trials))

    def best(self, settings: Iterable[int], phase: Phase) -> Winner | None:
        ranked = self.rank(settings, phase)
        if not ranked:
            return None
        best = ranked[0]
        stand_in = self.scoring.stand_in(run.score for run in runs_of(self.trials))
        returns = self.scoring.table(self.runs(phase)[best], stand_in)
        return Winner(self.trials[best].params, best, float(np.mean(returns)))


def _identity(point: Params) -> tuple:
    return tuple(sorted(point.items(), key=lambda item: item[0]))
