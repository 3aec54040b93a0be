"""Telling a study whose simulator is down from one that has some bad settings."""

import re
from collections.abc import Iterable

from tuner.coordinator.runner import Runner
from tuner.records import Trial

STOP_AFTER = 6  # failures in a row with one cause; twice that once something has worked


class Breaker:
    def __init__(self, runner: Runner, trials: Iterable[Trial]) -> None:
        self._runner, self._cause = runner, ""
        self._worked = {t.arm: (t, k) for t in trials for k, run in t.runs.items() if run.state != "failed"}
        self.streak: list[tuple[Trial, int]] = []  # the latest runs, if all of them failed alike

    def trips(self, trial: Trial, replicate: int) -> bool:
        """Take in a finished run, and say whether the study should stop."""
        run = trial.runs[replicate]
        cause = re.sub(r"[\d.]+", "#", str(run.cause).splitlines()[0])  # a message may hold the seed or a value
        if run.state != "failed" or cause != self._cause:
            self._cause, self.streak = cause, []
        if run.state != "failed":
            self._worked[trial.arm] = trial, replicate
            return False
        self.streak.append((trial, replicate))
        # The seeds of one bad proposal count once.
        proposals = {(each.arm, each.repeat, each.number) for each, _ in self.streak if each.phase == "search"}
        count = len(proposals) + sum(each.phase != "search" for each, _ in self.streak)
        if not self._worked:  # one broken arm must not stop the others
            return count >= STOP_AFTER and self._runner.arms() <= {each.arm for each, _ in self.streak}
        if count < 2 * STOP_AFTER or trial.arm not in self._worked:
            return False
        if self._runner.still_works(*self._worked[trial.arm]):  # so it is these settings that fail
            self.streak = []
        return bool(self.streak)

    def still_down(self) -> bool:
        """Whether the last runs of a study failed in an outage, though too few to trip."""
        if not (self.streak and self._worked):
            return False
        arm = self.streak[-1][0].arm
        return not self._runner.still_works(*self._worked.get(arm, next(iter(self._worked.values()))))
