"""All that a study has done so far, and the few ways in which that can change.

Each change is noted in `History.unsaved`. Storage writes those, and decides nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, json_to_distribution
from pydantic import BaseModel, ConfigDict, Field

from tuner.records.handling import Handling, Trace
from tuner.records.plans import Budget, Look, SpentTests, Winner
from tuner.records.runs import Run, Trial, runs_of
from tuner.records.scoring import Scoring
from tuner.study_file.model import Arm, Study
from tuner.study_file.space import Choices, Range, Space, dimension_of, widest
from tuner.tools.files import file_name
from tuner.tools.values import Params

SearchKey = tuple[str, int]  # the arm and the repeat


class Header(BaseModel):
    """All that is stored about a study, apart from its trials."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    study: Study  # its paths are relative to the results folder
    method: int  # the version of the search and of the rules for verdicts
    trained_by: int = 3  # the stored format of the version that made its first runs
    handling: Handling = Handling()
    findings: list[str] = Field(default_factory=list)  # about the environment, in words
    recording: dict[str, list[Trace]] = Field(default_factory=dict)  # replayed before the study goes on
    versions: dict[str, str] = Field(default_factory=dict)  # of the libraries
    code: dict[str, str] = Field(default_factory=dict)  # a hash for each of the user's source files
    data: dict[str, str] = Field(default_factory=dict)  # and for each other file that its runs have read
    missed_changes: dict[str, list[str]] = Field(default_factory=dict)  # by removed arm: the files edited meanwhile
    hardware: str = ""
    spent_tests: list[SpentTests] = Field(default_factory=list)  # of the studies that this one was started from
    first_points: dict[str, list[Params]] = Field(default_factory=dict)  # by arm, from search.start_from
    anchors: dict[str, Params] = Field(default_factory=dict)  # by arm: the baseline's values of what it searches
    removed: dict[str, Arm] = Field(default_factory=dict)  # arms that the file no longer has. Their runs are kept
    warnings: list[str] = Field(default_factory=list)
    remarks: list[str] = Field(default_factory=list)  # warnings about the study file as it now is
    folders: dict[str, str] = Field(default_factory=dict)  # by arm, where its name would not do for its models
    budgets: list[Budget] = Field(default_factory=list)
    looks: list[Look] = Field(default_factory=list)
    finished: bool = False
    published: bool = False  # whether the report and the dashboard's notes show the finished study

    def folder_name(self, arm: str) -> str:
        return self.folders.get(arm) or file_name(arm)

    def model_folder(self, out: Path, arm: str, seed: int) -> Path:
        return out / "models" / self.folder_name(arm) / str(seed)


@dataclass(frozen=True)
class HeaderChanged:
    pass


@dataclass(frozen=True)
class TimePassed:
    pass


@dataclass(frozen=True)
class TrialAdded:
    trial: Trial


@dataclass(frozen=True)
class TrialChanged:
    trial: Trial


@dataclass(frozen=True)
class TrialClosed:
    trial: Trial
    runs: list[Run]  # those that its score is over


@dataclass(frozen=True)
class TrialReopened:
    trial: Trial


@dataclass(frozen=True)
class TrialWithdrawn:
    trial: Trial


@dataclass(frozen=True)
class RunAdded:
    trial: Trial
    replicate: int


@dataclass(frozen=True)
class RunWithdrawn:
    trial: Trial
    replicate: int


Change = (
    HeaderChanged
    | TimePassed
    | TrialAdded
    | TrialChanged
    | TrialClosed
    | TrialReopened
    | TrialWithdrawn
    | RunAdded
    | RunWithdrawn
)


class History:
    def __init__(self, header: Header, trials: Iterable[Trial] = (), seconds: float = 0.0) -> None:
        self.seconds = seconds  # that the study has run for, over all its starts
        self.tests: list[Trial] = []  # also those that are dropped, or of a removed arm
        self.unsaved: list[Change] = []
        self._searches: dict[SearchKey, list[Trial]] = defaultdict(list)  # those of removed arms too
        self._take(header)
        for trial in trials:
            self._list_of(trial).append(trial)

    @classmethod
    def begin(cls, header: Header) -> "History":
        history = cls(header)
        history.unsaved.append(HeaderChanged())
        return history

    @property
    def study(self) -> Study:
        return self.header.study

    @property
    def scoring(self) -> Scoring:
        return self.study.scoring

    def trials(self, arm: str | None = None) -> list[Trial]:
        """Of the searches, then of the tests. A removed arm's are left out, unless that arm is named."""
        arms = self.study.arms if arm is None else [arm]
        searches = self.searches if arm is None else self._searches
        lists = (*searches.values(), self.tests)
        return [trial for trials in lists for trial in trials if trial.arm in arms and not trial.dropped]

    def all_searches(self) -> Iterable[list[Trial]]:
        return self._searches.values()

    def all_trials(self) -> list[Trial]:
        """Also those that are dropped, or of a removed arm."""
        return [trial for trials in (*self.all_searches(), self.tests) for trial in trials]

    def as_changes(self, trials: Iterable[Trial]) -> Iterator[Change]:
        """Those that would store these trials anew."""
        for trial in trials:
            yield TrialAdded(trial)
            yield from (RunAdded(trial, replicate) for replicate in trial.runs)
            if trial.closed:
                yield self._closing(trial)

    def test_trials(self, arm: str | None = None) -> list[Trial]:
        arms = self.study.arms if arm is None else [arm]
        return [trial for trial in self.tests if trial.arm in arms and not trial.dropped]

    def runs(self, arm: str | None = None) -> list[Run]:
        return runs_of(self.trials(arm))

    def dimensions(self, arm: str) -> dict[str, Range | Choices]:
        """All that an arm searches. What `suggest` asks for is known from its trials, so this imports nothing."""
        asked: dict[str, BaseDistribution] = {}
        for name, text in dict.fromkeys(pair for trial in self.trials(arm) for pair in trial.distributions.items()):
            distribution = json_to_distribution(text)
            with suppress(ValueError):  # the function was edited during the study
                asked[name] = widest(asked.get(name, distribution), distribution)
        return Space(self.study.arms[arm].params).dimensions | {name: dimension_of(asked[name]) for name in asked}

    def budgets(self, arm: str, repeat: int) -> list[Budget]:
        return self._budgets[arm, repeat]

    def winners(self, arm: str) -> list[Winner | None]:
        """Those of the last look, by repeat. Empty if the arm was not in it."""
        return self.header.looks[-1].winners.get(arm, []) if self.header.looks else []

    def winner(self, arm: str, repeat: int) -> Winner | None:
        return next(iter(self.winners(arm)[repeat:]), None)

    def reported_replicates(self) -> set[int]:
        """Those of the last look, which the summary is about."""
        return {replicate for look in self.header.looks[-1:] for row in look.replicates for replicate in row}

    def reported_runs(self, arm: str) -> list[Run]:
        return [run for row in self.test_runs(arm) for run in row.values()]

    def test_runs(self, arm: str) -> list[dict[int, Run]]:
        """An arm's runs in the last look, by repeat and replicate."""
        runs = {replicate: run for trial in self.test_trials(arm) for replicate, run in trial.runs.items()}
        repeats = self.header.looks[-1].replicates if self.header.looks else []
        return [{replicate: runs[replicate] for replicate in row if replicate in runs} for row in repeats]

    # What follows are the changes.

    def change_header(self, **fields: Any) -> None:
        changed = self.header.model_copy(update=fields)
        if changed != self.header:
            self._take(changed)
            self.unsaved.append(HeaderChanged())

    def add_budgets(self, budgets: Iterable[Budget]) -> None:
        self.change_header(budgets=[*self.header.budgets, *budgets])

    def set_seconds(self, seconds: float) -> None:
        self.seconds = seconds
        self.unsaved.append(TimePassed())

    def add_trials(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._list_of(trial).append(trial)
            self.unsaved.append(TrialAdded(trial))

    def add_run(self, trial: Trial, replicate: int, run: Run) -> None:
        trial.runs[replicate] = run
        self.unsaved.append(RunAdded(trial, replicate))
        if trial.phase != "test" and trial.done:
            self._close(trial)

    def restate_scores(self) -> None:
        """Close the trials that have lost runs anew, after `failure_reward` has changed."""
        for trial in self.all_trials():
            if trial.closed and any(run.is_lost for run in self._closing(trial).runs):
                self._reopen(trial)
                self._close(trial)

    def close_finished_trials(self) -> None:
        """Formats 1 and 2 closed a search's trials in order, so an interrupted study may have left some open."""
        for trials in self.searches.values():
            for trial in trials:
                if trial.done:
                    self._close(trial)

    def restate_spaces(self, arm: str) -> None:
        """After its space has grown, since Optuna wants all trials of a study to have the same choices."""
        self.unsaved += map(TrialChanged, self.trials(arm))

    def set_variants(self, trial: Trial, replicate: int, variants: dict[str, list[float]]) -> None:
        trial.runs[replicate] = replace(trial.runs[replicate], variants=variants)
        self.unsaved.append(RunAdded(trial, replicate))

    def drop_arm(self, arm: str) -> None:
        """Forget an arm in which every run failed. Optuna numbers trials without gaps, so its tests are only marked."""
        for (name, _), trials in self._searches.items():
            if name == arm:
                self.withdraw_trials(list(trials))
        for trial in self.test_trials(arm):
            trial.dropped = True
            self.unsaved.append(TrialChanged(trial))
        self.change_header(budgets=[budget for budget in self.header.budgets if budget.arm != arm])

    def withdraw_run(self, trial: Trial, replicate: int) -> Run:
        self._reopen(trial)
        self.unsaved.append(RunWithdrawn(trial, replicate))
        return trial.runs.pop(replicate)

    def withdraw_trials(self, trials: Iterable[Trial]) -> None:
        """They must be the last of their search, or of the tests."""
        for trial in trials:
            del self._list_of(trial)[trial.number :]
            self.unsaved.append(TrialWithdrawn(trial))

    def finish(self) -> None:
        """Close the test trials. They stay open until now, so that the dashboard shows no half-finished test."""
        for trial in self.test_trials():
            self._close(trial)
        self.change_header(finished=True)

    def _take(self, header: Header) -> None:
        self.header = header
        self.searches = {key: self._searches[key] for key in header.study.searches()}
        self._budgets: dict[SearchKey, list[Budget]] = defaultdict(list)
        for budget in header.budgets:
            self._budgets[budget.arm, budget.repeat].append(budget)

    def _reopen(self, trial: Trial) -> None:
        trial.closed = False
        self.unsaved.append(TrialReopened(trial))

    def _close(self, trial: Trial) -> None:
        if not trial.closed:
            trial.closed = True
            self.unsaved.append(self._closing(trial))

    def _closing(self, trial: Trial) -> TrialClosed:
        runs = trial.finished_runs()
        if trial.phase == "test":
            reported = {} if trial.dropped else self.test_runs(trial.arm)[trial.repeat]
            if trial.replicates[0] in reported:  # one that adds seeds to an earlier one shows the score over them all
                runs = list(reported.values())
        return TrialClosed(trial, runs)

    def _list_of(self, trial: Trial) -> list[Trial]:
        return self.tests if trial.phase == "test" else self._searches[trial.arm, trial.repeat]
