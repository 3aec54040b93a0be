"""Running tasks in this process, where a debugger can follow them."""

import sys
from collections import deque
from collections.abc import Collection, Hashable
from contextlib import redirect_stdout
from typing import Any

from tuner.executors import Executor, Task
from tuner.executors.wire import attempt


class Inline(Executor):
    """It cannot end a task that hangs, nor outlive one that segfaults."""

    slots, is_inline = 1, True

    def __init__(self) -> None:
        self._waiting: deque[tuple[Hashable, Task]] = deque()

    def submit(self, key: Hashable, task: Task, seconds: float | None = None, avoid: Collection[str] = ()) -> None:
        self._waiting.append((key, task))

    def receive(self, patience: float | None) -> tuple[Any, Any]:
        key, task = self._waiting.popleft()
        with redirect_stdout(sys.stderr):  # standard output is for the result
            return key, attempt(task.run_here)
