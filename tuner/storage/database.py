"""A connection to Optuna's storage, with whole transactions and errors that name their cause."""

import hashlib
import logging
import math
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import sqlalchemy
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tuner.errors import InputError, StudyError
from tuner.storage.location import Location
from tuner.storage.record import create_tables
from tuner.tools.files import written_whole
from tuner.tools.signals import uninterrupted

Result = TypeVar("Result")
RECONNECT_SECONDS = 300
SILENT_SECONDS = 120  # that a server gets for a write
HURRIED_SECONDS = 2  # that it gets once the user has pressed Ctrl-C
_log = logging.getLogger("tuner")


class Database:
    """An open SQLite or PostgreSQL database, in which work is done by transactions.

    `lock` is the name of a study to write. On PostgreSQL, the connection then holds that study's
    lock, and creates any tables that are missing.
    """

    def __init__(self, location: Location, lock: str | None = None) -> None:
        self.location = location
        self._locked_study = lock
        self._connection: sqlalchemy.Connection | None = None
        self._is_hurried = False
        self._turn = threading.Lock()  # the dashboard's threads share the one connection
        self._engine = sqlalchemy.create_engine(_dialect(location), **_engine_options(location))
        try:
            # A server that has never answered is more likely a wrong address than a restart.
            self._connect(patient=False)
            self.optuna = self._through_restarts(self._open)
        except BaseException as error:
            self.close()
            if isinstance(error, SQLAlchemyError | StorageInternalError):
                raise self._explain(error) from None
            raise

    def transact(
        self,
        work: Callable[[sqlalchemy.Connection], Result],
        write: bool = True,
        on_failure: Callable[[], None] = lambda: None,
    ) -> Result:
        """Do all of `work` or none of it.

        `work` must bear being repeated, as it is if the server restarts. `on_failure` is called
        after each attempt that fails.
        """

        def attempt(connection: sqlalchemy.Connection) -> Result:
            try:
                return self._transact(connection, work, write)
            except BaseException:
                on_failure()
                raise

        with self._turn:
            return self._through_restarts(attempt)

    def hurry(self) -> None:
        """Wait no longer for a server that does not answer, because the user wants to stop."""
        self._is_hurried = True

    def close(self) -> None:
        self._disconnect()
        self._engine.dispose()

    def _through_restarts(self, attempt: Callable[[sqlalchemy.Connection], Result]) -> Result:
        """Call `attempt`, and call it again on a new connection whenever the server was lost."""
        deadline = math.inf
        while True:
            try:
                connection = self._connection or self._connect(patient=True)
                return attempt(connection)
            except (SQLAlchemyError, StorageInternalError) as error:
                if not self._has_lost_server() or self._is_hurried or time.monotonic() > deadline:
                    raise self._explain(error) from None
            if deadline == math.inf:
                deadline = time.monotonic() + RECONNECT_SECONDS
                _log.warning("Lost the database. Trying again for up to %d s.", RECONNECT_SECONDS)
            self._disconnect()
            time.sleep(0.5)

    def _has_lost_server(self) -> bool:
        if self.location.path:  # SQLite has no server
            return False
        return self._connection is None or self._connection.invalidated

    @contextmanager
    def _watched(self, connection: sqlalchemy.Connection, write: bool) -> Iterator[None]:
        """Make Ctrl-C wait for a transaction, but not for ever.

        A server that stays silent is cut off, as if the connection was lost.
        """
        timers: list[threading.Timer] = []
        handle = None if self.location.path else connection.connection.fileno()

        def cut_off_in(seconds: float) -> None:
            if handle is not None:
                timer = threading.Timer(seconds, _shut_socket, [handle])
                timers.append(timer)
                timer.start()

        def on_signal() -> None:
            self.hurry()
            cut_off_in(HURRIED_SECONDS)

        with uninterrupted(on_signal):
            try:
                if write:
                    cut_off_in(HURRIED_SECONDS if self._is_hurried else SILENT_SECONDS)
                yield
            finally:
                for timer in timers:
                    timer.cancel()

    def _transact(
        self, connection: sqlalchemy.Connection, work: Callable[[sqlalchemy.Connection], Result], write: bool
    ) -> Result:
        with self._watched(connection, write), connection.begin():
            if self.location.path:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif not write:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            return work(connection)

    def _connect(self, patient: bool) -> sqlalchemy.Connection:
        connection = self._engine.connect()
        if self._locked_study and not self.location.path:
            self._take_lock(connection, self._locked_study, patient)
        self._connection = connection
        return connection

    def _take_lock(self, connection: sqlalchemy.Connection, study: str, patient: bool) -> None:
        """Take PostgreSQL's lock for a study, or close the connection and raise.

        The lock lives on the connection that writes, so whoever has lost it cannot write either.
        """
        statement = f"SELECT pg_try_advisory_lock({_lock_key(study)})"
        tries_left = 120 if patient else 1  # the server may still hold our old connection's lock
        while not connection.exec_driver_sql(statement).scalar():
            tries_left -= 1
            if tries_left == 0:
                connection.close()
                raise StudyError(f"another process is running the study '{study}' in {self.location}")
            time.sleep(0.5)
        connection.commit()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _open(self, connection: sqlalchemy.Connection) -> RDBStorage:
        """Open Optuna's storage, after creating the tables or checking that they are there."""
        creates_tables = bool(self._locked_study) and not self.location.path
        with connection.begin():
            if creates_tables:
                # Two studies must not create the tables at the same time.
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_lock_key('')})")
                create_tables(connection)
            else:
                _refuse_foreign(connection, self.location)
            if self.location.path:
                _refuse_damaged(connection, self.location.path)
            url = _dialect(self.location)
            options = _engine_options(self.location)
            try:
                return RDBStorage(url, options, skip_table_creation=not creates_tables)
            except RuntimeError as error:  # made by another version of Optuna
                raise InputError(f"{self.location}: {error}") from None

    def _explain(self, error: BaseException) -> Exception:
        """Turn a library's error into one of ours, which gives the database's own words."""
        while not isinstance(error, DBAPIError) and error.__cause__:
            error = error.__cause__
        cause = getattr(error, "orig", error)
        one_line = " ".join(str(cause).split())
        text = self.location.hide(one_line)
        if type(cause) is sqlite3.DatabaseError:
            return InputError(f"{self.location.path} is damaged or no database ({text}); it was left as it is")
        if "I/O" in text:
            text += ", which a full disk also causes"
        return StudyError(f"cannot use {self.location}: {text}\nWhat is stored is unharmed.")


def _refuse_foreign(connection: sqlalchemy.Connection, location: Location) -> None:
    tables = sqlalchemy.inspect(connection).get_table_names()
    if "studies" not in tables or "version_info" not in tables:
        raise InputError(f"{location} is no Optuna database; it was left as it is")


def _refuse_damaged(connection: sqlalchemy.Connection, path: Path) -> None:
    verdict = str(connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar())
    if verdict != "ok":
        raise InputError(
            f"{path} is damaged ({' '.join(verdict.split())}); it was left as it is. "
            "A copy that is made while its study runs can end up so"
        )


def _shut_socket(handle: int) -> None:
    with suppress(OSError), socket.socket(fileno=socket.dup(handle)) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


def create_sqlite(path: Path) -> None:
    """Create an empty database file, which appears whole or not at all."""
    with closing(sqlite3.connect(":memory:")) as memory, written_whole(path) as partial:
        memory.deserialize(_empty_database())
        try:
            with closing(sqlite3.connect(partial)) as file:
                memory.backup(file)
        except sqlite3.Error as error:
            raise StudyError(f"cannot make {path}: {error}. Is the disk full?") from None


@cache
def _empty_database() -> bytes:
    """Return the content of an SQLite file that has Optuna's tables and ours, and no study."""
    with closing(sqlite3.connect(":memory:")) as memory:
        options = {"creator": lambda: memory, "poolclass": sqlalchemy.StaticPool}
        optuna = RDBStorage("sqlite://", options)
        with optuna.engine.begin() as connection:
            create_tables(connection)
        return memory.serialize()


def _dialect(location: Location) -> str:
    return "sqlite://" if location.path else "postgresql+psycopg://"


def _engine_options(location: Location) -> dict:
    return {"creator": location.connect, "poolclass": sqlalchemy.NullPool}


def _lock_key(name: str) -> int:
    """Turn a name into the number by which PostgreSQL knows an advisory lock."""
    digest = hashlib.sha256(f"tuner {name}".encode()).digest()
    return int.from_bytes(digest[:7])
