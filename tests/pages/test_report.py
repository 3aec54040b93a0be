"""The report in a real browser, and its figures."""

from pathlib import Path

import pandas as pd
import pytest
from browsing import MIXED, NASTY, STUDIES, chromium, clipped, visit, with_failures
from gallery import KINDS
from helpers import TESTS, X, agent_study, function_study, optuna_trials, python, run

import tuner
from tuner.pages.figures import all_charts
from tuner.results import load_analysis

pytestmark = pytest.mark.slow
ODD_STUDIES = ("four parameters", "failed and diverged runs", "many arms, repeats and minimising")


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        context.set_default_timeout(120_000)  # a page draws all its figures as it loads, which a busy machine slows
        yield context


def opened(browser, folder):
    report = (Path(folder) / "report.html").resolve().as_uri()
    return visit(browser, report, report)


def resize(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.wait_for_function("drawnAt === document.body.clientWidth")


def cut_cells(page):
    """The cells of tables that do not lie whole within the page's width."""
    return page.evaluate("""() => [...document.querySelectorAll('td')].filter((cell) => {
        const right = cell.getBoundingClientRect().right, edge = document.body.getBoundingClientRect().right;
        return right > edge + 1 || cell.scrollWidth > cell.clientWidth + 1;
    }).map((cell) => cell.textContent)""")


@pytest.mark.parametrize("kind", [*KINDS, *ODD_STUDIES])
def test_the_answer_is_on_the_first_screen_and_nothing_is_cut_at_any_width(kind, browser, gallery):
    if kind in ODD_STUDIES:
        STUDIES[kind]()
    results = tuner.load_results("out" if kind in ODD_STUDIES else gallery[kind])
    summary = results.summary()
    figures = len(all_charts(load_analysis(results.folder)))
    assert figures >= (3 if summary["finished"] else 1)
    with opened(browser, results.folder) as page:
        assert " ".join(page.locator(".conclusion p, .doubts").all_text_contents()) == summary["conclusion"]
        assert page.locator("h1").text_content() == summary["study"]
        assert page.locator("img").count() == 0
        assert page.locator("#setting").count() == bool(summary["recommended"])
        for width, height in ((1280, 720), (390, 844)):
            resize(page, width, height)
            assert page.locator(".figure:has(.main-svg .trace)").count() == figures
            assert page.locator("figcaption").count() == figures
            assert clipped(page) == []
            assert cut_cells(page) == []
            assert page.evaluate("document.documentElement.scrollWidth") == width
            for part in page.locator(".conclusion, #setting").all():
                box = part.bounding_box()
                assert box["y"] + box["height"] < height


def test_the_setting_that_is_copied_from_the_page_scores_what_the_page_says(browser, gallery):
    """The recommended one is the baseline, and the other is a winner with a fixed `seeding` of its own."""
    summary = tuner.load_results(gallery["plain"]).summary()
    arms = summary["arms"] | {"baseline": summary["baseline"]}
    with opened(browser, gallery["plain"]) as page:
        copied = {summary["recommended"]: page.locator("#setting pre").inner_text()}
        copied["fixed"] = page.locator("h3:text('The setting of fixed') + pre").inner_text()
        buttons = page.locator(".modebar-btn").evaluate_all("buttons => buttons.map((one) => one.dataset.title)")
    assert {title.split()[0] for title in buttons} == {"Download", "Zoom", "Pan", "Reset"}
    rest = f"\nenv: probes:Walk\nmodule_paths: [{TESTS}]\nevaluation: {{episodes: 3}}\ntest: {{seeds: 4}}\n"
    for name, text in copied.items():
        Path(f"{name}.yaml").write_text(text + rest)
        again = run(f"{name}.yaml", name).summary()["arms"]["main"]
        assert again["params"] == arms[name]["params"]
        assert again["mean_reward"] == arms[name]["mean_reward"]


def test_a_print_has_the_folded_parts_and_figures_that_fit_the_paper(browser):
    run(function_study(params={"x": 0}, compare={f"arm{k}": {"params": {"offset": k}} for k in range(4)}))
    with opened(browser, "out") as page:
        assert not page.locator("details table").is_visible()
        page.evaluate("""addEventListener("beforeprint", () => window.printed = {
            folded: document.querySelectorAll("details:not([open])").length,
            widest: Math.max(...[...document.querySelectorAll(".main-svg")].map((svg) => svg.width.baseVal.value)),
        })""")
        page.pdf(format="A4")
        printed = page.evaluate("printed")
        assert printed["folded"] == 0
        assert 500 < printed["widest"] < 703  # A4, within its margins
        assert not page.locator("details table").is_visible()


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


def test_trials_have_curves(gallery):
    assert list(optuna_trials("study/common/0", gallery["plain"])[0].intermediate_values) == list(range(40, 401, 40))


def test_the_users_text_stays_text_in_the_terminal_and_the_csv(cli):
    with_failures()
    printed = cli("show", "out").out
    assert "\x1b" not in printed
    assert NASTY.replace("\x1b", r"\x1b") in printed
    cli("report", "out", "--csv")
    assert set(pd.read_csv("out/runs.csv").arm) == {f"'{NASTY}", "down"}


def test_an_arm_keeps_its_colour_and_reading_needs_neither_torch_nor_the_users_code(gallery):
    gallery.copy("plain")
    for figure in tuner.load_results("out").figures().values():
        assert all("230,159,0" in str(trace) for trace in figure.data if trace.name == "fixed")
    code = "import sys, tuner; r = tuner.load_results('out'); r.figures(); r.episodes; print(*sys.modules)"
    assert {"torch", "numba", "gymnasium", "probes"}.isdisjoint(python("-c", code).stdout.split())
