"""A child process that runs one task at a time.

It is a plain subprocess, because multiprocessing would import the user's script again, cannot start inside
a Dask worker, and leaves a busy child behind when its parent is killed.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tuner.errors import InputError
from tuner.executors import Task

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_SAME_SET_ORDER = {"PYTHONHASHSEED": "0"}  # or code that walks through a set of strings differs between workers
# Collecting garbage is a quarter of the time that importing takes, so it waits until the first task is prepared.
# The first argument is the folder that holds this package, since the user's folders may have a tuner.py.
_START = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; import tuner; del sys.path[0]; "
    "from tuner.executors.worker import serve; serve()"
)
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Failure:
    cause: str  # one line
    traceback: str = ""
    bad_input: InputError | None = None
    seconds: float = 0.0

    def __str__(self) -> str:
        return self.traceback or self.cause


def attempt(work: Callable[[], Any]) -> Any:
    """The result of `work`, or a Failure whose traceback leaves out our own frames."""
    start = time.monotonic()
    try:
        return work()
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if _PACKAGE not in Path(frame.filename).parents]
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        bad_input = error if isinstance(error, InputError) else None
        return Failure(cause, "".join(report.format()).strip(), bad_input, time.monotonic() - start)


class Worker:
    """The parent's side. The process starts with the first task, and again after it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._closed = threading.Lock(), False

    def call(self, task: Task, seconds: float | None) -> Any:
        process = self._running()
        assert process.stdin and process.stdout
        late, start = threading.Event(), time.monotonic()

        def end() -> None:
            late.set()
            _kill(process)

        timer = threading.Timer(seconds, end) if seconds else None
        try:
            _send(process.stdin, pickle.dumps(task))
            if failure := pickle.load(process.stdout):
                return failure
            if timer:
                timer.start()
            return pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)  # let it end by itself, so that its status tells why
            cause = f"it took longer than the limit of {seconds:g} s" if late.is_set() else _death(process.poll())
            _kill(process)
            return Failure(cause, seconds=time.monotonic() - start)
        finally:
            if timer:
                timer.cancel()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._discard()

    def _running(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise RuntimeError("the worker is closed")
            if self._process is None or self._process.poll() is not None:
                self._discard()
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(_PACKAGE.parent), *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=_SAME_SET_ORDER | dict(os.environ) | _ONE_THREAD,
                    start_new_session=True,  # Ctrl-C is for the parent, and a kill reaches a simulator's helpers
                )
            return self._process

    def _discard(self) -> None:
        if process := self._process:
            self._process = None
            _kill(process)
            for pipe in (process.stdin, process.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()  # type: ignore[union-attr]


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
    process.wait()


def _death(status: int | None) -> str:
    if status is None or status >= 0:
        return f"its process exited with status {status}"
    hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
    return f"its process was ended by {signal.Signals(-status).name}{hint}"


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """The child's side. For each task it answers twice: when it is prepared, and with its result."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the user's code prints goes to standard error
    sys.stdout = sys.stderr
    if sys.platform == "linux":  # PR_SET_PDEATHSIG ends it even inside C code that holds the GIL
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, tasks), daemon=True).start()
    while True:
        task = pickle.loads(tasks.get())
        failure = attempt(task.prepare)
        if not gc.isenabled():
            gc.freeze()  # or each full collection would walk through all of torch, for a third of a second
            gc.enable()
        _send(answers, failure)
        if failure is None:
            _send(answers, attempt(task.run))


def _listen(requests: IO[bytes], tasks: "queue.SimpleQueue[bytes]") -> None:
    try:
        while True:
            tasks.put(pickle.load(requests))
    finally:  # the pipe has closed, so the parent is gone
        os._exit(0)
