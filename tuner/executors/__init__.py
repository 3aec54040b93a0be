"""Executors move tasks to where they run, and bring back results. They know nothing of what a task does."""

from collections.abc import Hashable
from contextlib import chdir
from dataclasses import dataclass
from typing import Any, Self

from tuner import modules
from tuner.workplace import Workplace


@dataclass(frozen=True)
class Task:
    """A call of a function that the worker imports by name."""

    entry: str  # module:function
    argument: Any
    workplace: Workplace | None = None  # None leaves the process as the last task left it
    warm_up: str | None = None  # module:function, which gets the argument first

    def prepare(self) -> None:
        """Import and compile. The time limit does not count this."""
        if self.workplace:
            self.workplace.enter()
        modules.load(self.entry)
        if self.warm_up:
            modules.load(self.warm_up)(self.argument)

    def run(self) -> Any:
        return modules.load(self.entry)(self.argument)

    def run_here(self) -> Any:
        """In the user's own process, which stays in its folder wherever the task goes."""
        with chdir("."):
            self.prepare()
            return self.run()


class Executor:
    """Every submitted task is received once: as its result, or as a Failure that costs no other task."""

    slots: int  # how many tasks run at once

    def submit(self, key: Hashable, task: Task, seconds: float | None = None) -> None:
        raise NotImplementedError

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        """The key and result of any task that ends within that many seconds."""
        raise NotImplementedError

    def wait(self) -> tuple[Any, Any]:
        """Likewise, however long it takes."""
        while (received := self.receive(1)) is None:
            pass
        return received

    def close(self) -> None:
        """End whatever still runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
