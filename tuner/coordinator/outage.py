"""Telling a study whose simulator is down from one that has some bad settings."""

import re

from tuner.coordinator.runner import Runner
from tuner.history import History
from tuner.records import Trial

STOP_AFTER = 6  # failures in a row with one cause; twice that once something has worked


class OutageWatch:
    def __init__(self, runner: Runner, history: History) -> None:
        self._runner = runner
        self.streak: list[tuple[Trial, int]] = []  # the latest runs, if all of them failed alike
        self._cause = ""
        self._worked: dict[str, tuple[Trial, int]] = {}  # by arm: the latest run that did not fail
        for trial in history.trials():
            for replicate, run in trial.runs.items():
                if run.state != "failed":
                    self._worked[trial.arm] = trial, replicate

    def note(self, trial: Trial, replicate: int) -> None:
        """Take in a finished run."""
        run = trial.runs[replicate]
        if run.state != "failed":
            self._worked[trial.arm] = trial, replicate
            self.streak = []
            return
        cause = re.sub(r"[\d.]+", "#", run.short_cause)  # a message may hold the seed or a value
        if cause != self._cause:
            self._cause, self.streak = cause, []
        self.streak.append((trial, replicate))

    def is_down(self) -> bool:
        """Whether the streak is long enough, and general enough, to stop the study."""
        if not self._worked:
            every_arm_fails = self._runner.arms() <= {trial.arm for trial, _ in self.streak}
            return self._failures() >= STOP_AFTER and every_arm_fails  # one broken arm must not stop the others
        if self._failures() < 2 * STOP_AFTER:
            return False
        arm = self.streak[-1][0].arm
        if arm not in self._worked:
            return False
        if self._runner.still_works(*self._worked[arm]):  # so it is these settings that fail
            self.streak = []
            return False
        return True

    def ended_down(self) -> bool:
        """Whether the last runs of a study failed in an outage, though there were too few for `is_down`."""
        if not (self.streak and self._worked):
            return False
        arm = self.streak[-1][0].arm
        return not self._runner.still_works(*self._worked.get(arm, next(iter(self._worked.values()))))

    def _failures(self) -> int:
        """The length of the streak. The seeds of one bad proposal count once."""
        proposals = {(trial.arm, trial.repeat, trial.number) for trial, _ in self.streak if trial.phase == "search"}
        return len(proposals) + sum(trial.phase != "search" for trial, _ in self.streak)
