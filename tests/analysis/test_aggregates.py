"""The IQM, the probability of improvement and the profiles over several tasks."""

import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import verdicts
from helpers import TESTS, X

from tuner.analysis import Analysis, stats
from tuner.analysis.aggregates import Aggregates, widening
from tuner.pages.summary import summarise

RANGES = {"a": [-1, 0], "b": [-30, 10], "c": [-2, 2], "d": [4, 5]}
UNITS = {"a": {}, "b": {"scale": 20}, "c": {"noise": 0.6}, "d": {"shift": 5}}


def study(seeds=10, **keys):
    tasks = {name: {"params": UNITS[name], "score_range": RANGES[name]} for name in RANGES}
    content = {"algorithm": "suite:peak", "module_paths": [str(TESTS)], "tasks": tasks, "test": {"seeds": seeds}}
    arms = {"good": {"params": {"stream": 1, "gain": 0.15}}, "plain": {}}
    content |= {"params": {"x": 0.5, "noise": 0.2}, "compare": arms, "evaluation": {"episodes": 1}}
    return verdicts.simulate(content | keys)


def matrix(history, arm):
    """The normalised scores [run, task], as rliable takes them."""
    runs = Analysis(history, Path()).runs.query("reported and arm == @arm")
    table = runs.pivot(index="replicate", columns="task", values="mean_reward")
    return np.transpose([(table[task] - zero) / (one - zero) for task, (zero, one) in RANGES.items()])


def lose(history, arm, task, replicates):
    for trial in history.test_trials(arm):
        for replicate in set(replicates) & trial.runs.keys() if trial.task == task else ():
            trial.runs[replicate] = replace(trial.runs[replicate], state="failed", returns=[], cause="it broke")


@pytest.fixture
def library(monkeypatch):
    """rliable needs arch 7, which calls a private decorator of pandas 2 as it loads. The bootstrap does not use it."""
    with monkeypatch.context() as patch:
        patch.setattr("pandas.util._decorators.deprecate_kwarg", lambda *_, **__: lambda function: function)
        return importlib.import_module("rliable.library")


def test_the_summary_has_the_values_of_rliable():
    from rliable import metrics

    history, summary = study()
    good, plain = matrix(history, "good"), matrix(history, "plain")
    arm = summary["arms"]["good"]
    assert arm["mean_reward"] == pytest.approx(metrics.aggregate_mean(good))
    assert arm["iqm_reward"] == pytest.approx(metrics.aggregate_iqm(good))
    assert arm["interval"] == pytest.approx(stats.interval_over_tasks(good.T))
    assert (arm["median_reward"], arm["std_reward"]) == pytest.approx((np.median(good), good.std()))
    (comparison,) = summary["comparisons"]
    assert comparison["probability_of_improvement"] == pytest.approx(metrics.probability_of_improvement(good, plain))
    assert summarise(Analysis(history, Path())) == summary


@pytest.mark.slow
def test_the_profile_is_that_of_rliable_and_the_intervals_are_its_own_but_widened(library):
    from rliable import metrics

    history, summary = study()
    good, plain = matrix(history, "good"), matrix(history, "plain")
    thresholds = np.linspace(0, 1.5, 16)
    profiles, _ = library.create_performance_profile({"good": good}, thresholds, reps=2)
    assert [share.value for share in Aggregates(history).profile("good", thresholds)] == pytest.approx(profiles["good"])

    def assert_widened(interval, statistic, scores):
        values, ends = library.get_interval_estimates({"": scores}, lambda *x: np.array([statistic(*x)]), reps=2000)
        expected = values[""] + widening(10) * (ends[""].ravel() - values[""])
        assert interval == pytest.approx(expected, abs=0.12 * np.ptp(expected))  # both are random draws

    def chance(both):
        """rliable draws whole rows of each task, so the arms stay paired. Its own function is too slow for this."""
        return np.mean(both[:, None, :, 0] > both[None, :, :, 1])

    assert_widened(summary["arms"]["good"]["iqm_interval"], metrics.aggregate_iqm, good)
    paired = good + 1j * plain
    interval = summary["comparisons"][0]["probability_interval"]
    assert_widened(interval, lambda both: chance(np.stack([both.real, both.imag], axis=-1)), paired)


def test_a_lost_run_ranks_last_and_too_many_leave_no_iqm():
    history, _ = study()
    before = Aggregates(history)
    worst = before.scores("good").min()
    lose(history, "good", "a", range(2))
    after = Aggregates(history)
    assert after.iqm("good").value < before.iqm("good").value
    assert after.improvement("good", "plain").value < before.improvement("good", "plain").value
    assert after.profile("good", [worst - 1])[0].value == 38 / 40

    lose(history, "good", "b", range(9))
    assert Aggregates(history).iqm("good") == (None, None)


def test_failure_reward_counts_as_in_the_mean_even_if_a_task_lost_every_run():
    history, _ = study(evaluation={"episodes": 1, "failure_reward": -30})
    lose(history, "good", "b", range(10))
    scores = Aggregates(history).scores("good")
    assert scores[1].tolist() == [0] * 10
    assert scores.mean() == pytest.approx(Analysis(history, Path()).arms["good"].mean_reward)


def test_a_probability_is_never_certain():
    arms = {"far": {"params": {"gain": 100}}, "plain": {}}
    (comparison,) = study(compare=arms)[1]["comparisons"]
    assert comparison["probability_of_improvement"] == 1
    assert comparison["probability_interval"] == pytest.approx([0.05 ** (1 / 40), 1])


def test_with_repeats_the_intervals_rest_on_searches_and_not_on_seeds():
    keys = {"params": {"x": X, "noise": 1e-6}, "search": {"runs": 4, "repeats": 4, "sampler": "random"}}
    keys |= {"tasks": {name: {"score_range": [-1, 0]} for name in "ab"}, "compare": {}}
    few, many = (study(seeds, **keys)[1]["arms"]["main"]["iqm_interval"] for seeds in (2, 12))
    assert np.ptp(few) > 0.01
    assert many == pytest.approx(few, abs=1e-3)


@pytest.mark.parametrize("score_range", [[0, 1], [1, 0], None])
def test_a_minimised_study_counts_the_lower_scores_as_better(score_range):
    evaluation = {"episodes": 1, "direction": "minimize"}
    history, summary = study(evaluation=evaluation, tasks={name: {"score_range": score_range} for name in "ab"})
    aggregates = Aggregates(history)
    assert aggregates.improvement("plain", "good").value > 0.5
    middle = [summary["arms"]["good"]["median_reward"]]
    assert aggregates.profile("plain", middle)[0].value > aggregates.profile("good", middle)[0].value == 0.5


@pytest.mark.slow
def test_the_mean_over_tasks_with_long_tails_is_covered():
    scales = np.array([[0.05], [0.1], [0.3], [0.15]])
    studies = scales * (np.random.default_rng(0).lognormal(size=(2000, 4, 10)) - np.exp(0.5))
    intervals = np.array([stats.interval_over_tasks(scores) for scores in studies])
    assert np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) >= 0.93
