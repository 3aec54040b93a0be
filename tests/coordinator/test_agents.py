"""The one agent that a study hands over, and the honesty of its score."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import agent_study, fingerprint, function_study, run, write
from landers import true_worth
from scipy.stats import binomtest

import tuner
from tuner.analysis import metrics
from tuner.coordinator.course import Course
from tuner.records.phases import Phase
from tuner.results import load_analysis


def throwing(runs=12, **keys):
    params = {"policy": "LinearPolicy", "policy_kwargs": None, "learning_rate": {"low": 0.01, "high": 1, "log": True}}
    sizes = {"search": {"runs": runs}, "test": {"seeds": 4}, "baseline": None}
    return agent_study("ars", "landers:Throw", 40, params | {"seeding": "independent"}) | sizes | keys


@pytest.mark.slow
def test_the_agent_is_scored_on_episodes_that_chose_nothing():
    results = run(throwing(agent={"episodes": 120}))
    agent = results.summary()["agent"]
    analysis = load_analysis("out")
    seeds = analysis.agent.episode_seeds
    raced = [run for trial in analysis.history.trials_of(Phase.CHOICE) for run in trial.runs.values()]
    chosen_on = {*results.episodes.episode_seed, *(seed for run in raced for seed in run.episode_seeds)}
    assert agent["episodes"] == len(set(seeds) - chosen_on) == 120

    loaded = results.load_agent()
    assert tuner.evaluate(loaded, loaded.make_env(), seeds).returns.mean() == pytest.approx(
        agent["mean_reward"], abs=1e-5
    )
    assert Path(agent["model"], "model.zip").is_file()
    assert true_worth(results.load_agent(agent["arm"], agent["seed"])) == true_worth(loaded)
    assert "on 120 fresh episodes, where a new training is expected to score" in results.summary()["conclusion"]


@pytest.mark.slow
def test_days_of_data_count_once_and_are_not_called_fresh():
    results = run(throwing(4, env="landers:Days", agent={"episodes": 120}))
    summary = results.summary()
    loaded = results.load_agent()
    returns = tuner.evaluate(loaded, loaded.make_env(), range(120)).returns
    assert summary["agent"]["mean_reward"] == pytest.approx(returns.mean(), abs=1e-5)
    assert "on 120 episodes" in summary["conclusion"]
    assert "may be optimistic" in summary["conclusion"]


@pytest.mark.slow
def test_the_days_of_the_test_choose_no_agent():
    """Two studies that differ only in the test's days hand over the same model."""
    agents = []
    for first in (1000, 2000):
        content = throwing(4, env="landers:Days", test={"seeds": 8, "env": {"kwargs": {"first": first}}})
        summary = run(content, f"from{first}").summary()
        assert "on 3 fresh episodes" in summary["conclusion"]
        raced = load_analysis(f"from{first}").history.trials_of(Phase.CHOICE)
        agents.append((summary["agent"]["seed"], [trial.origin for trial in raced]))
    assert agents[0] == agents[1]


@pytest.mark.slow
def test_a_run_of_the_search_can_win_and_few_models_are_kept():
    """Training is a lottery here, so the best of 40 search runs is far better than the better of 2 test runs."""
    env = {"id": "landers:Throw", "kwargs": {"noise": 0}}
    content = throwing(40, env=env, timesteps=4, test={"seeds": 2})
    content["params"] |= {"zero_policy": False, "learning_rate": {"low": 1e-6, "high": 1e-5}}
    results = run(content)
    table = results.runs
    assert results.summary()["agent"]["mean_reward"] == pytest.approx(table.mean_reward.max(), abs=1e-6)
    assert table.mean_reward.max() > table[table.phase == "test"].mean_reward.max()
    assert true_worth(results.load_agent()) == pytest.approx(table.mean_reward.max(), abs=1e-5)
    assert len(list(Path("out/candidates").glob("*/*"))) == 4


@pytest.mark.slow
def test_the_agent_is_never_from_an_arm_that_is_proven_worse():
    content = throwing(baseline={"params": {"learning_rate": 0.02}, "timesteps": 2000}, test={"seeds": 10}, timesteps=4)
    content["env"] = {"id": "landers:Throw", "kwargs": {"noise": 0}}
    content["params"]["learning_rate"] = {"low": 1e-6, "high": 1e-5}
    summary = run(content).summary()
    assert summary["comparisons"][0]["verdict"] == "worse"
    assert summary["agent"]["arm"] == "baseline"


@pytest.mark.slow
def test_workers_and_an_interruption_change_nothing(monkeypatch):
    content = throwing(30, baseline={})
    undisturbed = fingerprint(run(content, "undisturbed"))
    assert fingerprint(run(content, "two", workers=2)) == undisturbed

    keep = Course.keep_next_run

    def interrupt_the_choice(course, status):
        trial = keep(course, status)
        if trial.origin:
            raise KeyboardInterrupt
        return trial

    with monkeypatch.context() as patch:
        patch.setattr(Course, "keep_next_run", interrupt_the_choice)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                run(content)
    assert tuner.load_results("out").summary()["agent"] is None
    assert fingerprint(run(content)) == undisturbed
    kept = [sorted(path.name for path in Path(out, "candidates/main").iterdir()) for out in ("out", "two")]
    assert kept[0] == kept[1]


@pytest.mark.slow
def test_more_episodes_train_nothing_and_growth_keeps_the_earlier_agent():
    first = run(throwing()).summary()["agent"]
    results = run(throwing(agent={"episodes": 77}))
    assert results.summary()["agent"]["episodes"] == 77
    assert results.summary()["agent"]["model"] == first["model"]
    assert results.summary()["looks"] == 1
    assert run(throwing(40)).summary()["agent"]["episodes"] != 77
    assert Path(first["model"], "model.zip").is_file()


@pytest.mark.slow
def test_models_that_were_deleted_are_no_candidates():
    run(throwing())
    for folder in ("models", "candidates"):
        shutil.rmtree(Path("out", folder))
    assert run(throwing(agent={"episodes": 20})).summary()["agent"] is None


@pytest.mark.slow
def test_a_training_function_has_no_agent():
    assert run(function_study()).summary()["agent"] is None
    with pytest.raises(tuner.InputError, match=r"agent\.episodes.*no models"):
        run(function_study(agent={"episodes": 5}), "other")


EPISODES = {
    "normal": (lambda rng, size: rng.normal(size=size), 0),
    "a crash in ten": (lambda rng, size: rng.normal(250, 20, size) - 400 * (rng.random(size) < 0.1), 210),
    "lognormal": (lambda rng, size: rng.lognormal(size=size), np.exp(0.5)),
    "successes": (lambda rng, size: (rng.random(size) < 0.97).astype(float), 0.97),
}


@pytest.mark.parametrize("kind", EPISODES)
@pytest.mark.slow
def test_the_interval_of_an_agent_covers(kind):
    draw, truth = EPISODES[kind]
    rng = np.random.default_rng(0)
    intervals = np.array([metrics.of_agent(draw(rng, 50)).interval for _ in range(1500)])
    assert np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) >= 0.93


@pytest.mark.parametrize("noise", [0, 20])
@pytest.mark.slow
def test_the_interval_of_an_agent_covers_with_a_crash_in_fifty(noise):
    """A third of the samples have no crash. The agent has played 100 episodes before, the least by default."""
    rng = np.random.default_rng(0)
    episodes = rng.normal(250, noise, (600, 150)) - 400 * (rng.random((600, 150)) < 0.02)
    intervals = np.array([metrics.of_agent(row[:50], row[50:]).interval for row in episodes])
    assert np.mean((intervals[:, 0] <= 242) & (intervals[:, 1] >= 242)) >= 0.93


@pytest.mark.slow
def test_a_crash_that_the_agent_has_shown_before_widens_its_interval():
    evaluation = {"episodes": 200, "record": ["cost"]}
    agent = run(throwing(2, env="landers:RareCrash", evaluation=evaluation, agent={"episodes": 3})).summary()["agent"]
    unseen = binomtest(0, 3).proportion_ci().high
    assert agent["mean_reward"] == 500
    assert agent["interval"] == pytest.approx([500 - 400 * unseen, 500])
    assert agent["metrics"]["cost"]["interval"] == pytest.approx([0, 9 * unseen])


def test_a_rate_of_zero_has_an_upper_limit():
    exact = binomtest(0, 150).proportion_ci()
    assert metrics.of_agent([0] * 150).interval == pytest.approx((0, exact.high))
    assert metrics.of_units([[0] * 50] * 3).interval == pytest.approx((0, exact.high))


def test_a_rate_that_differs_by_run_gets_a_wider_interval():
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(500):
        low, high = metrics.of_units([rng.random(50) < rate for rate in rng.beta(2, 6, 10)]).interval
        covered += low <= 0.25 <= high
    assert covered / 500 >= 0.92


@pytest.mark.parametrize("engine", ["fast", "sb3"])
@pytest.mark.slow
def test_recorded_keys_reach_the_summary_the_tables_and_the_report(engine, cli):
    evaluation = {"episodes": 8, "record": ["crashed", "exploded", {"fuel": "sum"}]}
    content = agent_study("ars", "landers:Lander", 16, engine=engine, evaluation=evaluation, agent={"episodes": 150})
    printed = cli("run", "--study", write(content), "--out", "out", "--workers", 0).out
    results = tuner.load_results("out")
    summary = results.summary()
    episodes = results.episodes
    crashed = [np.random.default_rng(seed).uniform(-1, 1) > 0.5 for seed in episodes.episode_seed]
    assert episodes.metric_crashed.tolist() == crashed
    assert set(episodes.metric_fuel) == {8}
    assert summary["arms"]["main"]["metrics"]["crashed"]["mean"] == np.mean(crashed)
    low, high = summary["agent"]["metrics"]["crashed"]["interval"]
    assert low < 0.25 < high
    assert summary["agent"]["metrics"]["exploded"] == {"mean": 0, "interval": [0, pytest.approx(0.0243, abs=1e-4)]}
    assert "exploded" in printed
    assert "exploded" in Path("out/report.html").read_text()
    json.dumps(summary)
    assert run("out/resolved.yaml").summary()["agent"] == summary["agent"]


@pytest.mark.parametrize(
    ("record", "error"),
    [
        (["crashd"], "record.*lacks 'crashd'.*crashed"),
        ([{"crashed": "sum"}], "every step"),
        (["fuel", {"fuel": "sum"}], "twice"),
    ],
)
def test_a_key_that_cannot_be_recorded_is_refused(record, error):
    with pytest.raises(tuner.InputError, match=error):
        run(agent_study("ars", "landers:Lander", 16, evaluation={"record": record}))
    assert not Path("out").exists()
