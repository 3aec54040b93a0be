"""What an errand reports while it runs.

A report is only ever shown, so no decision depends on when it came.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

EVERY = 1.0  # seconds between two reports of one errand
Values = dict[str, Any]  # plain ones, since they may cross a cluster


class Report(NamedTuple):
    """The latest values of one errand, with times of the receiver's `time.time`."""

    values: Values
    started: float
    received: float
    changed: float  # when the values were last others


class _Reporter:
    """Sends the running errand's values from a thread of its own, since one update of a model may take minutes.

    The thread serves one errand after another, so that short ones do not pay for its start.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.send: Callable[[Values], None] | None = None
        self.values: Callable[[], Values] | None = None
        self._thread: threading.Thread | None = None

    def wake(self) -> None:
        with self.lock:
            if self.send and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._report, daemon=True)
                self._thread.start()

    def _report(self) -> None:
        while True:
            threading.Event().wait(EVERY)
            with self.lock:
                if not (self.send and self.values):
                    self._thread = None
                    return
                with suppress(OSError):  # the errand will meet a lost coordinator itself
                    self.send(self.values())


_reporter = _Reporter()


@contextmanager
def reporting(values: Callable[[], Values]) -> Iterator[None]:
    """Report the running errand's progress until the block ends. Another thread calls `values`."""
    _reporter.values = values
    _reporter.wake()
    try:
        yield
    finally:
        with _reporter.lock:  # no report may come between the bytes of the result
            _reporter.values = None


@contextmanager
def reporting_to(send: Callable[[Values], None]) -> Iterator[None]:
    """Pass the reports that are made inside this block to `send`.

    An empty first report says that the errand has begun.
    """
    outer = _reporter.send
    send({})
    _reporter.send = send
    try:
        yield
    finally:
        with _reporter.lock:
            _reporter.send = outer


class Reports:
    """The latest report of each running errand, by the errand's key. Any thread may add one."""

    def __init__(self) -> None:
        self._latest: dict[Any, Report] = {}

    def add(self, key: Any, values: Values) -> None:
        now = time.time()
        earlier = self._latest.get(key) or Report(values, now, now, now)
        changed = earlier.changed if values == earlier.values else now
        self._latest[key] = Report(values, earlier.started, now, changed)

    def remove(self, key: Any) -> None:
        self._latest.pop(key, None)

    def latest(self) -> dict[Any, Report]:
        return dict(self._latest)
