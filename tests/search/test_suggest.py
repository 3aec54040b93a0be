"""Conditional spaces, from the user's own function."""

import os
from pathlib import Path

import numpy as np
import optuna
import pytest
import verdicts
from helpers import TESTS, agent_study, fingerprint, function_study, optuna_trials, python, run, warm_python

import tuner
from tuner.optuna_glue.trials import AnsweredTrial

BRANCHES = function_study(runs=40, params={"noise": 0.02}, suggest="problems:sample_branches")


@pytest.mark.parametrize("sampler", ["auto", "tpe", "random"])
@pytest.mark.slow
def test_it_finds_the_better_branch_and_does_not_depend_on_a_restart(sampler):
    content = BRANCHES | {"search": {"runs": 40, "sampler": sampler, "finalists": 0}}
    whole, summary = verdicts.simulate(content)
    assert summary["arms"]["main"]["params"] == {"noise": 0.02, "x": pytest.approx(0.3, abs=0.25)}
    points = [trial.point for trial in whole.search("main", 0)]
    assert {tuple(point) for point in points} == {("kind", "a_x"), ("kind", "b_x")}
    assert max(point.get("b_x", 0) for point in points) <= 1.5
    whole.withdraw_trials([*whole.search("main", 0)[20:], *whole.tests])
    whole.change_header(looks=[])
    assert [trial.point for trial in verdicts.simulate(content, whole)[0].search("main", 0)] == points


@pytest.mark.slow
def test_it_is_raced_the_same_on_any_workers_and_is_read_without_importing_it():
    raced = {"search.finalists": 3}
    results = run(BRANCHES, overrides=raced)
    assert fingerprint(results) == fingerprint(run(BRANCHES, "two", workers=2, overrides=raced))
    assert {"search", "confirm", "test"} == set(results.runs.phase)
    assert {tuple(sorted(each.params)) for each in optuna_trials("study/main/0")} == {("a_x", "kind"), ("b_x", "kind")}
    python("-c", "import sys, tuner; r = tuner.load_results('out'); r.figures(); assert 'problems' not in sys.modules")


@pytest.mark.slow
def test_ranges_in_params_are_searched_beside_it_unless_it_returns_them():
    params = {"x": {"low": 5, "high": 6}, "noise": {"low": 0, "high": 0.1}}
    trials = run(BRANCHES | {"params": params}).trials
    assert trials.params_noise.nunique() > 5
    assert "params_x" not in trials
    assert all(params["x"] < 2 for params in trials.params)


@pytest.mark.slow
def test_a_function_that_returns_classes_and_schedules_trains_and_exports(cli):
    content = agent_study("ppo", "habits:Boat", 32, suggest="problems:sample_ppo", search={"runs": 10})
    results = run(content)
    assert set(results.runs.state) == {"complete"}
    assert results.summary()["baseline"]["test_seeds"] == 2
    trials = results.trials.query("arm == 'main'")
    assert (trials.params_batch_size <= 2**trials.params_n_steps_pow).all()
    linear = trials.query("params_schedule == 'linear'").iloc[0]
    script = cli("export", "out", "--format", "script", "--trial", linear.trial).out
    Path("train.py").write_text(f"{script}print(model.lr_schedule(0.5))")
    printed = warm_python("train.py", env=os.environ | {"PYTHONPATH": str(TESTS)}).stdout
    assert float(printed) == linear.params_learning_rate / 2


def test_the_objective_asks_the_users_own_trial():
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    study.optimize(tuner.objective(BRANCHES), n_trials=30)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert study.best_params["b_x"] == study.best_trial.user_attrs["params"]["x"]


@pytest.mark.slow
def test_choices_that_are_objects_of_one_class_are_all_tried():
    content = agent_study("ppo", "probes:Walk", 32, suggest="problems:sample_schedules", search={"runs": 24})
    trials = run(content).trials.query("arm == 'main'")
    schedules = [tuner.suggested(**params["learning_rate"]["kwargs"]) for params in trials.params]
    assert sorted(schedule(1.0) for schedule in schedules) == [1e-4, 1e-3, 1e-2]


@pytest.mark.parametrize("choices", [[object(), object()], [np.ones(2), np.ones(3)], [(1, 2), [1, 2]], [{1: abs}] * 2])
def test_every_choice_has_a_label_of_its_own(choices):
    for index, choice in enumerate(choices):
        trial = AnsweredTrial(lambda name, distribution, index=index: distribution.choices[index])
        assert trial.suggest_categorical("name", choices) is choice
        assert len(set(trial.distributions["name"].choices)) == 2
