"""Running errands in worker processes on this machine."""

import contextlib
import queue
import threading
from collections.abc import Collection, Hashable
from functools import partial
from typing import Any

from tuner.executors import Errand, Executor
from tuner.executors.wire import Failure
from tuner.executors.worker import Worker, close_all
from tuner.tools.quota import usable_cores


class Processes(Executor):
    """Each worker has a thread here, which feeds it and waits for it."""

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.slots = slots
        self._errands: queue.SimpleQueue[tuple[Hashable, Errand, float | None] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Hashable, Any]] = queue.SimpleQueue()
        self._workers = [Worker() for _ in range(slots)]
        self._threads: list[threading.Thread] = []

    def submit(self, key: Hashable, errand: Errand, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        self._start(None)
        self._errands.put((key, errand, seconds))

    def get_ready(self, errand: Errand) -> None:
        self._start(errand)

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        try:
            return self._results.get(timeout=patience)
        except queue.Empty:
            return None

    def close(self) -> None:
        for _ in self._threads:
            self._errands.put(None)
        close_all(self._workers)

    def _start(self, example: Errand | None) -> None:
        for index, worker in enumerate(self._workers[len(self._threads) :]):
            ahead = example if index < usable_cores() else None  # more would only hold up the first errand
            self._threads.append(threading.Thread(target=self._feed, args=(worker, ahead), daemon=True))
            self._threads[-1].start()

    def _feed(self, worker: Worker, example: Errand | None) -> None:
        if example:
            with contextlib.suppress(OSError, RuntimeError):  # the first errand will meet that too, and report it
                worker.start(example)
        while submitted := self._errands.get():
            key, errand, seconds = submitted
            try:
                result = worker.call(errand, seconds, partial(self.reports.add, key))
            except Exception as error:  # no process could start; without an answer, the study would hang
                result = Failure(f"no worker could take it: {error}")
            self.reports.remove(key)
            self._results.put((key, result))
