"""What every stage of a study works with: its history, its workers, and the ways to save and to show it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tuner.coordinator.clock import Clock, Stopwatch
from tuner.coordinator.runner import Runner
from tuner.history import History, Unsaved
from tuner.jobs import Outcome
from tuner.records.live import Status
from tuner.records.runs import Trial, runs_of
from tuner.search.agents import Candidate
from tuner.tools.files import write_model
from tuner.tools.signals import uninterrupted

HEARTBEAT = 2.5  # seconds between signs of life, while runs take longer


def _forget_changes(history: History) -> None:
    history.unsaved = Unsaved()


@dataclass
class Course:
    history: History
    runner: Runner
    folder: Path
    store: Callable[[History], None] = _forget_changes
    show: Callable[[Status], None] = lambda status: None
    stopwatch: Stopwatch | None = None
    clock: Clock | None = None  # without one, the searches have their budgets already

    def __post_init__(self) -> None:
        self._stopwatch = self.stopwatch or Stopwatch(self.history.seconds, time.monotonic())
        self.tuning_runs = sum(len(runs_of(trials)) for trials in self.history.searches.values())

    def begin(self, trials: list[Trial]) -> None:
        """Store new trials, and queue their runs."""
        self.history.add_trials(trials)
        self.save()
        self.runner.add(trials)

    def next_outcome(self, status: Callable[[], Status]) -> tuple[Trial, int, Outcome]:
        """Wait for a run to end. `status` says how the study stands meanwhile."""
        self.show(status())
        while True:
            ended = self.runner.next(HEARTBEAT, meanwhile=lambda: self.show(status()))
            if ended:
                return ended
            self.save()
            self.show(status())

    def keep_next_run(self, status: Callable[[], Status]) -> Trial:
        """Wait for a run to end, and store it. Gives its trial."""
        trial, replicate, outcome = self.next_outcome(status)
        history = self.history
        with uninterrupted():
            # First, so that a stored run always has its model.
            write_model(history.header.model_folder(self.folder, trial, outcome.run.seed), outcome.files)
            history.add_run(trial, replicate, outcome.run)
        self.tuning_runs += trial.phase.rules.tunes
        if data := self.runner.new_data(outcome, history.header.data):
            history.change_header(data=history.header.data | data)
        self.save()
        if outcome.files and trial.phase.rules.tunes:
            self.runner.shelf.add(Candidate(trial, replicate))
        return trial

    def test_status(self, stage: str = "test") -> Status:
        tests = self.history.test_trials()
        done = sum(len(trial.runs) for trial in tests)
        total = sum(len(trial.replicates) for trial in tests)
        seconds = self.runner.seconds_for(total - done) if stage == "test" else None
        return Status(stage, self.tuning_runs, self.tuning_runs, done, total, seconds, self.runner.running())

    def save(self, least_seconds: float = 0.5) -> None:
        """The study's time is saved too, once it has grown by that much."""
        seconds = self._stopwatch.seconds()
        if seconds > self.history.seconds + least_seconds:
            self.history.set_seconds(seconds)
        self.store(self.history)
