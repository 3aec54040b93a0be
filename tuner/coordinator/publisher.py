"""Keeping the dashboard's pages fresh while a study runs, and ending with the report.

All of it is derived from the history, and can be written anew at will.
"""

import time
from contextlib import suppress
from pathlib import Path

from tuner.analysis import Analysis
from tuner.errors import StudyError
from tuner.history import History
from tuner.pages.dashboard import final_pages, live_pages, stopped_pages, without_results
from tuner.pages.figures import all_charts
from tuner.pages.report import write_report
from tuner.records.live import RunningRun, Status
from tuner.records.phases import Phase
from tuner.records.runs import Trial, mean_curve
from tuner.storage.opening import is_claimed, is_running, reading
from tuner.storage.store import Store
from tuner.storage.view import InFlight

EVERY = 2.0  # seconds


class Publisher:
    def __init__(self, store: Store, history: History, out: Path) -> None:
        self._store = store
        self._history = history
        self._out = out
        self._due = 0.0
        self._status: Status | None = None

    def now_and_then(self, status: Status) -> None:
        is_first = self._status is None
        self._status = status
        if time.monotonic() > self._due and status.stage != "done":
            pages = live_pages(self._history, status)
            self._store.show(without_results(pages) if is_first else pages, status, self._in_flight(status))
            self._due = time.monotonic() + EVERY

    def stopped(self) -> None:
        if self._status and not self._history.header.finished:
            self._store.show(stopped_pages(self._history, self._status))

    def _in_flight(self, status: Status) -> list[InFlight]:
        history = self._history
        by_trial: dict[int, list[RunningRun]] = {}
        trials = {}
        for run in status.running:
            phase = Phase(run.phase)
            if phase.rules.is_shown and run.number is not None:
                listed = history.searches[run.search_key] if phase.rules.tunes else history.trials_of(phase)
                trial = listed[run.number]
                trials[id(trial)] = trial
                by_trial.setdefault(id(trial), []).append(run)
        in_flight = []
        for key, runs in by_trial.items():
            started = status.made_at - max(run.seconds for run in runs)
            in_flight.append(InFlight(trials[key], started, _curve_so_far(trials[key], runs)))
        return in_flight

    def finish(self) -> Analysis:
        analysis = Analysis(self._history, self._out)
        self._store.restore_view(self._history)
        is_published = self._history.header.published and (self._out / "report.html").exists()
        if self._store.has_bare_pages or not is_published:
            charts = all_charts(analysis)
            self._store.show(final_pages(analysis, charts))
            write_report(analysis, charts)
            self._history.change_header(published=True)
            self._store.save(self._history)
        return analysis


def _curve_so_far(trial: Trial, running: list[RunningRun]) -> dict[int, float]:
    """The mean at each checkpoint. A trial of one run also gets that run's latest return, between two checkpoints."""
    curve = mean_curve([*trial.runs.values(), *running])
    latest = running[0]
    if len(trial.replicates) == 1 and latest.steps and latest.training_return is not None:
        curve.setdefault(latest.steps, latest.training_return)
    return curve


def restore_pages(out: Path, storage: str | None) -> None:
    """Bring back the pages that were lost in optuna-dashboard, and mark a study that was killed as stopped.

    A study that runs keeps its pages itself.
    """
    if is_claimed(out):
        return
    with reading(out, storage) as (store, history), suppress(StudyError):  # the database may be read-only
        status = store.read_status()
        if is_running(out, status):
            return
        store.restore_view(history)
        if (status or store.has_bare_pages) and not history.header.finished:
            store.show(stopped_pages(history, status))
        elif store.has_bare_pages and history.header.finished:
            analysis = Analysis(history, out)
            store.show(final_pages(analysis, all_charts(analysis)))
