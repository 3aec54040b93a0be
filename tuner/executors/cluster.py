"""Running errands on a Dask cluster, as the coordinator sees it. `parcel.py` is the workers' side."""

import contextlib
import logging
import queue
import threading
import time
import uuid
from collections import Counter
from collections.abc import Collection, Hashable
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tuner.errors import InputError, StudyError
from tuner.executors import Errand, Executor
from tuner.executors.parcel import Delivery, Parcel, release
from tuner.executors.wire import Failure
from tuner.usercode import modules

SHUNNED_SECONDS = 60  # for which a worker that could not even start an errand gets none
_log = logging.getLogger("tuner")
_LOST = "lost the Dask scheduler. Finished runs are stored; run the study again, with or without the cluster"


class _Sent(NamedTuple):
    """An errand that Dask has been given, and has not yet handed back."""

    key: Hashable
    parcel: Parcel
    allowed: list[str] | None  # the workers that may take it, if not all


class Cluster(Executor):
    """This executor sends each errand to a Dask worker, as one Dask task."""

    is_shared = True

    def __init__(self, cluster: Any, files: dict[str, Path]) -> None:
        """Use a Dask client, or connect to the address of a scheduler.

        `files` are the user's modules, by their path from where they are imported.
        """
        super().__init__()
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._owns_client else cluster
        self._code = {name: path.read_bytes() for name, path in files.items()}
        self._id = uuid.uuid4().hex
        self._versions = modules.versions()
        self._sent: dict[Any, _Sent] = {}  # by future
        self._ended: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._known_differences: set[str] = set()  # of versions, so that each is warned of once
        self._shunned_until: dict[str, float] = {}  # by address
        self._threads: dict[str, int] = {}  # by address
        self._counted_at = 0.0
        try:
            self._client.subscribe_topic(self._id, self._take_report)
            self._check_workers()
        except BaseException:
            self.close()
            raise

    @property
    def slots(self) -> int:  # type: ignore[override]
        return sum(self._workers().values())

    @property
    def slots_per_machine(self) -> int:
        by_host = Counter[str]()
        for address, threads in self._workers().items():
            host, _, _ = address.rpartition(":")
            by_host[host] += threads
        return min(by_host.values(), default=1)

    def submit(self, key: Hashable, errand: Errand, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        parcel = Parcel(self._id, self._client.id, errand, seconds, self._code)
        self._send(key, parcel, avoid)

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        try:
            future, delivery = self._ended.get(timeout=min(patience or 0.5, 0.5))
        except queue.Empty:
            self._resend_stranded()
            return None
        self._require_scheduler()
        if future not in self._sent:
            return None
        sent = self._sent.pop(future)
        self.reports.remove(sent.key)
        if not isinstance(delivery, Delivery):  # such as KilledWorker
            cause = f"Dask could not run it: {type(delivery).__name__}: {delivery}"
            return sent.key, Failure(cause.splitlines()[0])

        self._warn_of_other_versions(delivery.versions)
        result = delivery.result
        if not delivery.started:
            self._shunned_until[delivery.place] = time.monotonic() + SHUNNED_SECONDS
            if self._sound_workers():  # the run is not to blame, so it loses no attempt
                _log.warning("A run is retried elsewhere, since %s", result.cause)
                self._send(sent.key, sent.parcel)
                return None
        if isinstance(result, Failure):
            result = replace(result, place=delivery.place)
        return sent.key, result

    def close(self) -> None:
        if self._client.status == "running":
            # The scheduler or a worker may be gone, and its runs with it.
            with contextlib.suppress(Exception):
                self._client.unsubscribe_topic(self._id)
                self._client.cancel(list(self._sent))
                self._client.run(release, self._id, on_error="ignore", callback_timeout=30)
        if self._owns_client:
            with contextlib.suppress(Exception):
                self._client.close(timeout=2)

    def _check_workers(self) -> None:
        """Refuse a worker that cannot run tuner, and warn of one that has other versions."""
        if not self.slots:
            _log.warning("The cluster has no workers yet. Waiting for one.")
        versions_by_address = self._client.run(modules.versions, on_error="return")
        for address, versions in versions_by_address.items():
            if isinstance(versions, BaseException):
                raise StudyError(f"the Dask worker {address} cannot run tuner ({versions}); install it there")
            self._warn_of_other_versions(versions)

    def _take_report(self, event: tuple[float, Any]) -> None:
        """Keep what a running errand has reported. This is called on a thread of Dask's client.

        A report that comes after its errand's result is dropped.
        """
        _, (task_name, values) = event
        for future, sent in list(self._sent.items()):
            if future.key == task_name:
                self.reports.add(sent.key, values)
                if future not in self._sent:  # its result came just now
                    self.reports.remove(sent.key)

    def _workers(self) -> dict[str, int]:
        """Return the number of threads of each Dask worker, by its address."""
        if time.monotonic() > self._counted_at + 1:  # workers join and leave
            self._threads = self._ask(self._client.nthreads)
            self._counted_at = time.monotonic()
        return self._threads

    def _sound_workers(self) -> set[str]:
        """Return the addresses of the workers that are not being shunned."""
        addresses = self._workers()
        now = time.monotonic()
        return {address for address in addresses if self._shunned_until.get(address, 0) < now}

    def _allowed_workers(self, avoid: Collection[str]) -> list[str] | None:
        """Return the addresses of the workers that may take an errand, or None if all may."""
        sound = self._sound_workers()
        if not avoid and sound == self._workers().keys():
            return None
        preferred = sound - set(avoid)
        return sorted(preferred or sound)

    def _send(self, key: Hashable, parcel: Parcel, avoid: Collection[str] = ()) -> None:
        allowed = self._allowed_workers(avoid)
        task_name = f"tuner-{uuid.uuid4().hex}"
        future = self._ask(self._client.submit, Parcel.run, parcel, key=task_name, workers=allowed or None)
        self._sent[future] = _Sent(key, parcel, allowed)
        future.add_done_callback(self._fetch)

    def _resend_stranded(self) -> None:
        """Resend the errands whose allowed workers have all left. Dask would keep them for ever."""
        addresses = self._workers().keys()
        for future, sent in list(self._sent.items()):
            if sent.allowed and addresses.isdisjoint(sent.allowed):
                del self._sent[future]
                future.cancel()
                self._send(sent.key, sent.parcel)

    def _fetch(self, future: Any) -> None:
        """Download a result on a thread of its own, since a model on a slow link can take long."""

        def fetch() -> None:
            try:
                self._ended.put((future, future.result()))
            except (Exception, CancelledError) as error:
                self._ended.put((future, error))

        threading.Thread(target=fetch, daemon=True).start()

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise StudyError(_LOST)

    def _ask(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        """Call a method of the client, and stop the study if the scheduler is lost."""
        self._require_scheduler()
        try:
            return call(*args, **kwargs)
        except (OSError, CancelledError):
            raise StudyError(_LOST) from None

    def _warn_of_other_versions(self, versions: dict[str, str]) -> None:
        differences = ", ".join(modules.version_differences(self._versions, versions))
        if differences and differences not in self._known_differences:
            self._known_differences.add(differences)
            _log.warning(
                "A Dask worker has other versions (here -> there), so results may differ: %s",
                differences,
            )


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs an extra. In tuner's checkout, run: pip install '.[dask]'") from None
    # These would log a lost scheduler as tracebacks.
    for name in ("distributed.client", "distributed.batched"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=10, set_as_default=False)
    except ValueError as error:
        raise InputError(f"'{address}' is no address like tcp://host:8786: {error}") from None
    except OSError:
        raise StudyError(f"no Dask scheduler answers at {address}") from None
