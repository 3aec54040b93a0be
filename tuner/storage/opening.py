"""Opening a study's folder and database: to read it, or as its one coordinator."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from tuner.errors import InputError, StudyError, suggest
from tuner.history import History
from tuner.storage import record
from tuner.storage.database import Database, create_sqlite
from tuner.storage.earlier.catalog import Catalog
from tuner.storage.earlier.rebuilding import resolved_file
from tuner.storage.location import POINTER, Location, read_pointer
from tuner.storage.store import Store
from tuner.tools.files import file_name, write_whole

_OURS = ("report.html", "resolved.yaml", "models")


def is_claimed(out: Path) -> bool:
    """Whether a coordinator holds the folder. Asking takes the lock for a moment, so a coordinator waits that long."""
    try:
        with FileLock(out / ".lock", timeout=0) if (out / ".lock").exists() else nullcontext():
            return False
    except Timeout:
        return True


def find_folder(given: str | os.PathLike[str]) -> Path:
    """A results folder, or the name of a study under results/."""
    folder, named = Path(given), Path("results", file_name(str(given)))
    if folder.name == "study.db":
        return folder.parent
    holds_study = any((folder / name).is_file() for name in ("study.db", POINTER))
    return named if not holds_study and named.is_dir() else folder


@contextmanager
def reading(out: Path, storage: str | None) -> Iterator[tuple[Store, History]]:
    location = Location.of(out, storage)
    if location.path and not location.path.is_file():
        raise NoStudy(f"no study in {out}: there is no {location.path}")
    with closing(Database(location)) as database:
        names, originals = database.transact(_names_in, write=False)
        own = _name_in_own_file(names, out) if location.is_in(out) else None
        name = read_pointer(out)[1] or own or (out.name if out.name in names else originals.get(out.name, out.name))
        store = Store(database, name, out)
        if (history := store.read()) is None:
            raise NoStudy(f"{location} has no study '{name}' of tuner's. {suggest(name, names)}")
        yield store, history


class NoStudy(InputError):
    """There is none there, or none yet."""


def _names_in(connection: Connection) -> tuple[list[str], dict[str, str]]:
    """The names of our studies. Also the first name of every Optuna study, by its present one."""
    catalog = Catalog(connection)
    names = list(dict.fromkeys([*record.study_names(connection), *catalog.names()]))
    return names, {name: catalog.original(name) for name in catalog.ids}


def _name_in_own_file(names: list[str], out: Path) -> str | None:
    """That of the one study in a folder's study.db. One of format 1 that was renamed has it in resolved.yaml alone."""
    if names:
        return names[0] if len(names) == 1 else None
    return (resolved_file(out) or {}).get("name")


class Claim:
    """The right to write a study. It makes nothing that lasts until `store` is called."""

    def __init__(self, out: Path, storage: str | None, name: str) -> None:
        self._out, self._name, self._location = out, name, Location.of(out, storage)
        self._own_file = self._location.is_in(out)
        self._store: Store | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> "Claim":
        with ExitStack() as cleanup:
            self._cleanup = cleanup
            self._lock(self._out / ".lock")
            path = self._location.path
            if path and not self._own_file:
                self._lock(path.with_name(f".{path.name}.{file_name(self._name, 240 - len(path.name))}.lock"))
            self._refuse_other_storage()
            if path is None or path.exists():
                self._open()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def read(self) -> History | None:
        history = self._store.read() if self._store else None
        if history is None:
            for name in _OURS:
                if (self._out / name).exists():
                    raise InputError(f"{self._out} has a {name} but no stored study; choose another --out")
        return history

    def store(self) -> Store:
        if self._store is None:
            assert self._location.path
            create_sqlite(self._location.path)
        if not self._own_file:
            write_whole(self._out / POINTER, f"{self._location}\n{self._name}\n")
        return self._store or self._open()

    def _open(self) -> Store:
        database = self._cleanup.enter_context(closing(Database(self._location, lock=self._name)))
        self._store = Store(database, self._name, self._out)
        names, present = database.transact(_names_in, write=False)
        if self._own_file and (names or present) and self._name not in (*present, *names):
            other = _name_in_own_file(names, self._out)
            if other is None:
                self._store.read()  # it explains a header that a rename has lost
                other = next(iter([*names, *present]))
            if other != self._name:
                raise InputError(f"{self._out} holds the study '{other}', not '{self._name}'; choose another --out")
        return self._store

    def _refuse_other_storage(self) -> None:
        url, name = read_pointer(self._out)
        if url is None and (self._own_file or not (self._out / "study.db").exists()):
            return
        if (url, name) != (str(self._location), self._name):
            where = f"'{name}' in {url}" if url else "a study in its study.db"
            raise InputError(f"{self._out} belongs to {where}; choose another --out")

    def _lock(self, path: Path) -> None:
        """The system frees the lock when its holder dies, however it dies."""
        new_folders = [folder for folder in path.parents if not folder.exists()]
        if any(folder.is_file() for folder in path.parents):
            raise InputError(f"{path.parent} cannot be a folder, because a file has that name")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._cleanup.enter_context(FileLock(path, timeout=0.2))
        except Timeout:
            raise StudyError(f"another process is running the study in {self._out}") from None
        self._cleanup.callback(self._remove_if_unused, path, new_folders)

    def _remove_if_unused(self, lock: Path, new_folders: list[Path]) -> None:
        if all(each == lock for each in lock.parent.iterdir()):
            with suppress(OSError):
                lock.unlink()
                for folder in new_folders:
                    folder.rmdir()
