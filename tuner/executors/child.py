"""The process that runs errands. It ends after one that fails, and before a leak can fail one."""

import contextlib
import faulthandler
import gc
import os
import pickle
import signal
import sys
from functools import partial
from typing import Any, NoReturn

import psutil

from tuner.executors import Errand, preload
from tuner.executors.progress import reporting_to
from tuner.executors.wire import PREPARED, Answer, Failure, Progress, attempt, receive, send

MEMORY_LEAK = 128 * 2**20  # bytes, gained since the first errand ended
_SELECTABLE = 1024  # `select` fails on handles beyond this, whatever the system's limit is


class _Ended(BaseException):
    """SIGTERM. It unwinds the run, so that the environment is closed and `atexit` runs."""


def serve(requests: int, answers: int, times_itself: bool = False) -> NoReturn:
    """`times_itself` is for a system on which no keeper watches it."""
    signal.signal(signal.SIGTERM, _end)
    wear, is_last = _Wear(), False
    with contextlib.suppress(EOFError, BrokenPipeError, _Ended):
        while not is_last:
            request = receive(requests)
            if not request.errand:  # only without a keeper
                send(answers, Answer(pickle.dumps(attempt(partial(preload, request.preload))), False))
                continue
            result = errand = attempt(partial(_prepared, request.errand))
            if isinstance(errand, Errand):
                send(answers, PREPARED)
                if times_itself and request.seconds:
                    faulthandler.dump_traceback_later(request.seconds, exit=True)  # it needs no GIL
                if errand.keeps_state:  # such as a step of an environment, which has to be quick
                    result = attempt(errand.run)
                else:
                    with reporting_to(lambda values: send(answers, Progress(values))):
                        result = wear.during(errand)
                faulthandler.cancel_dump_traceback_later()
            pickled = attempt(partial(pickle.dumps, result))
            is_last = isinstance(result, Failure) or isinstance(pickled, Failure) or wear.is_worn or errand.is_last
            send(answers, Answer(pickle.dumps(pickled) if isinstance(pickled, Failure) else pickled, is_last))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gc.freeze()  # or Python's last collections would walk through every library
    sys.exit(0)


def _end(*_: Any) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Ended


def _prepared(pickled: bytes) -> Errand:
    errand = pickle.loads(pickled)
    errand.prepare()
    if not gc.isenabled():  # it was off for the imports, of whose time it would take a quarter
        gc.freeze()
        gc.enable()
    return errand


class _Wear:
    """Watches the memory and the file handles that errands leave behind."""

    def __init__(self) -> None:
        self._me = psutil.Process()
        self._settled: int | None = None  # the memory after the first errand, which may have loaded data for good
        self.is_worn = False

    def during(self, errand: Errand) -> Any:
        memory, handles = self._me.memory_info(), self._handles()
        result = attempt(errand.run)
        self.is_worn = attempt(lambda: self._is_worn(memory, handles)) is not False  # it fails if no handle is left
        return result

    def _is_worn(self, memory_before: Any, handles_before: int) -> bool:
        memory, handles = self._me.memory_info(), self._handles()
        self._settled = self._settled or memory.rss
        room = min(psutil.virtual_memory().available, self._limit("RLIMIT_AS") - memory.vms)
        lacks_memory = memory.rss - self._settled > MEMORY_LEAK or 3 * (memory.vms - memory_before.vms) > room
        leaked = max(handles - handles_before, 0)
        return lacks_memory or (
            leaked > 0 and handles + 2 * leaked > 0.6 * min(self._limit("RLIMIT_NOFILE"), _SELECTABLE)
        )

    def _handles(self) -> int:
        return self._me.num_fds() if os.name == "posix" else self._me.num_handles()

    def _limit(self, name: str) -> float:
        soft = self._me.rlimit(getattr(psutil, name))[0] if hasattr(psutil, name) else -1
        return soft if soft > 0 else float("inf")
