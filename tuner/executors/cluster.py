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
    key: Hashable
    parcel: Parcel
    allowed: list[str] | None  # the workers that may take it, if not all


class Cluster(Executor):
    is_shared = True

    def __init__(self, cluster: Any, files: dict[str, Path]) -> None:
        """`files` are the user's modules, by their path from where they are imported."""
        super().__init__()
        self._own_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._own_client else cluster
        self._code = {name: path.read_bytes() for name, path in files.items()}
        self._id, self._versions = uuid.uuid4().hex, modules.versions()
        self._sent: dict[Any, _Sent] = {}  # by future
        self._ended: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._reported: set[str] = set()
        self._shunned: dict[str, float] = {}  # until when
        self._threads, self._counted = dict[str, int](), 0.0
        try:
            self._client.subscribe_topic(self._id, self._take_report)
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
        return sum(self._workers().values())

    @property
    def slots_per_machine(self) -> int:
        by_host = Counter[str]()
        for address, threads in self._workers().items():
            by_host[address.rpartition(":")[0]] += threads
        return min(by_host.values(), default=1)

    def submit(self, key: Hashable, errand: Errand, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        self._send(key, Parcel(self._id, self._client.id, errand, seconds, self._code), avoid)

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        try:
            future, delivery = self._ended.get(timeout=min(patience or 0.5, 0.5))
        except queue.Empty:
            self._resend_stranded()
            return None
        self._ask(lambda: None)
        if future not in self._sent:
            return None
        key, parcel, _ = self._sent.pop(future)
        self.reports.remove(key)
        if not isinstance(delivery, Delivery):  # such as KilledWorker
            return key, Failure(f"Dask could not run it: {type(delivery).__name__}: {delivery}".splitlines()[0])
        self._compare(delivery.versions)
        if not delivery.started:
            self._shunned[delivery.place] = time.monotonic() + SHUNNED_SECONDS
        result = delivery.result
        if not delivery.started and self._sound_workers():  # the run is not to blame, so it loses no attempt
            _log.warning("A run is retried elsewhere, since %s", result.cause)
            self._send(key, parcel)
            return None
        return key, replace(result, place=delivery.place) if isinstance(result, Failure) else result

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(Exception):  # the scheduler or a worker may be gone, and its runs with it
                self._client.unsubscribe_topic(self._id)
                self._client.cancel(list(self._sent))
                self._client.run(release, self._id, on_error="ignore", callback_timeout=30)
        if self._own_client:
            with contextlib.suppress(Exception):
                self._client.close(timeout=2)

    def _take_report(self, event: tuple[float, Any]) -> None:
        """On a thread of Dask's client. A report may come after its errand's result."""
        name, values = event[1]
        for future, sent in list(self._sent.items()):
            if future.key == name:
                self.reports.add(sent.key, values)

    def _workers(self) -> dict[str, int]:
        """The threads of each, by address."""
        if time.monotonic() > self._counted + 1:  # workers join and leave
            self._threads, self._counted = self._ask(self._client.nthreads), time.monotonic()
        return self._threads

    def _sound_workers(self) -> set[str]:
        return {address for address in self._workers() if self._shunned.get(address, 0) < time.monotonic()}

    def _send(self, key: Hashable, parcel: Parcel, avoid: Collection[str] = ()) -> None:
        sound = self._sound_workers()
        allowed = sorted(sound - set(avoid) or sound) if avoid or sound != self._workers().keys() else None
        name = f"tuner-{uuid.uuid4().hex}"
        future = self._ask(self._client.submit, Parcel.run, parcel, key=name, workers=allowed or None)
        self._sent[future] = _Sent(key, parcel, allowed)
        future.add_done_callback(self._fetch)

    def _resend_stranded(self) -> None:
        """Dask would keep an errand for ever whose allowed workers have all left."""
        workers = self._workers().keys()
        for future, sent in list(self._sent.items()):
            if sent.allowed and workers.isdisjoint(sent.allowed):
                del self._sent[future]
                future.cancel()
                self._send(sent.key, sent.parcel)

    def _fetch(self, future: Any) -> None:
        """On a thread of its own, since a model on a slow link takes as long as it takes."""

        def fetch() -> None:
            try:
                self._ended.put((future, future.result()))
            except (Exception, CancelledError) as error:
                self._ended.put((future, error))

        threading.Thread(target=fetch, daemon=True).start()

    def _ask(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        if self._client.status != "running":
            raise StudyError(_LOST)
        try:
            return call(*args, **kwargs)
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
