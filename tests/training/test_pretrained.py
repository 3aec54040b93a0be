"""params.pretrained, with models that plain SB3 has saved, and `{run_dir}`."""

import shutil
from pathlib import Path

import landers
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation
from helpers import EVERY_TRAINER, TESTS, agent_study, check, run, warm_python
from sb3_contrib import ARS, TQC
from stable_baselines3 import DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import tuner
from tuner.results import load_analysis
from tuner.study_file.loading import StudyFile


def old_model(algorithm="ppo", **keys):
    env = VecNormalize(DummyVecEnv([landers.Lander]), clip_obs=5, norm_reward=False)
    policy_kwargs = {"net_arch": [7], "activation_fn": torch.nn.ReLU}
    if algorithm == "ppo":
        keys = {"n_steps": 32, "batch_size": 16, "gamma": 0.9, "clip_range": 0.3} | keys
        model = PPO("MlpPolicy", env, policy_kwargs=policy_kwargs, seed=0, **keys)
    else:
        model = ARS("MlpPolicy", env, n_delta=2, zero_policy=False, policy_kwargs=policy_kwargs, seed=0)
    model.learn(96).save("old/model.zip")
    env.save("old/vecnormalize.pkl")
    return model


def tuning(algorithm="ppo", params=None, **keys):
    content = agent_study(algorithm, "landers:Lander", 32)
    return content | keys | {"params": {"pretrained": "old/model.zip"} | (params or {})}


@EVERY_TRAINER
@pytest.mark.slow
def test_runs_start_from_the_weights_and_the_normaliser(algorithm, engine):
    old = old_model(algorithm)
    results = run(tuning(algorithm, {"learning_rate": 0}, engine=engine, baseline={"timesteps": 0}))
    assert set(results.runs.engine) == {engine}
    untouched = results.episodes[results.episodes.arm == "baseline"]
    expected = tuner.evaluate(old, landers.Lander, untouched.episode_seed).returns
    assert untouched.reward.to_numpy() == pytest.approx(expected, abs=1e-4)
    assert set(results.runs[results.runs.arm == "baseline"].steps) == {0}

    trained = results.load_agent("main")
    assert np.array_equal(trained.model.policy.parameters_to_vector(), old.policy.parameters_to_vector())
    folder = Path(results.runs.model[0])
    normalizer = VecNormalize.load(folder / "vecnormalize.pkl", DummyVecEnv([landers.Lander]))
    assert normalizer.obs_rms.count > old.get_vec_normalize_env().obs_rms.count + 30
    assert normalizer.clip_obs == 5


def test_the_stored_hyperparameters_stand_unless_the_file_has_others():
    old_model(learning_rate=LinearSchedule(1e-3, 0, 1))
    arms = StudyFile(tuning(params={"gamma": {"low": 0.5, "high": 0.6}, "n_epochs": 3})).load().arms
    baseline = arms["baseline"].params
    assert [baseline[name] for name in ("gamma", "clip_range", "learning_rate")] == [0.9, 0.3, "lin_0.001"]
    assert baseline["n_epochs"] == 3
    assert baseline["policy_kwargs"] == {"net_arch": [7], "activation_fn": "ReLU"}
    assert arms["main"].params["gamma"] == {"low": 0.5, "high": 0.6}


@pytest.mark.parametrize(
    ("params", "error"),
    [
        ({"policy_kwargs": {"net_arch": {"choices": {"same": [7], "wide": [9]}}}}, "weights do not fit"),
        ({"policy_kwargs": {"activation_fn": {"choices": ["ReLU", "Tanh"]}}}, "activation_fn.*does not fit"),
        ({"normalize": {"choices": [True, False]}}, "normalize.*acts on normalised"),
        ({"normalize": True}, "normalize.*clip_obs 5.*does not fit"),
        ({"frame_stack": 2}, "weights do not fit"),
        ({"pretrained": "gone.zip"}, "there is no file gone.zip"),
        ({"pretrained": "old/vecnormalize.pkl"}, "no model that Stable-Baselines3 has saved"),
        ({"pretrained": {"choices": ["old/model.zip", "old"]}}, "give each an arm"),
    ],
)
@pytest.mark.slow
def test_what_does_not_fit_is_refused(params, error):
    old_model()
    with pytest.raises(tuner.InputError, match=error):
        run(tuning(params=params))
    assert not Path("out").exists()


def test_a_lost_normaliser_an_unreadable_rate_and_no_steps_without_a_model_are_refused():
    old_model(learning_rate=lambda left: 1e-3 * left)
    with pytest.raises(tuner.InputError, match=r"Give params\.learning_rate too"):
        check(tuning())
    Path("old/vecnormalize.pkl").unlink()
    with pytest.raises(tuner.InputError, match=r"needs that vecnormalize\.pkl"):
        check(tuning(params={"learning_rate": 1e-3}))
    with pytest.raises(tuner.InputError, match=r"timesteps: 0 is only for"):
        check(agent_study(timesteps=0))


@pytest.mark.slow
def test_a_changed_file_is_refused_and_one_that_is_gone_is_not_missed(cli):
    old_model()
    first = run(tuning())
    old_model(gamma=0.8)
    with pytest.raises(tuner.InputError, match=r"old/model\.zip or its normaliser has changed"):
        run(tuning())
    shutil.rmtree("old")
    assert len(run(tuning(test={"seeds": 3})).runs) == 3
    assert "returns are the same" in cli("retrain", "out", "--replay", first.runs.seed[0]).out


@pytest.mark.parametrize("cls", [SAC, DQN])
@pytest.mark.slow
def test_an_off_policy_model_goes_on_too(cls):
    env = "Pendulum-v1" if cls is SAC else "CartPole-v1"
    old = cls("MlpPolicy", env, train_freq=3, policy_kwargs={"net_arch": [5]}, learning_starts=10, seed=0).learn(30)
    old.save("old/model.zip")
    keys = {"env": {"id": env, "max_episode_steps": 9}, "baseline": {"timesteps": 0}}
    results = run(tuning(cls.__name__.lower(), **keys) | {"timesteps": 12})
    assert results.summary()["baseline"]["params"]["train_freq"] == 3
    kept = results.load_agent("baseline").model.policy
    assert np.array_equal(kept.parameters_to_vector(), old.policy.parameters_to_vector())


@pytest.mark.slow
def test_an_agent_of_one_study_starts_another_with_its_statistics_and_fresh_test_seeds():
    env = {"id": "landers:Lander", "wrappers": [f"gymnasium.wrappers:{NormalizeObservation.__name__}"]}
    first = run(agent_study("ppo", env, 320, {"frame_stack": 2}), "first")
    agent = first.summary()["agent"]
    second = run(tuning(params={"pretrained": agent["model"]}, baseline={"timesteps": 0}) | {"env": env})
    assert set(second.episodes.episode_seed).isdisjoint(first.episodes.episode_seed)
    untouched = second.episodes[second.episodes.arm == "baseline"]
    old = first.load_agent()
    expected = tuner.evaluate(old, old.make_env(), untouched.episode_seed).returns
    assert untouched.reward.to_numpy() == pytest.approx(expected, abs=1e-4)
    means = [model.observation_statistics["mean"][0] for model in (old.model, second.load_agent("main").model)]
    assert means[1] == pytest.approx(means[0], abs=0.08)
    with pytest.raises(tuner.InputError, match="behind a NormalizeObservation"):
        run(tuning(params={"pretrained": agent["model"]}), "without")


@pytest.mark.parametrize("algorithm", ["ppo", "ars"])
@pytest.mark.slow
def test_an_exported_script_starts_from_the_model(algorithm, cli, monkeypatch):
    old = old_model(algorithm)
    run(tuning(algorithm, {"learning_rate": 0}))
    cli("export", "out", "--format", "script", "--to", "train.py")
    shutil.copy(TESTS / "landers.py", ".")
    warm_python("train.py")
    assert np.array_equal(type(old).load("model.zip").policy.parameters_to_vector(), old.policy.parameters_to_vector())


@pytest.mark.slow
def test_each_run_has_a_folder_of_its_own():
    params = {"callback": [{"landers:Scribe": {"save_path": "{run_dir}"}}], "n_steps": {"low": 16, "high": 32}}
    env = {
        "id": "landers:Lander",
        "wrappers": [{"stable_baselines3.common.monitor:Monitor": {"filename": "{run_dir}/log"}}],
    }
    results = run(agent_study("ppo", env, 32, params, search={"runs": 6, "finalists": 2}))
    written = [int(path.read_text()) for path in Path("out/runs").glob("*/*/seed.txt")]
    assert sorted(written) == sorted(results.runs.seed)
    logs = list(Path("out/runs").glob("*/*/log.monitor.csv"))
    assert len(logs) == len(results.runs)
    assert all(len(log.read_text().splitlines()) >= 2 + 8 for log in logs)
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_a_path_that_all_runs_would_share_is_refused():
    arguments = {"eval_env": {"call": "landers:Lander"}, "best_model_save_path": "best"}
    callback = [{"stable_baselines3.common.callbacks:EvalCallback": arguments}]
    with pytest.raises(tuner.InputError, match=r'params\.callback: every run.*best_model_save_path: "\{run_dir\}"'):
        run(agent_study("ppo", "landers:Lander", 32, {"callback": callback}))
    arguments |= {"best_model_save_path": "{run_dir}", "eval_freq": 8, "verbose": 0}
    run(agent_study("ppo", "landers:Lander", 32, {"callback": callback}))
    assert len(list(Path("out/runs/main").glob("*/best_model.zip"))) == 2


@pytest.mark.slow
def test_a_saved_dqn_that_is_scored_on_sampled_actions_explores_as_it_does_when_loaded():
    params = {"exploration_final_eps": 0.9, "learning_starts": 50, "buffer_size": 50}
    keys = {"evaluation": {"episodes": 3, "deterministic": False}, "test": {"seeds": 1}}
    first = run(agent_study("dqn", "CartPole-v1", 20, params, **keys), "first")
    summary = first.summary()["agent"]
    agent = first.load_agent()
    seeds = load_analysis("first").agent.episode_seeds
    assert summary["mean_reward"] == pytest.approx(tuner.evaluate(agent, "CartPole-v1", seeds, False).returns.mean())

    second = run(agent_study("dqn", "CartPole-v1", 0, {"pretrained": summary["model"]}, **keys))
    expected = tuner.evaluate(agent, "CartPole-v1", second.episodes.episode_seed, False).returns
    assert list(second.episodes.reward) == list(expected)


@pytest.mark.slow
def test_the_normaliser_of_another_model_is_refused():
    old_model()
    PPO("MlpPolicy", landers.Lander(), n_steps=8, batch_size=8).learn(8).save("old/raw.zip")
    with pytest.raises(tuner.InputError, match=r"not trained behind the vecnormalize\.pkl"):
        check(tuning(params={"pretrained": "old/raw.zip"}))

    first = run(agent_study("ppo", "landers:Lander", 32, {"normalize": True}), "first")
    shutil.copy(Path(first.summary()["agent"]["model"], "model.zip"), "old")
    with pytest.raises(tuner.InputError, match=r"not trained behind the vecnormalize\.pkl"):
        check(tuning())


def test_a_normaliser_of_another_name_is_not_left_behind_in_silence():
    env = VecNormalize(DummyVecEnv([landers.Lander]))
    SAC("MlpPolicy", env, buffer_size=9, policy_kwargs={"net_arch": [2]}).learn(2).save("old/model.zip")
    env.save("old/vec_normalize.pkl")
    with pytest.raises(tuner.InputError, match=r"vec_normalize\.pkl beside it may be its normaliser"):
        check(tuning("sac"))


def test_a_normaliser_of_stacked_frames_is_refused_before_any_run():
    env = VecNormalize(VecFrameStack(DummyVecEnv([landers.Lander]), 2))
    PPO("MlpPolicy", env).save("old/model.zip")
    env.save("old/vecnormalize.pkl")
    with pytest.raises(tuner.InputError, match=r"stack them in env\.wrappers"):
        check(tuning(params={"frame_stack": 2}))


def test_a_policy_of_the_users_is_not_replaced_by_a_stock_one():
    PPO(landers.Contrary, landers.Lander()).save("old/model.zip")
    with pytest.raises(tuner.InputError, match=r"params\.policy: the pretrained model's is Contrary"):
        check(tuning())
    assert check(tuning(params={"policy": "landers:Contrary"})).engines["main"].startswith("sb3")


def inherited(model, params=None):
    model.save("old/model.zip")
    return StudyFile(tuning(type(model).__name__.lower(), params)).load().arms["main"].params


@pytest.mark.parametrize("n_envs", [1, 2])
def test_the_stored_action_noise_stands(n_envs):
    def noisy(noise):
        env = DummyVecEnv([landers.Lander] * n_envs)
        return TD3("MlpPolicy", env, buffer_size=9, action_noise=noise, policy_kwargs={"net_arch": [2]}).learn(2)

    for kind, cls in {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}.items():
        params = inherited(noisy(cls(np.zeros(1), np.full(1, 0.3))))
        assert (params["noise_type"], params["noise_std"]) == (kind, 0.3)
    biased = noisy(NormalActionNoise(np.ones(1), np.ones(1)))
    with pytest.raises(tuner.InputError, match=r"Give params\.noise_std too"):
        inherited(biased)
    assert inherited(biased, {"noise_std": None})["noise_std"] is None


def test_the_stored_buffer_class_and_numpy_numbers_stand():
    def small():  # SB3 writes into the policy_kwargs that it is given
        return {"buffer_size": 9, "policy_kwargs": {"net_arch": [2]}}

    params = inherited(TQC("MlpPolicy", landers.Lander(), **small()))
    assert params["target_entropy"] == -1
    assert "replay_buffer_class" not in params
    hindsight = DQN("MultiInputPolicy", BitFlippingEnv(2), replay_buffer_class=HerReplayBuffer, **small())
    assert inherited(hindsight)["replay_buffer_class"].endswith(":HerReplayBuffer")


@pytest.mark.parametrize("at", ["last", "best", "mean"])
@pytest.mark.slow
def test_no_later_episodes_overwrite_the_files_of_training_or_of_the_score(at):
    monitor = {"stable_baselines3.common.monitor:Monitor": {"filename": "{run_dir}/log"}}
    params = {"n_steps": 8, "batch_size": 8, "env_kwargs": {"unused": {"low": 0, "high": 1}}}
    keys = {"search": {"runs": 2}, "baseline": None, "test": {"seeds": 1, "variants": {"rich": {"bonus": 100}}}}
    env = {"id": "landers:Throw", "wrappers": [monitor]}
    results = run(agent_study("ppo", env, 24, params, evaluation={"episodes": 3, "at": at}, **keys))
    (folder,) = Path("out/runs/main").glob("test_*")
    seed = int(folder.name.removeprefix("test_seed"))
    agent = results.load_agent("main", seed)
    scored = results.episodes[results.episodes.seed == seed].episode_seed.unique()
    returns = np.sort(tuner.evaluate(agent, landers.Throw, scored).returns)

    def logged(inside):
        return np.sort(pd.read_csv(folder / inside / "log.monitor.csv", skiprows=1).r)

    assert len(logged(".")) == 24
    assert logged("scoring") == pytest.approx(returns, abs=1e-4)
    assert logged("scoring/variants/rich") == pytest.approx(returns + 100, abs=1e-4)
