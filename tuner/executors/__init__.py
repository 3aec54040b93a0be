"""Executors move errands to where they run, and bring back the results.

An errand is a call of a function. An executor knows nothing of what that function does.
"""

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
    """Make the imports and calls that this process has not made yet, and say if there were any.

    Each is the name of a module, or module:function followed by its arguments.
    """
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
    # Our own imports and compiling, which all the processes of a worker share.
    preload: tuple[tuple[str, ...], ...] = ()
    keeps_state: bool = False  # later errands need it, so the process is not replaced for a leak
    is_last: bool = False  # whether its process then ends, so that the next errand finds a new one

    def prepare(self) -> None:
        """Import what the errand needs. Its time limit does not count this."""
        preload(self.preload)
        if self.workplace:
            self.workplace.enter()
        modules.load(self.entry)

    def run(self) -> Any:
        with watched():
            function = modules.load(self.entry)
            return function(self.argument)

    def run_here(self) -> Any:
        """Prepare and run the errand in this process, and then restore the working directory."""
        with chdir("."):
            self.prepare()
            return self.run()


class Executor:
    """An executor runs errands and hands back their results.

    Every errand is received once: as its result, or as a Failure that costs no other errand.
    """

    slots: int  # how many errands run at once
    is_shared = False  # whether an errand that waits for a busy slot may keep another from being used
    is_inline = False  # whether `receive` does the errand itself, however long that takes

    def __init__(self) -> None:
        self.reports = Reports()

    @property
    def slots_per_machine(self) -> int:
        return self.slots

    def submit(self, key: Hashable, errand: Errand, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        """Queue an errand, whose result will come back with `key`.

        `seconds` is its time limit. `avoid` has the places where it has failed, which are used only
        if there is no other.
        """
        raise NotImplementedError

    def get_ready(self, errand: Errand) -> None:
        """Announce errands like this one, so that idle slots can start on their imports."""

    def receive(self, patience: float | None) -> tuple[Any, Any] | None:
        """Return the key and result of an errand that ends within `patience` seconds, or None."""
        raise NotImplementedError

    def wait(self) -> tuple[Any, Any]:
        """Return the key and result of the next errand to end, however long that takes."""
        while True:
            received = self.receive(1)
            if received is not None:
                return received

    def close(self) -> None:
        """End whatever still runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
