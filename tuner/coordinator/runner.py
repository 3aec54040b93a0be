"""Handing jobs to an executor, and retrying those that fail."""

import logging
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any, NamedTuple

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
        result = executor.receive()[1]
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


class Runner:
    def __init__(self, executor: Executor, study: Study, handling: Handling, workplace: Workplace) -> None:
        self._executor, self._study, self._handling, self._workplace = executor, study, handling, workplace
        self._waiting: deque[tuple[Trial, int]] = deque()
        self._out: dict[int, _Attempt] = {}  # by ticket
        self._received: deque[tuple[int, Any]] = deque()
        self._tickets = 0

    def __bool__(self) -> bool:
        """Whether any run is still to come."""
        return bool(self._waiting or self._out)

    def add(self, trials: Iterable[Trial]) -> None:
        """Queue the runs that these trials lack. The trials take turns, so each shows early how it does."""
        lacking = [[(trial, each) for each in trial.replicates if each not in trial.runs] for trial in trials]
        self._waiting += filter(None, chain.from_iterable(zip_longest(*lacking)))
        self._fill()

    def next(self) -> tuple[Trial, int, Outcome]:
        """Wait for a run to finish, or to fail for the last time."""
        limits = self._study.limits
        while True:
            ticket, result = self._received.popleft() if self._received else self._executor.receive()
            trial, replicate, job, attempt = self._out.pop(ticket)
            if isinstance(result, Failure) and attempt <= limits.retries:
                _log.info("Retrying a run of %s on the same seeds: %s", trial.arm, result.cause)
                self._submit(_Attempt(trial, replicate, job, attempt + 1))
                continue
            self._fill()
            if isinstance(result, Failure):
                cause = f"{result.cause}\n{result.traceback}".strip()
                result = Outcome(Run(job.seed, job.episode_seeds, "failed", cause=cause))
            return trial, replicate, replace(result, run=replace(result.run, attempts=attempt))

    def _fill(self) -> None:
        # Twice the slots, so that no worker waits while the coordinator stores and decides.
        while self._waiting and len(self._out) < (1 if self._handling.alone else 2 * max(self._executor.slots, 1)):
            trial, replicate = self._waiting.popleft()
            self._submit(_Attempt(trial, replicate, self._job(trial, replicate)))

    def _submit(self, attempt: _Attempt) -> None:
        self._tickets += 1
        self._out[self._tickets] = attempt
        self._send(self._tickets, attempt.job)

    def _send(self, key: int | str, job: Job) -> None:
        self._executor.submit(key, job_task(job, self._workplace), self._study.limits.seconds_per_run)

    def arms(self) -> set[str]:
        """Those with runs still to come."""
        return {trial.arm for trial, _ in self._waiting} | {each.trial.arm for each in self._out.values()}

    def still_works(self, trial: Trial, replicate: int) -> bool:
        """Repeat a run that once worked. What else ends meanwhile is kept for `next`."""
        while self._handling.alone and len(self._received) < len(self._out):
            self._received.append(self._executor.receive())
        self._send("canary", self._job(trial, replicate))
        while (received := self._executor.receive())[0] != "canary":
            self._received.append(received)
        return not isinstance(received[1], Failure)

    def _job(self, trial: Trial, replicate: int) -> Job:
        job = make_job(
            self._study, self._handling, trial.arm, trial.params, trial.phase, replicate, trial.repeat, trial.setting
        )
        return replace(job, thresholds=trial.thresholds)
