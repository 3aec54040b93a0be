"""Reading an Optuna study that is not tuner's, without ever writing to its storage."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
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


class OldStudy(NamedTuple):
    name: str
    directions: list[str]
    trials: list[FrozenTrial]
    user_attrs: dict[str, Any]


def read_study(url: str, name: str | None) -> OldStudy:
    """`url` is a database's, or the path of an SQLite or journal file."""
    shown = str(Location.of(Path(), url)) if "://" in url else url
    with quiet_optuna(), _opened(url) as storage:
        names = optuna.get_all_study_names(storage)
        if not names:
            raise InputError(f"{shown} holds no Optuna study")
        if name is None and len(names) > 1:
            raise InputError(f"{shown} holds several studies; pick one with --name. {suggest('', names)}")
        if name is not None and name not in names:
            raise InputError(f"{shown} has no study '{name}'. {suggest(name, names)}")
        study = optuna.load_study(study_name=name or names[0], storage=storage)
        directions = [each.name.lower() for each in study.directions]
        return OldStudy(study.study_name, directions, study.trials, study.user_attrs)


@contextmanager
def _opened(url: str) -> Iterator[BaseStorage]:
    location = Location.of(Path(), url) if "://" in url else None
    if location and not location.path:
        with closing(Database(location)) as database:  # without a lock it creates nothing
            yield database.optuna
        return
    path = location.path if location and location.path else Path(url)
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with path.open("rb") as file:
        is_sqlite = file.read(15) == b"SQLite format 3"
    with tempfile.TemporaryDirectory() as folder:  # a copy may be locked and upgraded
        copy = Path(folder, "copy")
        try:
            if is_sqlite:
                yield _upgraded_copy(path, copy)
            else:
                yield JournalStorage(JournalFileBackend(str(shutil.copyfile(path, copy))))
        except (
            sqlite3.Error,
            sqlalchemy.exc.SQLAlchemyError,
            ValueError,
            LookupError,
            TypeError,
            AssertionError,
        ) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{path} is damaged, or no Optuna database or journal ({error!s:.100})") from None


def _upgraded_copy(path: Path, copy: Path) -> RDBStorage:
    """Older versions of Optuna had other tables."""
    with (
        closing(sqlite3.connect(sqlite_uri(path.resolve(), "ro"), uri=True, timeout=60)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)
    options = {"poolclass": sqlalchemy.NullPool}
    storage = RDBStorage(f"sqlite:///{copy}", options, skip_compatibility_check=True, skip_table_creation=True)
    if storage.get_current_version() != storage.get_head_version():
        storage.upgrade()
    return storage
