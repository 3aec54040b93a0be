"""Noticing which files the user's code reads, so that a study can tell when the data behind it has changed.

Python reports each `open` to an audit hook. A file that a C library opens by itself is not seen.
"""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

MOST_FILES = 200
_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib", "/usr/share")
_NOT_DATA = {".cache", "Caches", "__pycache__", "site-packages", "dist-packages"}

_read: dict[str, None] = {}  # the most recent last
_listed: set[str] = set()
_written: set[str] = set()
_watches = 0  # that are open


@contextmanager
def watched() -> Iterator[None]:
    """Note the files that are opened inside this block, and the source of the modules that it imports."""
    global _watches
    _install_hook()
    known = set(sys.modules)
    _watches += 1
    try:
        yield
    finally:
        _watches -= 1
        for name in sorted(set(sys.modules) - known):
            if source := getattr(sys.modules.get(name), "__dict__", {}).get("__file__"):
                _note(source, is_written=False)


def files_read() -> list[str]:
    """The files that this process has read while it was watched. One that it also wrote is a log, and no data.

    A folder of such files counts too if it was listed, since a new file there would also be read.
    """
    files = [path for path in _read if path not in _written]
    folders = {os.path.dirname(path) for path in files}  # noqa: PTH120
    return [*sorted(_listed & folders), *files]


@cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watches and event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            _note(arguments[0], is_written=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif _watches and event in ("os.listdir", "os.scandir") and isinstance(arguments[0], str | os.PathLike):
            is_import = "importlib" in sys._getframe(1).f_code.co_filename
            _listed.update([] if is_import else [os.path.abspath(arguments[0])])  # noqa: PTH100

    _library_folders()  # it may open files itself
    sys.addaudithook(hook)


def _note(name: Any, is_written: bool) -> None:
    path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100 - resolving links would ask the disk at every open
    if path.startswith(_library_folders()) or not _NOT_DATA.isdisjoint(path.split(os.sep)):  # noqa: PTH206
        return
    if is_written:
        _written.add(path)
    elif os.path.isfile(path):  # noqa: PTH113 - Path.is_file can raise, and that would fail the user's open
        _read.pop(path, None)
        _read[path] = None
        if len(_read) > MOST_FILES:
            del _read[next(iter(_read))]


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [*_SYSTEM_FOLDERS, sysconfig.get_path("stdlib"), str(Path(__file__).parents[1])]
    return tuple(folder + os.sep for folder in folders)
