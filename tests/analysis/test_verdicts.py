"""The intervals and verdicts against a known truth and against SciPy, and the warnings."""

import json
import re

import numpy as np
import pytest
import scipy.stats
import verdicts
from helpers import X, agent_study, function_study, optuna_trials, run
from recommendations import analysis_of

from tuner.analysis import stats

STUDIES = 4000  # the rates below are then known to 0.4 points, so a true rate of 6% would show


def summary_of(content):
    return verdicts.simulate(content)[1]


def assert_like_students(interval, values, level=0.95):
    """SciPy's t interval, with the end on the side of the longer tail stretched as docs/method.md says."""
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval(level)
    stretch = 2.2 * scipy.stats.skew(values) * len(values) ** 0.5 / (len(values) + 15) * (high - low) / 2
    assert interval == pytest.approx([low + min(stretch, 0), high + max(stretch, 0)])


def any_verdict(scores, looks=1):
    """Among arms with these test scores, of which the last is the baseline."""
    names = [*(f"arm{k}" for k in range(len(scores) - 1)), "baseline"]
    analysis = analysis_of(dict(zip(names, scores, strict=True)), looks)
    return any(each.verdict != "undecided" for each in analysis.comparisons)


def drawn(noise, rng, arms, seeds):
    return [[verdicts.NOISE[noise](rng) for _ in range(seeds)] for _ in range(arms)]


@pytest.mark.parametrize(
    ("noise", "least"), [("normal", 0.94), ("bimodal 70/30", 0.93), ("gamma of shape 4", 0.93), ("lognormal", 0.92)]
)
@pytest.mark.slow
def test_intervals_cover(noise, least):
    intervals = np.array([*map(stats.interval, drawn(noise, np.random.default_rng(0), STUDIES, 30))])
    assert ((intervals[:, 0] <= 0) & (intervals[:, 1] >= 0)).mean() >= least


@pytest.mark.parametrize("seeds", [3, 6, 10, 30])
def test_on_normal_scores_intervals_are_at_most_a_tenth_wider_than_students(seeds):
    scores = np.random.default_rng(0).normal(size=(1000, seeds))
    students = scipy.stats.ttest_1samp(scores, 0, axis=1).confidence_interval()
    widths = [high - low for low, high in map(stats.interval, scores)]
    assert 1 <= np.mean(widths) / np.mean(students.high - students.low) <= 1.1


@pytest.mark.parametrize(
    ("noise", "seeds"),
    [("normal", 30), ("lognormal", 30), ("bimodal 70/30", 30), ("bimodal 70/30", 3), ("5% failures", 10)],
)
@pytest.mark.slow
def test_identical_arms_stay_undecided(noise, seeds):
    rng = np.random.default_rng(0)
    assert np.mean([any_verdict(drawn(noise, rng, 3, seeds)) for _ in range(STUDIES)]) <= 0.05


@pytest.mark.slow
def test_identical_arms_that_lose_many_runs_stay_undecided():
    scores = np.random.default_rng(0).normal(size=(STUDIES, 2, 30)).tolist()
    lossy = [[["diverged" if score > 0.5 else score for score in own] for own in arms] for arms in scores]
    assert np.mean([*map(any_verdict, lossy)]) <= 0.05


@pytest.mark.slow
def test_adding_seeds_until_a_verdict_appears_finds_few():
    sizes = list(enumerate((10, 20, 30, 40, 60, 80), start=1))
    found = [
        any(any_verdict(scores[:, :seeds].tolist(), look) for look, seeds in sizes)
        for scores in np.random.default_rng(0).normal(size=(STUDIES, 2, 80))
    ]
    assert np.mean(found) <= 0.05


@pytest.mark.slow
def test_the_summary_is_what_scipy_computes_from_the_tables():
    arms = {"low": {"params": {"stream": 1}}, "high": {"params": {"stream": 2, "offset": 1}}}
    results = run(function_study(test_seeds=12, compare=arms, baseline={"params": {"x": 0.3, "stream": 3}}))
    summary = json.loads(json.dumps(results.summary(), allow_nan=False))
    scores = results.runs.query("phase == 'test'").pivot(index="seed", columns="arm", values="mean_reward")
    episodes = results.episodes.query("phase == 'test' and arm == 'high'")
    high = summary["arms"]["high"]
    assert scores.shape == (12, 3)
    assert_like_students(high["interval"], scores.high)
    assert [high[f"{key}_reward"] for key in ("mean", "std", "seed_std", "median")] == pytest.approx(
        [episodes.reward.mean(), episodes.reward.std(ddof=0), scores.high.std(), scores.high.median()]
    )
    assert [(each["a"], each["b"], each["verdict"]) for each in summary["comparisons"]] == [
        ("low", "high", "worse"), ("low", "baseline", "undecided"), ("high", "baseline", "better"),
    ]  # fmt: skip
    assert_like_students(summary["comparisons"][0]["interval"], scores.low - scores.high, 1 - 0.035 / 3)
    assert summary["comparisons"][1]["more_seeds"] > 0
    assert re.match("Use high.*better than the baseline by.*Each arm was searched once", summary["conclusion"])
    assert "better than the best other arm, low, by" in summary["conclusion"]
    assert [trial.value for trial in optuna_trials("study")] == pytest.approx(
        scores[["low", "high", "baseline"]].mean().tolist()
    )
    assert results.episodes.groupby("episode_seed").phase.nunique().max() == 1


def test_with_repeats_the_searches_are_the_units():
    summary = summary_of(function_study(search={"repeats": 4}, baseline={"params": {"x": 0}}))
    arm = summary["arms"]["main"]
    means = [winner["mean_reward"] for winner in arm["winners"]]
    assert len({winner["params"]["x"] for winner in arm["winners"]}) == 4
    assert_like_students(arm["interval"], means)
    assert arm["params"] == arm["winners"][arm["repeat"]]["params"]
    assert arm["test_seeds"] == 4
    assert arm["search_runs"] == 12
    assert "Over all its searches" in summary["conclusion"]


@pytest.mark.parametrize(
    ("noise", "episode_noise", "advice"), [(1, 0.1, "more episodes would not"), (0, 1, "more episodes would help")]
)
def test_whether_more_episodes_would_help(noise, episode_noise, advice):
    assert (
        advice
        in summary_of(function_study(test_seeds=30, params={"noise": noise, "episode_noise": episode_noise}))["advice"]
    )


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (function_study("slope", 30, 10), "sits on the upper bound of x"),
        (function_study("slope", 30, 2, search={"repeats": 3}), "half of the winners sit on the upper bound of x"),
        (function_study("constant", 30, 10), "cannot be told apart"),
        (function_study(test_seeds=3), "too few"),
        (verdicts.identical_arms("5% failures", 0, arms=1, test_seeds=200), "heavily skewed.*rare failures"),
    ],
)
def test_warnings(content, warning):
    assert re.search(warning, "\n".join(summary_of(content)["warnings"]))


@pytest.mark.slow
def test_a_bound_that_few_of_many_winners_sit_on_is_not_warned_of():
    summary = summary_of(function_study("flat", 4, 1, search={"repeats": 60, "sampler": "random"}))
    places = [abs(winner["params"]["x"]) for winner in summary["arms"]["main"]["winners"]]
    assert max(places) > 0.97
    assert "bound" not in str(summary["warnings"])


@pytest.mark.slow
def test_trials_differ_if_only_the_good_ones_are_noisy():
    for seed in range(5):
        summary = summary_of(function_study("all_or_nothing", 60, 100, search={"sampler": "random"}, seed=seed))
        assert "told apart" not in str(summary["warnings"])


@pytest.mark.slow
def test_arms_may_search_one_name_in_different_ways():
    ways = [{"choices": [0.5, "auto"]}, {"low": 0.9, "high": 0.99, "log": "near_one"}, {"choices": [None, True]}]
    arms = {name: {"params": {"g": way}} for name, way in zip(("low", "high", "choices"), ways, strict=True)}
    run(function_study(compare=arms, search={"finalists": 0}))
    assert "parameters" in run(function_study(compare=arms | {"mid": {}}, search={"finalists": 0})).figures()


@pytest.mark.slow
def test_nan_on_a_variant_leaves_the_main_score_alone():
    content = agent_study(env="probes:Walk", test={"seeds": 2, "variants": {"odd": {"bonus": 1e200}}})
    summary = run(content).summary()
    assert summary["arms"]["main"]["mean_reward"] > -20
    assert summary["arms"]["main"]["variants"]["odd"]["mean_reward"] is None
    assert "on the variant odd" in summary["warnings"][0]


def test_a_sound_study_has_no_warning():
    assert summary_of(function_study(runs=30, test_seeds=20, params={"x": X}))["warnings"] == []


@pytest.mark.slow
def test_a_rollout_above_the_budget_and_a_batch_above_the_rollout_are_flagged():
    results = run(agent_study("ppo", timesteps=1000, params={"n_steps": 4096, "batch_size": 5000}))
    summary = results.summary()
    assert set(results.runs.steps) == {4096}
    assert summary["arms"]["main"]["params"]["batch_size"] == 4096
    assert re.search("up to 4,096 steps on a budget of 1,000.*batch_size was above", " ".join(summary["warnings"]))
