"""One method serves ten runs and a thousand."""

import itertools
import json

import numpy as np
import pytest
import verdicts
from helpers import TESTS, X, agent_study, run

from tuner.algorithms import BUILT_IN
from tuner.coordinator.warm_start import portfolios
from tuner.results import load_analysis
from tuner.search.method import Method
from tuner.search.race import race_runs
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.loading import StudyFile
from tuner.study_file.model import SearchSection


def ridge(runs, seed=0, **params):
    content = {"algorithm": "lengthy:ridge", "module_paths": [str(TESTS)], "seed": seed, "test": {"seeds": 1}}
    return content | {"params": {"x": X} | params, "search": {"runs": runs}}


def proposed(content):
    return [trial.point["x"] for trial in verdicts.simulate(content)[0].search("main", 0)]


@pytest.mark.parametrize("seed", range(3))
def test_the_proposals_of_14_runs_follow_the_scores(seed):
    towards = proposed(ridge(14, seed))
    away = proposed(ridge(14, seed, sign=-1))
    assert towards[:8] == away[:8]
    assert np.median(towards[-5:]) == pytest.approx(0.7, abs=0.3)
    assert np.median(away[-5:]) < -0.5


def test_the_race_and_the_window_grow_with_the_runs_and_have_no_cliff():
    method = Method()
    races = [race_runs(SearchSection(), runs, method) for runs in range(1, 301)]
    windows = [method.window(runs) for runs in range(1, 301)]
    assert set(races[:30]) == {0}
    assert races[99] == 25
    assert {later - earlier for earlier, later in itertools.pairwise(races)} <= {0, 1, 2}
    assert {later - earlier for earlier, later in itertools.pairwise(windows)} == {0, 1}
    assert windows[13] == 2
    assert windows[-1] == 10


def test_a_small_search_has_a_race_only_if_it_asks_for_one():
    def phases(**search):
        history, _ = verdicts.simulate(ridge(20) | {"search": {"runs": 20} | search})
        return [trial.phase for trial in history.search("main", 0)]

    assert phases() == ["search"] * 20
    assert "confirm" in phases(finalists=3)


@pytest.mark.parametrize("runs", [14, 20])
@pytest.mark.slow
def test_a_small_search_prunes_hopeless_runs(runs):
    params = {"delta_std": {"low": 0.01, "high": 30, "log": True}, "normalize": True, "seeding": "fixed"}
    content = agent_study(env="probes:Walk", timesteps=400, params=params, baseline=None)
    table = run(content | {"search": {"runs": runs, "prune": True}}).runs
    searched = table[table.phase == "search"]
    pruned = searched[searched.state == "pruned"]
    assert len(pruned) > 0
    assert pruned.steps.max() < 400


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_algorithm_has_a_portfolio_of_valid_settings(name):
    study = StudyFile({"algorithm": name, "env": "Pendulum-v1", "timesteps": 100_000}).load()
    space = ArmSpace(study.arms["main"])
    points = portfolios(study)["main"]
    assert len(points) >= 2
    for point in points:
        for parameter, value in point.items():
            distribution = space.static.distributions[parameter]
            assert distribution._contains(distribution.to_internal_repr(value))


@pytest.mark.slow
def test_the_portfolio_comes_first_is_moved_into_the_ranges_and_leaves_room():
    narrow = {"delta_std": {"low": 0.4, "high": 0.6}, "learning_rate": {"low": 1e-3, "high": 1, "log": True}}
    content = agent_study(env="lengthy:Wage", timesteps=20, params=narrow | {"alive_bonus_offset": X}, baseline=None)
    run(content | {"search": {"runs": 12}})
    points = [trial.point for trial in load_analysis("out").history.search("main", 0)]
    known = BUILT_IN["ars"].portfolio()
    rates = list(dict.fromkeys((own["learning_rate"], min(max(own["delta_std"], 0.4), 0.6)) for own in known))
    assert [(point["learning_rate"], point["delta_std"]) for point in points[:4]] == rates[:4]
    assert points[4]["learning_rate"] not in {own["learning_rate"] for own in known}
    assert len({point["alive_bonus_offset"] for point in points[:6]}) == 6


def test_a_subclass_has_its_parents_portfolio_and_other_samplers_have_none():
    params = {"learning_rate": {"low": 1e-5, "high": 1e-2}}
    plain = StudyFile(agent_study("ppo", params=params)).load()
    with plain.workplace().visited():
        subclass = StudyFile(agent_study("probes:MarkedPPO", params=params)).load()
    assert json.dumps(portfolios(plain)) == json.dumps(portfolios(subclass)) != "{}"
    assert portfolios(StudyFile(agent_study("ppo", params=params, search={"sampler": "tpe"})).load()) == {}
