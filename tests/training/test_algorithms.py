"""Every algorithm of SB3 and sb3-contrib, with noise, HER, callbacks and logs."""

import io
import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import EVERY_TRAINER, TESTS, agent_study, check, job_of, model_of, outcome_of, run, warm_python
from sb3_contrib import RecurrentPPO
from stable_baselines3 import TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tuner import InputError
from tuner.algorithms import BUILT_IN
from tuner.envs.building import build_env
from tuner.study_file.loading import StudyFile

OTHERS = sorted(BUILT_IN.keys() - {"ars", "ppo"})
WITH_OUR_MODULES = os.environ | {"PYTHONPATH": str(TESTS)}
HER = {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": {"n_sampled_goal": 2}, "batch_size": 8}


class OwnNoise(TD3):
    def __init__(self, *args, noise_std=0.0, callback=None, **kwargs):
        self.given = noise_std, callback
        super().__init__(*args, **kwargs)


def env_for(algorithm):
    return {"dqn": "CartPole-v1", "qrdqn": "CartPole-v1", "maskable_ppo": "habits:Shelf"}.get(
        algorithm, "problems:Shop-v0"
    )


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", OTHERS)
def test_from_a_starter_file_to_exports_that_run(algorithm, cli):
    cli("init", "--algorithm", algorithm, "--env", env_for(algorithm), "--timesteps", 110, "--to", "mine.yaml")
    overrides = {"search.runs": 2, "test.seeds": 1, "evaluation.episodes": 2, "module_paths": [str(TESTS)]}
    results = run("mine.yaml", overrides=overrides | {"baseline": None})
    assert set(results.runs.state) == {"complete"}
    names = {}
    exec(cli("export", "out", "--format", "script").out, names)
    assert type(names["model"]).__name__ == BUILT_IN[algorithm].code.split(":")[1]
    assert names["model"].num_timesteps >= 110


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "params"),
    [
        ("td3", "problems:Shop-v0", {"noise_std": 0.3, "env_kwargs": {"window": 3}, "callback": "problems:Counting"}),
        ("ppo_lstm", "problems:Shop-v0", {"n_steps": 16, "env_wrapper": [{"problems:Tip": {"size": 1}}]}),
    ],
)
def test_the_zoo_trains_and_shows_the_exports(algorithm, env, params, cli):
    run(agent_study(algorithm, env, 110, params, test={"seeds": 1}))
    Path("counts.txt").unlink(missing_ok=True)
    cli("export", "out", "--format", "zoo", "--to", "entry.yml")
    usage = Path("entry.yml").read_text().splitlines()[0].replace("THIS_FILE", "entry.yml")
    printed = warm_python(*shlex.split(usage)[2:], "--eval-freq", 50, "--eval-episodes", 1, env=WITH_OUR_MODULES).stdout
    assert "Eval num_timesteps" in printed
    assert Path("counts.txt").exists() == ("callback" in params)
    usage = cli("export", "out", "--format", "enjoy").out.splitlines()[-1]
    assert (
        "Episode Reward" in warm_python(*shlex.split(usage)[1:], "--no-render", "-n", 10, env=WITH_OUR_MODULES).stdout
    )


@pytest.mark.slow
def test_what_the_zoo_would_do_otherwise_is_stated_and_odd_names_reach_the_script(cli):
    env = {"id": "problems:Shop-v0", "kwargs": {"lambda": 1, "max-speed": np.inf}}
    run(agent_study("ppo", env, 1, {"normalize": {"gamma": 0.5}}, test={"seeds": 1}))
    assert "replaces normalize.gamma" in cli("export", "out", "--format", "zoo").err
    names = {}
    exec(cli("export", "out", "--format", "script").out, names)
    assert names["env"].get_attr("others") == [env["kwargs"]]


@pytest.mark.parametrize(
    ("params", "noise"),
    [
        ({}, "None"),
        ({"noise_type": "ornstein-uhlenbeck", "noise_std": 0.5}, "OrnsteinUhlenbeckActionNoise(mu=[0.], sigma=[0.5])"),
        ({"noise_type": "normal"}, "NormalActionNoise(mu=[0.], sigma=[0.1])"),
        ({"noise_type": None, "noise_std": 0.5}, "None"),
    ],
)
def test_action_noise_is_as_in_the_zoo(params, noise):
    assert (
        str(model_of(job_of(agent_study("td3", "habits:Boat", params=params | {"buffer_size": 9})))[0].action_noise)
        == noise
    )


def test_a_subclass_keeps_its_own_arguments_and_the_released_spelling_has_no_ranges():
    model = model_of(job_of(agent_study(OwnNoise, "habits:Boat", params={"noise_std": 3, "callback": "text"})))[0]
    assert model.given == (3, "text")
    assert model.action_noise is None
    bare = {"env": "Pendulum-v1", "timesteps": 1}
    assert [
        bool(StudyFile(bare | {"algorithm": name}).load().tuned_arms()) for name in ("stable_baselines3:SAC", "SAC")
    ] == [False, True]


@pytest.mark.slow
def test_her_trains_and_is_refused_where_it_could_not_sample():
    env = {"id": "problems:Reach", "max_episode_steps": 8}
    runs = run(agent_study("sac", env, 20, HER | {"learning_starts": 8, "buffer_size": 99}, test={"seeds": 1})).runs
    assert set(runs.state) == {"complete"}
    with pytest.raises(InputError, match=r"learning_starts: HER .* 8 or more"):
        check(agent_study("sac", env, 20, HER | {"learning_starts": 7}))


@pytest.mark.slow
def test_a_recurrent_agent_is_scored_with_its_state():
    job = job_of(agent_study("ppo_lstm", "habits:Boat", 64, {"n_steps": 32, "learning_rate": 0.01}))
    outcome, env = outcome_of(job), make_vec_env(lambda: build_env(job.env))
    model = RecurrentPPO.load(io.BytesIO(outcome.files["model.zip"]))
    env.seed(job.episode_seeds[0])
    assert evaluate_policy(model, env, 1)[0] == pytest.approx(outcome.run.returns[0], abs=1e-5)


@pytest.mark.slow
def test_a_callback_is_made_anew_for_each_run():
    content = agent_study("ppo", "habits:Boat", 64, {"callback": [{"problems.Counting": {"file": "n.txt"}}]})
    assert check(content).engines == {"main": "fast, inside SB3's own loop, since it has a callback"}
    run(content)
    assert Path("n.txt").read_text().split() == ["64", "64"]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ars", "ppo"])
def test_each_run_has_one_log_and_both_engines_use_sb3s_names(algorithm):
    params = {"tensorboard_log": "logs", "learning_rate": {"choices": [0.001]}}
    arms = {engine: {"engine": engine} for engine in ("fast", "sb3")}
    results = run(agent_study(algorithm, "habits:Boat", 400, params, compare=arms, search={"runs": 1}, baseline=None))
    names = {f"{run.arm}_trial{run.trial}_seed{run.seed}" for run in results.runs.itertuples()}
    assert {path.name for path in Path("logs").iterdir()} == names
    fast, sb3 = (
        EventAccumulator(f"logs/{min(name for name in names if name.startswith(arm))}").Reload() for arm in arms
    )
    assert {"rollout/ep_rew_mean", "train/learning_rate"} < set(fast.Tags()["scalars"]) <= set(sb3.Tags()["scalars"])
    assert {each.value for each in fast.Scalars("rollout/ep_len_mean")} == {20}
    assert fast.Scalars("rollout/ep_rew_mean")[-1].value == pytest.approx(
        sb3.Scalars("rollout/ep_rew_mean")[-1].value, rel=0.5, abs=3
    )


@EVERY_TRAINER
def test_a_log_changes_no_result(algorithm, engine):
    plain, logged = (
        outcome_of(job_of(agent_study(algorithm, "habits:Boat", 200, params, engine=engine))).run
        for params in ({}, {"tensorboard_log": "logs"})
    )
    assert plain.curve == logged.curve
    assert plain.returns == logged.returns
