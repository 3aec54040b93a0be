"""evaluation.at: the best checkpoint, and the area under the learning curve."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import EVERY_TRAINER, agent_study, job_of, outcome_of, run
from landers import true_worth

import tuner


def spoiled(at, noise=0):
    params = {"policy": "LinearPolicy", "policy_kwargs": None, "learning_rate": 0}
    params["callback"] = [{"landers:Spoil": {"after": 20}}]
    env = {"id": "landers:Throw", "kwargs": {"noise": noise}}
    return agent_study("ars", env, 40, params, evaluation={"episodes": 4, "at": at})


@pytest.mark.slow
def test_the_best_checkpoint_is_scored_and_saved():
    assert run(spoiled("last"), "last").summary()["arms"]["main"]["mean_reward"] == pytest.approx(-4)
    results = run(spoiled("best"))
    assert results.summary()["arms"]["main"]["mean_reward"] == pytest.approx(0)
    assert set(results.runs.checkpoint) == {16}
    assert true_worth(results.load_agent()) == pytest.approx(0)
    assert results.curves.evaluation_return.iloc[-1] == pytest.approx(-4)


def test_the_mean_is_the_area_under_the_curve():
    summary = run(spoiled("mean")).summary()
    assert summary["arms"]["main"]["mean_reward"] == pytest.approx((4 * 0 + 6 * -4) / 10)
    assert summary["agent"]["mean_reward"] == pytest.approx(-4)


@pytest.mark.parametrize(("at", "steps"), [("last", 24), ("mean", 36), ("best", 40)])
def test_pruning_judges_a_run_as_it_is_scored(at, steps):
    """Its training return is about 0 from step 8 to 20, and then -4. The first checkpoint has no threshold."""
    job = job_of(spoiled(at), "search")
    thresholds = {str(checkpoint): -1.6 for checkpoint in range(8, 41, 4)}
    assert outcome_of(replace(job, thresholds=thresholds)).run.steps == steps


def test_choosing_among_equal_checkpoints_adds_no_luck():
    """With a choice on the scored episodes, the best of ten would be about 1.5 deviations too high."""
    params = {"learning_rate": 0, "policy": "LinearPolicy", "policy_kwargs": None}
    content = agent_study("ars", "landers:Throw", 40, params, evaluation={"episodes": 4})
    last = outcome_of(job_of(content)).run
    content["evaluation"]["at"] = "best"
    assert outcome_of(job_of(content)).run.returns == last.returns


def landing(algorithm, engine, timesteps, at):
    params = {"normalize": True, "learning_rate": 0.5 if algorithm == "ars" else 0.05}
    evaluation = {"episodes": 4, "at": at, "checkpoints": 5}
    return agent_study(algorithm, "landers:Lander", timesteps, params, engine=engine, evaluation=evaluation)


@EVERY_TRAINER
@pytest.mark.slow
def test_a_checkpoint_is_saved_with_the_normaliser_that_it_had(algorithm, engine):
    results = run(landing(algorithm, engine, 160, "best") | {"test": {"seeds": 4}})
    assert results.runs.checkpoint.min() < 160
    for row in results.runs.itertuples():
        agent = results.load_agent("main", row.seed)
        episodes = results.episodes[results.episodes.seed == row.seed]
        played = tuner.evaluate(agent, agent.make_env(), episodes.episode_seed).returns
        assert played == pytest.approx(episodes.reward.to_numpy(), abs=1e-3)
        shorter = outcome_of(job_of(landing(algorithm, engine, row.checkpoint, "last"), replicate=row.replicate)).run
        assert shorter.score == pytest.approx(row.mean_reward, abs=0.1 if engine == "sb3" else 1e-5)
        assert Path(row.model, "vecnormalize.pkl").is_file()


@pytest.mark.parametrize("algorithm", ["ars", "ppo"])
def test_the_mean_on_the_fast_engine_is_that_of_shorter_runs(algorithm):
    job = job_of(landing(algorithm, "fast", 160, "last"))
    shorter = [outcome_of(replace(job, timesteps=steps)).run.returns for steps in range(32, 161, 32)]
    area = outcome_of(job_of(landing(algorithm, "fast", 160, "mean"))).run
    assert area.returns == pytest.approx(np.mean(shorter, axis=0))
