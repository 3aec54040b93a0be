"""Executors move errands to where they run, and bring back results. They know nothing of what an errand does."""

import importlib
from collections.abc import Collection, Hashable, Iterable
from contextlib import chdir
from dataclasses import dataclass
from typing import Any, Self

from tuner.executors.progress import Reports
from tuner.usercode import modules
from tuner.usercode.data_files import watched
from tuner.usercode.workplace import Workplace

_preloaded: set[tuple[str, ...]] = set()


def preload(calls: Iterable[tuple[str, ...]]) -> bool:
    """Each is a module, or module:function with its arguments. Says whether any was new to this process."""
    new = [call for call in calls if call not in _preloaded]
    for name, *arguments in new:
        module, _, function = name.partition(":")
        imported = importlib.import_module(module)
        if function:
            getattr(imported, function)(*arguments)
        _preloaded.add((name, *arguments))
    return bool(new)


@dataclass(frozen=True)
class Errand:
    """A call of a function that the worker imports by name."""

    entry: str  # module:function
    argument: Any
    workplace: Workplace | None = None  # None leaves the process as the last errand left it
    preload: tuple[tuple[str, ...], ...] = ()  # imports and compiling of ours, which all a worker's processes share
    keeps_state: bool = False  # for later errands, so its process is not replaced for a leak
    is_last: bool = False  # in its process, so that the next errand finds a new one

    def prepare(self) -> None:
        """The time limit does not count this."""
        preload(self.preload)
        if self.workplace:
            self.workplace.enter()
        modules.load(self.entry)

    def run(self) -> Any:
        with watched():
            return modules.load(self.entry)(self.argument)

    def run_here(self) -> Any:
        """In the user's own process, which stays in its folder wherever the errand goes."""
        with chdir("."):
            self.prepare()
            return self.run()


class Executor:
    """Every submitted errand is received once: as its result, or as a Failure that costs no other errand."""

    slots: int  # how many errands run at once
    is_shared = False  # whether an errand that waits for a busy slot may keep another from being used
    is_inline = False  # whether `receive` does the errand itself, however long that takes

    def __init__(self) -> None:
        self.reports = Reports()

    @property
    def slots_per_machine(self) -> int:
        return self.slots

    def submit(self, key: Hashable, errand: Errand, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        """`avoid` has the places of earlier failures, to keep away from if there is another."""
        raise NotImplementedError

    def get_ready(self, errand: Errand) -> None:
        """Errands like this one will come, so idle slots may start on their imports."""

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        """The key and result of any errand that ends within that many seconds."""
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
