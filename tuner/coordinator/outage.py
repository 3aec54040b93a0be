"""Telling a simulator that is down from settings that are bad.

A failure counts only if the simulator is shown to work at the time, by a run that starts later and succeeds. If there
is none, a run that once succeeded is repeated, and if that fails too, the study stops with nothing held against it.
"""

from tuner.errors import StudyError
from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial

SUSPECTS = 6  # failures that may wait for such a run, before one is repeated. With no success yet, the study stops
PROBES = 5  # attempts of the repeated run, since a flaky machine may lose some


class Witnesses:
    """The runs that have succeeded."""

    def __init__(self, history: History) -> None:
        self._latest: dict[str, tuple[Trial, int]] = {}  # by arm, with the most recent last
        self._tickets: dict[str, int] = {}  # by arm: when the latest-started of them began
        self._failed: set[tuple[str, int, int]] = set()  # while none has
        for trial in history.trials():
            for replicate, run in trial.runs.items():
                if run.state != "failed":
                    self.note(trial, replicate, 0)

    def __bool__(self) -> bool:
        return bool(self._latest)

    def note(self, trial: Trial, replicate: int, ticket: int) -> None:
        self._latest.pop(trial.arm, None)
        self._latest[trial.arm] = trial, replicate
        self._tickets[trial.arm] = max(ticket, self._tickets.get(trial.arm, 0))

    def has_one_after(self, ticket: int, arm: str) -> bool:
        """Arms may need different things, so an arm that has ever worked is its own witness."""
        return self._tickets.get(arm, max(self._tickets.values(), default=0)) > ticket

    def to_repeat(self, arm: str) -> tuple[Trial, int]:
        return self._latest.get(arm) or next(reversed(self._latest.values()))

    def stop_if_nothing_works(self, trial: Trial, replicate: int, run: Run, busy_arms: set[str]) -> None:
        """For a failure before any success. The seeds of one proposal count once, and each arm gets its chance."""
        self._failed.add((trial.arm, trial.number, trial.repeat if trial.phase == Phase.SEARCH else -1 - replicate))
        if len(self._failed) >= SUSPECTS and busy_arms <= {arm for arm, *_ in self._failed}:
            raise StudyError(f"stopped early, because its first {len(self._failed)} runs all failed:\n{run.details}")


def outage(details: str) -> StudyError:
    return StudyError(
        "stopped early, because runs fail that worked before. None of those failures is stored, so once the cause "
        f"is mended, the same command goes on as if nothing had happened:\n{details}"
    )
