import math

import numpy as np
import optuna
import pytest
import search_replay
import truths
import verdicts
from helpers import X, agent_study, function_study, optuna_trials, run
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import gmean

import tuner
from tuner.records.plans import Budget
from tuner.records.runs import SearchKey
from tuner.search import gaussian_process
from tuner.search.cube import Cube
from tuner.search.method import Method
from tuner.search.search import Search
from tuner.study_file.space import Space

MIXED = {
    "n": {"low": 1, "high": 200, "log": True, "type": "int"},
    "rate": {"low": 1e-5, "high": 1, "log": True},
    "kind": {"choices": ["a", "b", "c"]},
    "gamma": {"low": 0.5, "high": 0.9999, "log": "near_one"},
}


def main_arm(content):
    return verdicts.simulate(content)[1]["arms"]["main"]


def test_three_seeds_that_score_1_2_and_9():
    results = run(function_study("one_two_nine", runs=3, search={"seeds_per_trial": 3, "finalists": 0}))
    (trial,) = optuna_trials("study/main/0")
    assert trial.value == 4
    assert trial.user_attrs == {
        "mean_reward": 4,
        "std_reward": pytest.approx(np.std([1, 2, 9])),
        "seed_std_reward": pytest.approx(np.std([1, 2, 9], ddof=1)),
        "n_seeds": 3,
        "n_episodes": 9,
        "params": trial.params,
        "phase": "search",
        "winner": "winner",
    }
    assert results.runs.query("phase == 'search'").mean_reward.tolist() == [1, 2, 9]


@pytest.mark.slow
def test_among_equal_trials_the_headline_is_not_the_luckiest_score():
    search = {"sampler": "random", "seeds_per_trial": 1, "finalists": 0}
    arms = [main_arm(function_study("flat", 30, 10, search=search, seed=seed)) for seed in range(40)]
    assert np.mean([arm["search_reward"] for arm in arms]) == pytest.approx(2, abs=0.3)
    assert np.mean([arm["mean_reward"] for arm in arms]) == pytest.approx(0, abs=0.15)
    assert np.mean([arm["overstatement"] for arm in arms]) == pytest.approx(2, abs=0.3)


def test_the_leader_on_fresh_seeds_wins_and_both_rankings_are_shown():
    results = run(function_study("lucky_a", search={"finalists": 2}, params={"who": {"choices": ["A", "B"]}}))
    assert results.summary()["arms"]["main"]["params"] == {"who": "B"}
    table = results.trials.set_index("params_who")
    assert table.search_reward.idxmax() == "A"
    assert table.confirm_reward.idxmax() == "B"
    assert len(table) == 2


@given(st.integers(1, 60), st.sampled_from(["auto", 1, 3]), st.sampled_from(["auto", 0, 1, 3]), st.integers(1, 9))
@pytest.mark.slow
def test_a_search_spends_its_budget_and_no_more(runs, seeds, finalists, window):
    search = {"sampler": "random", "seeds_per_trial": seeds, "finalists": finalists, "window": window}
    try:
        arm = main_arm(function_study(runs=runs, test_seeds=1, search=search))
    except tuner.InputError:
        assert runs < 12
    else:
        assert arm["search_runs"] == (runs - runs % 3 if (seeds, finalists) == (3, 0) else runs)
        assert arm["mean_reward"] is not None


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp", "random"])
@pytest.mark.slow
def test_each_sampler_takes_every_kind_of_parameter_and_does_not_depend_on_a_restart(sampler):
    content = function_study("mixed", 14, params=MIXED, search={"sampler": sampler, "finalists": 0})
    whole, _ = verdicts.simulate(content)
    expected = [trial.point for trial in whole.search("main", 0)]
    whole.withdraw_trials([*whole.search("main", 0)[12:], *whole.tests])
    whole.change_header(looks=[])
    assert [trial.point for trial in verdicts.simulate(content, whole)[0].search("main", 0)] == expected


def test_a_smaller_budget_closes_the_proposals_and_races_what_there_is():
    content = function_study(runs=100, search={"finalists": 4})
    history, _ = verdicts.simulate(content)
    history.withdraw_trials(history.search("main", 0)[10:])
    history.add_budgets([Budget("main", 0, proposals=10, runs=18)])
    search = Search(history, SearchKey("main", 0), Method())
    first_round = search.next_trials()
    assert [(trial.phase, len(trial.replicates)) for trial in first_round] == [("confirm", 1)] * 4


@pytest.mark.slow
def test_auto_finds_better_settings_than_one_seed_tpe():
    def loss(seed, search):
        params = main_arm(function_study("mixed", 60, 1, MIXED, search, seed=seed))["params"]
        return -np.mean([truths.mixed(params, each, [0]) for each in range(200)])

    auto, tpe = ([loss(seed, search) for seed in range(16)] for search in ({}, search_replay.METHODS["tpe-1"]))
    assert np.mean(auto) < np.mean(tpe)
    # The ratio is about 1/4. This margin is three standard errors from that, so any 16 seeds should pass.
    assert gmean(auto) / gmean(tpe) < 2 / 3


@pytest.mark.slow
def test_more_seeds_go_only_to_good_settings():
    trials = run(function_study(runs=50, params={"x": X, "noise": 0.2})).trials
    assert trials.n_seeds.sum() == 50
    assert (abs(trials[trials.n_seeds > 2].params_x - 0.3) < 0.45).all()
    assert trials.n_seeds.max() > 2


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
@pytest.mark.slow
def test_the_search_leaves_the_region_that_diverges(sampler):
    params = {"x": {"low": -0.5, "high": 1.5}, "noise": 0.01}
    results = run(function_study("cliff", 60, params=params, search={"sampler": sampler}))
    trials, arm = results.trials, results.summary()["arms"]["main"]
    assert (trials.state == "diverged").tolist() == (trials.params_x > 0.5).tolist()
    assert (trials.state[20:] == "diverged").mean() < 0.3  # of the range, half diverges
    assert arm["params"]["x"] == pytest.approx(0.3, abs=0.15)
    assert arm["diverged_runs"] == (results.runs.state == "diverged").sum() > 0
    assert any("NaN" in trial.user_attrs.get("cause", "") for trial in optuna_trials("study/main/0"))


@pytest.mark.slow
def test_pruned_runs_stop_early_count_as_runs_and_do_not_win():
    params = {"delta_std": {"low": 0.01, "high": 3, "log": True}}
    results = run(agent_study("ars", "probes:Walk", 800, params, search={"runs": 30, "prune": True}))
    runs = results.runs.query("arm == 'main' and phase != 'test'")
    pruned = runs[runs.state == "pruned"]
    assert len(runs) == 30
    assert set(pruned.phase) == {"search"}
    assert (pruned.steps < 800).all()
    assert results.trials.query("winner").state.eq("complete").all()
    assert sum(trial.state.name == "PRUNED" for trial in optuna_trials("study/main/0")) == len(pruned)


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_any_position_in_the_cube_is_a_valid_point(position):
    space = Space(MIXED)
    cube = Cube(space.sampler_distributions())
    drawn = cube.params(np.array(position))
    optuna.trial.create_trial(params=space.from_sampler(drawn), distributions=space.distributions, value=0)
    assert cube.params(cube.position(drawn)) == pytest.approx(drawn)


def test_the_kernels_loss_has_the_gradient_that_it_claims(monkeypatch):
    rng, losses = np.random.default_rng(0), []
    real = gaussian_process.minimize
    monkeypatch.setattr(gaussian_process, "minimize", lambda loss, *a, **k: losses.append(loss) or real(loss, *a, **k))
    gaussian_process.fit_kernel(
        gaussian_process.Observations(rng.random((12, 2)), rng.normal(size=12), rng.integers(1, 4, 12), np.ones(12))
    )
    at = rng.normal(-1, 0.5, 5)
    np.testing.assert_allclose(losses[0](at)[1], approx_fprime(at, lambda logs: losses[0](logs)[0]), atol=1e-4)


@pytest.mark.slow
def test_the_objective_stores_the_same_attributes():
    study = optuna.create_study(direction="maximize")
    study.optimize(tuner.objective(function_study("mixed", params=MIXED, search={"seeds_per_trial": 2})), n_trials=3)
    attributes = study.best_trial.user_attrs
    assert attributes["mean_reward"] == study.best_value
    assert attributes["n_seeds"] == 2
    assert attributes["n_episodes"] == 6
    assert math.isclose(attributes["params"]["n"], study.best_params["n"])
    with pytest.raises(tuner.InputError, match="maximize"):
        optuna.create_study().optimize(tuner.objective("smoke"), n_trials=1)
