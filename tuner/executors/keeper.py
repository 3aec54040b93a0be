"""The process between a parent and the child that runs its errands, on Linux.

It imports the libraries once, and forks each child from there, so replacing one takes milliseconds. It never runs
the user's code, so it is always able to see its child die or its parent go, and to end all that the child started.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import select
import shutil
import signal
import sys
import time
import warnings
from typing import Any, NoReturn

import psutil

from tuner.executors import preload
from tuner.executors.child import serve
from tuner.executors.wire import PREPARED, Answer, Failure, Request, attempt, died, receive, send, timed_out

TO_EXIT, TO_UNWIND = 10.0, 2.0  # the seconds that a child gets to end, when it is idle and when it is in a run
_SET_DEATH_SIGNAL, _SET_SUBREAPER = 1, 36  # of prctl
_GLANCE = 0.1  # seconds between looks at the child and the parent, whose pipes a forked helper may hold open


def main(scratch: str) -> NoReturn:
    """`scratch` is a folder to remove at the end, or empty."""
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints goes to standard error
    sys.stdout = sys.stderr
    _show_warnings_once()
    if sys.platform != "linux" or not getattr(os, "fork", None) or os.environ.get("TUNER_NO_FORK"):
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: os.dup2(2, answers))
        serve(requests, answers, times_itself=True)
    _Keeper(requests, answers, scratch).serve()


def _show_warnings_once() -> None:
    """Python forgets what it has shown at each `catch_warnings`, so an environment would warn for every instance."""
    show, shown = warnings.showwarning, set[tuple[str, str, int]]()

    def show_if_new(message: Warning | str, category: type[Warning], filename: str, lineno: int, *more: Any) -> None:
        if (key := (str(message), filename, lineno)) not in shown:
            shown.add(key)
            show(message, category, filename, lineno, *more)

    warnings.showwarning = show_if_new  # type: ignore[assignment]


class _Gone(BaseException):
    """The parent has closed its pipe or died, or someone has asked this process to end."""


class _Late(Exception):
    pass


class _Keeper:
    def __init__(self, requests: int, answers: int, scratch: str) -> None:
        self._requests, self._answers, self._scratch = requests, answers, scratch
        self._parent, self._me = os.getppid(), psutil.Process()
        self._child, self._status = 0, 0  # the id of the one that lives, and the status of the last that ended
        self._pipes: list[int] = []  # to it, and from it
        self._is_busy = self._is_told_to_end = False
        self._deadline = float("inf")

    def serve(self) -> NoReturn:
        ctypes.CDLL(None).prctl(_SET_SUBREAPER, 1)  # so a helper whose parent has died is still ours
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_told_to_end", True))
        with contextlib.suppress(_Gone, EOFError, BrokenPipeError):
            while True:
                request = receive(self._requests, lambda: self._wait_for(self._requests))
                answer = self._answer(request)
                self._is_busy = False
                if answer.is_last:  # before the answer, since a retry may need the port or the licence that it held
                    self._end_child()
                send(self._answers, answer._replace(is_last=False))
        self._end_child()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)

    def _answer(self, request: Request) -> Answer:
        if isinstance(failure := attempt(lambda: self._preload(request)), Failure) or not request.errand:
            return Answer(pickle.dumps(failure), False)
        if not self._lives():
            self._end_child()
            if failure := self._fork():
                return Answer(pickle.dumps(failure), False)
        self._is_busy, self._deadline, start = True, float("inf"), time.monotonic()
        try:
            send(self._pipes[0], request)
            while True:
                message = receive(self._pipes[1], lambda: self._wait_for(self._pipes[1]))
                if isinstance(message, Answer):
                    return message
                if message == PREPARED:
                    self._deadline = time.monotonic() + (request.seconds or float("inf"))
                elif time.monotonic() > self._deadline:
                    raise _Late
                else:
                    send(self._answers, message)
        except _Late:
            self._end_child()
            return Answer(pickle.dumps(timed_out(request.seconds or 0)), False)
        except (EOFError, BrokenPipeError):
            self._is_busy = False  # it is ending by itself, and its status will tell why
            self._end_child()
            return Answer(pickle.dumps(died(self._status, time.monotonic() - start)), False)

    def _preload(self, request: Request) -> None:
        if preload(request.preload):
            self._end_child()  # a new one has all that at no cost

    def _wait_for(self, pipe: int) -> None:
        watched = select.poll()
        watched.register(pipe, select.POLLIN)
        watched.register(self._requests, select.POLLIN)  # during an errand, only its closing can make it ready
        while True:
            had_child = self._lives()
            ready = dict(watched.poll(1000 * _GLANCE if had_child or not self._is_busy else 0))
            if self._is_told_to_end or os.getppid() != self._parent or (self._is_busy and self._requests in ready):
                raise _Gone
            if pipe in ready:
                return
            if self._is_busy and not had_child:
                raise EOFError
            if self._is_busy and time.monotonic() > self._deadline:
                raise _Late

    def _fork(self) -> Failure | None:
        gc.freeze()
        sys.stderr.flush()
        requests, answers = os.pipe(), os.pipe()
        forked: Any = attempt(os.fork)
        if forked == 0:
            ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
            for pipe in (self._requests, self._answers, requests[1], answers[0]):
                os.close(pipe)
            serve(requests[0], answers[1])  # its SystemExit leaves through `main`, as a script's would
        os.close(requests[0])
        os.close(answers[1])
        self._pipes = [requests[1], answers[0]]
        if isinstance(forked, Failure):
            return forked
        self._child = forked
        return None

    def _lives(self) -> bool:
        """This also buries the helpers that have ended."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self._child, self._status = 0, os.waitstatus_to_exitcode(ended[1])
        return bool(self._child)

    def _end_child(self) -> None:
        """It may end normally if it is quick. Then all that is left of its family is killed."""
        while self._pipes:
            os.close(self._pipes.pop())
        if self._lives() and self._is_busy:
            os.kill(self._child, signal.SIGTERM)
        deadline = time.monotonic() + (TO_UNWIND if self._is_busy or os.getppid() != self._parent else TO_EXIT)
        while self._lives() and time.monotonic() < deadline:
            time.sleep(0.002)
        deadline = time.monotonic() + TO_EXIT
        while self._has_children() and time.monotonic() < deadline:
            for process in self._me.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.002)
        self._is_busy = False

    def _has_children(self) -> bool:
        self._lives()
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True
