"""`tuner dashboard`: optuna-dashboard on loopback alone, since it has no login and can delete studies."""

import json
import re
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from optuna.storages import RDBStorage
from optuna_dashboard import wsgi

from tuner.coordinator.publisher import restore_pages
from tuner.errors import StudyError
from tuner.storage.dashboard import HEADLINE
from tuner.storage.opening import NoStudy, find_folder, is_claimed, reading
from tuner.storage.store import Store

GRACE = 5.0  # seconds that a `tuner run` may take to claim its folder


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Quiet(WSGIRequestHandler):
    def log_message(self, *args: Any) -> None:
        pass


def serve_dashboard(folder: str, storage: str | None, port: int) -> None:
    with ExitStack() as cleanup:
        store = _when_started(folder, storage, cleanup)
        out = find_folder(folder)
        restore_pages(out, storage)
        app = _losing_nothing(_app(store.database.optuna, store.name), out, storage)
        try:
            server = make_server("127.0.0.1", port, app, _Server, _Quiet)
        except OSError as error:
            raise StudyError(f"cannot listen on port {port}: {error.strerror}. Choose another --port") from None
        with server:
            print(f"The dashboard is at http://127.0.0.1:{port}/ until you press Ctrl-C.", flush=True)
            server.serve_forever()


def _when_started(folder: str, storage: str | None, cleanup: ExitStack) -> Store:
    """A study is stored only once its check has passed, which may take a while."""
    deadline, has_said = time.monotonic() + GRACE, False
    while True:
        out = find_folder(folder)
        is_starting = is_claimed(out)
        try:
            return cleanup.enter_context(reading(out, storage))[0]
        except NoStudy:
            if not is_starting and time.monotonic() > deadline:
                raise
        if is_starting and not has_said:
            print(f"The study in {out} is starting. Waiting for it.", file=sys.stderr, flush=True)
            has_said = True
        time.sleep(0.5)


def _losing_nothing(app: Any, out: Path, storage: str | None) -> Any:
    """The dashboard drops a page's figures when it renames it, and its notes when it deletes it."""

    def guarded(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        is_of_a_study = re.fullmatch(r"/api/studies/\d+(/rename)?", environ["PATH_INFO"])
        if environ["REQUEST_METHOD"] == "GET" or not is_of_a_study:
            return app(environ, respond)
        with reading(out, storage) as (store, _):
            store.keep_notes()
        answer = list(app(environ, respond))
        restore_pages(out, storage)
        return answer

    return guarded


def _app(storage: RDBStorage, name: str) -> Any:
    """The plain dashboard, with the study's headline above each page."""
    dashboard = wsgi(storage)
    style, script = (files(__package__).joinpath(f"additions.{kind}").read_bytes() for kind in ("css", "js"))
    additions = b'<style>%s</style><script src="/additions.js"></script>' % style  # it allows no inline script

    def app(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if asked := re.fullmatch(r"/headline/(\d{0,9})", environ["PATH_INFO"]):
            headline = None
            with suppress(KeyError):  # it was renamed or deleted
                study_id = int(asked[1]) if asked[1] else storage.get_study_id_from_name(name)
                headline = storage.get_study_user_attrs(study_id).get(HEADLINE)
            respond("200 OK", [("Content-Type", "application/json")])
            return [json.dumps(headline).encode()]
        if environ["PATH_INFO"] == "/additions.js":
            respond("200 OK", [("Content-Type", "text/javascript")])
            return [script]
        if not environ["PATH_INFO"].startswith("/dashboard"):
            return dashboard(environ, respond)

        def without_length(status: str, headers: list[tuple[str, str]], *_: Any) -> Any:
            return respond(status, [header for header in headers if header[0].lower() != "content-length"])

        return [b"".join(dashboard(environ, without_length)).replace(b"</head>", additions + b"</head>")]

    return app
