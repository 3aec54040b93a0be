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

_Submitted = tuple[Hashable, Errand, float | None]  # an errand, between its key and its time limit


class Processes(Executor):
    """This executor has a worker for each slot, and a thread that feeds it and waits for it."""

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.slots = slots
        self._errands: queue.SimpleQueue[_Submitted | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Hashable, Any]] = queue.SimpleQueue()
        self._workers = [Worker() for _ in range(slots)]
        self._threads: list[threading.Thread] = []

    def submit(self, key: Hashable, errand: Errand, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        self._start_threads(None)
        self._errands.put((key, errand, seconds))

    def get_ready(self, errand: Errand) -> None:
        self._start_threads(errand)

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        try:
            return self._results.get(timeout=patience)
        except queue.Empty:
            return None

    def close(self) -> None:
        for _ in self._threads:
            self._errands.put(None)  # it ends the thread that takes it
        close_all(self._workers)

    def _start_threads(self, example: Errand | None) -> None:
        """Start the threads that do not run yet. Their workers preload what `example` needs."""
        unstarted = self._workers[len(self._threads) :]
        for index, worker in enumerate(unstarted):
            # If more workers preloaded than there are cores, they would hold up the first errand.
            to_preload = example if index < usable_cores() else None
            thread = threading.Thread(target=self._feed, args=(worker, to_preload), daemon=True)
            self._threads.append(thread)
            thread.start()

    def _feed(self, worker: Worker, example: Errand | None) -> None:
        """Hand errands to one worker, until the executor closes."""
        if example:
            # The first errand will meet the same error, and report it.
            with contextlib.suppress(OSError, RuntimeError):
                worker.start(example)
        for key, errand, seconds in iter(self._errands.get, None):
            try:
                result = worker.call(errand, seconds, partial(self.reports.add, key))
            except Exception as error:
                # No process could start. Without a result, the study would hang.
                result = Failure(f"no worker could take it: {error}")
            self.reports.remove(key)
            self._results.put((key, result))
