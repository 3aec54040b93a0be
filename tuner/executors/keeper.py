"""The process between a parent and the child that runs its errands, on Linux.

It imports the libraries once, and forks each child from there, so replacing one takes milliseconds.
It never runs the user's code, so it is always able to see its child die or its parent go, and to
end all that the child started.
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

TO_EXIT = 10.0  # the seconds that an idle child gets to end
TO_UNWIND = 2.0  # the seconds that a child gets to end in the middle of a run
_SET_DEATH_SIGNAL = 1  # prctl's PR_SET_PDEATHSIG
_SET_SUBREAPER = 36  # prctl's PR_SET_CHILD_SUBREAPER
# The seconds between looks at the child and the parent, whose pipes a forked helper may hold open.
_GLANCE = 0.1


def main(scratch: str) -> NoReturn:
    """Serve the parent, whose requests come on standard input and get answers on standard output.

    `scratch` is a folder to remove at the end, or empty.
    """
    requests = os.dup(0)
    answers = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints goes to standard error
    sys.stdout = sys.stderr
    _show_warnings_once()

    can_fork = sys.platform == "linux" and getattr(os, "fork", None)
    if can_fork and not os.environ.get("TUNER_NO_FORK"):
        _Keeper(requests, answers, scratch).serve()

    # Without a keeper, this process is the child.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: os.dup2(2, answers))
    serve(requests, answers, times_itself=True)


def _show_warnings_once() -> None:
    """Show each warning once in this process.

    Python forgets what it has shown at each `catch_warnings`, so an environment would warn for
    every instance.
    """
    show = warnings.showwarning
    shown: set[tuple[str, str, int]] = set()

    def show_if_new(message: Warning | str, category: type[Warning], filename: str, lineno: int, *more: Any) -> None:
        key = (str(message), filename, lineno)
        if key not in shown:
            shown.add(key)
            show(message, category, filename, lineno, *more)

    warnings.showwarning = show_if_new  # type: ignore[assignment]


def _answer_with(result: Any) -> Answer:
    """Make an answer of the keeper's own, where the child has given none."""
    return Answer(pickle.dumps(result), is_last=False)


class _Gone(BaseException):
    """The parent has closed its pipe or died, or someone has asked this process to end."""


class _Late(Exception):
    """The errand has passed its time limit."""


class _Keeper:
    """The keeper passes requests to its child, and replaces a child that ends, dies or hangs."""

    def __init__(self, requests: int, answers: int, scratch: str) -> None:
        self._requests = requests
        self._answers = answers
        self._scratch = scratch
        self._parent_id = os.getppid()
        self._process = psutil.Process()
        self._child_id = 0  # 0 while no child lives
        self._exit_status = 0  # of the last child that ended
        self._child_pipes: list[int] = []  # to the child, and from it
        self._is_busy = False
        self._is_told_to_end = False
        self._deadline = float("inf")

    def serve(self) -> NoReturn:
        ctypes.CDLL(None).prctl(_SET_SUBREAPER, 1)  # so a helper whose parent died is still ours
        signal.signal(signal.SIGTERM, self._on_sigterm)
        with contextlib.suppress(_Gone, EOFError, BrokenPipeError):
            while True:
                request = self._receive(self._requests)
                answer = self._answer(request)
                self._is_busy = False
                if answer.is_last:
                    # Before the answer, since a retry may need a port or a licence that it holds.
                    self._end_child()
                send(self._answers, answer._replace(is_last=False))
        self._end_child()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(0)

    def _on_sigterm(self, *_: Any) -> None:
        self._is_told_to_end = True

    def _answer(self, request: Request) -> Answer:
        failure = attempt(lambda: self._preload(request))
        if failure or not request.errand:
            return _answer_with(failure)
        if not self._child_lives():
            self._end_child()
            failure = self._fork()
            if failure:
                return _answer_with(failure)

        self._is_busy = True
        self._deadline = float("inf")
        start = time.monotonic()
        try:
            return self._ask_child(request)
        except _Late:
            self._end_child()
            return _answer_with(timed_out(request.seconds or 0))
        except (EOFError, BrokenPipeError):
            self._is_busy = False  # the child is ending by itself, and its status will tell why
            self._end_child()
            return _answer_with(died(self._exit_status, time.monotonic() - start))

    def _preload(self, request: Request) -> None:
        if preload(request.preload):
            self._end_child()  # the next child inherits what was loaded, at no cost

    def _ask_child(self, request: Request) -> Answer:
        """Hand a request to the child, and pass its reports on to the parent until it answers."""
        to_child, from_child = self._child_pipes
        send(to_child, request)
        while True:
            message = self._receive(from_child)
            if isinstance(message, Answer):
                return message
            if message == PREPARED:
                self._deadline = time.monotonic() + (request.seconds or float("inf"))
            elif time.monotonic() > self._deadline:
                raise _Late
            else:
                send(self._answers, message)

    def _receive(self, pipe: int) -> Any:
        return receive(pipe, lambda: self._wait_for(pipe))

    def _wait_for(self, pipe: int) -> None:
        """Wait until a pipe can be read. Raise if the parent goes, or a busy child dies or is late."""
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        # During an errand, only its closing can make the parent's pipe ready.
        poller.register(self._requests, select.POLLIN)
        while True:
            child_lives = self._child_lives()
            has_lost_child = self._is_busy and not child_lives
            # A child that has died may still have left its answer in the pipe.
            milliseconds = 0 if has_lost_child else 1000 * _GLANCE
            ready = dict(poller.poll(milliseconds))
            has_hung_up = self._is_busy and self._requests in ready
            if self._is_told_to_end or self._is_orphan() or has_hung_up:
                raise _Gone
            if pipe in ready:
                return
            if has_lost_child:
                raise EOFError
            if self._is_busy and time.monotonic() > self._deadline:
                raise _Late

    def _is_orphan(self) -> bool:
        return os.getppid() != self._parent_id

    def _fork(self) -> Failure | None:
        """Start a new child, or return the reason why none could start."""
        gc.freeze()
        sys.stderr.flush()
        child_requests, to_child = os.pipe()
        from_child, child_answers = os.pipe()
        forked: Any = attempt(os.fork)
        if forked == 0:
            ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
            for pipe in (self._requests, self._answers, to_child, from_child):
                os.close(pipe)
            # Its SystemExit leaves through `main`, as a script's would.
            serve(child_requests, child_answers)
        os.close(child_requests)
        os.close(child_answers)
        self._child_pipes = [to_child, from_child]
        if isinstance(forked, Failure):
            return forked
        self._child_id = forked
        return None

    def _reap(self) -> None:
        """Collect the status of every process that has ended, be it the child or a helper."""
        with contextlib.suppress(ChildProcessError):
            while True:
                process_id, wait_status = os.waitpid(-1, os.WNOHANG)
                if not process_id:
                    return
                if process_id == self._child_id:
                    self._child_id = 0
                    self._exit_status = os.waitstatus_to_exitcode(wait_status)

    def _child_lives(self) -> bool:
        self._reap()
        return bool(self._child_id)

    def _end_child(self) -> None:
        """Give the child a moment to end normally, and then kill all that is left of its family."""
        while self._child_pipes:
            os.close(self._child_pipes.pop())
        if self._child_lives() and self._is_busy:
            os.kill(self._child_id, signal.SIGTERM)
        patience = TO_UNWIND if self._is_busy or self._is_orphan() else TO_EXIT
        deadline = time.monotonic() + patience
        while self._child_lives() and time.monotonic() < deadline:
            time.sleep(0.002)
        self._kill_descendants()
        self._is_busy = False

    def _kill_descendants(self) -> None:
        deadline = time.monotonic() + TO_EXIT
        while self._has_descendants() and time.monotonic() < deadline:
            for process in self._process.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.002)

    def _has_descendants(self) -> bool:
        self._reap()
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True
