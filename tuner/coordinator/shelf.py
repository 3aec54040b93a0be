"""The models that a study keeps of its searches and races: the few best of each arm, as candidates for its agent."""

import math
import shutil
from pathlib import Path

from tuner.history import CANDIDATES, History
from tuner.records.runs import Trial
from tuner.search.agents import Candidate, ranked_runs, standing
from tuner.tools.files import MODEL

KEPT = 4  # for each arm and task


class Shelf:
    """A worker saves a model only if it beats the worst one here, since saving can cost as much as a quick run."""

    def __init__(self, history: History, out: Path) -> None:
        self._history = history
        self._out = out
        self._kept: dict[tuple[str, str], list[Candidate]] = {}  # by arm and task, best first
        searched = [trial for trial in history.all_trials() if trial.phase.rules.tunes]
        for candidate in filter(self.has_model, ranked_runs(history, searched)):
            self._row(candidate.trial).append(candidate)
        for row in self._kept.values():
            del row[KEPT:]

    def folder_of(self, candidate: Candidate) -> Path:
        return self._history.header.model_folder(self._out, candidate.trial, candidate.run.seed)

    def has_model(self, candidate: Candidate) -> bool:
        return (self.folder_of(candidate) / MODEL).is_file()

    def holds(self, candidate: Candidate) -> bool:
        """Whether a run's model is on the disk, and for a run of a search, among the best of its arm."""
        is_kept = any(kept.key == candidate.key for kept in self._row(candidate.trial))
        return (is_kept or not candidate.trial.phase.rules.tunes) and self.has_model(candidate)

    def least_merit(self, trial: Trial, replicate: int) -> float:
        """What a run that is about to start must score to get a place."""
        row = self._row(trial)
        if len(row) < KEPT:
            return -math.inf
        negated_merit, *order = standing(self._history, row[-1])
        wins_a_tie = [trial.number, trial.repeat, replicate] < order
        return -negated_merit if wins_a_tie else math.nextafter(-negated_merit, math.inf)

    def add(self, candidate: Candidate) -> None:
        """Take in a run whose model has been written, and delete the one that then has no place."""
        row = self._row(candidate.trial)
        if candidate.run.state != "complete":
            self._delete(self.folder_of(candidate))
            return
        row.append(candidate)
        row.sort(key=lambda kept: standing(self._history, kept))
        if len(row) > KEPT:
            self._delete(self.folder_of(row.pop()))

    def tidy(self) -> None:
        """Delete the models that an interruption has left behind."""
        wanted = {self.folder_of(candidate) for row in self._kept.values() for candidate in row}
        for model in (self._out / CANDIDATES).glob(f"**/trial*_seed*/{MODEL}"):
            if model.parent not in wanted:
                self._delete(model.parent)

    def _row(self, trial: Trial) -> list[Candidate]:
        return self._kept.setdefault((trial.arm, trial.task), [])

    def _delete(self, folder: Path) -> None:
        if folder.relative_to(self._out).as_posix() not in self._history.header.handed_over:
            shutil.rmtree(folder, ignore_errors=True)
