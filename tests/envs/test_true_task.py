"""A score is the task's own, and both engines and the exports learn the same task."""

import os
import sys
from pathlib import Path

import aided
import numpy as np
import pytest
from helpers import EVERY_TRAINER, TESTS, agent_study, check, checked_job, job_of, outcome_of, run, warm_python
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import tuner

QUICK = {"learning_rate": 0.01, "n_steps": 128, "batch_size": 64, "n_epochs": 5, "gamma": 0.1}


def stack(name):
    return {"id": "aided:stack", "kwargs": {"name": name}}


@EVERY_TRAINER
@pytest.mark.parametrize("name", aided.STACKS)
@pytest.mark.slow
def test_wrappers_that_only_help_training_are_not_scored_or_drawn(name, algorithm, engine):
    true_return = aided.STACKS[name][1]
    done = outcome_of(checked_job(agent_study(algorithm, stack(name), 96, engine=engine))).run
    assert done.returns == [true_return] * 3
    assert {value for _, value in done.evaluations} == {true_return}
    assert {value for _, value in done.curve} == {1200 if name == "normalised and doubled" else true_return}


@pytest.mark.parametrize("name", aided.STACKS)
def test_evaluate_scores_the_same_and_leaves_the_environment_as_it_was(name):
    env = aided.stack(name)
    layers, model = str(env), PPO("MlpPolicy", aided.stack(name))
    assert tuner.evaluate(model, env, range(2)).returns.tolist() == [aided.STACKS[name][1]] * 2
    assert str(env) == layers


@pytest.mark.parametrize("name", ["doubled outside a Monitor", "lives outside a Monitor"])
def test_a_monitor_counts_as_in_evaluate_policy(name):
    model = PPO("MlpPolicy", aided.Wages())
    assert evaluate_policy(model, aided.stack(name), 2)[0] == aided.STACKS[name][1]


@pytest.mark.parametrize("engine", ["fast", "sb3"])
@pytest.mark.parametrize("outside", ["", "clip", "frames"])
@pytest.mark.slow
def test_the_statistics_of_a_normaliser_in_the_environment_are_part_of_the_agent(engine, outside):
    env = {"id": "aided:oven", "kwargs": {"outside": outside}}
    content = agent_study("ppo", env, 3000, QUICK | {"n_envs": 2}, engine=engine, evaluation={"episodes": 10})
    results = run(content | {"test": {"seeds": 1}})
    stored, seeds = results.episodes.reward.tolist(), results.episodes.episode_seed.tolist()
    assert np.mean(stored) > -1.5  # doing nothing gives -4
    assert results.summary()["warnings"] == [each for each in results.summary()["warnings"] if "test seeds" in each]

    agent = results.load_agent()
    for made in [agent.make_env()] + [aided.Oven()] * (outside != "frames"):
        total, observation = 0, made.reset(seed=seeds[0])[0]
        for _ in range(8):
            observation, reward, *_ = made.step(agent.predict(observation, deterministic=True)[0])
            total += reward
        assert total == pytest.approx(stored[0], abs=1e-4)
    plain = PPO.load(Path(results.runs.model[0], "model.zip"))
    for made in (agent.make_env(), aided.oven(outside)):
        assert tuner.evaluate(plain, made, seeds).returns == pytest.approx(stored, abs=1e-4)


@pytest.mark.slow
def test_the_statistics_reach_a_new_variant_a_scoring_environment_without_the_wrapper_and_the_exports(cli):
    content = agent_study("ppo", "aided:Oven-v0", 3000, QUICK, test={"seeds": 1})
    first = run(content).episodes.reward.tolist()
    varied = run(content, overrides={"test.variants.same": {"outside": ""}}).episodes
    assert varied.query("variant == 'same'").reward.tolist() == pytest.approx(first, abs=1e-4)
    bare = run(content | {"evaluation": {"episodes": 3, "env": "aided:Oven"}}, "bare")
    assert bare.episodes.reward.tolist() == pytest.approx(first, abs=1e-4)

    command = cli("export", "out", "--format", "enjoy").out.splitlines()[-1].split()[1:]
    printed = warm_python(
        *command, "--no-render", "-n", 200, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )
    assert float(printed.stdout.split("Mean reward: ")[1].split()[0]) > -1.5
    names = {}
    exec(cli("export", "out", "--format", "script").out, names)
    assert tuner.evaluate(PPO.load("model.zip"), aided.oven(), range(10)).returns.mean() > -1.5


@pytest.mark.parametrize(("env", "params", "least"), [("Tally", {"normalize": True}, 19), ("Dose", {}, -2)])
@pytest.mark.slow
def test_integers_are_not_cut_in_sb3s_buffers(env, params, least, cli):
    arms = {engine: {"engine": engine} for engine in ("sb3", "fast")}
    results = run(agent_study("ppo", f"aided:{env}", 3000, QUICK | params, compare=arms, test={"seeds": 1}))
    assert results.runs.mean_reward.min() >= least
    names = {}
    exec(cli("export", "out", "--format", "script", "--arm", "sb3").out, names)
    assert tuner.evaluate(names["model"], f"aided:{env}", range(3)).returns.mean() >= least


def test_an_error_in_close_is_mentioned_once_and_the_runs_count():
    summary = run(agent_study(env="aided:BadGoodbye")).summary()
    assert summary["arms"]["main"]["mean_reward"] == 12
    assert str(summary).count("there is no window to destroy") == 1


@pytest.mark.slow
def test_images_get_a_cnn_and_ranges_that_suit_it(cli):
    content = {key: value for key, value in agent_study("ppo", "aided:Screen", 32).items() if key != "params"}
    results = run(content | {"search": {"runs": 2}, "baseline": None})
    params = results.summary()["arms"]["main"]["params"]
    assert params["policy"] == "CnnPolicy"
    assert not params["normalize"]
    assert "params_normalize" not in results.trials
    assert run(content | {"search": {"runs": 2}, "baseline": None}, overrides={"test.seeds": 3}).summary()["finished"]
    sys.path.insert(0, str(TESTS))
    assert "normalize" not in cli("init", "--algorithm", "ppo", "--env", "aided:Screen").out


def test_a_cnn_can_have_its_rewards_normalised():
    content = agent_study("ppo", "aided:Screen", 32, {"normalize": True})
    assert "applies to the rewards alone" in str(check(content).warnings)
    assert outcome_of(job_of(content, policy="CnnPolicy")).run.returns == [12] * 3


def test_a_wrapper_that_only_has_the_normalisers_name_is_an_ordinary_one():
    job = checked_job(agent_study(env={"id": "habits:Clock", "wrappers": ["aided:NormalizeObservation"]}))
    assert outcome_of(job).run.returns == [12] * 3


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_slots_whose_preprocessing_ends_with_each_life_are_scored_on_whole_games(processes):
    env = {"id": "aided:vector", "kwargs": {"slot": "one_life", "processes": processes}}
    results = run(agent_study("ppo", env, 64, test={"seeds": 1}))
    assert results.episodes.reward.tolist() == [60, 60, 60]
