"""What an errand reports while it runs.

A report is only ever shown, so no decision depends on when it came.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

EVERY = 1.0  # seconds between two reports of one errand
Values = dict[str, Any]  # plain ones, since they may cross a cluster


class Report(NamedTuple):
    """The latest values of one errand, with times of the receiver's `time.time`."""

    values: Values
    started: float
    received: float


class _Channel:
    """Where the running errand's reports go, and when the next one is due."""

    def __init__(self, send: Callable[[Values], None]) -> None:
        self.send = send
        self.due = time.monotonic() + EVERY


_channel: _Channel | None = None


def report(values: Callable[[], Values]) -> None:
    """Report the running errand's progress, if a report is due.

    Only then is `values` called, so call this as often as you like.
    """
    if _channel and time.monotonic() >= _channel.due:
        _channel.due = time.monotonic() + EVERY
        _channel.send(values())


@contextmanager
def reporting_to(send: Callable[[Values], None]) -> Iterator[None]:
    """Pass the reports that are made inside this block to `send`.

    An empty first report says that the errand has begun.
    """
    global _channel
    outer = _channel
    _channel = _Channel(send)
    try:
        send({})
        yield
    finally:
        _channel = outer


class Reports:
    """The latest report of each running errand, by the errand's key. Any thread may add one."""

    def __init__(self) -> None:
        self._latest: dict[Any, Report] = {}

    def add(self, key: Any, values: Values) -> None:
        now = time.time()
        earlier = self._latest.get(key)
        started = earlier.started if earlier else now
        self._latest[key] = Report(values, started, received=now)

    def remove(self, key: Any) -> None:
        self._latest.pop(key, None)

    def latest(self) -> dict[Any, Report]:
        return dict(self._latest)
