"""Progress on standard error: a live bar in a terminal, and otherwise a plain line now and then."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from tuner.coordinator.loop import Status
from tuner.text import duration, printable

LINE_SECONDS = 10
_log = logging.getLogger("tuner")


@contextmanager
def progress_display(shown: bool) -> Iterator[Callable[[Status], None]]:
    """Shows tuner's log, and yields a function that shows how the study stands."""
    if not shown:
        yield lambda status: None
        return
    display, level, propagate = _Display(), _log.level, _log.propagate
    _log.addHandler(display)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    try:
        yield display.update
    finally:
        display.bar.live.stop()
        _log.removeHandler(display)
        _log.setLevel(level)
        _log.propagate = propagate


class _Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, soft_wrap=True, force_jupyter=False)
        self.bar = Progress(BarColumn(), TextColumn("{task.description}"), console=self._console, transient=True)
        self._task = self.bar.add_task("")
        self._ends: deque[float] = deque(maxlen=100)  # when the latest runs ended
        self._done: int | None = None
        self._phase, self._printed = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        self._console.print(Text(f"Warning: {text}", "bold yellow") if record.levelno > logging.INFO else Text(text))

    def update(self, status: Status) -> None:
        now, (phase, done, left, seconds) = time.monotonic(), astuple(status)
        if self._done not in (None, done):  # the wait for the first run is mostly importing and compiling
            self._ends.append(now)
        self._done = done
        line = f"{phase}: {done:,} of {done + left:,} runs" if seconds is None else f"{phase}: {done:,} runs"
        if seconds is None and left and len(self._ends) > 4:
            seconds = left * (self._ends[-1] - self._ends[0]) / (len(self._ends) - 1)
        if seconds is not None:
            line += f", about {duration(seconds)} left"
        if self._console.is_terminal:
            self.bar.start()
            self.bar.update(self._task, description=line, completed=done, total=done + left)
        elif phase != self._phase or now > self._printed + LINE_SECONDS:
            self._console.print(Text(line))
            self._phase, self._printed = phase, now
