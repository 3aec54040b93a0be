"""The report and the dashboard, in a real browser."""

import contextlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import optuna
import pandas as pd
import pytest
from helpers import X, agent_study, free_port, function_study, need, optuna_trials, python, run, wait_for
from optuna_dashboard import get_note
from playwright.sync_api import sync_playwright

import tuner

pytestmark = pytest.mark.slow

NASTY = "=<img src=x onerror=alert(1)></script>[red]*$a$\x1b[2J"


def whole(out, drawn=True):
    params = {"delta_std": {"low": 0.01, "high": 3, "log": True}, "zero_policy": {"choices": [False, True]}}
    arms = {"common": {}, "fixed": {"params": {"seeding": "fixed"}}}
    test = {"seeds": 4, "variants": {"rich": {"bonus": 1}}}
    search = {"runs": 24, "prune": True}
    run(agent_study("ars", "probes:Walk", 400, params, compare=arms, search=search, test=test), out, drawn=drawn)


def with_failures(out, drawn=True):
    content = function_study("patchy", 20, params={"x": X, "message": NASTY}, name=NASTY, description=NASTY)
    run(content | {"compare": {NASTY: {}, "down": {"params": {"x": -1}}}}, out, drawn=drawn)


def unfinished(out):
    Path("stop_at").write_text("1")
    with contextlib.suppress(KeyboardInterrupt):
        run(function_study("interrupted", params={"x": X, "log": "calls.log"}), out, drawn=True)
    python("-m", "tuner", "report", out)


STUDIES = {
    "whole": (whole, 10, 5),  # how to make it, and its figures in the report and in the dashboard
    "constant, with one arm": (lambda out: run(function_study("constant"), out, drawn=True), 5, 2),
    "failed and diverged runs": (with_failures, 6, 2),
    "no finished trial": (unfinished, 0, 0),
}


@pytest.fixture(scope="module")
def browser():
    path = need(
        shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome"), "Chromium"
    )
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        yield chromium.new_context(viewport={"width": 800, "height": 300})  # with no GPU, each pixel takes time


@contextlib.contextmanager
def visit(browser, url, allowed):
    """A page that must log no error, and ask for nothing outside `allowed`."""
    page, problems = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: problems.append("a script of the user's ran") or dialog.dismiss())
    page.route(
        lambda address: not address.startswith(allowed),
        lambda route: problems.append(route.request.url) or route.abort(),
    )
    page.goto(url)
    yield page
    page.close()
    assert problems == []


def follow(page, path):
    """As a link inside the dashboard does, without loading it all again."""
    page.evaluate("path => { history.pushState({}, '', path); dispatchEvent(new PopStateEvent('popstate')) }", path)


@contextlib.contextmanager
def serving(*command):
    port = free_port()
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.parametrize("kind", STUDIES)
def test_the_report_and_the_dashboard_open(kind, browser):
    make, in_report, in_dashboard = STUDIES[kind]
    make("out")
    summary, report = tuner.load_results("out").summary(), Path("out/report.html").resolve().as_uri()
    with visit(browser, report, report) as page:
        assert page.locator(".conclusion").text_content() == summary["conclusion"]
        assert page.locator(".figure").count() == page.locator(".figure:has(.main-svg .trace)").count() == in_report
        assert page.locator("h1").text_content() == summary["study"]
        assert page.locator("img").count() == 0
    plain = Path(sys.executable).with_name("optuna-dashboard"), "sqlite:///out/study.db"
    command = plain if kind == "whole" else (sys.executable, "-m", "tuner", "dashboard", "out")
    with serving(*command) as url, visit(browser, f"{url}/dashboard/studies/1", url) as page:
        page.wait_for_selector(".main-svg")
        page.wait_for_function(f"document.querySelectorAll('.gtitle-subtitle').length >= {in_dashboard}")
        follow(page, "/dashboard/studies/1/note")
        page.get_by_text(summary["conclusion"][-25:]).first.wait_for()
        follow(page, "/dashboard/studies/2/smartSelection")
        page.get_by_text("mean_reward" if summary["finished"] else "phase").first.wait_for()


def test_trials_have_curves_and_a_search_says_what_was_confirmed():
    whole("out", drawn=False)
    winner = tuner.load_results("out").summary()["arms"]["common"]["winners"][0]["trial"]
    assert list(optuna_trials("study/common/0")[0].intermediate_values) == list(range(40, 401, 40))
    search = optuna.load_study(study_name="study/common/0", storage="sqlite:///out/study.db")
    assert f"Trial {winner} was confirmed" in get_note(search)


def test_the_users_text_stays_text_in_the_terminal_and_the_csv(cli):
    with_failures("out", drawn=False)
    printed = cli("show", "out").out
    assert "\x1b" not in printed
    assert NASTY.replace("\x1b", r"\x1b") in printed
    cli("report", "out", "--csv")
    assert set(pd.read_csv("out/runs.csv").arm) == {f"'{NASTY}", "down"}


def test_an_arm_keeps_its_colour_and_reading_needs_neither_torch_nor_the_users_code():
    whole("out", drawn=False)
    for figure in tuner.load_results("out").figures().values():
        assert all("230,159,0" in str(trace) for trace in figure.data if trace.name == "fixed")
    code = "import sys, tuner; r = tuner.load_results('out'); r.figures(); r.episodes; print(*sys.modules)"
    assert {"torch", "numba", "gymnasium", "probes"}.isdisjoint(python("-c", code).stdout.split())
