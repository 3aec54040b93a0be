"""Where a study's database is, said in ways that never show its password."""

import re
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
_CLIENT_SETTINGS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "keepalives_count": 4,
}
_SERVER_SETTINGS = {
    "tcp_keepalives_idle": 20,
    "tcp_keepalives_interval": 5,
    "tcp_keepalives_count": 4,
}


@dataclass(frozen=True, repr=False)
class Location:
    """The address of an SQLite file or a PostgreSQL database."""

    url: URL

    @classmethod
    def of(cls, out: Path, given: str | None) -> "Location":
        """Locate the storage that was asked for, else the one that the folder points to, else its study.db."""
        if not given:
            given, _ = read_pointer(out)
        if given is None:
            return cls(URL.create("sqlite", database=str(out.resolve() / "study.db")))
        url = _parse_url(given)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            path = Path(str(url.database)).resolve()
            return cls(URL.create("sqlite", database=str(path)))
        _require_postgres(url)
        return cls(url)

    @property
    def path(self) -> Path | None:
        """The SQLite file, or None for PostgreSQL."""
        if self.url.drivername != "sqlite":
            return None
        return Path(str(self.url.database))

    def is_in(self, out: Path) -> bool:
        """Whether this is that folder's own study.db."""
        return self.path == out.resolve() / "study.db"

    def __str__(self) -> str:
        """A URL for optuna-dashboard, without the password."""
        if self.path:
            escaped = re.sub(r"[%?#{}]", lambda match: quote(match[0]), self.path.as_posix())
            return f"sqlite:///{escaped}"
        without_secrets = self.url._replace(password=None).difference_update_query(_SECRETS)
        return without_secrets.render_as_string()

    def hide(self, text: str) -> str:
        """Replace the URL's passwords with stars, wherever they appear in a text."""
        in_query = [self.url.query.get(name) for name in _SECRETS]
        for secret in (self.url.password, *in_query):
            if secret:
                text = text.replace(str(secret), "***")
        return text

    def connect(self) -> Any:
        """Open a DBAPI connection. SQLAlchemy is handed this and no URL, which Optuna would reinterpret."""
        if self.path:
            uri = sqlite_uri(self.path, "rw")
            return sqlite3.connect(uri, timeout=60, uri=True, check_same_thread=False)
        return self._connect_to_postgres()

    def _connect_to_postgres(self) -> Any:
        import psycopg

        address = self.url.translate_connect_args(username="user", database="dbname")
        arguments = {**_CLIENT_SETTINGS, **address, **self.url.query}
        connection = psycopg.connect(**arguments)
        # These are set afterwards, since PgBouncer refuses them among `options`, which are the user's to give.
        statements = [f"SET {name} = {value}" for name, value in _SERVER_SETTINGS.items()]
        connection.execute("; ".join(statements))
        connection.commit()
        return connection


def _parse_url(text: str) -> URL:
    try:
        return sqlalchemy.make_url(text.replace("postgres://", "postgresql://", 1))
    except (sqlalchemy.exc.ArgumentError, ValueError):
        message = "the storage is no URL like postgresql://user@host/db or sqlite:///file"
        raise InputError(message) from None


def _require_postgres(url: URL) -> None:
    """Refuse a URL unless it names a PostgreSQL database that this installation can connect to."""
    if url.get_backend_name() != "postgresql":
        raise InputError("the storage must be sqlite:///FILE or postgresql://USER@HOST/DATABASE")
    if "@" in (url.host or ""):
        raise InputError("in the storage URL, write an @ in the password as %40")
    if not find_spec("psycopg"):
        raise InputError("PostgreSQL needs an extra. In tuner's checkout, run: pip install '.[postgres]'")


def sqlite_uri(path: PurePath, mode: str) -> str:
    """The URI by which SQLite opens a file in a mode, such as "ro" or "rw"."""
    uri = path.as_uri()
    # SQLite takes no host name in a URI, so that of a Windows network path becomes part of the path.
    if not uri.startswith("file:///"):
        uri = uri.replace("file://", "file:////", 1)
    return f"{uri}?mode={mode}"


def read_pointer(out: Path) -> tuple[str | None, str | None]:
    """Return the URL and the study's name that a folder points to. Both are None if it has no pointer."""
    pointer = out / POINTER
    if not pointer.is_file():
        return None, None
    text = pointer.read_text("utf-8").removesuffix("\n")
    url, _, name = text.partition("\n")
    return url, name
