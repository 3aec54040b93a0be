"""Keeping Ctrl-C out of the moments in which it would lose something."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def uninterrupted(on_signal: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Put off the signals that would stop the program until the block ends. `on_signal` is called at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []

    def put_off(number: int, frame: object) -> None:
        caught.append(number)
        on_signal()

    earlier_handlers = {}
    for number in _STOPPING:
        if signal.getsignal(number) not in (None, signal.SIG_IGN):
            earlier_handlers[number] = signal.signal(number, put_off)
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
