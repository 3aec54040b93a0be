"""One run: what trains, what is scored, and how it can end."""

import io
import pickle
import random
from dataclasses import replace

import numpy as np
import probes
import pytest
import torch
from helpers import EVERY_TRAINER, agent_study, job_of, model_of, outcome_of
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tuner
from tuner.engine.bridge import flat_weights
from tuner.envs.building import build_env
from tuner.records.curve import Curve
from tuner.training.models import algorithm_class

SAC = {
    "learning_starts": 20,
    "batch_size": 8,
    "buffer_size": 1e3,
    "policy_kwargs": {"net_arch": [8]},
    "train_freq": [4, "step"],
}


def play_in_plain_sb3(job, files):
    model = algorithm_class(replace(job, params=job.params | {"seeding": "native"})).load(
        io.BytesIO(files["model.zip"])
    )
    env = make_vec_env(lambda: build_env(job.env))
    if "vecnormalize.pkl" in files:
        normalizer = pickle.loads(files["vecnormalize.pkl"])
        normalizer.set_venv(env)
        env = normalizer
    env = VecFrameStack(env, job.params["frame_stack"]) if "frame_stack" in job.params else env
    for seed in job.episode_seeds:
        env.seed(seed)
        observation, done = env.reset(), False
        while not done:
            observation, _, done, infos = env.step(model.predict(observation, deterministic=True)[0])
        yield infos[0]["episode"]["r"]


@pytest.mark.parametrize(
    ("algorithm", "env", "params", "engine"),
    [
        ("ars", "probes:Walk", {"normalize": True, "zero_policy": False}, "fast"),
        ("ppo", "probes:Walk-v0", {"normalize": True, "n_envs": 2}, "fast"),
        ("ars", "probes:Walk", {"normalize": True, "frame_stack": 3}, "sb3"),
        ("ppo", "probes:Keyed", {"normalize": True, "frame_stack": 2, "policy": "MultiInputPolicy"}, "fast"),
        ("ppo", "probes:Pictured", {"policy": "CnnPolicy", "frame_stack": 2}, "sb3"),
        ("ppo", "FrozenLake-v1", {"normalize": True}, "fast"),
        ("ppo", "probes:Walk", {"policy_kwargs": {"activation_fn": "nn.GELU"}}, "fast"),
        ("ppo", "probes:Walk", {"policy_kwargs": {"activation_fn": "nn.Mish"}}, "sb3"),
        ("a2c", "probes:Walk", {"normalize": True}, "fast"),
        ("ars", {"id": "LunarLander-v3", "max_episode_steps": 30}, {}, "fast"),
        ("stable_baselines3:SAC", "probes:Walk", SAC | {"normalize": True}, "sb3"),
        ("sb3_contrib:ARS", "probes:Walk", {"n_delta": 2, "policy": "LinearPolicy"}, "sb3"),
    ],
)
@pytest.mark.slow
def test_a_saved_model_gives_back_the_recorded_returns(algorithm, env, params, engine):
    job = job_of(agent_study(algorithm, env, 100, params))
    outcome = outcome_of(job)
    assert outcome.run.engine == engine
    assert replace(outcome_of(job).run, seconds=0) == replace(outcome.run, seconds=0)
    np.testing.assert_allclose(list(play_in_plain_sb3(job, outcome.files)), outcome.run.returns, rtol=1e-5, atol=1e-5)


@EVERY_TRAINER
def test_kwargs_and_wrappers_reach_training_scores_and_variants(algorithm, engine):
    env = {
        "id": "probes:Walk",
        "kwargs": {"bonus": 100},
        "wrappers": [{"probes.Scaled": {"factor": 2}}],
        "max_episode_steps": 5,
    }
    test = {"variants": {"poor": {"bonus": 0}}}
    run = outcome_of(job_of(agent_study(algorithm, env, 60, {"normalize": True}, engine=engine, test=test))).run
    assert run.lengths == [5] * 3
    assert all(980 <= value <= 1000 for value in run.returns + [value for _, value in run.curve])
    assert run.variants["poor"] == pytest.approx(np.array(run.returns) - 1000)


@EVERY_TRAINER
def test_a_key_of_the_last_info_can_be_the_score(algorithm, engine):
    run = outcome_of(
        job_of(agent_study(algorithm, "probes:Walk", 40, engine=engine, evaluation={"metric": "is_success"}))
    ).run
    assert set(run.returns) == {0.0, 1.0}


@EVERY_TRAINER
def test_no_training_step_follows_pruning(algorithm, engine):
    job = job_of(
        agent_study(algorithm, "probes:Walk", 640, engine=engine, evaluation={"episodes": 3, "checkpoints": 4}),
        "search",
    )
    probes.STEPS.clear()
    run = outcome_of(replace(job, thresholds={"160": 0.0})).run
    assert (run.state, run.steps, len(probes.STEPS), len(run.returns)) == ("pruned", 160, 160 + 30, 3)
    assert outcome_of(replace(job, thresholds={"160": -1e9, "640": 0.0})).run.state == "complete"


@EVERY_TRAINER
@pytest.mark.parametrize(
    "env",
    ["probes:GivesNan", {"id": "probes:GivesNan", "kwargs": {"discrete": True}}, "probes:NanObservations"],
    ids=str,
)
def test_nan_is_divergence_and_no_score(algorithm, engine, env):
    outcome = outcome_of(job_of(agent_study(algorithm, env, engine=engine)))
    assert (outcome.run.state, outcome.run.returns, outcome.files) == ("diverged", [], {})
    assert "NaN" in outcome.run.cause


@EVERY_TRAINER
def test_an_error_of_the_environment_is_not_taken_for_divergence(algorithm, engine):
    with pytest.raises(ValueError, match="simulator is down"):
        outcome_of(job_of(agent_study(algorithm, "probes:Raises", engine=engine)))


def test_a_maskable_agent_is_scored_with_its_masks():
    content = agent_study("sb3_contrib:MaskablePPO", "probes:Masked", 16, {"n_steps": 16, "batch_size": 16})
    assert outcome_of(job_of(content)).run.returns == [10] * 3


def test_the_curve_keeps_its_peak_and_its_end():
    curve = Curve(30, 3, {})
    for steps, value in ((10, 1), (20, 9), (33, 3)):
        curve.add(steps, 2 * value, 2)
    assert (curve.points, curve.steps) == ([(10, 1), (20, 9), (30, 3)], 33)


def test_a_linear_schedule_never_goes_below_zero():
    job = job_of(agent_study("ppo", timesteps=40, params={"learning_rate": "lin_1e-3"}))
    model = model_of(job)[0].learn(40)
    assert model._current_progress_remaining < 0
    assert model.policy.optimizer.param_groups[0]["lr"] == 0


@pytest.mark.parametrize("params", [{}, {"use_sde": True}])
def test_stochastic_evaluation_repeats_and_leaves_training_unchanged(params):
    jobs = [
        job_of(agent_study("ppo", "probes:Walk", 64, params, evaluation={"episodes": 3, "deterministic": flag}))
        for flag in (False, False, True)
    ]
    first, second, deterministic = (outcome_of(job) for job in jobs)
    assert first.run.returns == second.run.returns != deterministic.run.returns
    weights = [
        flat_weights(PPO.load(io.BytesIO(each.files["model.zip"])).policy).tolist() for each in (first, deterministic)
    ]
    assert weights[0] == weights[1]


def test_evaluate_leaves_statistics_and_random_state_alone():
    env = VecFrameStack(VecNormalize(make_vec_env(probes.Walk, 2)), 2)
    model = PPO("MlpPolicy", env, n_steps=32, seed=0).learn(64)

    def state():
        return (env.obs_rms.count, torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())

    before = state()
    episodes = tuner.evaluate(model, probes.Walk, np.arange(4), deterministic=False)
    assert state() == before
    assert (episodes.seeds, episodes.lengths.tolist(), list(episodes.infos[0])) == (
        [0, 1, 2, 3],
        [10] * 4,
        ["is_success"],
    )
    assert tuner.evaluate(model, env, [3, 1], deterministic=False).returns.tolist() == episodes.returns[[3, 1]].tolist()
