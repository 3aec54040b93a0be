"""limits.time. The clock is simulated here, and benchmarks/deadline.py measures it with a real one."""

import json
import re
from pathlib import Path

import pytest
from helpers import X, calls, function_study, optuna_trials, run, write
from simulated import Simulated

import tuner
from tuner.records.runs import SearchKey
from tuner.results import load_analysis
from tuner.search.method import Method
from tuner.search.search import Search
from tuner.study_file.loading import StudyFile


def timed(limit, best=0.0, **keys):
    """A run takes from 0.3 s to 30 s."""
    content = function_study("uneven", test_seeds=20, params={"x": X, "best": best}, limits={"time": limit})
    return content | {"search": {}, "baseline": {"params": {"x": -0.5}}} | keys


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("best", [-1, 0, 1])
@pytest.mark.slow
def test_a_study_uses_its_time_wherever_the_slow_settings_are(best, workers, monkeypatch):
    clock, limit = Simulated(monkeypatch, workers), 400 * 10 ** (best / 2 + 0.3) / workers
    summary = run(timed(f"{limit}s", best)).summary()
    assert 0.8 <= (clock.now - 1000) / limit <= 1.05
    assert summary["arms"]["main"]["params"]["x"] == pytest.approx(best, abs=0.35)
    assert (summary["looks"], summary["arms"]["main"]["test_seeds"]) == (1, 20)


@pytest.mark.parametrize(
    "keys",
    [
        {"compare": {"a": {}, "b": {"params": {"best": -0.7}}}},
        {"search": {"repeats": 2}},
        {"search": {"finalists": 0, "seeds_per_trial": 3, "sampler": "tpe"}},
    ],
    ids=str,
)
@pytest.mark.slow
def test_any_kind_of_search_uses_its_time(keys, monkeypatch):
    clock = Simulated(monkeypatch, 2)
    summary = run(timed("6m", **keys)).summary()
    assert len({arm["search_runs"] for arm in summary["arms"].values()}) == 1
    assert 0.8 <= (clock.now - 1000) / 360 <= 1.05


@pytest.mark.slow
def test_a_leader_that_is_too_slow_to_test_is_passed_over_with_a_warning(monkeypatch):
    clock = Simulated(monkeypatch, 1)
    summary = run(timed("8m", best=1)).summary()
    assert 0.8 <= (clock.now - 1000) / 480 <= 1.05
    assert "no time to test it" in str(summary["warnings"])
    assert summary["arms"]["main"]["params"]["x"] > 0.2  # the best of those that fit, and not the baseline's -0.5


@pytest.mark.parametrize("stop_at", [50, 200, 260])
@pytest.mark.slow
def test_the_time_is_summed_over_restarts_and_a_replay_agrees_with_the_clock(stop_at, monkeypatch):
    clock = Simulated(monkeypatch, 2, stop_at)
    with pytest.raises(KeyboardInterrupt):
        run(timed("5m"))
    clock.now += 10_000  # the pause is not counted
    run(timed("5m"))
    assert 0.8 <= (clock.now - 11_000) / 300 <= 1.05

    history = load_analysis("out").history
    stored, budgets = list(history.search("main", 0)), history.header.budgets
    history.withdraw_trials(stored)
    search, trials = Search(history, SearchKey("main", 0), Method()), history.search("main", 0)
    while len(trials) < len(stored):
        history.change_header(budgets=budgets[: stored[len(trials)].budget + 1])
        made = search.next_trials()
        expected = stored[len(trials) :][: len(made)]
        assert [(each.point, each.replicates) for each in made] == [(each.point, each.replicates) for each in expected]
        history.add_trials(expected)


@pytest.mark.slow
def test_more_time_grows_a_finished_study_and_the_same_or_less_does_nothing(monkeypatch):
    clock = Simulated(monkeypatch, 2)
    first = run(timed("3m")).summary()
    ended = clock.now
    assert run(timed("3m")).summary() == run(timed("2m")).summary() == first
    assert clock.now == ended
    assert run(timed("8m")).summary()["arms"]["main"]["search_runs"] > 2 * first["arms"]["main"]["search_runs"]
    assert 0.7 <= (clock.now - 1000) / 480 <= 1.05  # the test is not repeated if the winner stays


@pytest.mark.slow
def test_search_runs_is_a_cap_and_then_the_time_changes_nothing():
    assert run(function_study(runs=30, limits={"time": "1h"})).summary() == run(function_study(runs=30), "b").summary()


def test_a_time_too_short_for_the_test_is_refused_with_the_time_needed(monkeypatch):
    Simulated(monkeypatch, 1)
    with pytest.raises(
        tuner.InputError, match=r"limits\.time: 30 s is too short. This study needs about \d\d s on 1 w"
    ):
        run(timed("30s"))
    assert not Path("out").exists()


@pytest.mark.slow
def test_another_time_retries_no_run():
    def content(limit):
        params = {"x": 0, "fault": "raise", "marker": "happened", "log": "calls.log"}
        return function_study("faulty_once", params=params, limits={"retries": 0, "time": limit})

    assert run(content(None)).summary()["arms"]["main"]["failed_runs"] == 1
    for limit in ("1h", "2h", "1s"):
        assert run(content(limit)).summary()["arms"]["main"]["failed_runs"] == 1
    assert (len(calls()), len(optuna_trials("study"))) == (4, 1)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("45s", 45), ("90m", 5400), ("8H", 28_800), ("2d", 172_800), ("1h 30 min", 5400), ("0.5h", 1800)],
)
def test_times_are_read_as_people_write_them(text, seconds):
    study = StudyFile(function_study(limits={"time": text})).load()
    assert study.limits.time == StudyFile(json.loads(json.dumps(study.as_file()))).load().limits.time == seconds


@pytest.mark.parametrize("text", [8, "8", "0s", "-1h", "1,5h", "soon", True, "1e999h"])
def test_a_time_that_is_unclear_is_refused(text):
    with pytest.raises(tuner.InputError, match=r"limits\.time"):
        StudyFile(function_study(limits={"time": text}))


@pytest.mark.slow
def test_the_check_estimates_the_time_on_any_number_of_workers(cli):
    file = write(function_study("uneven", 100_000, params={"x": {"low": 0.9, "high": 1.1}, "best": 0}))
    one, eight = (cli("check", "--study", file, "--workers", n).out.split("about ")[1].split() for n in (1, 8))
    assert (one[1:5], eight[3]) == (["h", "on", "1", "worker,"], "8")
    assert float(eight[0]) / (60 if eight[1] == "min" else 1) < float(one[0]) / 3


def test_a_study_with_nothing_to_search_is_just_tested():
    assert run(function_study(params={"x": 0}, limits={"time": "60s"}) | {"search": {}}).summary()["finished"]


@pytest.mark.slow
def test_more_time_after_an_interrupted_test_goes_to_the_search(monkeypatch):
    Simulated(monkeypatch, 4, stop_at=170)
    with pytest.raises(KeyboardInterrupt):
        run(timed("200s"))
    before = tuner.load_results("out").runs.phase
    assert "test" in set(before)
    assert (run(timed("500s")).runs.phase == "search").sum() > 1.5 * (before == "search").sum()


@pytest.mark.slow
def test_an_arm_that_is_added_gets_equal_runs_or_the_time_that_it_needs_is_named(monkeypatch):
    Simulated(monkeypatch, 2)
    content = timed("6m", compare={"main": {}}, baseline=None)
    runs = run(content).summary()["arms"]["main"]["search_runs"]
    stored = Path("out/study.db").read_bytes()
    with pytest.raises(
        tuner.InputError, match=rf"needs about \d+ min.*every arm must get the {runs} search"
    ) as refusal:
        run(content, overrides={"compare.twin.params": {}, "limits.time": "8m"})
    assert Path("out/study.db").read_bytes() == stored
    needed = int(re.search(r"about (\d+) min", str(refusal.value))[1]) + 1
    summary = run(content, overrides={"compare.twin.params": {}, "limits.time": f"{needed}m"}).summary()
    assert summary["arms"]["twin"]["search_runs"] == summary["arms"]["main"]["search_runs"] >= runs
