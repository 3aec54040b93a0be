"""Executors move tasks to where they run, and bring back results. They know nothing of what a task does."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

from tuner import modules


@dataclass(frozen=True)
class Task:
    """A call of a function that the worker imports by name."""

    entry: str  # module:function
    argument: Any
    module_paths: list[str] = field(default_factory=list)  # where the user's modules are
    warm_up: str | None = None  # module:function, which gets the argument first

    def prepare(self) -> None:
        """Import and compile. The time limit does not count this."""
        modules.add_paths(self.module_paths)
        modules.load(self.entry)
        if self.warm_up:
            modules.load(self.warm_up)(self.argument)

    def run(self) -> Any:
        return modules.load(self.entry)(self.argument)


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
