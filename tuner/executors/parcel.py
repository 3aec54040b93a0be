"""An errand on a Dask worker.

Each Dask thread hands its errands to a worker process, as the local executor does. So threads share
no random state, and a hang or a segfault ends that process and not the Dask worker.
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


class _Slot(NamedTuple):
    """The worker that one Dask thread uses for one study."""

    worker: Worker
    folder: str  # holds the user's modules


_lock = threading.Lock()
_slots: dict[str, dict[int, _Slot]] = {}  # by study and thread
_released: set[str] = set()  # the studies that have ended
_versions = cache(modules.versions)


class Delivery(NamedTuple):
    """What a Dask worker sends back for a parcel."""

    result: Any
    started: bool  # False if this Dask worker could not start the errand
    place: str  # the Dask worker's address
    versions: dict[str, str]  # of its libraries


class Parcel:
    """An errand, packed with the user's source files for its way to a Dask worker.

    It is a plain class, because Dask would look inside a dataclass for tasks of its own.
    """

    def __init__(self, study: str, client: str, errand: Errand, seconds: float | None, code: dict[str, bytes]) -> None:
        self.study = study  # an id, which is also the topic of its errands' reports
        self.client = client  # the id of the coordinator's Dask client
        self.errand = errand
        self.seconds = seconds
        self.code = code

    def run(self) -> Delivery:
        """Run the errand. This is the function of the Dask task."""
        from distributed import get_worker

        dask_worker = get_worker()
        place = dask_worker.address
        task_name = dask_worker.get_current_task()

        def on_report(values: Values) -> None:
            dask_worker.log_event(self.study, [task_name, values])

        try:
            worker, folder = self._slot()
            self._unpack(folder)
            result = worker.call(self._errand_in(folder), self.seconds, on_report)
        except (OSError, RuntimeError) as error:
            cause = f"the Dask worker {place} could not start it: {type(error).__name__}: {error}"
            return Delivery(Failure(cause), started=False, place=place, versions=_versions())
        return Delivery(result, started=True, place=place, versions=_versions())

    def _slot(self) -> _Slot:
        """Return this thread's slot for the study, which the first errand makes."""
        from distributed import get_client

        with _lock:
            if self.study in _released:
                raise RuntimeError("its study has ended")
            if self.study not in _slots:
                _slots[self.study] = {}
                arguments = (self.study, self.client, get_client())
                threading.Thread(target=_watch_coordinator, args=arguments, daemon=True).start()
            slots = _slots[self.study]
            thread = threading.get_ident()
            if thread not in slots:
                folder = tempfile.mkdtemp(prefix="tuner-")
                slots[thread] = _Slot(Worker(scratch=folder), folder)
            return slots[thread]

    def _unpack(self, folder: str) -> None:
        """Write those of the user's source files that the folder lacks.

        It may lack them again later: a worker that ends takes its folder along, so that none is
        left if Dask's own process is killed.
        """
        for name, content in self.code.items():
            path = Path(folder, name)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def _errand_in(self, folder: str) -> Errand:
        """Return the errand, changed to import the user's modules from this folder."""
        original = self.errand.workplace or Workplace()
        workplace = Workplace([folder], definitions=original.definitions)
        return replace(self.errand, workplace=workplace)


def release(study: str) -> None:
    """End a study's workers on this Dask worker, and remove their folders."""
    with _lock:
        _released.add(study)
        slots = _slots.pop(study, {}).values()
    close_all(slot.worker for slot in slots)
    for slot in slots:
        shutil.rmtree(slot.folder, ignore_errors=True)


def _watch_coordinator(study: str, coordinator: str, client: Any) -> None:
    """Release a study once the scheduler has lost its coordinator, which cannot do so if killed."""
    while study in _slots:
        is_connected = attempt(lambda: client.run_on_scheduler(_is_connected, coordinator))
        if is_connected is not True:  # a Failure, if the scheduler itself is lost
            break
        time.sleep(2)
    release(study)


def _is_connected(client: str, dask_scheduler: Any) -> bool:
    return client in dask_scheduler.clients
