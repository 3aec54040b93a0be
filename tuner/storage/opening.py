"""Opening a study's folder and database: to read it, or as its one coordinator."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from tuner.errors import InputError, StudyError, suggest
from tuner.history import History
from tuner.records.live import Status
from tuner.storage import record
from tuner.storage.database import Database, create_sqlite
from tuner.storage.earlier.catalog import Catalog
from tuner.storage.earlier.rebuilding import resolved_file
from tuner.storage.location import POINTER, Location, read_pointer
from tuner.storage.store import Store
from tuner.tools.files import file_name, write_whole

_RESULT_FILES = ("report.html", "resolved.yaml", "models")  # a study writes these into its folder


class NoStudy(InputError):
    """There is no study in the given place, or none yet."""


def is_claimed(out: Path) -> bool:
    """Whether a coordinator holds the folder.

    Asking takes the lock for a moment, so a coordinator waits that long before it gives up.
    """
    lock = out / ".lock"
    if not lock.exists():
        return False
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


def is_running(out: Path, status: Status | None) -> bool:
    """Whether a coordinator runs the study. The lock tells, unless its folder is elsewhere or cannot be written."""
    lock = out / ".lock"
    if os.access(lock, os.W_OK):
        return is_claimed(out)
    return bool(status and status.is_fresh)


def find_folder(given: str | os.PathLike[str]) -> Path:
    """Find a results folder, given itself, its study.db, or the name of a study under results/."""
    folder = Path(given)
    under_results = Path("results", file_name(str(given)))
    if folder.name == "study.db":
        return folder.parent
    holds_study = (folder / "study.db").is_file() or (folder / POINTER).is_file()
    if not holds_study and under_results.is_dir():
        return under_results
    return folder


@contextmanager
def reading(out: Path, storage: str | None) -> Iterator[tuple[Store, History]]:
    """Open a folder's study without claiming it, and yield its store and its history."""
    location = Location.of(out, storage)
    if location.path and not location.path.is_file():
        raise NoStudy(f"no study in {out}: there is no {location.path}")
    with closing(Database(location)) as database:
        names, original_names = database.transact(_names_in, write=False)
        name = _name_to_read(out, location, names, original_names)
        store = Store(database, name, out)
        history = store.read()
        if history is None:
            raise NoStudy(f"{location} has no study '{name}' of tuner's. {suggest(name, names)}")
        yield store, history


def _names_in(connection: Connection) -> tuple[list[str], dict[str, str]]:
    """Return the names of our studies, and each Optuna study's original name by its present one."""
    catalog = Catalog(connection)
    names = [*record.study_names(connection), *catalog.names()]
    original_names = {name: catalog.original(name) for name in catalog.ids}
    return list(dict.fromkeys(names)), original_names


def _name_to_read(out: Path, location: Location, names: list[str], original_names: dict[str, str]) -> str:
    """Decide which of a database's studies a folder stands for."""
    in_own_file = _name_in_own_file(names, out) if location.is_in(out) else None
    _, in_pointer = read_pointer(out)
    if in_pointer:
        return in_pointer
    if in_own_file:
        return in_own_file
    if out.name in names:
        return out.name
    return original_names.get(out.name, out.name)


def _name_in_own_file(names: list[str], out: Path) -> str | None:
    """Return the name of the one study in a folder's study.db, whose studies are `names`."""
    if len(names) == 1:
        return names[0]
    if names:
        return None
    # A study of format 1 that was renamed has its name in resolved.yaml alone.
    resolved = resolved_file(out)
    return resolved["name"] if resolved else None


class Claim:
    """The right to write a study. It makes nothing that lasts until `store` is called."""

    def __init__(self, out: Path, storage: str | None, name: str) -> None:
        self._out = out
        self._name = name
        self._location = Location.of(out, storage)
        self._has_own_file = self._location.is_in(out)
        self._store: Store | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> "Claim":
        with ExitStack() as cleanup:
            self._cleanup = cleanup
            self._lock(self._out / ".lock")
            path = self._location.path
            if path and not self._has_own_file:
                # Another folder may point to the same study in a shared SQLite file.
                study_name = file_name(self._name, 240 - len(path.name))
                self._lock(path.with_name(f".{path.name}.{study_name}.lock"))
            self._refuse_other_storage()
            if path is None or path.exists():
                self._open()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def read(self) -> History | None:
        """Return the stored history, or None for a new study. That may not overwrite results."""
        history = self._store.read() if self._store else None
        if history is None:
            for name in _RESULT_FILES:
                if (self._out / name).exists():
                    raise InputError(f"{self._out} has a {name} but no stored study; choose another --out")
        return history

    def store(self) -> Store:
        """Return the study's store, after making its database or the folder's pointer to that."""
        if self._store is None:
            assert self._location.path
            create_sqlite(self._location.path)
        if not self._has_own_file:
            write_whole(self._out / POINTER, f"{self._location}\n{self._name}\n")
        return self._store or self._open()

    def _open(self) -> Store:
        database = Database(self._location, lock=self._name)
        self._cleanup.callback(database.close)
        self._store = Store(database, self._name, self._out)
        names, original_names = database.transact(_names_in, write=False)
        if self._has_own_file:
            self._refuse_other_study(self._store, names, list(original_names))
        return self._store

    def _refuse_other_study(self, store: Store, names: list[str], optuna_names: list[str]) -> None:
        """Refuse a folder whose study.db holds a study of another name."""
        all_names = [*names, *optuna_names]
        if not all_names or self._name in all_names:
            return
        other = _name_in_own_file(names, self._out)
        if other is None:
            store.read()  # it raises the better error if a rename has lost the header
            other = all_names[0]
        if other != self._name:
            raise InputError(f"{self._out} holds the study '{other}', not '{self._name}'; choose another --out")

    def _refuse_other_storage(self) -> None:
        """Refuse a folder that belongs to another database, or to another study in this one."""
        url, name = read_pointer(self._out)
        if url is None and (self._has_own_file or not (self._out / "study.db").exists()):
            return
        if url != str(self._location) or name != self._name:
            where = f"'{name}' in {url}" if url else "a study in its study.db"
            raise InputError(f"{self._out} belongs to {where}; choose another --out")

    def _lock(self, path: Path) -> None:
        """Hold a lock file. The system frees it when its holder dies, however it dies."""
        new_folders = [folder for folder in path.parents if not folder.exists()]
        if any(folder.is_file() for folder in path.parents):
            raise InputError(f"{path.parent} cannot be a folder, because a file has that name")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._cleanup.enter_context(FileLock(path, timeout=0.2))
        except Timeout:
            raise StudyError(f"another process is running the study in {self._out}") from None
        self._cleanup.callback(_remove_if_unused, path, new_folders)


def _remove_if_unused(lock: Path, new_folders: list[Path]) -> None:
    """Remove a lock file that is alone in its folder, and the folders that were made for it."""
    if all(entry == lock for entry in lock.parent.iterdir()):
        with suppress(OSError):
            lock.unlink()
            for folder in new_folders:
                folder.rmdir()
