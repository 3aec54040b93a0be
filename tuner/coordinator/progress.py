"""Progress on standard error: a live bar in a terminal, and otherwise a plain line now and then."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from tuner.pages.status import running_lines, status_line
from tuner.records.live import Status
from tuner.tools.text import printable

LINE_SECONDS = 7  # so that with the wait for the next status, a log's last line is under 10 s old
_log = logging.getLogger("tuner")


@contextmanager
def progress_display(shown: bool) -> Iterator[Callable[[Status], None]]:
    """Shows tuner's log, and yields a function that shows how the study stands."""
    if not shown:
        yield lambda status: None
        return
    display = _Display()
    level = _log.level
    propagate = _log.propagate
    _log.addHandler(display)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    try:
        yield display.update
    finally:
        display.live.stop()
        _log.removeHandler(display)
        _log.setLevel(level)
        _log.propagate = propagate


class _Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, soft_wrap=True, force_jupyter=False)
        self.live = Live(console=self._console, transient=True)
        self._stage = ""
        self._printed_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno > logging.INFO:
            self._console.print(Text(f"Warning: {text}", "bold yellow"))
        else:
            self._console.print(Text(text))

    def update(self, status: Status) -> None:
        if self._console.is_terminal:
            total = None if status.to_tune is None else status.to_tune + status.to_test
            bar = ProgressBar(total, status.tuned + status.tested, width=40)
            self.live.update(Group(_text(status), bar))
            self.live.start()
        elif status.stage != self._stage or time.monotonic() > self._printed_at + LINE_SECONDS:
            self._console.print(_text(status))
            self._stage = status.stage
            self._printed_at = time.monotonic()


def _text(status: Status) -> Text:
    runs = [f"  {printable(line)}" for line in running_lines(status.running)]
    return Text("\n".join([status_line(status), *runs]))
