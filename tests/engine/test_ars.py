"""The seeding schemes, SeededARS, and the fast engine against sb3-contrib."""

import io
from dataclasses import replace
from functools import partial, partialmethod

import gymnasium as gym
import numpy as np
import probes
import pytest
import torch
from helpers import agent_study, job_of, outcome_of
from sb3_contrib import ARS
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from tuner import SeededARS, evaluate
from tuner.engine.bridge import flat_weights
from tuner.engine.classic_lanes import ClassicLanes
from tuner.engine.evaluation import play_model
from tuner.engine.kinds import open_lanes
from tuner.engine.lanes import Lanes
from tuner.engine.tensorboard import Log
from tuner.envs.instances import Instances
from tuner.records.handling import Handling

ENGINES = pytest.mark.parametrize("engine", ["fast", "sb3"])


def trained(job, cls=ARS):
    return cls.load(io.BytesIO(outcome_of(job).files["model.zip"]))


def training_resets(job):
    probes.RESETS.clear()
    outcome_of(job)
    first_scored = [seed for _, seed in probes.RESETS].index(job.episode_seeds[0])
    assert [seed for _, seed in probes.RESETS[first_scored:][:3]] == job.episode_seeds
    assert {seed for _, seed in probes.RESETS[first_scored:]} == set(job.episode_seeds)  # also those of the checkpoints
    assert {seed for _, seed in probes.RESETS[:first_scored]}.isdisjoint(job.episode_seeds)
    return probes.RESETS[:first_scored]


@ENGINES
@pytest.mark.parametrize(("scheme", "distinct"), {"independent": 36, "paired": 18, "common": 6, "fixed": 2}.items())
def test_ars_resets_follow_the_scheme(scheme, distinct, engine):
    params = {"seeding": scheme, "n_delta": 3, "n_eval_episodes": 2}
    resets = training_resets(job_of(agent_study("ars", "probes:Walk", 360, params, engine=engine)))
    resets = resets[:36]  # then the run asks whether its instances have changed
    seeds = np.reshape([seed for _, seed in resets], (3, 2, 3, 2))  # iteration, sign, direction, episode
    assert len(np.unique(seeds)) == distinct
    assert (seeds == seeds[:, :1]).all() == (scheme != "independent")
    assert (seeds == seeds[:, :1, :1]).all() == (scheme in ("common", "fixed"))
    assert (seeds == seeds[:1]).all() == (scheme == "fixed")


@ENGINES
@pytest.mark.parametrize(("scheme", "distinct"), {"independent": 12, "common": 4, "fixed": 3}.items())
@pytest.mark.slow
def test_ppo_resets_follow_the_scheme(scheme, distinct, engine):
    resets = training_resets(
        job_of(agent_study("ppo", "probes:Walk", 96, {"seeding": scheme, "n_envs": 3}, engine=engine))
    )
    seeds = np.array([[seed for who, seed in resets if who == env] for env in dict(resets)])  # environment, episode
    assert (seeds.shape, len(np.unique(seeds))) == ((3, 4), distinct)
    assert (seeds == seeds[:1]).all() == (scheme == "common")
    assert (seeds == seeds[:, :1]).all() == (scheme == "fixed")


@pytest.mark.parametrize(("scheme", "distinct"), [("common", 1), ("independent", 4)])
def test_identical_candidates_get_identical_returns_under_common(scheme, distinct):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    model = SeededARS("MlpPolicy", env, n_delta=2, n_eval_episodes=2, zero_policy=False, seeding=scheme, seed=0)
    _, callback = model._setup_learn(1)
    assert len(set(model.evaluate_candidates(model.weights.repeat(4, 1), callback, None).tolist())) == distinct
    assert env.obs_rms.count == pytest.approx(4 * 2 * 200, abs=0.01)


@pytest.mark.parametrize(("name", "cls", "n_envs"), [("ars", ARS, 1), ("ppo", PPO, 2)])
@pytest.mark.slow
def test_native_is_a_plain_script_bit_for_bit(name, cls, n_envs):
    content = agent_study(name, "Pendulum-v1", 900, {"seeding": "native", "normalize": True, "n_envs": n_envs})
    job, kwargs = job_of(content), agent_study(name)["params"]
    plain = cls("MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1", n_envs)), seed=job.seed, **kwargs).learn(900)
    assert flat_weights(trained(job, cls).policy).tolist() == flat_weights(plain.policy).tolist()


@pytest.mark.slow
def test_seeded_ars_has_the_same_weights_for_any_number_of_processes():
    def learn(n_processes):
        env = VecFrameStack(VecNormalize(make_vec_env(probes.Walk)), 2)
        model = SeededARS("LinearPolicy", env, n_delta=3, seed=1, n_processes=n_processes).learn(300)
        return (model.weights.tolist(), model.get_vec_normalize_env().obs_rms.mean.tolist(), model.num_timesteps)

    assert learn(1) == learn(2)


def test_a_callback_stops_seeded_ars():
    class Stop(BaseCallback):
        def _on_step(self):
            return self.num_timesteps < 55

    assert SeededARS("LinearPolicy", probes.Walk(), n_delta=2, seed=0).learn(10_000, Stop()).num_timesteps == 55


def test_seeded_ars_goes_on_from_a_saved_model():
    model = SeededARS("LinearPolicy", probes.Walk(), zero_policy=False, seeding="paired", seed=0).learn(100)
    model.save("saved")
    loaded = SeededARS.load("saved", probes.Walk())
    assert torch.equal(loaded.weights, model.weights)
    assert loaded.seeding == "paired"


POLICIES = [
    {"policy": "LinearPolicy", "policy_kwargs": None},
    {"policy_kwargs": {"net_arch": [16]}, "zero_policy": False, "normalize": True},
    {
        "policy_kwargs": {"net_arch": [5, 3], "activation_fn": "Tanh", "with_bias": False, "squash_output": False},
        "zero_policy": False,
    },
]


@pytest.mark.parametrize("params", POLICIES)
@pytest.mark.parametrize("env", [{"id": "Pendulum-v1", "max_episode_steps": 25}, "CartPole-v1", "probes:Walk"], ids=str)
@pytest.mark.slow
def test_the_fast_engine_makes_the_updates_of_sb3_contrib(env, params):
    params = params | {
        "n_delta": 5,
        "n_top": 3,
        "n_eval_episodes": 2,
        "alive_bonus_offset": -0.1,
        "learning_rate": "lin_0.05",
    }
    job = job_of(agent_study("ars", env, 1100, params))
    fast, slow = (outcome_of(replace(job, engine=engine)) for engine in ("fast", "sb3"))
    weights = [flat_weights(ARS.load(io.BytesIO(each.files["model.zip"])).policy) for each in (fast, slow)]
    np.testing.assert_allclose(*weights, atol=2e-5)
    np.testing.assert_allclose(fast.run.returns, slow.run.returns, rtol=1e-3)
    np.testing.assert_allclose(fast.run.curve, slow.run.curve, rtol=1e-3)
    assert (fast.run.steps, fast.run.lengths) == (slow.run.steps, slow.run.lengths)


@pytest.mark.parametrize(
    ("env", "params", "thresholds"),
    [
        ("CartPole-v1", {"n_delta": 3, "n_eval_episodes": 2, "seeding": "independent"}, {}),
        ("CartPole-v1", {"delta_std": "lin_0.1"}, {}),
        ("CartPole-v1", {}, {"12000": 1000.0}),
        ("CartPole-v1", {"tensorboard_log": "logs"}, {}),
        # Its iterations end exactly at the checkpoints.
        ({"id": "Pendulum-v1", "max_episode_steps": 10}, {}, {}),
    ],
    ids=["batch", "schedule", "pruned", "logged", "exact"],
)
def test_blocks_of_iterations_train_as_single_ones_do(env, params, thresholds, monkeypatch):
    content = agent_study("ars", env, 20_000, {"normalize": True} | params, evaluation={"episodes": 2})
    job = replace(job_of(content), thresholds=thresholds)

    def observed():
        logged = []
        monkeypatch.setattr(Log, "write", partialmethod(note_point, logged))
        outcome = outcome_of(job)
        weights = flat_weights(ARS.load(io.BytesIO(outcome.files["model.zip"])).policy)
        return replace(outcome.run, seconds=0), weights.tolist(), logged

    def note_point(log, logged, steps, values, write=Log.write):
        logged.append((steps, values))
        write(log, steps, values)

    run, weights, logged = observed()
    assert run.is_compiled
    assert run.evaluations
    assert (run.state == "pruned") == bool(thresholds)
    assert bool(logged) == ("tensorboard_log" in params)
    monkeypatch.setattr(ClassicLanes, "player", Lanes.player)  # so that Python plays each iteration
    assert observed() == (run, weights, logged)


@pytest.mark.parametrize("cls", [ARS, PPO])
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Acrobot-v1", "MountainCarContinuous-v0", "Hopper-v5"])
@pytest.mark.slow
def test_fast_evaluation_is_sb3s_for_any_number_of_environments(cls, env_id):
    def make():
        return gym.make(env_id, max_episode_steps=20)

    env = VecNormalize(make_vec_env(make))
    model = cls("MlpPolicy", env, seed=0, **({"zero_policy": False} if cls is ARS else {}))
    env.obs_rms.mean += 0.1
    seeds = list(range(11))
    instances = partial(Instances, lambda index: make(), Handling())
    batched = [play_model(model, open_lanes(instances(n), real=True), seeds).returns[0] for n in (1, 4, 16)]
    assert batched[0].tolist() == batched[1].tolist() == batched[2].tolist()
    np.testing.assert_allclose(batched[0], evaluate(model, make, seeds).returns, rtol=1e-4)
    np.testing.assert_allclose(batched[0], play_model(model, open_lanes(instances(1)), seeds).returns[0], rtol=1e-4)
