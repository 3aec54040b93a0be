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
SILENT_SECONDS, HURRIED_SECONDS = 120, 2  # that a server gets for a write, and once the user has pressed Ctrl-C
_log = logging.getLogger("tuner")


class Database:
    """With `lock`, the name of a study, it holds PostgreSQL's lock for that study, and creates the tables."""

    def __init__(self, location: Location, lock: str | None = None) -> None:
        self.location, self._lock = location, lock
        self._connection: sqlalchemy.Connection | None = None
        self._is_hurried = False
        self._engine = sqlalchemy.create_engine(_dialect(location), **_engine_options(location))
        try:
            self._connect(patient=False)  # a server that never answered is more likely a wrong address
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
        """Do all of `work` or none of it. It is repeated if the server restarts, so it must bear that."""

        def attempt(connection: sqlalchemy.Connection) -> Result:
            try:
                return self._transact(connection, work, write)
            except BaseException:
                on_failure()
                raise

        return self._through_restarts(attempt)

    def hurry(self) -> None:
        """The user wants to stop, so from now on a server that does not answer is not waited for."""
        self._is_hurried = True

    def close(self) -> None:
        self._disconnect()
        self._engine.dispose()

    def _through_restarts(self, attempt: Callable[[sqlalchemy.Connection], Result]) -> Result:
        deadline = math.inf
        while True:
            try:
                return attempt(self._connection or self._connect(patient=True))
            except (SQLAlchemyError, StorageInternalError) as error:
                is_lost = self._connection is None or self._connection.invalidated
                if self.location.path or self._is_hurried or not is_lost or time.monotonic() > deadline:
                    raise self._explain(error) from None
            if deadline == math.inf:
                deadline = time.monotonic() + RECONNECT_SECONDS
                _log.warning("Lost the database. Trying again for up to %d s.", RECONNECT_SECONDS)
            self._disconnect()
            time.sleep(0.5)

    @contextmanager
    def _watched(self, connection: sqlalchemy.Connection, write: bool) -> Iterator[None]:
        """Ctrl-C waits for the transaction. A server that stays silent is cut off, as if the connection was lost."""
        timers: list[threading.Timer] = []
        handle = None if self.location.path else connection.connection.fileno()

        def cut_off_in(seconds: float) -> None:
            if handle is not None:
                timers.append(threading.Timer(seconds, _shut, [handle]))
                timers[-1].start()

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
        if self._lock and not self.location.path:
            # The lock lives on the connection that writes, so whoever has lost it cannot write either.
            key = _lock_key(self._lock)
            tries = 120 if patient else 1  # the server may still hold our old one
            while not connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({key})").scalar():
                if (tries := tries - 1) == 0:
                    connection.close()
                    raise StudyError(f"another process is running the study '{self._lock}' in {self.location}")
                time.sleep(0.5)
            connection.commit()
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _open(self, connection: sqlalchemy.Connection) -> RDBStorage:
        with connection.begin():
            creating = bool(self._lock) and not self.location.path
            if creating:  # two studies must not create the tables at the same time
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_lock_key('')})")
            elif not {"studies", "version_info"} <= {*sqlalchemy.inspect(connection).get_table_names()}:
                raise InputError(f"{self.location} is no Optuna database; it was left as it is")
            if self.location.path:
                _refuse_damaged(connection, self.location.path)
            if creating:
                create_tables(connection)
            options = _engine_options(self.location)
            try:
                return RDBStorage(_dialect(self.location), options, skip_table_creation=not creating)
            except RuntimeError as error:  # made by another version of Optuna
                raise InputError(f"{self.location}: {error}") from None

    def _explain(self, error: BaseException) -> Exception:
        while not isinstance(error, DBAPIError) and error.__cause__:
            error = error.__cause__
        cause = getattr(error, "orig", error)
        text = self.location.hide(" ".join(str(cause).split()))
        if type(cause) is sqlite3.DatabaseError:
            return InputError(f"{self.location.path} is damaged or no database ({text}); it was left as it is")
        if "I/O" in text:
            text += ", which a full disk also causes"
        return StudyError(f"cannot use {self.location}: {text}\nWhat is stored is unharmed.")


def _refuse_damaged(connection: sqlalchemy.Connection, path: Path) -> None:
    verdict = str(connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar())
    if verdict != "ok":
        raise InputError(
            f"{path} is damaged ({' '.join(verdict.split())}); it was left as it is. "
            "A copy that is made while its study runs can end up so"
        )


def _shut(handle: int) -> None:
    with suppress(OSError), socket.socket(fileno=socket.dup(handle)) as same:
        same.shutdown(socket.SHUT_RDWR)


def create_sqlite(path: Path) -> None:
    """An empty database, which appears whole or not at all."""
    with closing(sqlite3.connect(":memory:")) as memory, written_whole(path) as partial:
        memory.deserialize(_empty_database())
        try:
            with closing(sqlite3.connect(partial)) as file:
                memory.backup(file)
        except sqlite3.Error as error:
            raise StudyError(f"cannot make {path}: {error}. Is the disk full?") from None


@cache
def _empty_database() -> bytes:
    with closing(sqlite3.connect(":memory:")) as memory:
        optuna = RDBStorage("sqlite://", {"creator": lambda: memory, "poolclass": sqlalchemy.StaticPool})
        with optuna.engine.begin() as connection:
            create_tables(connection)
        return memory.serialize()


def _dialect(location: Location) -> str:
    return "sqlite://" if location.path else "postgresql+psycopg://"


def _engine_options(location: Location) -> dict:
    return {"creator": location.connect, "poolclass": sqlalchemy.NullPool}


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"tuner {name}".encode()).digest()[:7])
