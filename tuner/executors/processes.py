"""Running tasks in worker processes on this machine."""

import os
import queue
import threading
from collections.abc import Hashable
from typing import Any

from tuner.executors import Executor, Task
from tuner.executors.worker import Failure, Worker


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Processes(Executor):
    """Each worker has a thread here, which feeds it and waits for it."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._tasks: queue.SimpleQueue[tuple[Hashable, Task, float | None] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Hashable, Any]] = queue.SimpleQueue()
        self._workers = [Worker() for _ in range(slots)]
        for worker in self._workers:
            threading.Thread(target=self._feed, args=(worker,), daemon=True).start()

    def submit(self, key: Hashable, task: Task, seconds: float | None = None) -> None:
        self._tasks.put((key, task, seconds))

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        try:
            return self._results.get(timeout=patience)
        except queue.Empty:
            return None

    def close(self) -> None:
        for worker in self._workers:
            self._tasks.put(None)
            worker.close()

    def _feed(self, worker: Worker) -> None:
        while submitted := self._tasks.get():
            key, task, seconds = submitted
            try:
                result = worker.call(task, seconds)
            except Exception as error:  # no process could start; without an answer, the study would hang
                result = Failure(f"no worker could take it: {error}")
            self._results.put((key, result))
