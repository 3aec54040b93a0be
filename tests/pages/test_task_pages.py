"""What the terminal, the report and the dashboard show of a study with tasks."""

import json
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import pytest
from browsing import NASTY, chromium, clipped, visit
from helpers import TESTS, X, agent_study, run

from tuner.cli.additions import dashboard_app
from tuner.coordinator.course import Course
from tuner.pages.dashboard import final_pages, live_pages
from tuner.pages.figures import all_charts
from tuner.pages.methods import methods
from tuner.records.live import Status
from tuner.results import load_analysis
from tuner.storage.opening import reading


def two_ways(**keys):
    tasks = {
        "near": {"params": {"best": -0.6}, "score_range": [-1, 0]},
        "far": {"params": {"best": 0.6, "scale": 1000}},
        NASTY: {"params": {"best": 0}, "held_out": True},
    }
    content = {"algorithm": "suite:peak", "module_paths": [str(TESTS)], "tasks": tasks, "params": {"x": X}}
    content |= {"compare": {"shared": {}, "each": {"search": {"across": "each"}}}, "baseline": {"params": {"x": -1}}}
    return content | {"search": {"runs": 12}, "test": {"seeds": 4}, "evaluation": {"episodes": 1}} | keys


@pytest.mark.slow
def test_the_aggregate_comes_first_and_then_each_task_with_its_own_setting(cli):
    summary = run(two_ways()).summary()
    analysis = load_analysis("out")
    page = final_pages(analysis, all_charts(analysis))["study"]
    printed = cli("show", "out").out
    for text in (Path("out/report.html").read_text(), page.note):
        places = [text.index(words) for words in ("Over 3 tasks", "IQM", "Held out from", "Task near", "Task far")]
        assert places == sorted(places)
        assert f"{summary['arms']['each']['iqm_reward']:.2f}"[:3] in text[places[0] : places[2]]
        on_far = summary["arms"][summary["recommended"]]["tasks"]["far"]["params"]["x"]
        assert f"{on_far:.4g}"[:-1] in text
    assert printed.index("Over 3 tasks") < printed.index("IQM") < printed.index("(held out)")
    assert f"x = {on_far:.4g}" in printed
    assert "\x1b" not in printed
    assert "mean test normalised score" in summary["conclusion"]

    shown = {name for name, figure in page.figures.items() if figure} - {"status"}
    assert {"performance_profile", "held_out", "task_002_test_scores"} <= shown
    request = {"PATH_INFO": "/api/studies/1"}
    setup_testing_defaults(request)
    with reading(Path("out"), None) as (store, _):
        (answer,) = dashboard_app(store)(request, lambda *_: None)
    cards = [card["id"] for card in json.loads(answer)["plotly_graph_objects"]]
    assert cards[:5] == ["status", "test_scores", "differences", "performance_profile", "held_out"]
    assert cards[5:] == [f"task_00{index}_test_scores" for index in range(3)]
    removed = live_pages(analysis.record, Status("search", 0, 1, 0, 1, None))["study"].figures
    assert [removed[name] for name in shown - {"test_scores", "differences"}] == [None] * 5


@pytest.mark.slow
def test_no_figure_mixes_the_units_of_two_tasks_and_methods_says_what_was_done():
    results = run(two_ways())
    figures = results.figures()
    whole = [name for name in figures if "/" not in name]
    assert whole == ["test_scores", "differences", "performance_profile", "held_out"]
    assert all("normalised" in figures[name].layout.xaxis.title.text for name in whole)
    assert f"history/{NASTY}" not in figures
    drawn = [x for trace in figures["test_scores/far"].data if trace.customdata for x in trace.x]
    assert sorted(drawn) == pytest.approx(sorted(results.runs.query("reported and task == 'far'").mean_reward))

    text = methods(load_analysis("out"))
    assert "On near, a score of -1 counts as 0 and 0 as 1" in text["Normalisation"]
    assert f"far ({(results.runs.task == 'far').sum()} reference runs)" in text["Normalisation"]
    assert text["Budgets"] == (
        "The arm shared searched x for one setting that all tasks share, with 12 runs. "
        "The arm each searched x for each task apart, with 24 runs in 2 searches. Nothing was tuned for the baseline."
    )
    assert "portfolio" not in text["Tuning"]


@pytest.mark.slow
def test_the_report_has_each_tasks_agent_and_curves_and_nothing_is_cut(cli):
    tasks = {"walk": {"env": "probes:Walk"}, NASTY: {"env": "CartPole-v1", "held_out": True}}
    params = {"delta_std": {"low": 0.01, "high": 3, "log": True}}
    content = agent_study(params=params, tasks=tasks, search={"runs": 6}, baseline={}, engine="sb3")
    del content["env"]
    figures = run(content).figures()
    assert {"learning_curves/walk", f"learning_curves/{NASTY}"} <= figures.keys()
    assert "chosen agent" in cli("show", "out").out
    report = Path("out/report.html").resolve().as_uri()
    with chromium() as browser, visit(browser, report, report) as page:
        assert page.locator(".figure:has(.main-svg .trace)").count() == len(figures)
        assert (clipped(page), page.locator("img").count()) == ([], 0)
        text = page.locator("body").inner_text()
    assert text.count("The chosen agent is") == 2
    assert "tuner's portfolio" in text
    assert "on probes:Walk" in text


@pytest.mark.slow
def test_a_study_with_repeats_and_lost_runs_has_pages_at_every_stage(cli, monkeypatch):
    content = two_ways(search={"runs": 4, "repeats": 2}, test={"seeds": 2}, limits={"retries": 0})
    content["tasks"]["far"]["params"]["crashes"] = 0.3
    keep = Course.keep_next_run
    kept = []

    def interrupt_in_the_search_and_the_test(course, status):
        kept.append(keep(course, status))
        if len(kept) in (3, 45):
            raise KeyboardInterrupt
        return kept[-1]

    monkeypatch.setattr(Course, "keep_next_run", interrupt_in_the_search_and_the_test)
    for has_tables in (False, True):
        with pytest.raises(KeyboardInterrupt):
            run(content)
        assert ("Over 3 tasks" in cli("show", "out").out) == has_tables
        cli("report", "out")
        assert "has not finished" in Path("out/report.html").read_text()
    run(content)
    text = methods(load_analysis("out"))
    assert "whole searches" in text["Aggregates"]
    assert "rank it below all others" in text["Lost runs"]
