"""Telling a simulator that is down from settings that are bad.

A failure counts only if the simulator is shown to work at the time, by a *witness*: a run that
starts later and succeeds. If there is none, a run that once succeeded is repeated as a *probe*. If
that fails too, the study stops with nothing held against it.
"""

from tuner.errors import StudyError
from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial

# The failures that may wait for a witness before a probe is sent. With no success yet, the study stops.
SUSPECTS = 6
PROBES = 5  # the attempts of a probe, since a flaky machine may lose some

_Kind = tuple[str, str]  # an arm and a task, since each may need other things


class Witnesses:
    """The runs that have succeeded. It is false while there are none.

    Attempts are numbered in the order in which they start. That number is their *ticket*.
    """

    def __init__(self, history: History) -> None:
        # The trial and replicate of each kind's latest success, with the most recent kind last.
        self._latest: dict[_Kind, tuple[Trial, int]] = {}
        self._tickets: dict[_Kind, int] = {}  # the highest among each kind's successes
        self._early_failures: set[tuple[str, int, int]] = set()  # those before any success
        for trial in history.trials():
            for replicate, run in trial.runs.items():
                if run.state != "failed":
                    self.note(trial, replicate, ticket=0)

    def __bool__(self) -> bool:
        return bool(self._latest)

    def note(self, trial: Trial, replicate: int, ticket: int) -> None:
        """Remember that a run has succeeded."""
        kind = (trial.arm, trial.task)
        self._latest.pop(kind, None)  # so that it moves to the end
        self._latest[kind] = (trial, replicate)
        self._tickets[kind] = max(ticket, self._tickets.get(kind, 0))

    def has_one_after(self, ticket: int, failed: Trial) -> bool:
        """Whether a run that started after this ticket has succeeded.

        If the failed trial's kind of run has ever worked, only runs of that kind count.
        """
        of_any_kind = max(self._tickets.values(), default=0)
        return self._tickets.get((failed.arm, failed.task), of_any_kind) > ticket

    def to_repeat(self, failed: Trial) -> tuple[Trial, int]:
        """Return the trial and replicate for a probe: the latest success of that kind, or else of any."""
        return self._latest.get((failed.arm, failed.task)) or next(reversed(self._latest.values()))

    def stop_if_nothing_works(self, trial: Trial, replicate: int, run: Run, busy_arms: set[str]) -> None:
        """Count a failure that came before any success, and stop the study if there are too many.

        The seeds of one proposal count once, and each arm gets its chance.
        """
        if trial.phase == Phase.SEARCH:
            self._early_failures.add((trial.arm, trial.number, trial.repeat))
        else:
            # The replicate is made negative, so that it cannot be taken for a repeat.
            self._early_failures.add((trial.arm, trial.number, -1 - replicate))
        count = len(self._early_failures)
        failed_arms = {arm for arm, _, _ in self._early_failures}
        if count >= SUSPECTS and busy_arms <= failed_arms:
            raise StudyError(f"stopped early, because its first {count} runs all failed:\n{run.details}")


def outage(details: str) -> StudyError:
    """Make the error that stops a study whose probe has failed."""
    return StudyError(
        "stopped early, because runs fail that worked before. None of those failures is stored, "
        "so once the cause is mended, the same command goes on as if nothing had happened:\n"
        f"{details}"
    )
