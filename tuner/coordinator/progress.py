"""Progress on standard error: a live bar in a terminal, and otherwise a plain line now and then."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from tuner.text import duration, printable

LINE_SECONDS = 10
_log = logging.getLogger("tuner")


@contextmanager
def progress_display(shown: bool) -> Iterator[Callable[[str, int], None]]:
    """Shows tuner's log, and yields a function that takes the phase and the number of runs left."""
    if not shown:
        yield lambda phase, left: None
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
        self._done = -1  # the first update comes before any run
        self._phase, self._printed = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        self._console.print(Text(f"Warning: {text}", "bold yellow") if record.levelno > logging.INFO else Text(text))

    def update(self, phase: str, left: int) -> None:
        now = time.monotonic()
        self._done += 1
        if self._done:  # the wait for the first run is mostly importing and compiling
            self._ends.append(now)
        line = f"{phase}: {self._done:,} of {self._done + left:,} runs"
        if left and len(self._ends) > 4:
            per_run = (now - self._ends[0]) / (len(self._ends) - 1)
            line += f", about {duration(left * per_run)} left"
        if self._console.is_terminal:
            self.bar.start()
            self.bar.update(self._task, description=line, completed=self._done, total=self._done + left)
        elif phase != self._phase or now > self._printed + LINE_SECONDS:
            self._console.print(Text(line))
            self._phase, self._printed = phase, now
