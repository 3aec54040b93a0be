"""Reading an Optuna study that is not tuner's, without ever writing to its storage."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial

from tuner.errors import InputError, suggest
from tuner.optuna_glue.quiet import quiet_optuna
from tuner.storage.database import Database
from tuner.storage.location import Location, sqlite_uri

_SQLITE_HEADER = b"SQLite format 3"
_SIGNS_OF_DAMAGE = (
    sqlite3.Error,
    sqlalchemy.exc.SQLAlchemyError,
    ValueError,
    LookupError,
    TypeError,
    AssertionError,
)


class OldStudy(NamedTuple):
    """The contents of an Optuna study."""

    name: str
    directions: list[str]
    trials: list[FrozenTrial]
    user_attrs: dict[str, Any]


def read_study(url: str, name: str | None) -> OldStudy:
    """Read the Optuna study of that name, or the only one there is.

    `url` is a database's URL, or the path of an SQLite or journal file.
    """
    location = Location.of(Path(), url) if "://" in url else None
    shown_url = str(location) if location else url  # without the password
    with quiet_optuna(), _opened(url, location) as storage:
        name = _choose_study(optuna.get_all_study_names(storage), name, shown_url)
        study = optuna.load_study(study_name=name, storage=storage)
        directions = [direction.name.lower() for direction in study.directions]
        return OldStudy(study.study_name, directions, study.trials, study.user_attrs)


def _choose_study(names: list[str], wanted: str | None, shown_url: str) -> str:
    if not names:
        raise InputError(f"{shown_url} holds no Optuna study")
    if wanted is None and len(names) > 1:
        hint = suggest("", names)
        raise InputError(f"{shown_url} holds several studies; pick one with --name. {hint}")
    if wanted is not None and wanted not in names:
        raise InputError(f"{shown_url} has no study '{wanted}'. {suggest(wanted, names)}")
    return wanted or names[0]


def _opened(url: str, location: Location | None) -> AbstractContextManager[BaseStorage]:
    if location is None:
        return _opened_file(Path(url))
    if location.path:
        return _opened_file(location.path)
    return _opened_server(location)


@contextmanager
def _opened_server(location: Location) -> Iterator[BaseStorage]:
    with closing(Database(location)) as database:  # without a lock it creates nothing
        yield database.optuna


@contextmanager
def _opened_file(path: Path) -> Iterator[BaseStorage]:
    """Open a copy of an SQLite or journal file, since a copy may be locked and upgraded."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with path.open("rb") as file:
        is_sqlite = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        try:
            if is_sqlite:
                yield _upgraded_copy(path, copy)
            else:
                shutil.copyfile(path, copy)
                yield JournalStorage(JournalFileBackend(str(copy)))
        except InputError:  # it is a ValueError, but no sign of damage
            raise
        except _SIGNS_OF_DAMAGE as error:
            message = f"{path} is damaged, or no Optuna database or journal ({error!s:.100})"
            raise InputError(message) from None


def _upgraded_copy(path: Path, copy: Path) -> RDBStorage:
    """Copy an SQLite file and upgrade the copy, since older versions of Optuna had other tables."""
    read_only = sqlite_uri(path.resolve(), "ro")
    with (
        closing(sqlite3.connect(read_only, uri=True, timeout=60)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)
    storage = RDBStorage(
        f"sqlite:///{copy}",
        {"poolclass": sqlalchemy.NullPool},
        skip_compatibility_check=True,
        skip_table_creation=True,
    )
    if storage.get_current_version() != storage.get_head_version():
        storage.upgrade()
    return storage
