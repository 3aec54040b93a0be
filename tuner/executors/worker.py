"""A worker, as its parent sees it: a process that runs one errand at a time.

It is a plain subprocess, because multiprocessing would import the user's script again, cannot start
inside a Dask worker, and leaves a busy child behind when its parent is killed.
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
    # Without this, code that walks through a set of strings differs between workers.
    "PYTHONHASHSEED": "0",
    # torch's other way to look for a GPU spoils the GPU for a forked process.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # Without this, torch leaves a temporary folder behind.
    "TORCHINDUCTOR_CACHE_DIR": str(user_cache_path("tuner") / "torch"),
}
_MARK = "TUNER_WORKER"  # in the environment of all that a worker starts
# The worker's program. Its arguments are the scratch folder and then sys.path, which begins with the
# folder that holds this package, since the user's folders may have a tuner.py.
_START = (
    "import gc, sys; gc.disable(); scratch, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "import tuner; del sys.path[0]; from tuner.executors.keeper import main; main(scratch)"
)
_PATIENCE = 25  # the seconds that a worker gets to end, which is more than its keeper allows itself


class Worker:
    """A worker's process starts with the first errand, and again after it has died.

    It removes the folder `scratch` when it ends.
    """

    def __init__(self, scratch: str = "") -> None:
        self._scratch = scratch
        self._mark = uuid.uuid4().hex
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self._lock = threading.RLock()  # guards the two above
        self._pipe_lock = threading.Lock()  # held during a call, so that its pipes stay open

    def call(self, errand: Errand, seconds: float | None, on_report: Callable[[Values], None] | None = None) -> Any:
        """Run an errand within a time limit, and return its result or a Failure."""
        request = Request(pickle.dumps(errand), errand.preload, seconds)
        return self._ask(request, on_report)

    def start(self, errand: Errand) -> None:
        """Get ready for errands like this one."""
        self._ask(Request(errand=b"", preload=errand.preload, seconds=None))

    def hang_up(self) -> None:
        """Tell the process to end. `close` waits for that."""
        with self._lock:
            self._is_closed = True
            if self._process:
                self._process.terminate()

    def close(self) -> None:
        self.hang_up()
        with self._lock:
            process = self._process
            self._process = None
        if process:
            self._bury(process)

    def _ask(self, request: Request, on_report: Callable[[Values], None] | None = None) -> Any:
        process = self._running_process()
        start = time.monotonic()
        assert process.stdin and process.stdout
        try:
            with self._pipe_lock:
                send(process.stdin.fileno(), request)
                while True:
                    message = receive(process.stdout.fileno())
                    if isinstance(message, Answer):
                        break
                    if message == PREPARED:  # it comes this far only without a keeper
                        start = time.monotonic()
                    elif on_report:
                        on_report(message.values)
        except (EOFError, OSError, ValueError):
            seconds = time.monotonic() - start
            status = self._bury(process)
            if request.seconds and seconds >= request.seconds:
                return timed_out(request.seconds)
            return died(status, seconds)
        if message.is_last:
            self._bury(process)
        return pickle.loads(message.result)

    def _running_process(self) -> "subprocess.Popen[bytes]":
        """Return the worker's process, after starting one if none lives."""
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the worker is closed")
            if self._process and self._process.poll() is not None:
                self._bury(self._process)
                self._process = None
            if self._process is None:
                self._process = self._launch()
            return self._process

    def _launch(self) -> "subprocess.Popen[bytes]":
        import_paths = [str(path) for path in (PACKAGE.parent, *sys.path)]
        return subprocess.Popen(
            [sys.executable, "-c", _START, self._scratch, *import_paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_DEFAULTS | dict(os.environ) | _ONE_THREAD | {_MARK: self._mark},
            # Ctrl-C and a hang-up are for the parent, which then ends its workers.
            start_new_session=True,
        )

    def _bury(self, process: "subprocess.Popen[bytes]") -> int:
        """Wait for the process to end, clear up after it, and return its exit status."""
        try:
            process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
        status = process.wait()
        had_keeper = sys.platform == "linux" and not os.environ.get("TUNER_NO_FORK")
        if status != 0 or not had_keeper:  # a keeper that ends normally has done this itself
            self._kill_leftovers()
        with self._pipe_lock:
            for pipe in (process.stdin, process.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()  # type: ignore[union-attr]
        return status

    def _kill_leftovers(self) -> None:
        """Kill every process that this worker has started, which its mark gives away."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == self._mark:
                    process.kill()


def close_all(workers: Iterable[Worker]) -> None:
    """Close several workers, so that they end side by side."""
    workers = list(workers)
    for worker in workers:
        worker.hang_up()
    for worker in workers:
        worker.close()
