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
    """Have another thread make the call every so many seconds, until the block ends."""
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
    """Log now and then that the work in the block goes on."""
    start = time.monotonic()

    def announce() -> None:
        _log.info("%s, %.0f s so far.", work, time.monotonic() - start)

    with repeating(announce, ANNOUNCE_SECONDS):
        yield
