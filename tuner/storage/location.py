"""Where a study's database is, said in ways that never show its password."""

import sqlite3
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import sqlalchemy
from sqlalchemy import URL

from tuner.errors import InputError

POINTER = "storage.txt"  # in the folder of a study whose database is elsewhere: its URL and the study's name
_SECRETS = ("password", "sslpassword")
# Each end notices within a minute that the other's machine is gone. The server then frees the study's lock.
_CLIENT: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "keepalives_count": 4,
}
_SERVER = {"tcp_keepalives_idle": 20, "tcp_keepalives_interval": 5, "tcp_keepalives_count": 4}


@dataclass(frozen=True, repr=False)
class Location:
    url: URL

    @classmethod
    def of(cls, out: Path, given: str | None) -> "Location":
        """The storage that was asked for, else the one that the folder points to, else its study.db."""
        given = given or read_pointer(out)[0]
        if given is None:
            return cls(URL.create("sqlite", database=str(out.resolve() / "study.db")))
        try:
            url = sqlalchemy.make_url(given.replace("postgres://", "postgresql://", 1))
        except (sqlalchemy.exc.ArgumentError, ValueError):
            raise InputError("the storage is no URL like postgresql://user@host/db or sqlite:///file") from None
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return cls(URL.create("sqlite", database=str(Path(str(url.database)).resolve())))
        if url.get_backend_name() != "postgresql":
            raise InputError("the storage must be sqlite:///FILE or postgresql://USER@HOST/DATABASE")
        if "@" in (url.host or ""):
            raise InputError("in the storage URL, write an @ in the password as %40")
        if not find_spec("psycopg"):
            raise InputError("PostgreSQL needs an extra. In tuner's checkout, run: pip install '.[postgres]'")
        return cls(url)

    @property
    def path(self) -> Path | None:
        return Path(str(self.url.database)) if self.url.drivername == "sqlite" else None

    def is_in(self, out: Path) -> bool:
        """Whether it is that folder's own study.db."""
        return self.path == out.resolve() / "study.db"

    def __str__(self) -> str:
        """A URL for optuna-dashboard, without the password."""
        if self.path:
            return "sqlite:///" + "".join(quote(c) if c in "%?#{}" else c for c in self.path.as_posix())
        return self.url._replace(password=None).difference_update_query(_SECRETS).render_as_string()

    def hide(self, text: str) -> str:
        for secret in (self.url.password, *map(self.url.query.get, _SECRETS)):
            text = text.replace(str(secret), "***") if secret else text
        return text

    def connect(self) -> Any:
        """A DBAPI connection. SQLAlchemy is handed this and no URL, which Optuna would reinterpret."""
        if self.path:
            return sqlite3.connect(sqlite_uri(self.path, "rw"), timeout=60, uri=True, check_same_thread=False)
        import psycopg

        parts = self.url.translate_connect_args(username="user", database="dbname")
        connection = psycopg.connect(**{**_CLIENT, **parts, **self.url.query})
        # These are set afterwards, since PgBouncer refuses them among `options`, which are the user's to give.
        connection.execute("; ".join(f"SET {name} = {value}" for name, value in _SERVER.items()))
        connection.commit()
        return connection


def sqlite_uri(path: PurePath, mode: str) -> str:
    """SQLite takes no host name in a URI, so that of a Windows network path becomes part of the path."""
    uri = path.as_uri()
    return f"{uri if uri.startswith('file:///') else uri.replace('file://', 'file:////', 1)}?mode={mode}"


def read_pointer(out: Path) -> tuple[str | None, str | None]:
    if not (out / POINTER).is_file():
        return None, None
    url, _, name = (out / POINTER).read_text("utf-8").removesuffix("\n").partition("\n")
    return url, name
