"""A worker, as its parent sees it: a process that runs one errand at a time.

It is a plain subprocess, because multiprocessing would import the user's script again, cannot start inside
a Dask worker, and leaves a busy child behind when its parent is killed.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import psutil
from platformdirs import user_cache_path

from tuner.executors import Errand
from tuner.executors.progress import Values
from tuner.executors.wire import PACKAGE, PREPARED, Answer, Request, died, receive, send, timed_out

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_DEFAULTS = {
    "PYTHONHASHSEED": "0",  # or code that walks through a set of strings differs between workers
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # torch's other way to look for a GPU spoils it for a forked process
    "TORCHINDUCTOR_CACHE_DIR": str(user_cache_path("tuner") / "torch"),  # or it leaves a temporary folder
}
_MARK = "TUNER_WORKER"  # in the environment of all that a worker starts
# The first argument is the folder that holds this package, since the user's folders may have a tuner.py.
_START = (
    "import gc, sys; gc.disable(); scratch, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "import tuner; del sys.path[0]; from tuner.executors.keeper import main; main(scratch)"
)
_PATIENCE = 25  # seconds for which a worker may take to end, which is more than its keeper allows itself


class Worker:
    """It starts with the first errand, and again after it has died. It removes the folder `scratch` when it ends."""

    def __init__(self, scratch: str = "") -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._closed, self._mark, self._scratch = threading.RLock(), False, uuid.uuid4().hex, scratch
        self._reading = threading.Lock()  # held during a call, so that its pipe is not closed under it

    def call(self, errand: Errand, seconds: float | None, on_report: Callable[[Values], None] | None = None) -> Any:
        return self._ask(Request(pickle.dumps(errand), errand.preload, seconds), on_report)

    def start(self, errand: Errand) -> None:
        """Get ready for errands like this one."""
        self._ask(Request(b"", errand.preload, None))

    def hang_up(self) -> None:
        """Tell it to end. `close` waits for that."""
        with self._lock:
            self._closed = True
            if self._process:
                self._process.terminate()

    def close(self) -> None:
        self.hang_up()
        with self._lock:
            process, self._process = self._process, None
        if process:
            self._bury(process)

    def _ask(self, request: Request, on_report: Callable[[Values], None] | None = None) -> Any:
        process, start = self._running(), time.monotonic()
        assert process.stdin and process.stdout
        try:
            with self._reading:
                send(process.stdin.fileno(), request)
                while not isinstance(answer := receive(process.stdout.fileno()), Answer):
                    if answer == PREPARED:  # only without a keeper
                        start = time.monotonic()
                    elif on_report:
                        on_report(answer.values)
        except (EOFError, OSError, ValueError):
            seconds, status = time.monotonic() - start, self._bury(process)
            return (
                timed_out(request.seconds) if request.seconds and seconds >= request.seconds else died(status, seconds)
            )
        if answer.is_last:
            self._bury(process)
        return pickle.loads(answer.result)

    def _running(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise RuntimeError("the worker is closed")
            if self._process and self._process.poll() is not None:
                self._bury(self._process)
                self._process = None
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-c", _START, self._scratch, str(PACKAGE.parent), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_DEFAULTS | dict(os.environ) | _ONE_THREAD | {_MARK: self._mark},
                start_new_session=True,  # Ctrl-C and a hang-up are for the parent, which then ends its workers
            )
            return self._process

    def _bury(self, process: "subprocess.Popen[bytes]") -> int:
        """Wait for its end, and give its status. Unless its keeper has cleared up, that is done here."""
        try:
            process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
        if process.wait() != 0 or sys.platform != "linux" or os.environ.get("TUNER_NO_FORK"):
            for other in psutil.process_iter():
                with contextlib.suppress(psutil.Error):
                    if other.environ().get(_MARK) == self._mark:
                        other.kill()
        with self._reading:
            for pipe in (process.stdin, process.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()  # type: ignore[union-attr]
        return process.returncode


def close_all(workers: Iterable[Worker]) -> None:
    """Side by side."""
    for worker in (workers := list(workers)):
        worker.hang_up()
    for worker in workers:
        worker.close()
