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

_read: dict[str, None] = {}  # an ordered set of paths, with the most recent last
_listed: set[str] = set()
_written: set[str] = set()
_open_watches = 0


@contextmanager
def watched() -> Iterator[None]:
    """Note the files that are opened inside this block, and the source of the modules that it imports."""
    global _open_watches
    _install_hook()
    known_modules = set(sys.modules)
    _open_watches += 1
    try:
        yield
    finally:
        _open_watches -= 1
        for name in sorted(set(sys.modules) - known_modules):
            source = source_of(sys.modules.get(name))
            if source:
                _note_file(source, is_written=False)


def files_read() -> list[str]:
    """The files that this process has read while it was watched. One that it also wrote is a log, and no data.

    A folder of such files counts too if it was listed, since a new file there would also be read.
    """
    files = [path for path in _read if path not in _written]
    folders = {os.path.dirname(path) for path in files}  # noqa: PTH120
    return [*sorted(_listed & folders), *files]


def source_of(module: object) -> str:
    """The file that a module was loaded from, or an empty text if it has none."""
    attributes = getattr(module, "__dict__", {})  # asking the module itself could load a lazy one
    return attributes.get("__file__") or ""


@cache
def _install_hook() -> None:
    """Install the audit hook, once in each process."""
    _library_folders()  # it may open files itself
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _open_watches:
        return
    if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
        flags = arguments[2]
        _note_file(arguments[0], is_written=bool(flags & (os.O_WRONLY | os.O_RDWR)))
    elif event in ("os.listdir", "os.scandir") and isinstance(arguments[0], str | os.PathLike):
        is_import = "importlib" in sys._getframe(1).f_code.co_filename
        if not is_import:
            _listed.add(os.path.abspath(arguments[0]))  # noqa: PTH100


def _note_file(name: Any, is_written: bool) -> None:
    path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100 - resolving links would ask the disk at every open
    if not _may_be_data(path):
        return
    if is_written:
        _written.add(path)
    elif os.path.isfile(path):  # noqa: PTH113 - Path.is_file can raise, and that would fail the user's open
        _read.pop(path, None)  # so that it moves to the end
        _read[path] = None
        if len(_read) > MOST_FILES:
            oldest = next(iter(_read))
            del _read[oldest]


def _may_be_data(path: str) -> bool:
    if path.startswith(_library_folders()):
        return False
    return _NOT_DATA.isdisjoint(path.split(os.sep))  # noqa: PTH206


@cache
def _library_folders() -> tuple[str, ...]:
    """The folders of the system, of Python's standard library and of tuner."""
    folders = [*_SYSTEM_FOLDERS, sysconfig.get_path("stdlib"), str(Path(__file__).parents[1])]
    return tuple(folder + os.sep for folder in folders)
