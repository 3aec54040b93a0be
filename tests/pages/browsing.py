"""A real browser, the two dashboards, and a study of each kind to look at."""

import contextlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import objectives
import optuna
from helpers import TESTS, X, agent_study, free_port, function_study, interrupt_at, need, run, wait_for
from playwright.sync_api import sync_playwright

from tuner.cli import main

NASTY = "=<img src=x onerror=alert(1)></script>[red]*$a$\x1b[2J"
OURS = (sys.executable, "-m", "tuner", "dashboard", "out")
PLAIN = (Path(sys.executable).with_name("optuna-dashboard"), "sqlite:///out/study.db")
MIXED = {
    "n": {"low": 2, "high": 200, "log": True, "type": "int"},
    "rate": {"low": 0.004, "high": 0.03, "log": True},
    "kind": {"choices": ["a", "b", "c"]},
    "gamma": {"low": 0.9, "high": 0.9999, "log": "near_one"},
}


def whole():
    params = {"delta_std": {"low": 0.01, "high": 3, "log": True}, "zero_policy": {"choices": [False, True]}}
    arms = {"common": {}, "fixed": {"params": {"seeding": "fixed"}}}
    test = {"seeds": 4, "variants": {"rich": {"bonus": 1}}}
    run(agent_study("ars", "probes:Walk", 400, params, compare=arms, search={"runs": 24, "prune": True}, test=test))


def with_failures():
    content = function_study("patchy", 20, params={"x": X, "message": NASTY}, name=NASTY, description=NASTY)
    run(content | {"compare": {NASTY: {}, "down": {"params": {"x": -1}}}})


def unfinished(after=8):
    interrupt_at(after)
    with contextlib.suppress(KeyboardInterrupt):
        run(function_study("interrupted", params={"x": X, "log": "calls.log"}))
    assert main(["report", "out"]) == 0


def many_arms():
    arms = {f"an_arm_with_quite_a_long_name_{k}": {"params": {"offset": k / 10, "stream": k}} for k in range(5)}
    keys = {"compare": arms, "baseline": {"params": {"x": 0}}, "search": {"repeats": 2}}
    run(function_study(**keys) | {"evaluation": {"episodes": 3, "direction": "minimize"}})


def rechecked():
    sampler = optuna.samplers.RandomSampler(0)
    optuna.create_study(storage="sqlite:///old.db", sampler=sampler, study_name="old").optimize(objectives.cost, 30)
    sys.path.append(str(TESTS))
    assert main(["recheck", "old.db", "--objective", "objectives:cost", "--out", "out", "--workers", "0"]) == 0


STUDIES = {
    "whole": whole,
    "constant": lambda: run(function_study("constant")),
    "four parameters": lambda: run(function_study("mixed", 60, params=MIXED)),
    "failed and diverged runs": with_failures,
    "many arms, repeats and minimising": many_arms,
    "a time limit": lambda: run(function_study(runs=30, limits={"time": "60s"})),
    "a recheck": rechecked,
    "unfinished": unfinished,
    "no finished trial": lambda: unfinished(after=1),
}


@contextlib.contextmanager
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=need(found, "Chromium"), args=["--disable-background-networking"]
        )
        yield launched.new_context(viewport={"width": 1280, "height": 720})


@contextlib.contextmanager
def visit(browser, url, allowed, known=None):
    """A page that must log no error but the `known` one, and ask for nothing outside `allowed`."""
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
    assert set(problems) <= {known}, problems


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


def clipped(page):
    """The texts in figures that reach past their figure's sides."""
    return page.evaluate("""() => [...document.querySelectorAll('.js-plotly-plot')].flatMap((plot) => {
        const frame = plot.getBoundingClientRect();
        const texts = [...plot.querySelectorAll('.infolayer text, .ytick text')].filter(() => frame.width);
        const sticksOut = (box) => box.width && (box.left < frame.left - 1 || box.right > frame.right + 1);
        return texts.filter((text) => sticksOut(text.getBoundingClientRect())).map((text) => text.textContent);
    })""")
