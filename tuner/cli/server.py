"""`tuner dashboard`: optuna-dashboard on loopback alone, since it has no login and can delete studies."""

import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from tuner.cli.additions import App, as_json, dashboard_app
from tuner.coordinator.publisher import restore_pages
from tuner.errors import StudyError
from tuner.storage.opening import NoStudy, find_folder, is_claimed, reading
from tuner.storage.store import Store
from tuner.tools.ticking import repeating

GRACE = 5.0  # seconds that a `tuner run` may take to claim its folder
_ONLY_COPY = (
    "An earlier version of tuner stored its results in this page, so renaming or deleting it would lose them. "
    "Nothing was changed."
)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *args: Any) -> None:
        pass


def serve_dashboard(folder: str, storage: str | None, port: int) -> None:
    """Serve the dashboard of the study in a folder, until the user presses Ctrl-C."""
    with ExitStack() as cleanup:
        cleanup.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"optuna\.importance")  # they are about a card that is hidden
        store = _when_started(folder, storage, cleanup)
        restore = partial(restore_pages, find_folder(folder), storage)
        restore()
        lock = threading.Lock()  # no page may be restored in the middle of a rename
        app = _losing_nothing(dashboard_app(store), store, restore, lock)
        try:
            server = make_server("127.0.0.1", port, app, _Server, _QuietHandler)
        except OSError as error:
            message = f"cannot listen on port {port}: {error.strerror}. Choose another --port"
            raise StudyError(message) from None

        def notice_a_kill() -> None:
            if store.read_status():  # it is running, or was when it was killed
                with lock:
                    restore()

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


def _losing_nothing(app: App, store: Store, restore: Callable[[], None], lock: threading.Lock) -> App:
    """The dashboard drops a page's figures when it renames it, and its notes when it deletes it."""

    def guarded(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        change = re.fullmatch(r"/api/studies/(\d{1,9})(/rename|/note)?/*", environ["PATH_INFO"])
        if environ["REQUEST_METHOD"] == "GET" or not change:
            return app(environ, respond)
        if change[2] != "/note" and store.is_record(int(change[1])):
            return as_json({"reason": _ONLY_COPY}, respond, "409 Conflict")
        with lock:
            store.keep_notes()
            answer = list(app(environ, respond))
            restore()
        return answer

    return guarded
