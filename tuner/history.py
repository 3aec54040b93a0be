"""All that a study has done so far, and the few ways in which that can change.

Each change is noted in `History.unsaved`. Storage writes those, and decides nothing.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, json_to_distribution
from pydantic import BaseModel, ConfigDict, Field

from tuner.records.ablations import Ablation
from tuner.records.handling import Handling, Recording
from tuner.records.notices import Notice, added
from tuner.records.phases import Phase
from tuner.records.plans import Budget, Look, SpentTests, Winner
from tuner.records.runs import ALL_TASKS, ONLY_TASK, Run, SearchKey, Trial, runs_of
from tuner.records.scoring import Scoring
from tuner.study_file.merging import merge
from tuner.study_file.model import Arm, Study
from tuner.study_file.space import Choices, Range, Space, dimension_of, widest
from tuner.tools.files import file_name
from tuner.tools.values import Params

CANDIDATES = "candidates"  # the folder of the best models of the searches


class Header(BaseModel):
    """All that is stored about a study, apart from its trials."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    study: Study  # its paths are relative to the results folder
    method: int  # the version of the search and of the rules for verdicts
    trained_by: int = 3  # the stored format of the version that made its first runs
    handlings: dict[str, Handling] = Field(default_factory=lambda: {ONLY_TASK: Handling()})  # by task
    notices: list[Notice] = Field(default_factory=list)
    recordings: dict[str, Recording] = Field(default_factory=dict)  # by task. They are replayed before it goes on
    references: dict[str, list[float]] = Field(default_factory=dict)  # by task: the scores that it is normalised by
    versions: dict[str, str] = Field(default_factory=dict)  # of the libraries
    code: dict[str, str] = Field(default_factory=dict)  # a hash for each of the user's source files
    data: dict[str, str] = Field(default_factory=dict)  # and for each other file that its runs have read
    missed_changes: dict[str, list[str]] = Field(default_factory=dict)  # by removed arm: the files edited meanwhile
    hardware: str = ""
    spent_tests: list[SpentTests] = Field(default_factory=list)  # of the studies that this one was started from
    first_points: dict[str, list[Params]] = Field(default_factory=dict)  # by arm, from search.start_from
    anchors: dict[str, Params] = Field(default_factory=dict)  # by arm: the baseline's values of what it searches
    portfolios: dict[str, list[Params]] = Field(default_factory=dict)  # by arm. A point may lack some parameters
    removed: dict[str, Arm] = Field(default_factory=dict)  # arms that the file no longer has. Their runs are kept
    folders: dict[str, str] = Field(default_factory=dict)  # by arm, where its name would not do for its models
    handed_over: list[str] = Field(default_factory=list)  # the folders of all agents so far, which are never deleted
    budgets: list[Budget] = Field(default_factory=list)
    looks: list[Look] = Field(default_factory=list)
    ablations: dict[str, Ablation] = Field(default_factory=dict)  # by arm: its latest, maybe of an earlier winner
    finished: bool = False
    published: bool = False  # whether the report and the dashboard's notes show the finished study

    def resolved(self, arm: str, params: Params, task: str = ONLY_TASK) -> Params:
        """A setting's complete values on a task, with the policy that suits that."""
        own = (self.removed | self.study.arms)[arm]
        if task in own.tasks:
            params = merge(params, own.tasks[task].params)
        return own.definition.resolve(params, self.handlings[task].policy_of(arm))

    def on_task(self, arm: str, params: Params, task: str) -> dict[str, Any]:
        """The fields of a trial that trains a setting on a task. Without tasks, the setting may be resolved already."""
        shared = params if self.study.tasks else None
        return {"task": task, "params": self.resolved(arm, params, task), "shared": shared}

    def folder_name(self, arm: str) -> str:
        return self.folders.get(arm) or file_name(arm)

    def model_folder(self, out: Path, trial: Trial, seed: int) -> Path:
        """Where the model of a trial's run is, if it is kept."""
        if trial.phase.rules.tunes:
            return out / CANDIDATES / self._place_of_run(trial, seed)
        return out / "models" / self.folder_name(trial.arm) / str(seed)

    def run_folder(self, out: Path, trial: Trial, seed: int) -> Path:
        """What `{run_dir}` stands for."""
        return out.resolve() / "runs" / self._place_of_run(trial, seed)

    def _place_of_run(self, trial: Trial, seed: int) -> Path:
        """The settings of a race or of an ablation share their seeds, so their runs are named by their trials too."""
        name = f"test_seed{seed}"
        if trial.phase.rules.tunes:
            name = f"trial{trial.number}_seed{seed}"
        elif trial.phase == Phase.ABLATION:
            name = f"ablation{trial.number}_seed{seed}"
        return Path(self.folder_name(trial.arm), name)


@dataclass
class Unsaved:
    """What has changed since the history was last saved. Storage writes each of these as it is now."""

    header: bool = False
    seconds: bool = False
    trials: dict[int, Trial] = field(default_factory=dict)  # by `id`, in the order of their first change
    runs: list[tuple[Trial, int]] = field(default_factory=list)  # with their replicates. They may have been withdrawn
    withdrawn: list[Trial] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.header or self.seconds or self.trials or self.runs or self.withdrawn)

    def note(self, trial: Trial) -> None:
        self.trials[id(trial)] = trial


class History:
    def __init__(self, header: Header, trials: Iterable[Trial] = (), seconds: float = 0.0) -> None:
        self.seconds = seconds  # that the study has run for, over all its starts
        self.unsaved = Unsaved()
        self._after_searches: dict[Phase, list[Trial]] = defaultdict(list)
        self.tests = self._after_searches[Phase.TEST]  # also those that are dropped, or of a removed arm
        self._searches: dict[SearchKey, list[Trial]] = defaultdict(list)  # those of removed arms too
        self._take(header)
        for trial in trials:
            self._list_of(trial).append(trial)

    @classmethod
    def begin(cls, header: Header) -> "History":
        history = cls(header)
        history.unsaved.header = True
        return history

    @property
    def study(self) -> Study:
        return self.header.study

    @property
    def scoring(self) -> Scoring:
        return self.study.scoring

    def trials(self, arm: str | None = None) -> list[Trial]:
        """The trials of the searches, then of the tests. A removed arm's are left out, unless that arm is named."""
        arms = self.study.arms if arm is None else [arm]
        searches = self.searches if arm is None else self._searches
        lists = (*searches.values(), self.tests)
        return [trial for trials in lists for trial in trials if trial.arm in arms and not trial.dropped]

    def search(self, arm: str, repeat: int = 0, task: str = ALL_TASKS) -> list[Trial]:
        """The trials of one search, with its race."""
        return self._searches[SearchKey(arm, repeat, task)]

    def all_trials(self) -> list[Trial]:
        """The trials of every phase, also those that are dropped, or of a removed arm."""
        lists = (*self._searches.values(), *self._after_searches.values())
        return [trial for trials in lists for trial in trials]

    def trials_of(self, phase: Phase) -> list[Trial]:
        """The trials of a phase that is no part of a search."""
        return self._after_searches[phase]

    def early_trials(self, arm: str) -> list[Trial]:
        return [trial for trial in self.trials_of(Phase.EARLY) if trial.arm == arm]

    def origin_of(self, trial: Trial) -> tuple[Trial, Run]:
        """The trial and the run that trained the model which a trial scores."""
        assert trial.origin
        phase, number, replicate = trial.origin
        trials = self._searches[trial.search_key] if phase.rules.tunes else self.tests
        return trials[number], trials[number].runs[replicate]

    def scored_runs(self, trial: Trial) -> list[Run]:
        """The runs that a trial's score is over. One that adds test seeds to an earlier one is scored over them all."""
        if trial.phase == Phase.TEST and not trial.dropped and self.header.looks:
            reported = self.test_runs(trial.arm, trial.task)[trial.repeat]
            if trial.replicates[0] in reported:
                return [run for replicate, run in reported.items() if replicate <= trial.replicates[-1]]
        return trial.finished_runs()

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

    def budgets(self, key: SearchKey) -> list[Budget]:
        return self._budgets[key]

    def winners(self, arm: str) -> list[Winner | None]:
        """An arm's winners in the last look, by repeat. Empty if the arm was not in it."""
        return self.header.looks[-1].winners.get(arm, []) if self.header.looks else []

    def winner(self, arm: str, repeat: int) -> Winner | None:
        winners = self.winners(arm)
        return winners[repeat] if repeat < len(winners) else None

    def reported_replicates(self) -> set[int]:
        """The replicates of the last look, which the summary is about."""
        return {replicate for look in self.header.looks[-1:] for row in look.replicates for replicate in row}

    def reported_runs(self, arm: str) -> list[Run]:
        """An arm's runs in the last look, on all tasks."""
        reported = self.reported_replicates()
        runs = [(replicate, run) for trial in self.test_trials(arm) for replicate, run in trial.runs.items()]
        return [run for replicate, run in sorted(runs, key=lambda pair: pair[0]) if replicate in reported]

    def test_runs(self, arm: str, task: str | None = None) -> list[dict[int, Run]]:
        """An arm's runs in the last look, by repeat and replicate. A history of several tasks needs the task."""
        trials = [trial for trial in self.test_trials(arm) if task in (None, trial.task)]
        runs = {replicate: run for trial in trials for replicate, run in trial.runs.items()}
        repeats = self.header.looks[-1].replicates if self.header.looks else []
        return [{replicate: runs[replicate] for replicate in row if replicate in runs} for row in repeats]

    # What follows are the changes.

    def change_header(self, **fields: Any) -> None:
        changed = self.header.model_copy(update=fields)
        if changed != self.header:
            self._take(changed)
            self.unsaved.header = True

    def add_budgets(self, budgets: Iterable[Budget]) -> None:
        self.change_header(budgets=[*self.header.budgets, *budgets])

    def set_seconds(self, seconds: float) -> None:
        self.seconds = seconds
        self.unsaved.seconds = True

    def add_trials(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._list_of(trial).append(trial)
            self.unsaved.note(trial)

    def add_run(self, trial: Trial, replicate: int, run: Run) -> None:
        trial.runs[replicate] = run
        self.unsaved.runs.append((trial, replicate))
        if trial.phase.rules.tunes and trial.done:
            self._close(trial)

    def add_notices(self, notices: Iterable[Notice]) -> None:
        self.change_header(notices=added(self.header.notices, notices))

    def drop_notices(self, code: str) -> None:
        self.change_header(notices=[notice for notice in self.header.notices if notice.code != code])

    def restate_trials(self) -> None:
        """Have all trials shown anew, after a change to what a lost run scores or to a search's space."""
        for trial in self.all_trials():
            self.unsaved.note(trial)

    def close_finished_trials(self) -> None:
        """Formats 1 and 2 closed a search's trials in order, so an interrupted study may have left some open."""
        for trials in self.searches.values():
            for trial in trials:
                if trial.done:
                    self._close(trial)

    def set_variants(self, trial: Trial, replicate: int, variants: dict[str, list[float]]) -> None:
        trial.runs[replicate] = replace(trial.runs[replicate], variants=variants)
        self.unsaved.runs.append((trial, replicate))

    def drop_arm(self, arm: str) -> None:
        """Forget an arm in which every run failed. Optuna numbers trials without gaps, so its tests are only marked."""
        for key, trials in self._searches.items():
            if key.arm == arm:
                self.withdraw_trials(list(trials))
        for trial in self.test_trials(arm):
            trial.dropped = True
            self.unsaved.note(trial)
        self.change_header(budgets=[budget for budget in self.header.budgets if budget.arm != arm])

    def withdraw_run(self, trial: Trial, replicate: int) -> Run:
        trial.closed = False
        self.unsaved.note(trial)
        self.unsaved.runs.append((trial, replicate))
        return trial.runs.pop(replicate)

    def withdraw_trials(self, trials: Iterable[Trial]) -> None:
        """They must be the last of their search, or of the tests."""
        for trial in trials:
            del self._list_of(trial)[trial.number :]
            self.unsaved.trials.pop(id(trial), None)
            self.unsaved.runs = [pair for pair in self.unsaved.runs if pair[0] is not trial]
            self.unsaved.withdrawn.append(trial)

    def forget_phase(self, phase: Phase) -> None:
        """Withdraw all trials of a phase that is no part of a search."""
        self.withdraw_trials(list(self.trials_of(phase)))

    def finish(self) -> None:
        """Close the test trials. They stay open until now, so that the dashboard shows no half-finished test."""
        for trial in self.all_trials():
            if trial.done and not trial.dropped:
                self._close(trial)
        self.change_header(finished=True)

    def _take(self, header: Header) -> None:
        self.header = header
        self.searches = {key: self._searches[key] for key in header.study.searches()}
        self._budgets: dict[SearchKey, list[Budget]] = defaultdict(list)
        for budget in header.budgets:
            self._budgets[budget.search_key].append(budget)

    def _close(self, trial: Trial) -> None:
        if not trial.closed:
            trial.closed = True
            self.unsaved.note(trial)

    def _list_of(self, trial: Trial) -> list[Trial]:
        if trial.phase.rules.tunes:
            return self._searches[trial.search_key]
        return self._after_searches[trial.phase]
