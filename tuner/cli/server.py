"""`tuner dashboard`: optuna-dashboard on loopback alone, since it has no login and can delete studies."""

import json
import re
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from optuna.storages import RDBStorage
from optuna_dashboard import wsgi

from tuner.coordinator.publisher import restore_pages
from tuner.errors import StudyError
from tuner.pages.dashboard import place_of_card
from tuner.storage.dashboard import HEADLINE
from tuner.storage.opening import NoStudy, find_folder, is_claimed, reading
from tuner.storage.store import Store
from tuner.tools.ticking import repeating

GRACE = 5.0  # seconds that a `tuner run` may take to claim its folder


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *args: Any) -> None:
        pass


def serve_dashboard(folder: str, storage: str | None, port: int) -> None:
    """Serve the dashboard of the study in a folder, until the user presses Ctrl-C."""
    with ExitStack() as cleanup:
        store = _when_started(folder, storage, cleanup)
        out = find_folder(folder)
        restore_pages(out, storage)
        app = _losing_nothing(_app(store.database.optuna, store.name), out, storage)
        try:
            server = make_server("127.0.0.1", port, app, _Server, _QuietHandler)
        except OSError as error:
            message = f"cannot listen on port {port}: {error.strerror}. Choose another --port"
            raise StudyError(message) from None

        def notice_a_kill() -> None:
            if store.read_status():  # it is running, or was when it was killed
                restore_pages(out, storage)

        with server, repeating(notice_a_kill, seconds=3):
            print(f"The dashboard is at http://127.0.0.1:{port}/ until you press Ctrl-C.", flush=True)
            server.serve_forever()


def _when_started(folder: str, storage: str | None, cleanup: ExitStack) -> Store:
    """Open the study, and wait for it if it is starting.

    A study is stored only once its check has passed, which may take a while.
    """
    deadline = time.monotonic() + GRACE
    has_announced = False
    while True:
        out = find_folder(folder)
        is_starting = is_claimed(out)
        try:
            return cleanup.enter_context(reading(out, storage))[0]
        except NoStudy:
            if not is_starting and time.monotonic() > deadline:
                raise
        if is_starting and not has_announced:
            print(f"The study in {out} is starting. Waiting for it.", file=sys.stderr, flush=True)
            has_announced = True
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
    """Make the WSGI app: the plain dashboard, with the study's headline above each page."""
    dashboard = wsgi(storage)
    style = files(__package__).joinpath("additions.css").read_bytes()
    script = files(__package__).joinpath("additions.js").read_bytes()
    # The script has an address of its own, since the dashboard allows no inline script.
    additions = b'<style>%s</style><script src="/additions.js"></script>' % style

    def app(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        headline_request = re.fullmatch(r"/headline/(\d{0,9})", path)
        if headline_request:
            headline = _headline(storage, headline_request[1], name)
            respond("200 OK", [("Content-Type", "application/json")])
            return [json.dumps(headline).encode()]
        if path == "/additions.js":
            respond("200 OK", [("Content-Type", "text/javascript")])
            return [script]
        if path.startswith("/dashboard"):
            page = b"".join(dashboard(environ, _without_length(respond)))
            return [page.replace(b"</head>", additions + b"</head>")]
        if environ["REQUEST_METHOD"] == "GET" and re.fullmatch(r"/api/studies/\d+", path):
            return [_with_cards_in_order(b"".join(dashboard(environ, _without_length(respond))))]
        return dashboard(environ, respond)

    return app


def _with_cards_in_order(answer: bytes) -> bytes:
    """Sort the figures in the dashboard's description of a study, which has them in the order of a set."""
    study = json.loads(answer)
    study.get("plotly_graph_objects", []).sort(key=lambda card: place_of_card(card["id"]))
    return json.dumps(study).encode()


def _headline(storage: RDBStorage, asked_id: str, name: str) -> Any:
    """The headline of the Optuna study with that id or, if the id is empty, with that name."""
    try:
        study_id = int(asked_id) if asked_id else storage.get_study_id_from_name(name)
        return storage.get_study_user_attrs(study_id).get(HEADLINE)
    except KeyError:  # it was renamed or deleted
        return None


def _without_length(respond: Any) -> Any:
    """Wrap WSGI's `start_response` to drop the Content-Length, which the additions make wrong."""

    def respond_without_length(status: str, headers: list[tuple[str, str]], *_: Any) -> Any:
        kept = [header for header in headers if header[0].lower() != "content-length"]
        return respond(status, kept)

    return respond_without_length
