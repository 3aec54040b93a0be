"""An errand on a Dask worker.

Each Dask thread hands its errands to a worker process, as the local executor does. So threads share no random state,
and a hang or a segfault ends that process and not the Dask worker. Errands carry the user's source files.
"""

import shutil
import tempfile
import threading
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tuner.executors import Errand
from tuner.executors.progress import Values
from tuner.executors.wire import Failure, attempt
from tuner.executors.worker import Worker, close_all
from tuner.usercode import modules
from tuner.usercode.workplace import Workplace

_lock = threading.Lock()
_workers: dict[str, dict[int, tuple[Worker, str]]] = {}  # by study and thread, with the folder of the user's modules
_released: set[str] = set()
_versions = cache(modules.versions)


class Delivery(NamedTuple):
    result: Any
    started: bool  # False if this Dask worker could not start the errand
    place: str
    versions: dict[str, str]


class Parcel:
    """A plain class, because Dask would look inside a dataclass for tasks of its own."""

    def __init__(self, study: str, client: str, errand: Errand, seconds: float | None, code: dict[str, bytes]) -> None:
        self.study, self.client, self.errand, self.seconds, self.code = study, client, errand, seconds, code

    def run(self) -> Delivery:
        from distributed import get_worker

        dask_worker = get_worker()
        place = dask_worker.address
        name = dask_worker.get_current_task()

        def on_report(values: Values) -> None:
            dask_worker.log_event(self.study, [name, values])

        try:
            worker, folder = self._worker()
            self._unpack(folder)
            definitions = (self.errand.workplace or Workplace()).definitions
            result = worker.call(
                replace(self.errand, workplace=Workplace([folder], definitions=definitions)), self.seconds, on_report
            )
        except (OSError, RuntimeError) as error:
            cause = f"the Dask worker {place} could not start it: {type(error).__name__}: {error}"
            return Delivery(Failure(cause), False, place, _versions())
        return Delivery(result, True, place, _versions())

    def _worker(self) -> tuple[Worker, str]:
        from distributed import get_client

        with _lock:
            if self.study in _released:
                raise RuntimeError("its study has ended")
            if self.study not in _workers:
                _workers[self.study] = {}
                threading.Thread(target=_watch, args=(self.study, self.client, get_client()), daemon=True).start()
            own, thread = _workers[self.study], threading.get_ident()
            if thread not in own:
                folder = tempfile.mkdtemp(prefix="tuner-")
                own[thread] = Worker(scratch=folder), folder
            return own[thread]

    def _unpack(self, folder: str) -> None:
        """A worker that ends takes its folder along, so that none is left if Dask's own process is killed."""
        for name, content in self.code.items():
            if not (path := Path(folder, name)).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)


def release(study: str) -> None:
    with _lock:
        _released.add(study)
        own = _workers.pop(study, {}).values()
    close_all(worker for worker, _ in own)
    for _, folder in own:
        shutil.rmtree(folder, ignore_errors=True)


def _watch(study: str, coordinator: str, client: Any) -> None:
    """A coordinator that is killed releases nothing, so this ends its workers once the scheduler has lost it."""
    while study in _workers and attempt(lambda: client.run_on_scheduler(_is_connected, coordinator)) is True:
        time.sleep(2)
    release(study)


def _is_connected(client: str, dask_scheduler: Any) -> bool:
    return client in dask_scheduler.clients
