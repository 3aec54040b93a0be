"""Handing jobs to an executor, and retrying those that fail."""

import logging
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from pathlib import Path
from statistics import fmean, median
from typing import Any

from tuner.coordinator.outage import PROBES, SUSPECTS, Witnesses, outage
from tuner.coordinator.planning import OVERHEAD, wall_seconds, work_left
from tuner.coordinator.shelf import Shelf
from tuner.coordinator.sources import data_hashes, data_name
from tuner.errors import StudyError
from tuner.executors import Executor
from tuner.executors.progress import Report
from tuner.executors.wire import Failure
from tuner.history import History
from tuner.jobs import Job, Outcome, PaysItself, Rescore, job_errand, job_of
from tuner.records.live import RunningRun
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial
from tuner.study_file.model import Study
from tuner.tools.files import ModelFiles, read_model
from tuner.tools.ticking import repeating
from tuner.usercode.data_files import MOST_FILES
from tuner.usercode.workplace import Workplace

MOST_CAUSES = 10  # that are shown while a study runs
_log = logging.getLogger("tuner")


@dataclass(eq=False)
class _Attempt:
    """A run that is out, or waits to be tried again."""

    trial: Trial
    replicate: int
    job: Job
    saved: ModelFiles | None = None  # the files of a model to score, in place of training
    is_probe: bool = False  # a repeat of a run that once worked
    failures: list[Failure] = field(default_factory=list)
    failed_at: int = 0  # the last ticket that had been given out by then
    is_witnessed: bool = False

    @property
    def is_early(self) -> bool:
        """Nothing waits for an early run. If it fails, the test makes it again, with all its retries."""
        return self.trial.phase == Phase.EARLY

    @property
    def is_awaited(self) -> bool:
        return not (self.is_probe or self.is_early)


class Runner:
    """Queues the runs of trials, keeps the workers fed, and gives back each run's final outcome.

    A run's last attempt waits until another run, its witness, has shown that the simulator works; see `outage`.
    """

    def __init__(self, executor: Executor, study: Study, history: History, workplace: Workplace, out: Path) -> None:
        """`study` has paths that hold from here."""
        self.shelf = Shelf(history, out)
        self._history = history
        self._out_folder = out
        self._executor = executor
        self._study = study
        self._workplace = workplace
        self._handlings = history.header.handlings
        self._is_alone = any(handling.alone for handling in self._handlings.values())
        self._witnesses = Witnesses(history)
        self._waiting: deque[tuple[Trial, int] | _Attempt] = deque()
        self._out: dict[int, _Attempt] = {}  # by ticket
        self._suspects: list[_Attempt] = []  # failures that wait for a witness
        self._ended: deque[tuple[Trial, int, Outcome]] = deque()
        self._early_begun: set[tuple[int, int]] = set()  # by the trial's number and the replicate
        self._tickets = 0
        self._data: set[str] = set()  # the paths that outcomes have named
        self._causes = Counter[str]()
        self._seconds: deque[float] = deque(maxlen=50)  # of the latest runs
        self._between: deque[float] = deque(maxlen=50)  # the seconds from an outcome until the next is asked for
        self._answered: float | None = None

    def __bool__(self) -> bool:
        """Whether the study waits for any run."""
        if self._suspects or self._ended or not all(map(_is_probe, self._waiting)):
            return True
        return any(attempt.is_awaited for attempt in self._out.values())

    def workers(self) -> int:
        return 1 if self._is_alone else max(self._executor.slots, 1)

    @property
    def overhead(self) -> float:
        """The seconds that the coordinator spends on each run."""
        return median(self._between) if self._between else OVERHEAD

    def seconds_for(self, runs: int) -> float | None:
        """How long so many runs take, those in flight included, at the latest pace. None until one has ended."""
        if not self._seconds:
            return None
        batches = work_left(runs, fmean(self._seconds), [run.seconds for run in self.running()])
        return wall_seconds(batches, self.workers(), self.overhead)

    def add(self, trials: Iterable[Trial]) -> None:
        """Queue the runs that these trials lack. The trials take turns, so each shows early how it does."""
        begun = {(id(attempt.trial), attempt.replicate) for attempt in self._out.values() if attempt.is_awaited}
        queues = []
        for trial in trials:
            lacking = [replicate for replicate in trial.replicates if replicate not in trial.runs]
            queues.append([(trial, replicate) for replicate in lacking if (id(trial), replicate) not in begun])
        for turn in zip_longest(*filter(None, queues)):
            self._waiting.extend(filter(None, turn))
        self._fill()

    def is_short_of_work(self) -> bool:
        """Whether a worker is idle while others are busy."""
        return bool(self) and not self._waiting and 0 < len(self._out) < self.workers()

    def add_early(self, trials: Iterable[Trial], most: int) -> None:
        """Give idle workers runs of these early trials, so that at most `most` of those are out."""
        idle = self.workers() - len(self._out)
        allowed = most - sum(attempt.is_early for attempt in self._out.values())
        lacking = []
        for trial in trials:
            for replicate in trial.replicates:
                if replicate not in trial.runs and (trial.number, replicate) not in self._early_begun:
                    lacking.append((trial, replicate))
        for trial, replicate in lacking[: max(min(idle, allowed), 0)]:
            self._early_begun.add((trial.number, replicate))
            self._waiting.append((trial, replicate))
        self._fill()

    def take_over_early(self, trials: list[Trial]) -> None:
        """The early runs that are out become runs of these trials. The outcomes of any others will be dropped."""
        owners = {(trial.arm, trial.task, replicate): trial for trial in trials for replicate in trial.replicates}
        for ticket, attempt in list(self._out.items()):
            if not attempt.is_early:
                continue
            if owner := owners.get((attempt.trial.arm, attempt.trial.task, attempt.replicate)):
                attempt.trial = owner
            else:
                del self._out[ticket]

    def running(self) -> list[RunningRun]:
        """The runs that workers have begun, as they last reported."""
        now = time.time()
        runs = []
        for ticket, report in sorted(self._executor.reports.latest().items()):
            attempt = self._out.get(ticket)
            if attempt and not attempt.is_probe:
                runs.append(_as_running(attempt, report, now))
        return runs

    def add_rescore(self, trial: Trial, replicate: int, work: Rescore) -> None:
        self._waiting.append(_Attempt(trial, replicate, work.job, work.files))
        self._fill()

    def next(self, patience: float, meanwhile: Callable[[], None] = lambda: None) -> tuple[Trial, int, Outcome] | None:
        """A run that has finished, or failed for good. None if there is none yet, after at most `patience` seconds.

        A run in this process cannot be left, so then another thread calls `meanwhile` as often.
        """
        if self._answered:
            self._between.append(time.monotonic() - self._answered)
            self._answered = None
        if not self._ended:
            self._probe_if_needed()
            with repeating(meanwhile, patience) if self._executor.is_inline else nullcontext():
                received = self._executor.receive(patience)
            if received:
                self._take(*received)
            self._fill()  # workers may have joined, too
        if not self._ended:
            return None
        self._answered = time.monotonic()
        return self._ended.popleft()

    def job(self, trial: Trial, replicate: int) -> Job:
        return job_of(self._study, self._handlings, trial, replicate)

    def new_data(self, outcome: Outcome, known: dict[str, str]) -> dict[str, str]:
        """The hashes of the files that a run has read, and that the study does not know yet."""
        paths = [path for path in outcome.data if path not in self._data]
        self._data.update(paths)
        names = [data_name(self._study, path) for path in paths]
        return data_hashes(self._study, [name for name in names if name not in known][: MOST_FILES - len(known)])

    def mention_repeats(self) -> None:
        """Each cause of failure was shown once. This gives the counts."""
        for cause, count in self._causes.most_common(MOST_CAUSES):
            if count > 1:
                _log.warning("%d attempts failed like this: %s", count, cause)

    def _take(self, ticket: int, result: Any) -> None:
        attempt = self._out.pop(ticket, None)
        if attempt is None:  # an early run that no test wants
            return
        if isinstance(result, Failure):
            if not attempt.is_early:
                self._take_failure(attempt, result)
            return
        if not attempt.saved:
            self._seconds.append(result.run.seconds)
        if not attempt.is_probe:
            run = replace(result.run, attempts=len(attempt.failures) + 1, ended=time.time())
            self._ended.append((attempt.trial, attempt.replicate, replace(result, run=run)))
        if not attempt.is_early:
            self._take_witness(attempt, ticket)

    def _take_witness(self, attempt: _Attempt, ticket: int) -> None:
        """A run has worked, so the failures before it were no outage."""
        self._witnesses.note(attempt.trial, attempt.replicate, ticket)
        for suspect in list(self._suspects):
            if self._witnesses.has_one_after(suspect.failed_at, suspect.trial):
                self._suspects.remove(suspect)
                suspect.is_witnessed = True
                self._go_on_with(suspect)

    def _take_failure(self, attempt: _Attempt, failure: Failure) -> None:
        if isinstance(failure.bad_input, PaysItself):
            raise StudyError(
                "the study has stopped, and only a new one with another --out can score in another way. The actions "
                f"of a trained agent show that {failure.bad_input}"
            )
        if failure.bad_input and attempt.job.family == "objective":
            raise failure.bad_input
        if attempt.failures and _kind(attempt.failures[-1].cause) != _kind(failure.cause):
            attempt.is_witnessed = False  # an outage may have begun since
        attempt.failures.append(failure)
        attempt.failed_at = self._tickets
        if attempt.is_probe and len(attempt.failures) >= PROBES:
            raise outage(str(failure))
        if not attempt.is_probe:
            self._mention(attempt.trial.arm, failure.cause)
        self._go_on_with(attempt)

    def _go_on_with(self, attempt: _Attempt) -> None:
        left = PROBES if attempt.is_probe else self._study.limits.retries + 1 - len(attempt.failures)
        if left <= 1 and self._witnesses and not attempt.is_witnessed:
            self._suspects.append(attempt)
        elif left:
            self._waiting.appendleft(attempt)
        else:
            self._give_up(attempt)

    def _give_up(self, attempt: _Attempt) -> None:
        last = attempt.failures[-1]
        run = Run(
            attempt.job.seed,
            attempt.job.episode_seeds,
            "failed",
            seconds=sum(failure.seconds for failure in attempt.failures),
            ended=time.time(),
            cause=f"{last.cause}\n{last.traceback}".strip(),
            attempts=len(attempt.failures),
        )
        self._ended.append((attempt.trial, attempt.replicate, Outcome(run, data=[])))
        if not self._witnesses:
            self._witnesses.stop_if_nothing_works(attempt.trial, attempt.replicate, run, self._busy_arms())

    def _probe_if_needed(self) -> None:
        if not self._suspects or any(map(_is_probe, chain(self._waiting, self._out.values()))):
            return
        latest = self._suspects[-1]
        later = [ticket for ticket, attempt in self._out.items() if ticket > latest.failed_at and not attempt.is_early]
        may_get_witness = self._waiting or later
        if len(self._suspects) >= SUSPECTS or not may_get_witness:
            trial, replicate = self._witnesses.to_repeat(latest.trial)
            probe = self._first_attempt(trial, replicate)
            probe.job = replace(probe.job, keep_model=False, variants={}, folder=None)
            probe.is_probe = True
            self._waiting.appendleft(probe)
            self._fill()

    def _busy_arms(self) -> set[str]:
        arms = set()
        for run in chain(self._waiting, self._out.values()):
            if not isinstance(run, _Attempt):
                arms.add(run[0].arm)
            elif not run.is_early:
                arms.add(run.trial.arm)
        return arms

    def _mention(self, arm: str, cause: str) -> None:
        kind = _kind(cause)
        self._causes[kind] += 1
        if self._causes[kind] == 1 and len(self._causes) <= MOST_CAUSES:
            retried = ", and is tried again on the same seeds" if self._study.limits.retries else ""
            _log.warning("A run of %s failed%s: %s", arm, retried, cause)

    def _fill(self) -> None:
        while self._waiting and len(self._out) < self._most_out():
            attempt = self._waiting.popleft()
            if not isinstance(attempt, _Attempt):
                attempt = self._first_attempt(*attempt)
            self._tickets += 1
            self._out[self._tickets] = attempt
            work = Rescore(attempt.job, attempt.saved) if attempt.saved else attempt.job
            errand = job_errand(work, self._workplace)
            avoid = [failure.place for failure in attempt.failures if failure.place]
            self._executor.submit(self._tickets, errand, self._study.limits.seconds_per_run, avoid)

    def _first_attempt(self, trial: Trial, replicate: int) -> _Attempt:
        job = self.job(trial, replicate)
        header = self._history.header
        if trial.origin:
            trained, run = self._history.origin_of(trial)
            return _Attempt(trial, replicate, job, read_model(header.model_folder(self._out_folder, trained, run.seed)))
        job = replace(job, folder=header.run_folder(self._out_folder, trial, job.seed))
        if trial.phase.rules.tunes:
            job = replace(job, keep_model=True, least_merit=self.shelf.least_merit(trial, replicate))
        return _Attempt(trial, replicate, job)

    def _most_out(self) -> int:
        """Twice the workers, so that none waits while the coordinator stores and decides.

        On a cluster, a run that waits behind a long one could not go to a worker that joins.
        """
        are_long = not self._seconds or max(self._seconds) > 5
        if self._is_alone or (self._executor.is_shared and are_long):
            return self.workers()
        return 2 * self.workers()


def _as_running(attempt: _Attempt, report: Report, now: float) -> RunningRun:
    values = report.values
    counts_steps = "steps" in values and not values["is_scoring"]
    return RunningRun(
        arm=attempt.trial.arm,
        phase=Phase.TEST if attempt.is_early else attempt.trial.phase,
        repeat=attempt.trial.repeat,
        number=None if attempt.is_early else attempt.trial.number,
        task=attempt.trial.task,
        is_for_one_task=attempt.trial.is_for_one_task,
        seed=attempt.job.seed,
        timesteps=attempt.job.timesteps,
        seconds=now - report.started,
        still_seconds=now - (report.changed if counts_steps else report.received),
        **values,
    )


def _kind(cause: str) -> str:
    """A cause without its numbers, since a message may hold the seed or a value."""
    return re.sub(r"0x[0-9a-f]+|\d[\d.e-]*", "#", cause)


def _is_probe(waiting: tuple[Trial, int] | _Attempt) -> bool:
    return isinstance(waiting, _Attempt) and waiting.is_probe
