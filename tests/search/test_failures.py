"""A setting's own crashes count against it, and a flaky machine's do not."""

import failures
import numpy as np
import pytest
import scipy.stats
import verdicts
from helpers import function_study, optuna_trials, run
from hypothesis import given
from hypothesis import strategies as st

from tuner.analysis import stats
from tuner.search.hazard import Hazard

STUDIES = range(10)


def safe_wins(**case):
    return sum(failures.winner("bold_or_safe", seed, **case)["x"] <= 0.5 for seed in STUDIES)


def bold_against_safe(how, failure_reward=None, flaky=0, risk=0.3):
    return {
        "algorithm": "failures:bold_or_safe",
        "params": {"x": 1, "risk": risk, "how": how, "flaky": flaky},
        "baseline": {"params": {"x": 0}},
        "evaluation": {"failure_reward": failure_reward},
        "limits": {"retries": 0},
    }


@pytest.mark.parametrize("case", [{"how": "crash"}, {"how": "diverge"}, {"failure_reward": 0}], ids=str)
@pytest.mark.slow
def test_a_safe_setting_beats_one_that_scores_more_and_often_fails(case):
    assert safe_wins(risk=0.3, **case) >= 8


@pytest.mark.parametrize("case", [{"risk": 0.3, "failure_reward": 95}, {"flaky": 0.1}], ids=str)
@pytest.mark.slow
def test_the_bold_setting_wins_if_its_failures_are_cheap_or_not_its_own(case):
    assert safe_wins(**case) <= 1


@pytest.mark.slow
def test_the_race_prefers_the_setting_without_a_bad_mode():
    choices = {"x": {"choices": [0, 1]}, "y": 0}
    assert safe_wins(risk=0.1, how="bad mode", **choices) >= 9


@pytest.mark.parametrize("how", ["crash", "diverge"])
def test_an_arm_that_fails_more_often_is_not_better(how):
    summary = verdicts.simulate(bold_against_safe(how))[1]
    (compared,), lost = summary["comparisons"], summary["arms"]["main"]["test_failures"]
    assert (compared["verdict"], summary["recommended"], summary["baseline"]["test_failures"]) == (
        "undecided", "baseline", 0,
    )  # fmt: skip
    assert compared["difference"] > 0
    assert f"{lost} of 30 for main and 0 of 30 for the baseline" in summary["conclusion"]
    assert "but main loses more runs" in summary["conclusion"]


@pytest.mark.slow
def test_crashes_that_hit_both_arms_seldom_change_the_verdict():
    content = bold_against_safe("crash", flaky=0.1, risk=0)
    summaries = [verdicts.simulate(content | {"seed": seed})[1] for seed in range(100)]
    assert sum(summary["recommended"] == "main" for summary in summaries) >= 95


def test_with_a_failure_reward_a_crash_scores_exactly_that():
    results = run(bold_against_safe("crash", failure_reward=95))
    runs, arm = results.runs.query("arm == 'main'"), results.summary()["arms"]["main"]
    assert set(runs[runs.state == "failed"].mean_reward) == {95}
    assert arm["mean_reward"] == pytest.approx(runs.mean_reward.mean()) == optuna_trials("study")[0].value
    assert arm["test_seeds"] == 30
    assert "significantly more often" not in results.summary()["conclusion"]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_the_count_of_failures_is_judged_by_the_exact_test(pairs):
    only_a, only_b = pairs.count((True, False)), pairs.count((False, True))
    p = scipy.stats.binomtest(only_a, only_a + only_b, alternative="greater").pvalue if only_a else 1
    assert stats.chance_of_losses(only_a, only_b) == pytest.approx(p)


def test_two_regions_that_always_crash_are_both_found():
    points = np.linspace(0, 1, 60)[:, None]
    hazard = Hazard(points, np.ones(60), (abs(points[:, 0] - 0.5) > 0.3).astype(float))
    left, middle, right = hazard.risk(np.array([[0.05], [0.5], [0.95]]))
    assert min(left, right) > 0.4
    assert middle < 0.05


@pytest.mark.slow
def test_the_report_says_what_the_test_could_have_missed(tmp_path):
    run(function_study(test_seeds=30))
    assert "can miss a failure that strikes about one run in ten" in (tmp_path / "out/report.html").read_text()
