"""Progress on standard error: a live bar in a terminal, and otherwise a plain line now and then."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from tuner.pages.status import Status
from tuner.tools.text import printable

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
        self._phase, self._printed = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        self._console.print(Text(f"Warning: {text}", "bold yellow") if record.levelno > logging.INFO else Text(text))

    def update(self, status: Status) -> None:
        if self._console.is_terminal:
            self.bar.start()
            total = None if status.to_tune is None else status.to_tune + status.to_test
            self.bar.update(self._task, description=str(status), completed=status.tuned + status.tested, total=total)
        elif status.phase != self._phase or time.monotonic() > self._printed + LINE_SECONDS:
            self._console.print(Text(str(status)))
            self._phase, self._printed = status.phase, time.monotonic()
