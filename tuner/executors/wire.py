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
PREPARED = b""  # a worker's first message about an errand, whose time limit starts then
_LENGTH = struct.Struct("Q")  # precedes each message
_LARGEST_READ = 2**20  # bytes


class Request(NamedTuple):
    """What a parent asks of its worker. With an empty `errand`, it asks only for the preloading."""

    errand: bytes  # pickled, since only the process that runs it may import the user's code
    preload: tuple[tuple[str, ...], ...]
    seconds: float | None  # the time limit


class Answer(NamedTuple):
    """A worker's last message about a request."""

    result: bytes  # pickled
    is_last: bool  # whether its process ends now


class Progress(NamedTuple):
    """A report of a running errand. Any number of them may come before the answer."""

    values: dict[str, Any]


@dataclass(frozen=True)
class Failure:
    """What stands for the result of an errand that raised, died or took too long."""

    cause: str  # one line
    traceback: str = ""
    bad_input: InputError | None = None
    seconds: float = 0.0
    place: str | None = None  # the machine or Dask worker, if there are several

    def __str__(self) -> str:
        return self.traceback or self.cause


def attempt(work: Callable[[], Any]) -> Any:
    """Return the result of `work`, or a Failure if it raises."""
    start = time.monotonic()
    try:
        return work()
    except (Exception, SystemExit) as error:
        return _raised(error, time.monotonic() - start)


def _raised(error: BaseException, seconds: float) -> Failure:
    """Describe an exception as a Failure, whose traceback leaves out our own frames."""
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if PACKAGE not in Path(frame.filename).parents]
    message = f"{type(error).__name__}: {trace}".strip()
    details = "".join(trace.format()).strip()
    return Failure(
        cause=_shortened(message.splitlines()[0], 2_000),
        traceback=_shortened(details, 20_000),
        bad_input=error if isinstance(error, InputError) else None,
        seconds=seconds,
    )


def _shortened(text: str, most: int) -> str:
    """Cut the middle out of a text of more than `most` characters.

    It is stored with every run that fails, and a simulator may put its whole state in a message.
    """
    if len(text) > most:
        text = f"{text[: most // 2]} ... {text[-most // 2 :]}"
    return encodable(text)


def timed_out(seconds: float) -> Failure:
    return Failure(f"it took longer than the limit of {seconds:g} s", seconds=seconds)


def died(status: int, seconds: float) -> Failure:
    """Describe the end of a process. A negative status is minus the signal that ended it."""
    if status >= 0:
        return Failure(f"its process exited with status {status}", seconds=seconds)
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    hint = ", as happens when memory runs out" if name == "SIGKILL" else ""
    return Failure(f"its process was ended by {name}{hint}", seconds=seconds)


def send(pipe: int, message: Any) -> None:
    """Write one message to a pipe."""
    content = pickle.dumps(message)
    unsent = memoryview(_LENGTH.pack(len(content)) + content)
    while unsent:
        written = os.write(pipe, unsent)
        unsent = unsent[written:]


def receive(pipe: int, wait: Callable[[], None] = lambda: None) -> Any:
    """Read one message from a pipe. A closed pipe raises EOFError.

    `wait` returns when there is something to read, and may raise instead.
    """
    (length,) = _LENGTH.unpack(_read(pipe, _LENGTH.size, wait))
    return pickle.loads(_read(pipe, length, wait))


def _read(pipe: int, size: int, wait: Callable[[], None]) -> bytearray:
    content = bytearray()
    while len(content) < size:
        wait()
        piece = os.read(pipe, min(size - len(content), _LARGEST_READ))
        if not piece:
            raise EOFError
        content += piece
    return content
