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
from tuner.executors.wire import PREPARED, Answer, Failure, Progress, Request, attempt, receive, send

MEMORY_LEAK = 128 * 2**20  # bytes, gained since the first errand ended
_SELECTABLE = 1024  # `select` fails on handles beyond this, whatever the system's limit is


class _Ended(BaseException):
    """SIGTERM raises this to unwind the run, so that the environment is closed and `atexit` runs."""


def serve(requests: int, answers: int, times_itself: bool = False) -> NoReturn:
    """Answer the requests from one pipe on the other, until it is time for this process to end.

    With `times_itself`, it enforces the time limits, for a system on which no keeper does.
    """
    signal.signal(signal.SIGTERM, _end)
    wear = _Wear()
    with contextlib.suppress(EOFError, BrokenPipeError, _Ended):
        while True:
            request = receive(requests)
            answer = _answer(request, answers, wear, times_itself)
            send(answers, answer)
            if answer.is_last:
                break
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gc.freeze()  # or Python's last collections would walk through every library
    sys.exit(0)


def _end(*_: Any) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Ended


def _answer(request: Request, answers: int, wear: "_Wear", times_itself: bool) -> Answer:
    """Do what a request asks. The messages that precede the answer go to the pipe `answers`."""
    if not request.errand:  # such a request comes this far only without a keeper
        preloaded = attempt(partial(preload, request.preload))
        return _pickled_answer(preloaded, is_last=False)

    errand = attempt(partial(_prepared, request.errand))
    if isinstance(errand, Failure):
        return _pickled_answer(errand, is_last=True)
    send(answers, PREPARED)

    if times_itself and request.seconds:
        faulthandler.dump_traceback_later(request.seconds, exit=True)  # it needs no GIL
    if errand.keeps_state:  # such as a step of an environment, which has to be quick
        result = attempt(errand.run)
    else:
        with reporting_to(lambda values: send(answers, Progress(values))):
            result = wear.run_watched(errand)
    faulthandler.cancel_dump_traceback_later()

    is_last = isinstance(result, Failure) or wear.is_worn or errand.is_last
    return _pickled_answer(result, is_last)


def _pickled_answer(result: Any, is_last: bool) -> Answer:
    """Wrap a result for the pipe. One that cannot be pickled becomes a Failure."""
    pickled = attempt(partial(pickle.dumps, result))
    if isinstance(pickled, Failure):
        return Answer(pickle.dumps(pickled), is_last=True)
    return Answer(pickled, is_last)


def _prepared(pickled: bytes) -> Errand:
    errand = pickle.loads(pickled)
    errand.prepare()
    if not gc.isenabled():  # it was off for the imports, of whose time it would take a quarter
        gc.freeze()
        gc.enable()
    return errand


class _Wear:
    """This watches the memory and the file handles that errands leave behind."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        # The memory after the first errand, which may have loaded data for good.
        self._settled_memory: int | None = None
        self.is_worn = False

    def run_watched(self, errand: Errand) -> Any:
        """Run an errand, and note in `is_worn` whether this process is unfit for another."""
        memory_before = self._process.memory_info()
        handles_before = self._count_handles()
        result = attempt(errand.run)
        verdict = attempt(lambda: self._leaks(memory_before, handles_before))
        # Measuring fails if no handle is left.
        self.is_worn = isinstance(verdict, Failure) or verdict
        return result

    def _leaks(self, memory_before: Any, handles_before: int) -> bool:
        return self._leaks_memory(memory_before) or self._leaks_handles(handles_before)

    def _leaks_memory(self, before: Any) -> bool:
        """Whether much memory has leaked, or three more errands like the last would not fit."""
        memory = self._process.memory_info()
        if not self._settled_memory:
            self._settled_memory = memory.rss
        leaked = memory.rss - self._settled_memory
        growth = memory.vms - before.vms
        room = min(psutil.virtual_memory().available, self._limit("RLIMIT_AS") - memory.vms)
        return leaked > MEMORY_LEAK or 3 * growth > room

    def _leaks_handles(self, before: int) -> bool:
        """Whether two more errands like the last would bring the open handles near their limit."""
        handles = self._count_handles()
        leaked = handles - before
        limit = min(self._limit("RLIMIT_NOFILE"), _SELECTABLE)
        return leaked > 0 and handles + 2 * leaked > 0.6 * limit

    def _count_handles(self) -> int:
        if os.name == "posix":
            return self._process.num_fds()
        return self._process.num_handles()

    def _limit(self, name: str) -> float:
        """Return the soft limit of a resource, which is infinite if the system sets none."""
        if not hasattr(psutil, name):
            return float("inf")
        soft, _ = self._process.rlimit(getattr(psutil, name))
        return soft if soft > 0 else float("inf")
