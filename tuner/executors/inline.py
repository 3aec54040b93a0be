"""Running errands in this process, where a debugger can follow them."""

import sys
from collections import deque
from collections.abc import Collection, Hashable
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from tuner.executors import Errand, Executor
from tuner.executors.progress import reporting_to
from tuner.executors.wire import attempt


class Inline(Executor):
    """This executor runs one errand in each call of `receive`.

    It cannot end an errand that hangs, nor outlive one that segfaults.
    """

    slots = 1
    is_inline = True

    def __init__(self) -> None:
        super().__init__()
        self._waiting: deque[tuple[Hashable, Errand]] = deque()

    def submit(self, key: Hashable, errand: Errand, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        self._waiting.append((key, errand))

    def receive(self, patience: float | None) -> tuple[Any, Any]:
        key, errand = self._waiting.popleft()
        on_report = partial(self.reports.add, key)
        # Standard output is for the study's result.
        with redirect_stdout(sys.stderr), reporting_to(on_report):
            result = attempt(errand.run_here)
        self.reports.remove(key)
        return key, result
