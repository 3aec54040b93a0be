"""Handing jobs to an executor, and retrying those that fail."""

import logging
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, zip_longest
from statistics import median
from typing import Any, NamedTuple

from tuner.coordinator.costs import OVERHEAD
from tuner.errors import StudyError
from tuner.executors import Executor
from tuner.executors.worker import Failure
from tuner.jobs import Check, CheckReport, Job, Outcome, check_task, job_task, make_job
from tuner.records import Handling, Run, Trial
from tuner.study_file.model import Study
from tuner.workplace import Workplace

_log = logging.getLogger("tuner")


def run_check(executor: Executor, check: Check, workplace: Workplace) -> CheckReport:
    """The check runs on a worker and is retried like a run, because it too calls the user's simulator."""
    limits = check.study.limits
    seconds = limits.seconds_per_run + 30 if limits.seconds_per_run and not check.timed else None

    def attempt(check: Check) -> Any:
        executor.submit("check", check_task(check, workplace), seconds)
        result = executor.wait()[1]
        if isinstance(result, Failure) and result.bad_input:
            raise result.bad_input
        return result

    for _ in range(limits.retries + 1):
        if not isinstance(result := attempt(check), Failure):
            return result
    # Some simulators kill a process that opens them twice.
    if not result.traceback and not isinstance(careful := attempt(replace(check, crashed=True)), Failure):
        return careful
    raise StudyError(f"the environment failed when it was checked:\n{result}")


class _Attempt(NamedTuple):
    trial: Trial
    replicate: int
    job: Job
    number: int = 1
    seconds: float = 0.0  # that the earlier attempts took


class Runner:
    def __init__(self, executor: Executor, study: Study, handling: Handling, workplace: Workplace) -> None:
        """`study` has paths that hold from here."""
        self._executor, self._study, self._handling, self._workplace = executor, study, handling, workplace
        self._waiting: deque[tuple[Trial, int, Job | None]] = deque()
        self._out: dict[int, _Attempt] = {}  # by ticket
        self._received: deque[tuple[int, Any]] = deque()
        self._tickets = 0
        self._between: deque[float] = deque(maxlen=50)  # the seconds from an outcome until the next is asked for
        self._answered: float | None = None

    def __bool__(self) -> bool:
        """Whether any run is still to come."""
        return bool(self._waiting or self._out)

    def workers(self) -> int:
        return 1 if self._handling.alone else max(self._executor.slots, 1)

    @property
    def overhead(self) -> float:
        """The seconds that the coordinator spends on each run."""
        return median(self._between) if self._between else OVERHEAD

    def add(self, trials: Iterable[Trial]) -> None:
        """Queue the runs that these trials lack. The trials take turns, so each shows early how it does."""
        lacking = [[(trial, each, None) for each in trial.replicates if each not in trial.runs] for trial in trials]
        self._waiting += filter(None, chain.from_iterable(zip_longest(*filter(None, lacking))))
        self._fill()

    def add_job(self, trial: Trial, replicate: int, job: Job) -> None:
        self._waiting.append((trial, replicate, job))
        self._fill()

    def next(self, patience: float | None) -> tuple[Trial, int, Outcome] | None:
        """Wait for a run to finish, or to fail for the last time. None if there is none within `patience` seconds."""
        if self._answered:
            self._between.append(time.monotonic() - self._answered)
            self._answered = None
        received = self._received.popleft() if self._received else self._executor.receive(patience)
        if received is None:
            self._fill()  # workers may have joined
            return None
        ticket, result = received
        trial, replicate, job, attempt, seconds = self._out.pop(ticket)
        if isinstance(result, Failure):
            if result.bad_input and job.family == "objective":
                raise result.bad_input
            seconds += result.seconds
            if attempt <= self._study.limits.retries:
                _log.info("Retrying a run of %s on the same seeds: %s", trial.arm, result.cause)
                self._submit(_Attempt(trial, replicate, job, attempt + 1, seconds))
                return None
            cause = f"{result.cause}\n{result.traceback}".strip()
            result = Outcome(Run(job.seed, job.episode_seeds, "failed", seconds=seconds, cause=cause))
        self._fill()
        self._answered = time.monotonic()
        return trial, replicate, replace(result, run=replace(result.run, attempts=attempt))

    def arms(self) -> set[str]:
        """Those with runs still to come."""
        return {trial.arm for trial, *_ in self._waiting} | {each.trial.arm for each in self._out.values()}

    def still_works(self, trial: Trial, replicate: int) -> bool:
        """Repeat a run that once worked. What else ends meanwhile is kept for `next`."""
        while self._handling.alone and len(self._received) < len(self._out):
            self._received.append(self._executor.wait())
        self._send("canary", self.job(trial, replicate))
        while (received := self._executor.wait())[0] != "canary":
            self._received.append(received)
        return not isinstance(received[1], Failure)

    def job(self, trial: Trial, replicate: int) -> Job:
        job = make_job(
            self._study, self._handling, trial.arm, trial.params, trial.phase, replicate, trial.repeat, trial.setting
        )
        return replace(job, thresholds=trial.thresholds)

    def _fill(self) -> None:
        # Twice the workers, so that none waits while the coordinator stores and decides.
        while self._waiting and len(self._out) < (1 if self._handling.alone else 2 * self.workers()):
            trial, replicate, job = self._waiting.popleft()
            self._submit(_Attempt(trial, replicate, job or self.job(trial, replicate)))

    def _submit(self, attempt: _Attempt) -> None:
        self._tickets += 1
        self._out[self._tickets] = attempt
        self._send(self._tickets, attempt.job)

    def _send(self, key: int | str, job: Job) -> None:
        self._executor.submit(key, job_task(job, self._workplace), self._study.limits.seconds_per_run)
