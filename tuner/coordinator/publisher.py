"""Keeping the dashboard's pages fresh while a study runs, and ending with the report.

All of it is derived from the history, and can be written anew at will.
"""

import time
from contextlib import suppress
from pathlib import Path

from tuner.analysis import Analysis
from tuner.errors import StudyError
from tuner.history import History
from tuner.pages.dashboard import final_pages, live_pages, without_results
from tuner.pages.figures import all_charts
from tuner.pages.report import write_report
from tuner.pages.status import Status
from tuner.storage.opening import is_claimed, reading
from tuner.storage.store import Store

EVERY = 2.0  # seconds


class Publisher:
    def __init__(self, store: Store, history: History, out: Path) -> None:
        self._store, self._history, self._out = store, history, out
        self._due = 0.0
        self._status: Status | None = None

    def now_and_then(self, status: Status) -> None:
        is_first, self._status = self._status is None, status
        if time.monotonic() > self._due and status.phase != "done":
            pages = live_pages(self._history, status)
            self._store.show(without_results(pages) if is_first else pages)
            self._due = time.monotonic() + EVERY

    def stopped(self) -> None:
        if self._status and not self._history.header.finished:
            self._store.show(live_pages(self._history, self._status, is_stopped=True))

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


def restore_pages(out: Path, storage: str | None) -> None:
    """Bring back the pages and figures that were lost in optuna-dashboard. A study that runs does that itself."""
    if is_claimed(out):
        return
    with reading(out, storage) as (store, history), suppress(StudyError):  # the database may be read-only
        store.restore_view(history)
        if store.has_bare_pages and history.header.finished:
            analysis = Analysis(history, out)
            store.show(final_pages(analysis, all_charts(analysis)))
