"""The states, times and curves of the trials that Optuna and its dashboard show."""

from itertools import pairwise
from pathlib import Path

import pytest
from helpers import X, function_study, optuna_trials, rename, run

import tuner
from tuner.coordinator.publisher import restore_pages

pytestmark = pytest.mark.slow


def times(name):
    return [(trial.datetime_start, trial.datetime_complete) for trial in optuna_trials(name)]


def test_the_wait_of_a_trial_is_no_part_of_its_duration_and_its_times_outlive_its_page():
    content = function_study(runs=6, params={"x": X, "sleep": 0.05}, search={"finalists": 0, "seeds_per_trial": 1})
    seconds = run(content).runs.query("phase == 'search'").seconds.tolist()
    before = times("study/main/0")
    assert [(end - start).total_seconds() for start, end in before] == pytest.approx(seconds, abs=1e-3)
    assert all(end <= start for (_, end), (start, _) in pairwise(before))  # one process made them in turn
    rename("study/main/0", None)
    restore_pages(Path("out"), None)
    assert times("study/main/0") == before


def test_no_trial_of_a_stopped_study_is_running(gallery):
    trials = optuna_trials("study/main/0", gallery["unfinished"])
    assert {trial.state.name for trial in trials} == {"COMPLETE", "WAITING"}


def test_the_curves_of_the_test_are_those_of_the_report_and_end_at_its_means(gallery):
    results = tuner.load_results(gallery["plain"])
    drawn = {trace.name: trace for trace in results.figures()["learning_curves"].data if trace.mode != "none"}
    trials = optuna_trials("study", gallery["plain"])
    assert {trial.user_attrs["arm"] for trial in trials} == drawn.keys()
    for trial in trials:
        trace = drawn[trial.user_attrs["arm"]]
        assert trial.intermediate_values == pytest.approx(dict(zip(trace.x, trace.y, strict=True)), rel=1e-6)
        assert trial.intermediate_values[400] == pytest.approx(trial.value)
