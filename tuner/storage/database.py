"""A connection to Optuna's storage, with whole transactions and errors that name their cause."""

import hashlib
import logging
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import sqlalchemy
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.orm import Session

from tuner.errors import InputError, StudyError
from tuner.files import write_whole
from tuner.signals import uninterrupted
from tuner.storage.location import Location

Result = TypeVar("Result")
RECONNECT_SECONDS = 300
_log = logging.getLogger("tuner")


class Database:
    """With `lock`, the name of a study, it holds PostgreSQL's lock for that study, and creates the tables."""

    def __init__(self, location: Location, lock: str | None = None) -> None:
        self.location, self._lock = location, lock
        self._connection: sqlalchemy.Connection | None = None
        self._engine = sqlalchemy.create_engine(_dialect(location), **_engine_options(location))
        try:
            self._connect(patient=False)
            self.optuna = self._open()
        except BaseException as error:
            self.close()
            if isinstance(error, SQLAlchemyError | StorageInternalError):
                raise self._explain(error) from None
            raise

    def transact(self, work: Callable[[RDBStorage], Result], write: bool = True) -> Result:
        """Do all of `work` or none of it. It is repeated if the server restarts, so it must bear that."""
        deadline = None
        while True:
            try:
                with uninterrupted():
                    return self._transact(work, write)
            except (SQLAlchemyError, StorageInternalError) as error:
                lost = self._connection is None or self._connection.invalidated
                if self.location.path or not lost or time.monotonic() > (deadline or float("inf")):
                    raise self._explain(error) from None
            if deadline is None:
                deadline = time.monotonic() + RECONNECT_SECONDS
                _log.warning("Lost the database. Trying again for up to %d s.", RECONNECT_SECONDS)
            self._disconnect()
            time.sleep(0.5)

    @property
    def connection(self) -> sqlalchemy.Connection:
        """For use inside `transact`."""
        assert self._connection
        return self._connection

    def close(self) -> None:
        self._disconnect()
        self._engine.dispose()

    def _transact(self, work: Callable[[RDBStorage], Result], write: bool) -> Result:
        connection = self._connection or self._connect(patient=True)
        with connection.begin():
            if self.location.path:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif not write:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self.optuna.scoped_session.registry.set(_Joined(connection))
            try:
                return work(self.optuna)
            finally:
                self.optuna.scoped_session.remove()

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

    def _open(self) -> RDBStorage:
        assert self._connection
        with self._connection.begin():
            creating = bool(self._lock) and not self.location.path
            if creating:  # two studies must not create the tables at the same time
                self._connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_lock_key('')})")
            elif not {"studies", "version_info"} <= {*sqlalchemy.inspect(self._connection).get_table_names()}:
                raise InputError(f"{self.location} is no Optuna database; it was left as it is")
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
        return StudyError(f"cannot use {self.location}: {text}. What is stored is unharmed")


class _Joined(Session):
    """Optuna commits after each attribute, and rolls back when a name is unknown. This leaves both to us."""

    def rollback(self) -> None:
        pass


def create_sqlite(path: Path) -> None:
    """An empty Optuna database, which appears whole or not at all."""
    memory = sqlite3.connect(":memory:")
    RDBStorage("sqlite://", {"creator": lambda: memory, "poolclass": sqlalchemy.StaticPool})
    write_whole(path, memory.serialize())
    memory.close()


def _dialect(location: Location) -> str:
    return "sqlite://" if location.path else "postgresql+psycopg://"


def _engine_options(location: Location) -> dict:
    return {"creator": location.connect, "poolclass": sqlalchemy.NullPool}


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"tuner {name}".encode()).digest()[:7])
