"""A night that holds about twenty runs: its plan, and what its idle workers do. The clock is simulated."""

from pathlib import Path

import numpy as np
import pytest
from helpers import TESTS, X, calls, fingerprint, run, write
from simulated import Simulated

import tuner
from tuner.analysis.stats import interval, provable_gain
from tuner.records.phases import Phase
from tuner.results import load_analysis

HOUR = 36  # of `sleep`, which the simulated workers take a hundredfold


def night(**keys):
    content = {"algorithm": "lengthy:ridge", "module_paths": [str(TESTS)], "evaluation": {"episodes": 1}}
    params = {"x": X, "sleep": HOUR, "log": "calls.log"}
    return content | {"params": params, "baseline": {"params": {"x": 0.0}}} | keys


@pytest.mark.parametrize(("workers", "hours"), [(1, 20.5), (2, 10.5), (4, 5.5)])
@pytest.mark.slow
def test_a_limit_of_twenty_runs_gets_a_search_and_a_smaller_test(workers, hours, monkeypatch):
    clock = Simulated(monkeypatch, workers)
    results = run(night(limits={"time": f"{hours}h"}))
    arm = results.summary()["arms"]["main"]
    assert 0.8 <= (clock.now - 1000) / 3600 / hours <= 1
    assert arm["search_runs"] >= 11
    assert 3 <= arm["test_seeds"] <= 4
    assert set(results.runs.phase) == {"search", "test"}
    assert len(calls()) == len(results.runs)  # none went into timing the function
    assert results.summary()["recommended"] == "main"


@pytest.mark.slow
def test_the_seeds_that_the_clock_chose_stay_and_grow_only_with_more_time(monkeypatch):
    Simulated(monkeypatch, 2)
    first = run(night(limits={"time": "10h"})).summary()
    assert run(night(limits={"time": "10h"})).summary() == first
    assert run("out/resolved.yaml").summary() == first
    later = run(night(limits={"time": "40h"})).summary()
    assert later["arms"]["main"]["test_seeds"] > 2 * first["arms"]["main"]["test_seeds"]


def test_the_advice_to_test_more_names_the_time_limit_that_would_refuse_it(monkeypatch):
    Simulated(monkeypatch, 2)
    content = night(limits={"time": "10h"})
    content["params"]["x"] = {"low": -0.01, "high": 0.01}
    assert "with more limits.time" in run(content).summary()["conclusion"]


def test_a_search_that_ends_early_leaves_its_time_to_the_test(monkeypatch):
    Simulated(monkeypatch, 2)
    arm = run(night(limits={"time": "16h"}, search={"runs": 8})).summary()["arms"]["main"]
    assert arm["search_runs"] == 8
    assert arm["test_seeds"] >= 10


def test_a_limit_that_holds_no_test_is_refused_once_a_run_has_shown_that(monkeypatch):
    Simulated(monkeypatch, 1)
    with pytest.raises(tuner.InputError, match=r"3\.0 h is too short.*about 7.* h .*a test on 3 seeds"):
        run(night(limits={"time": "3h"}))
    assert len(tuner.load_results("out").runs) == 1
    assert run(night(limits={"time": "9h"})).summary()["finished"]


@pytest.mark.slow
def test_idle_workers_test_the_baseline_and_change_no_result(monkeypatch):
    content = night(search={"runs": 14}, test={"seeds": 12})
    Simulated(monkeypatch, 1)
    alone = fingerprint(run(content, "alone"))
    Path("calls.log").unlink()

    clock = Simulated(monkeypatch, 6)
    assert fingerprint(run(content)) == alone
    assert len(calls()) == 14 + 24
    assert sum(call.startswith("0.0 ") for call in calls()[:26]) >= 11
    assert (clock.now - 1000) / 3600 <= 8  # the search takes 6 hours, and a whole test would take 4 more
    assert load_analysis("out").history.trials_of(Phase.EARLY) == []


@pytest.mark.parametrize(("sign", "made_again"), [(None, 0), (-1, 6)])
@pytest.mark.slow
def test_early_runs_are_hidden_and_are_kept_only_for_the_same_baseline(sign, made_again, monkeypatch):
    content = night(search={"runs": 14}, test={"seeds": 6})
    Simulated(monkeypatch, 6, stop_at=3.5 * 3600)
    with pytest.raises(KeyboardInterrupt):
        run(content)
    assert set(tuner.load_results("out").runs.phase) == {"search"}
    assert len(load_analysis("out").history.early_trials("baseline")[0].runs) == 6

    if sign:
        content["baseline"]["params"]["sign"] = sign
    Path("calls.log").unlink()
    resumed = fingerprint(run(content))
    assert sum(call.startswith("0.0 ") for call in calls()) == made_again
    assert resumed == fingerprint(run(content, "undisturbed"))


@pytest.mark.slow
def test_the_provable_gain_is_proven_three_times_in_four():
    rng = np.random.default_rng(0)
    for seeds in (3, 8, 30):
        differences = rng.normal(provable_gain(seeds, 0.035), np.sqrt(2), (1500, seeds))
        assert np.mean([interval(row, 0.035)[0] > 0 for row in differences]) == pytest.approx(0.76, abs=0.035)


@pytest.mark.slow
def test_the_check_prints_the_plan(cli):
    content = night(limits={"time": "21s"})
    content["params"]["sleep"] = 1
    printed = cli("check", "--study", write(content), "--workers", 1).out
    assert "main: 13 tuning runs and 3 test runs" in printed
    assert "baseline: 3 test runs" in printed
    assert "With 3 test seeds, it proves a gain of 5.5 standard deviations" in printed


def test_a_starter_file_offers_a_time_limit_and_leaves_the_seeds_to_it(cli):
    from tuner.study_file.loading import StudyFile

    cli("init", "--algorithm", "dqn", "--env", "CartPole-v1", "--to", "study.yaml")
    study = StudyFile("study.yaml").load()
    assert study.limits.time == 8 * 3600
    assert study.clock_sets_seeds
