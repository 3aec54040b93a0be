"""What `tuner dashboard` adds to optuna-dashboard's answers. additions.js and .css are the browser's side."""

import json
import re
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any

from optuna_dashboard import wsgi

from tuner.pages.dashboard import place_of_card
from tuner.storage.dashboard import WINNER
from tuner.storage.store import Store
from tuner.storage.view import TAG

App = Callable[[dict[str, Any], Any], Iterable[bytes]]  # of WSGI


def dashboard_app(store: Store) -> App:
    """Make the plain dashboard, with the study's headline above each page."""
    dashboard = wsgi(store.database.optuna)
    style = files(__package__).joinpath("additions.css").read_bytes()
    script = files(__package__).joinpath("additions.js").read_bytes()
    # The script has an address of its own, since the dashboard allows no inline script.
    additions = b'<style>%s</style><script src="/additions.js"></script>' % style

    def app(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if asked := re.fullmatch(r"/headline/(\d{0,9})", path):
            return as_json(store.read_headline(int(asked[1] or 0)), respond)
        if path == "/additions.js":
            respond("200 OK", [("Content-Type", "text/javascript")])
            return [script]
        if path.startswith("/dashboard"):
            page = b"".join(dashboard(environ, _without_length(respond)))
            return [page.replace(b"</head>", additions + b"</head>")]
        if environ["REQUEST_METHOD"] == "GET" and re.fullmatch(r"/api/studies/\d+", path):
            return [_tidied(b"".join(dashboard(environ, _without_length(respond))))]
        return dashboard(environ, respond)

    return app


def as_json(value: Any, respond: Any, status: str = "200 OK") -> list[bytes]:
    respond(status, [("Content-Type", "application/json")])
    return [json.dumps(value).encode()]


def _tidied(answer: bytes) -> bytes:
    """Mend the dashboard's description of one of our pages.

    Its figures come in the order of a set, and its "best trial" is only the luckiest.
    """
    study = json.loads(answer)
    if not any(attribute["key"] == TAG for attribute in study.get("user_attrs", [])):
        return answer
    study["plotly_graph_objects"].sort(key=lambda card: place_of_card(card["id"]))
    study["best_trials"] = []
    # The dashboard does not look again at trials that it has seen finished, and the winner is marked later.
    if not any(column["key"] == WINNER for column in study["union_user_attrs"]):
        study["union_user_attrs"].append({"key": WINNER, "sortable": False})
    return json.dumps(study).encode()


def _without_length(respond: Any) -> Any:
    """Wrap WSGI's `start_response` to drop the Content-Length, which the additions make wrong."""

    def respond_without_length(status: str, headers: list[tuple[str, str]], *_: Any) -> Any:
        kept = [header for header in headers if header[0].lower() != "content-length"]
        return respond(status, kept)

    return respond_without_length
