"""What a worker and its parent say to each other, and how it travels through a pipe."""

import os
import pickle
import signal
import struct
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tuner.errors import InputError
from tuner.tools.text import encodable

PACKAGE = Path(__file__).parents[1]
PREPARED = b""  # the worker's first answer to an errand. Its time limit starts then
_LENGTH = struct.Struct("Q")


class Request(NamedTuple):
    errand: bytes  # pickled, since only the process that runs it may import the user's code
    preload: tuple[tuple[str, ...], ...]
    seconds: float | None


class Answer(NamedTuple):
    result: bytes  # pickled
    is_last: bool  # whether its process ends now


class Progress(NamedTuple):
    """It may come any number of times before the answer."""

    values: dict[str, Any]


@dataclass(frozen=True)
class Failure:
    cause: str  # one line
    traceback: str = ""
    bad_input: InputError | None = None
    seconds: float = 0.0
    place: str | None = None  # the machine or Dask worker, if there are several

    def __str__(self) -> str:
        return self.traceback or self.cause


def attempt(work: Callable[[], Any]) -> Any:
    """The result of `work`, or a Failure whose traceback leaves out our own frames."""
    start = time.monotonic()
    try:
        return work()
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if PACKAGE not in Path(frame.filename).parents]
        cause = f"{type(error).__name__}: {report}".strip().splitlines()[0]
        bad_input = error if isinstance(error, InputError) else None
        details = "".join(report.format()).strip()
        return Failure(_kept(cause, 2_000), _kept(details, 20_000), bad_input, time.monotonic() - start)


def _kept(text: str, most: int) -> str:
    """It is stored with every run that fails, and a simulator may put its whole state in a message."""
    return encodable(text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}")


def timed_out(seconds: float) -> Failure:
    return Failure(f"it took longer than the limit of {seconds:g} s", seconds=seconds)


def died(status: int, seconds: float) -> Failure:
    if status >= 0:
        return Failure(f"its process exited with status {status}", seconds=seconds)
    name = {int(each): each.name for each in signal.Signals}.get(-status, f"signal {-status}")
    hint = ", as happens when memory runs out" if name == "SIGKILL" else ""
    return Failure(f"its process was ended by {name}{hint}", seconds=seconds)


def send(pipe: int, message: Any) -> None:
    content = pickle.dumps(message)
    unsent = memoryview(_LENGTH.pack(len(content)) + content)
    while unsent:
        unsent = unsent[os.write(pipe, unsent) :]


def receive(pipe: int, wait: Callable[[], None] = lambda: None) -> Any:
    """`wait` returns when there is something to read, and may raise instead. A closed pipe raises EOFError."""

    def read(size: int) -> bytearray:
        content = bytearray()
        while len(content) < size:
            wait()
            if not (piece := os.read(pipe, min(size - len(content), 1 << 20))):
                raise EOFError
            content += piece
        return content

    return pickle.loads(read(*_LENGTH.unpack(read(_LENGTH.size))))
