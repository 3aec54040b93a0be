"""Executors move tasks to where they run, and bring back results. They decide nothing."""

from collections.abc import Hashable
from typing import Any, Self

from tuner.jobs import Task


class Executor:
    """Every submitted task is received once: as its result, or as a Failure that costs no other task."""

    slots: int  # how many tasks run at once

    def submit(self, key: Hashable, task: Task, seconds: float | None = None) -> None:
        raise NotImplementedError

    def receive(self) -> tuple[Any, Any]:
        """Wait for any task to end, and give its key and result."""
        raise NotImplementedError

    def close(self) -> None:
        """End whatever still runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
