"""`tuner dashboard`: optuna-dashboard on loopback alone, since it has no login and can delete studies."""

from collections.abc import Iterable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from optuna.storages import RDBStorage
from optuna_dashboard import wsgi

from tuner.errors import StudyError

# Left to wrap, the `params` attribute makes each row of the trial table a dozen lines high.
_STYLE = b"<style>td.MuiTableCell-body{white-space:nowrap;max-width:17em;overflow:hidden}</style>"


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Quiet(WSGIRequestHandler):
    def log_message(self, *args: Any) -> None:
        pass


def serve_dashboard(storage: RDBStorage, port: int) -> None:
    dashboard = wsgi(storage)

    def app(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if not environ["PATH_INFO"].startswith("/dashboard"):
            return dashboard(environ, respond)

        def without_length(status: str, headers: list[tuple[str, str]], *_: Any) -> Any:
            return respond(status, [header for header in headers if header[0].lower() != "content-length"])

        return [b"".join(dashboard(environ, without_length)).replace(b"</head>", _STYLE + b"</head>")]

    try:
        server = make_server("127.0.0.1", port, app, _Server, _Quiet)
    except OSError as error:
        raise StudyError(f"cannot listen on port {port}: {error.strerror}. Choose another --port") from None
    with server:
        print(f"The dashboard is at http://127.0.0.1:{port}/ until you press Ctrl-C.", flush=True)
        server.serve_forever()
