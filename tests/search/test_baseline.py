"""A search starts from the baseline's values, and the best is recommended."""

import pytest
import verdicts
from helpers import X, agent_study, function_study, run, write


def search_of(content):
    return verdicts.simulate(content)[0].search("main", 0)


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_the_baselines_values_go_first_and_race_however_bad_they_are(sampler):
    baseline = {"params": {"x": -0.9, "offset": 5}}
    search = {"sampler": sampler, "finalists": 2}
    trials = search_of(function_study(runs=30, params={"x": X, "offset": 1}, baseline=baseline, search=search))
    assert trials[0].params == {"x": -0.9, "offset": 1}
    assert 0 in {trial.setting for trial in trials if trial.phase == "confirm"}


@pytest.mark.parametrize("space", [X, {"low": 0, "high": 4, "step": 2}, {"choices": [0, 2]}])
def test_values_outside_the_space_are_not_tried(space):
    trials = search_of(function_study(params={"x": space}, baseline={"params": {"x": 3}}))
    assert 3 not in {trial.params["x"] for trial in trials}


@pytest.mark.slow
def test_they_come_after_the_settings_of_start_from():
    run(function_study(), "old")
    content = function_study(seed=1, search={"start_from": "old"}, baseline={"params": {"x": 0.123}})
    assert run(content).trials.params_x[5] == 0.123


@pytest.mark.slow
def test_values_that_the_baseline_gets_without_naming_them_count():
    params = {
        "policy_kwargs": {"net_arch": {"choices": [[4], [64, 64]]}, "activation_fn": {"choices": ["Tanh", "ReLU"]}},
        "top_fraction": {"low": 0.1, "high": 1},
        "env_kwargs": {"g": {"low": 5, "high": 15}},
        "learning_rate": {"low": 0.001, "high": 0.1, "log": True},
    }
    first = run(agent_study(env="Pendulum-v1", params=params, search={"runs": 2})).trials.params[0]
    assert first["policy_kwargs"] == {"net_arch": [64, 64], "activation_fn": "ReLU"}
    assert (first["n_top"], first["env_kwargs"], first["learning_rate"]) == (2, {"g": 10}, 0.02)


@pytest.mark.parametrize(
    ("offsets", "baseline", "expected"),
    [((1, 2), 0, "b"), ((1, 2), 2, "baseline"), ((1, 2), 3, "baseline"), ((2, 1), None, "a")],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_what_is_recommended_is_said_first(offsets, baseline, expected, sign):
    arms = {name: {"params": {"offset": sign * each}} for name, each in zip("ab", offsets, strict=True)}
    content = function_study(params={}, compare=arms)
    content["baseline"] = None if baseline is None else {"params": {"offset": sign * baseline}}
    content["evaluation"]["direction"] = "maximize" if sign > 0 else "minimize"
    summary = verdicts.simulate(content)[1]
    assert summary["recommended"] == expected
    assert summary["conclusion"].startswith(f"Use {expected.replace('baseline', 'the baseline')}")


def test_the_best_mean_is_recommended_although_only_another_arm_is_proven_better_than_the_baseline():
    arms = {"sure": {"params": {"offset": 0.1}}, "wild": {"algorithm": "truths:one_jackpot"}}
    summary = verdicts.simulate(function_study(params={}, test_seeds=10, compare=arms, baseline={}))[1]
    assert summary["recommended"] == "wild"
    assert "it is a toss-up with sure and the baseline" in summary["conclusion"]


@pytest.mark.slow
def test_retrain_takes_the_recommendation_and_a_trial_is_one_of_the_search(cli):
    cli("run", "--study", write(function_study(baseline={"params": {"x": 0.3, "offset": 1}})), "--workers", 0)
    assert "Retrained baseline on seed" in cli("retrain", "study").out
    assert "Retrained trial 2 of main on seed" in cli("retrain", "study", "--trial", 2).out
