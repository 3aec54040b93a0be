"""`load_agent` and `tuner video`."""

import os
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import probes
import pytest
from helpers import TESTS, agent_study, function_study, run
from moviepy import VideoFileClip
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import tuner

STACKED = {"normalize": True, "frame_stack": 3}
LSTM = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs": {"lstm_hidden_size": 8}}
CASES = {
    "fast ARS": ("ars", "Pendulum-v1", {"normalize": True, "zero_policy": False}),
    "fast PPO": ("ppo", "Pendulum-v1", {"normalize": True}),
    "frames": ("ppo", "Pendulum-v1", STACKED),
    "frames of a Dict": ("ppo", "probes:Keyed", STACKED),
    "frames of images": ("ppo", "probes:Pictured", {"frame_stack": 2}),
    "recurrent": ("ppo_lstm", "Pendulum-v1", LSTM),
    "recurrent, with frames": ("ppo_lstm", "Pendulum-v1", LSTM | STACKED),
    "off-policy": ("sac", "Pendulum-v1", {"normalize": True, "buffer_size": 99}),
    "global generator": ("ppo", "habits:NumpyBoat", {}),
    "own generators": ("ars", "habits:DeepBoat", {}),
    "remembers": ("ppo", "habits:Stages", {}),
    "actions from -1": ("ppo", {"id": "habits:Dial", "wrappers": ["tuner:StartAtZero"]}, {}),
    "masks": ("maskable_ppo", "habits:Shelf", {"n_steps": 16, "batch_size": 16}),
    "old gym": ("ppo", "old_habits:WithSeed", {}),
}


def play(agent, env, seed, passes_state):
    observation, _ = env.reset(seed=seed)
    total, state, is_over = 0.0, None, False
    while not is_over:
        masks = {"action_masks": env.get_wrapper_attr("action_masks")()} if "Maskable" in str(agent.model) else {}
        action, state = agent.predict(observation, state if passes_state else None, deterministic=True, **masks)
        observation, reward, terminated, truncated, _ = env.step(action)
        total, is_over = total + float(reward), terminated or truncated
    return total


def assert_replays(results, agent, arm, seed, passes_state=False):
    stored = results.episodes.query("phase == 'test' and arm == @arm and seed == @seed and variant.isna()")
    with agent.make_env() as env:
        returns = [play(agent, env, int(each), passes_state) for each in stored.episode_seed]
    assert returns == pytest.approx(stored.reward.tolist(), rel=1e-4, abs=1e-4)
    assert returns


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_best_test_run_replays_its_stored_episodes(case):
    algorithm, env, params = CASES[case]
    results = run(agent_study(algorithm, env, 64, params))
    agent, best = results.load_agent(), results.runs.seed[results.runs.mean_reward.idxmax()]
    for passes_state in (False, True):
        assert_replays(results, agent, "main", best, passes_state)


@pytest.mark.slow
def test_sb3_evaluates_it_on_several_environments_at_once():
    results = run(agent_study("ppo_lstm", "Pendulum-v1", 16, LSTM | STACKED))
    agent, envs = results.load_agent(), make_vec_env("Pendulum-v1", 3, seed=5)
    returns, _ = evaluate_policy(agent, envs, 6, return_episode_rewards=True)
    env = agent.make_env()
    alone = [[play(agent, env, seed, False) for seed in (first, None)] for first in (5, 6, 7)]
    assert returns == pytest.approx(np.transpose(alone).ravel(), rel=1e-3)


@pytest.mark.slow
def test_it_is_the_recommended_arms_with_the_test_environment_and_follows_the_direction():
    content = agent_study("ppo", "probes:Walk", 32, baseline={}, evaluation={"episodes": 3, "direction": "minimize"})
    results = run(content | {"test": {"seeds": 3, "env": {"kwargs": {"bonus": 1}}}})
    runs = results.runs.query("arm == 'baseline'")
    assert results.summary()["recommended"] == "baseline"
    assert_replays(results, results.load_agent(), "baseline", runs.seed[runs.mean_reward.idxmin()])
    for seed in runs.seed:
        assert_replays(results, results.load_agent("main", seed), "main", seed)


@pytest.mark.slow
def test_loading_leaves_the_folder_the_generators_and_a_newer_definition_alone(monkeypatch):
    main = sys.modules["__main__"]
    monkeypatch.setattr(main, "Mine", type("Mine", (probes.Walk,), {"__module__": "__main__"}), raising=False)
    run(agent_study("ppo", main.Mine, 32))
    main.Mine = "newer"
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    results, before = tuner.load_results("../out"), (random.getstate(), np.random.get_state()[1].tolist())
    seed = results.runs.seed[0]
    assert_replays(results, results.load_agent(seed=seed), "main", seed)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    assert (main.Mine, Path.cwd().name) == ("newer", "elsewhere")


@pytest.mark.slow
def test_the_models_of_format_1_load():
    shutil.copytree(TESTS / "stored/1/agents", "out")
    shutil.copy(TESTS / "stored/world.py", ".")
    results = tuner.load_results("out")
    for row in results.runs.query("reported").itertuples():
        assert_replays(results, results.load_agent(row.arm, row.seed), row.arm, row.seed)


@pytest.mark.slow
def test_what_cannot_be_loaded_says_why():
    results = run(agent_study("ppo", "probes:Walk", 32, {"normalize": True}))
    for model in results.runs.model:
        Path(model, "vecnormalize.pkl").unlink()
    for call, cause in [
        (lambda: results.load_agent("mian"), "Did you mean 'main'"),
        (lambda: results.load_agent(seed=1), "no test run with the seed 1"),
        (results.load_agent, "vecnormalize.pkl is missing"),
        (run(function_study(), "function").load_agent, "trained by a function"),
    ]:
        with pytest.raises(tuner.InputError, match=cause):
            call()


@pytest.mark.slow
def test_a_video_has_a_frame_for_each_step_of_a_stored_episode(cli, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    results = run(agent_study("ppo", "CartPole-v1", 32, STACKED, test={"seeds": 1}))
    cli("video", "out", "--episodes", 2, "--to", "films")
    frames = []
    for path in sorted(Path("films").iterdir()):
        with VideoFileClip(path) as clip:
            frames.append(round(clip.duration * clip.fps))
            assert clip.get_frame(0).std() > 0
    assert frames == (results.episodes.length[:2] + 1).tolist()
    assert "from 1 to the study's 3" in cli("video", "out", "--episodes", 4, status=2).err


@pytest.mark.slow
def test_an_environment_that_cannot_render_says_so(cli):
    run(agent_study("ppo", "probes:Walk", 32, test={"seeds": 1}))
    assert "cannot render" in cli("video", "out", status=2).err
    assert not Path("out/videos").exists()
