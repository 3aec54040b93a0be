import numpy as np
import pytest
import scipy.stats

from tuner.analysis import stats

rng = np.random.default_rng(0)
A, B = rng.normal(size=20).round(1), rng.normal(0.5, size=30).round(1)


def test_the_interval_is_scipys_on_scores_that_have_no_tail():
    even = np.linspace(0, 1, 20)
    assert stats.interval(even) == pytest.approx(scipy.stats.ttest_1samp(even, 0).confidence_interval())
    assert stats.interval([3, 3, 3]) == (3, 3)
    assert stats.interval([3]) is None


def test_the_probability_of_improvement_is_mann_whitneys():
    assert stats.probability_of_improvement(A, B) == pytest.approx(scipy.stats.mannwhitneyu(A, B).statistic / 600)


def test_the_interquartile_mean_is_scipys():
    assert stats.interquartile_mean(B) == pytest.approx(scipy.stats.trim_mean(B, 0.25))


def test_all_looks_together_spend_at_most_five_percent():
    assert sum(stats.alpha_of_look(look) for look in range(1, 10_000)) == pytest.approx(0.05, abs=1e-5)


def test_the_seeds_that_are_asked_for_settle_four_comparisons_in_five():
    seen = (A - A.mean()) / A.std(ddof=1) + 0.3
    n = len(seen) + stats.more_needed(seen, alpha=0.01)
    settled = [stats.interval(np.random.default_rng(k).normal(0.3, 1, n), 0.01)[0] > 0 for k in range(1000)]
    assert np.mean(settled) == pytest.approx(0.8, abs=0.04)


def test_the_split_of_the_variance_finds_known_parts():
    rng = np.random.default_rng(1)
    returns = rng.normal(0, 3, (1500, 1, 1)) + rng.normal(0, 2, (1500, 3, 1)) + rng.normal(0, 4, (1500, 3, 8))
    parts = stats.split_variance(returns[:, 0].mean(axis=1), returns)
    assert parts[:3] == pytest.approx((9, 4, 16), rel=0.15)
    assert parts.p_alike < 1e-6
