"""The report in a real browser, and its figures."""

from pathlib import Path

import pandas as pd
import pytest
from browsing import MIXED, NASTY, STUDIES, chromium, clipped, visit, whole, with_failures
from helpers import X, agent_study, function_study, optuna_trials, python, run

import tuner

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        yield context


@pytest.mark.parametrize("kind", STUDIES)
def test_the_answer_is_on_the_first_screen_and_nothing_is_cut_at_any_width(kind, browser):
    STUDIES[kind]()
    results, report = tuner.load_results("out"), Path("out/report.html").resolve().as_uri()
    summary, figures = results.summary(), sum(bool(each.data) for each in results.figures().values())
    assert figures >= (3 if summary["finished"] else 0)
    with visit(browser, report, report) as page:
        assert page.locator(".conclusion").text_content() == summary["conclusion"]
        assert page.locator("h1").text_content() == summary["study"]
        assert page.locator("img").count() == 0
        for width in (390, 640, 1280):
            page.set_viewport_size({"width": width, "height": 844})
            page.wait_for_function("drawnAt === document.body.clientWidth")
            assert (
                page.locator(".figure:has(.main-svg .trace)").count() == page.locator("figcaption").count() == figures
            )
            assert (clipped(page), page.evaluate("document.documentElement.scrollWidth")) == ([], width)
            box = page.locator(".conclusion").bounding_box()
            assert box["y"] + box["height"] < 844


def test_a_learning_curve_ends_at_the_test_mean():
    content = agent_study(
        "ars", "Pendulum-v1", 16_000, compare={"common": {}, "fixed": {"params": {"seeding": "fixed"}}}
    )
    results = run(content)
    lines = {trace.name: trace for trace in results.figures()["learning_curves"].data if trace.showlegend}
    for name, arm in results.summary()["arms"].items():
        assert (len(lines[name].y), lines[name].y[-1]) == (10, pytest.approx(arm["mean_reward"], rel=1e-6))


def test_the_noise_figure_shows_the_share_that_its_caption_names():
    results = run(function_study(params={"x": X, "episode_noise": 0.2}))
    episodes = results.figures()["variance"].data[1]
    assert f"the luck of the episodes is {episodes.x[0]:.0%}" in results.summary()["advice"]


def test_every_log_axis_has_at_least_three_ticks():
    layout = run(function_study("mixed", params=MIXED)).figures()["parameters"].layout
    ticks = {layout[name].title.text: layout[name].ticktext for name in layout if name.startswith("xaxis")}
    assert ticks == {
        "gamma": ("0.9999", "0.999", "0.99", "0.9"),
        "kind": None,
        "n": ("3", "10", "30", "100"),
        "rate": ("0.005", "0.01", "0.02"),
    }


def test_importance_finds_the_parameter_that_matters_and_is_left_out_where_none_does():
    params = {"x": X, "idle": X, "idle too": X, "noise": 0.02}
    bars = run(function_study(runs=100, params=params)).figures()["importances"]
    assert bars.layout.yaxis.ticktext[0] == "x"
    assert all(width > 0 for width in bars.data[0].error_x.array[1:])
    flat = run(function_study("flat", 100, 30, params), "flat")
    assert "importances" not in flat.figures()
    assert "sets the best trials apart" not in (flat.folder / "report.html").read_text()
    assert any("cannot be told apart" in warning for warning in flat.summary()["warnings"])


def test_trials_have_curves():
    whole()
    assert list(optuna_trials("study/common/0")[0].intermediate_values) == list(range(40, 401, 40))


def test_the_users_text_stays_text_in_the_terminal_and_the_csv(cli):
    with_failures()
    printed = cli("show", "out").out
    assert "\x1b" not in printed
    assert NASTY.replace("\x1b", r"\x1b") in printed
    cli("report", "out", "--csv")
    assert set(pd.read_csv("out/runs.csv").arm) == {f"'{NASTY}", "down"}


def test_an_arm_keeps_its_colour_and_reading_needs_neither_torch_nor_the_users_code():
    whole()
    for figure in tuner.load_results("out").figures().values():
        assert all("230,159,0" in str(trace) for trace in figure.data if trace.name == "fixed")
    code = "import sys, tuner; r = tuner.load_results('out'); r.figures(); r.episodes; print(*sys.modules)"
    assert {"torch", "numba", "gymnasium", "probes"}.isdisjoint(python("-c", code).stdout.split())
