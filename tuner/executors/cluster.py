"""Running tasks on a Dask cluster.

Each Dask thread hands its tasks to a child process, as local workers do. So threads share no random state,
and a hang or a segfault ends that child and not the Dask worker. Tasks carry the user's source files.
"""

import contextlib
import logging
import queue
import tempfile
import threading
import time
import uuid
from collections.abc import Hashable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tuner import modules
from tuner.errors import InputError, StudyError
from tuner.executors import Executor, Task
from tuner.executors.worker import Failure, Worker
from tuner.files import write_whole
from tuner.workplace import Workplace

_log = logging.getLogger("tuner")
_LOST = "lost the Dask scheduler. Finished runs are stored; run the study again, with or without the cluster"


class Cluster(Executor):
    def __init__(self, cluster: Any, files: dict[str, Path]) -> None:
        """`files` are the user's modules, by their path from where they are imported."""
        self._own_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._own_client else cluster
        self._code = {name: path.read_bytes() for name, path in files.items()}
        self._id, self._versions = uuid.uuid4().hex, modules.versions()
        self._futures: dict[Any, Hashable] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._reported: set[str] = set()
        self._slots, self._counted = 0, 0.0
        try:
            if not self.slots:
                _log.warning("The cluster has no workers yet. Waiting for one.")
            for address, versions in self._client.run(modules.versions, on_error="return").items():
                if isinstance(versions, BaseException):
                    raise StudyError(f"the Dask worker {address} cannot run tuner ({versions}); install it there")
                self._compare(versions)
        except BaseException:
            self.close()
            raise

    @property
    def slots(self) -> int:  # type: ignore[override]
        if time.monotonic() > self._counted + 2:  # workers join and leave
            self._slots, self._counted = sum(self._ask(self._client.nthreads).values()), time.monotonic()
        return self._slots

    def submit(self, key: Hashable, task: Task, seconds: float | None = None) -> None:
        parcel = _Parcel(self._id, task, seconds, self._code)
        future = self._ask(self._client.submit, _Parcel.run, parcel, key=f"tuner-{uuid.uuid4().hex}")
        self._futures[future] = key
        future.add_done_callback(self._fetch)

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        try:
            future, fetched = self._ended.get(timeout=min(patience or 1, 1))
        except queue.Empty:
            return self._ask(lambda: None)
        if isinstance(fetched, StudyError):
            raise fetched
        if isinstance(fetched, Exception):  # such as KilledWorker
            return self._futures.pop(future), Failure(f"Dask could not run it: {type(fetched).__name__}")
        result, versions = fetched
        self._compare(versions)
        return self._futures.pop(future), result

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(Exception):  # the scheduler or a worker may be gone, and its runs with it
                self._client.cancel(list(self._futures))
                self._client.run(_release, self._id, on_error="ignore", callback_timeout=5)
        if self._own_client:
            with contextlib.suppress(Exception):
                self._client.close(timeout=2)

    def _fetch(self, future: Any) -> None:
        """On a thread of Dask's, so that the coordinator need not wait for the round trip."""
        try:
            self._ended.put((future, self._ask(future.result, timeout=2)))
        except TimeoutError:  # its worker left with the result, and Dask computes it again
            future.add_done_callback(self._fetch)
        except Exception as error:
            self._ended.put((future, error))

    def _ask(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        if self._client.status != "running":
            raise StudyError(_LOST)
        try:
            return call(*args, **kwargs)
        except TimeoutError:
            raise
        except (OSError, CancelledError):
            raise StudyError(_LOST) from None

    def _compare(self, versions: dict[str, str]) -> None:
        differences = ", ".join(modules.version_differences(self._versions, versions))
        if differences and differences not in self._reported:
            self._reported.add(differences)
            _log.warning("A Dask worker has other versions (here -> there), so results may differ: %s", differences)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs an extra. In tuner's checkout, run: pip install '.[dask]'") from None
    for name in ("distributed.client", "distributed.batched"):  # they log a lost scheduler as tracebacks
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=10, set_as_default=False)
    except ValueError as error:
        raise InputError(f"'{address}' is no address like tcp://host:8786: {error}") from None
    except OSError:
        raise StudyError(f"no Dask scheduler answers at {address}") from None


# What follows runs on the Dask workers.

_lock = threading.Lock()
_folders: dict[str, tempfile.TemporaryDirectory] = {}  # the user's modules, by study
_workers: dict[int, tuple[str, Worker]] = {}  # by thread, with the study whose modules it has imported


class _Parcel:
    """A plain class, because Dask would look inside a dataclass for tasks of its own."""

    def __init__(self, study: str, task: Task, seconds: float | None, code: dict[str, bytes]) -> None:
        self.study, self.task, self.seconds, self.code = study, task, seconds, code

    def run(self) -> tuple[Any, dict[str, str]]:
        thread = threading.get_ident()
        with _lock:
            if self.study not in _folders:
                _folders[self.study] = tempfile.TemporaryDirectory(prefix="tuner-")
                for name, content in self.code.items():
                    write_whole(Path(_folders[self.study].name, name), content)
            if thread in _workers and _workers[thread][0] != self.study:
                _workers.pop(thread)[1].close()
            worker = _workers.setdefault(thread, (self.study, Worker()))[1]
            definitions = (self.task.workplace or Workplace()).definitions
            task = replace(self.task, workplace=Workplace([_folders[self.study].name], definitions=definitions))
        return worker.call(task, self.seconds), _versions_here()


_versions_here = cache(modules.versions)


def _release(study: str) -> None:
    with _lock:
        for thread in [thread for thread, (owner, _) in _workers.items() if owner == study]:
            _workers.pop(thread)[1].close()
        if study in _folders:
            _folders.pop(study).cleanup()
