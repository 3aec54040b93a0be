"""`tuner.evaluate` gives the stored returns, whichever way a study's agent reaches it."""

import shutil
from functools import partial
from pathlib import Path

import probes
import pytest
import shown
from helpers import TESTS, agent_study, run
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import tuner

pytestmark = pytest.mark.slow

STACKED = {"normalize": True, "frame_stack": 3}
SHORT = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
HER = {"replay_buffer_class": "HerReplayBuffer", "batch_size": 8, "learning_starts": 60, "buffer_size": 99}
CASES = {
    "fast ARS": ("ars", "probes:Walk", {"normalize": True, "zero_policy": False}),
    "frames of a Dict": ("ppo", "probes:Keyed", STACKED),
    "frames of images": ("ppo", "probes:Pictured", {"frame_stack": 2}),
    "memory": ("ppo_lstm", "probes:Walk", SHORT | STACKED | {"policy_kwargs": {"lstm_hidden_size": 8}}),
    "masks": ("maskable_ppo", "habits:Shelf", SHORT | {"normalize": True}),
    "two normalisers": ("ppo", "aided:oven", STACKED),
    "own generators": ("ppo", "habits:DeepBoat", {"normalize": True}),
    "lives": ("ppo", {"id": "aided:stack", "kwargs": {"name": "lives"}}, {"normalize": True}),
    "HER": ("sac", {"id": "problems:Reach", "max_episode_steps": 8}, HER | {"normalize": True}),
}


def one_run(algorithm, env, params, **keys):
    return run(agent_study(algorithm, env, 64, params, test={"seeds": 1}, **keys))


def assert_scores_as_stored(policy, env, results, which="phase == 'test'", **options):
    stored = results.episodes.query(which)
    returns = tuner.evaluate(policy, env, stored.episode_seed, **options).returns
    assert returns == pytest.approx(stored.reward.tolist(), rel=1e-4, abs=1e-4)
    assert len(returns) > 0


def saved(results, name):
    return Path(results.runs.query("phase == 'test'").model.iloc[0], name)


@pytest.mark.parametrize("case", CASES)
def test_an_agent_and_its_model_score_alike(case):
    results = one_run(*CASES[case])
    agent = results.load_agent()
    assert_scores_as_stored(agent, agent.make_env(), results)
    assert_scores_as_stored(agent.model, agent.make_env, results)


def test_every_form_of_the_environment_is_normalised_once():
    results = one_run("ppo", "probes:Walk-v0", STACKED)
    bare = partial(DummyVecEnv, [probes.Walk])
    loaded = VecFrameStack(VecNormalize.load(saved(results, "vecnormalize.pkl"), bare()), 3)
    new = VecFrameStack(VecNormalize(bare()), 3)
    model_zip = saved(results, "model.zip")
    for policy in (results.load_agent(), PPO.load(model_zip), PPO.load(model_zip, loaded)):
        for env in ("probes:Walk-v0", probes.Walk, probes.Walk(), bare(), loaded, new):
            assert_scores_as_stored(policy, env, results)


def test_a_count_of_episodes_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"seeds=range\(10\)"):
        tuner.evaluate(PPO("MlpPolicy", probes.Walk(), **SHORT), probes.Walk, 10)


def test_sampled_actions_repeat_for_an_agent():
    results = one_run("ppo", "probes:Walk", STACKED, engine="sb3", evaluation={"episodes": 3, "deterministic": False})
    assert_scores_as_stored(results.load_agent(), probes.Walk, results, deterministic=False)


def test_the_model_of_an_earlier_release_gets_its_normaliser_from_load_agent():
    shutil.copytree(TESTS / "stored/2/agents", "out")
    shutil.copy(TESTS / "stored/world.py", ".")
    results = tuner.load_results("out")
    seed = results.runs.query("reported and arm == 'ppo'").seed.iloc[0]
    agent = results.load_agent("ppo", seed)
    assert_scores_as_stored(
        agent.model, agent.make_env(), results, f"arm == 'ppo' and seed == {seed} and variant.isna()"
    )


def test_statistics_that_further_training_has_outdated_are_refused():
    results = one_run("ppo", "probes:Walk", {"normalize": True}, engine="sb3")
    env = VecNormalize.load(saved(results, "vecnormalize.pkl"), DummyVecEnv([probes.Walk]))
    env.training = True
    model = PPO.load(saved(results, "model.zip"), env).learn(32)
    model.save("further.zip")
    further = PPO.load("further.zip")
    with pytest.raises(tuner.InputError, match="trained further"):
        tuner.evaluate(further, probes.Walk, [0])
    assert tuner.evaluate(further, env, [0]).returns == tuner.evaluate(model, probes.Walk, [0]).returns


def test_a_model_from_elsewhere_that_has_lost_its_normaliser_gets_a_warning(cli):
    PPO("MlpPolicy", VecNormalize(DummyVecEnv([probes.Walk])), **SHORT).learn(16).save("plain.zip")
    one_run("sac", "probes:Walk", {"normalize": True, "buffer_size": 99})
    exec(cli("export", "out", "--format", "script").out, {})
    for model in (PPO.load("plain.zip"), SAC.load("model.zip")):
        with pytest.warns(UserWarning, match="VecNormalize that it no longer has"):
            tuner.evaluate(model, probes.Walk, [0])


def test_a_subclass_of_vec_normalize_keeps_its_formula_and_is_not_dropped_in_silence(cli):
    results = one_run("ppo", "shown:halved_walks", {})
    agent = results.load_agent()
    raw = shown.halved_walks().venv
    raw.seed(int(results.episodes.episode_seed[0]))
    assert evaluate_policy(agent, raw, 3)[0] == pytest.approx(results.episodes.reward.mean(), abs=1e-5)
    with pytest.warns(UserWarning, match="VecNormalize that it no longer has"):
        tuner.evaluate(agent.model, probes.Walk, [0])
    assert tuner.evaluate(agent, probes.Walk, results.episodes.episode_seed[:1]).returns == pytest.approx(
        results.episodes.reward[0], abs=1e-5
    )
    assert "formula of its own" in cli("export", "out", "--format", "onnx", "--to", "agent.onnx", status=2).err
