"""Showing signs of life while this thread waits."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tuner.errors import StudyError

ANNOUNCE_SECONDS = 5
_log = logging.getLogger("tuner")


@contextmanager
def repeating(call: Callable[[], None], seconds: float) -> Iterator[None]:
    """During the block, another thread makes the call every so many seconds."""
    is_over = threading.Event()

    def repeat() -> None:
        with suppress(StudyError):  # the coordinator will meet a lost database itself
            while not is_over.wait(seconds):
                call()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextmanager
def announced(work: str) -> Iterator[None]:
    """Says now and then that the work goes on."""
    start = time.monotonic()
    with repeating(lambda: _log.info("%s, %.0f s so far.", work, time.monotonic() - start), ANNOUNCE_SECONDS):
        yield
