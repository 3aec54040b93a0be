import json
import os
import re
import shlex
from pathlib import Path

import pytest
import yaml
from helpers import TESTS, agent_study, function_study, python, run, warm_python
from sb3_contrib import ARS
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import ReplayBuffer

pytestmark = pytest.mark.slow

ENV = {
    "id": "probes:Walk-v0",
    "kwargs": {"bonus": 100},
    "wrappers": [{"probes.Scaled": {"factor": 2}}],
    "max_episode_steps": 5,
}
PARAMS = {
    "learning_rate": {"low": 1e-5, "high": 1e-4, "schedule": "linear"},
    "normalize": {"norm_reward": False},
    "policy_kwargs": {"net_arch": [3], "activation_fn": "ReLU"},
    "seeding": "common",
}
WITH_PROBES = {"env": os.environ | {"PYTHONPATH": str(TESTS)}}


def study(algorithm="ars", **params):
    return run(
        agent_study(algorithm, ENV, 64, PARAMS | params, search={"runs": 6, "finalists": 0, "sampler": "random"})
    )


def test_retraining_takes_the_winner_or_a_trial_and_overwrites_nothing(cli):
    results = study()
    cli("retrain", "out", "--to", "elsewhere")
    cli("retrain", "out", "--trial", 0, "--timesteps", "2e2", "--seed", 5)
    winner, first = (json.loads(Path(f"out/retrained/main/{k}/run.json").read_text()) for k in (0, 1))
    assert winner["params"] == results.summary()["arms"]["main"]["params"]
    assert Path("elsewhere/model.zip").exists()
    assert winner["seed"] not in set(results.runs.seed)
    assert first["params"] == results.trials.params[0]
    assert first["seed"] == 5
    assert first["steps"] == 200
    assert min(first["returns"]) > 980
    assert "no trial 99; choose from 0 to 5" in cli("retrain", "out", "--trial", 99, status=2).err
    assert "exists" in cli("retrain", "out", "--to", "out", status=2).err


def test_a_stored_run_replays_in_a_new_process(cli):
    runs = run("smoke").runs
    for _, stored in runs.groupby("phase").head(1).iterrows():
        printed = cli("retrain", "out", "--replay", stored.seed, "--arm", stored.arm, "--trial", stored.trial).out
        assert "all 5 returns are the same" in printed


def test_models_load_where_tuner_cannot_be_imported():
    folders = [
        run(agent_study(name, params={"normalize": True, "learning_rate": "lin_1e-3"}), name).runs.model[0]
        for name in ("ars", "ppo")
    ]
    code = f"""
import sys, warnings; sys.modules["tuner"] = None
from sb3_contrib import ARS
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
warnings.filterwarnings("error", "Could not deserialize")
for cls, folder in zip((ARS, PPO), {folders}):
    env = VecNormalize.load(folder + "/vecnormalize.pkl", make_vec_env("CartPole-v1"))
    print(cls.load(folder + "/model.zip").predict(env.reset())[0].shape)
"""
    assert warm_python("-c", code).stdout.split() == ["(1,)", "(1,)"]


@pytest.mark.parametrize(
    ("algorithm", "cls", "params"), [("ars", ARS, {}), ("ppo", PPO, {"frame_stack": 2, "n_envs": 2})]
)
def test_each_export_really_runs(algorithm, cls, params, cli):
    winner = study(algorithm, **params).summary()["arms"]["main"]["params"]

    def check(model):
        assert model.lr_schedule(0.5) == pytest.approx(float(winner["learning_rate"][4:]) / 2)
        assert model.policy.net_arch == [3]
        assert model.policy.activation_fn.__name__ == "ReLU"
        assert model.observation_space.shape == (2 * params.get("frame_stack", 1),)
        assert {episode["l"] for episode in model.ep_info_buffer} == {5}
        assert min(episode["r"] for episode in model.ep_info_buffer) > 490

    cli("export", "out", "--format", "script", "--to", "train.py")
    warm_python("train.py", **WITH_PROBES)
    check(cls.load("model.zip"))
    assert Path("vecnormalize.pkl").exists()

    assert "common seeding, which the Zoo lacks" in cli("export", "out", "--format", "zoo", "--to", "zoo.yml").err
    usage = Path("zoo.yml").read_text().splitlines()[0].replace("THIS_FILE", "zoo.yml")
    warm_python(*usage.split()[2:], "--eval-freq", -1, **WITH_PROBES)
    check(cls.load(f"logs/{algorithm}/Walk-v0_1/Walk-v0.zip"))

    usage = cli("export", "out", "--format", "enjoy").out.splitlines()[-1]
    watched = warm_python(*shlex.split(usage)[1:], "--no-render", "-n", 20, **WITH_PROBES).stdout
    assert "Loading running average" in watched
    assert float(re.search(r"Mean reward: (\S+)", watched)[1]) > 980


def test_what_the_zoo_cannot_take_is_refused_and_the_script_takes_it(cli):
    run(agent_study("probes:MarkedPPO", "probes:Walk", 16, {"n_steps": 16, "mark": 3}))
    assert "try --format script" in cli("export", "out", "--format", "zoo", status=2).err
    Path("train.py").write_text(cli("export", "out", "--format", "script").out + "print(probes.MarkedPPO.marks)")
    assert python("train.py", **WITH_PROBES).stdout.strip() == "[3]"


@pytest.mark.parametrize("seeding", ["paired", "native"])
def test_the_script_keeps_a_subclass_of_seeded_ars_and_its_seeding(seeding, cli):
    run(agent_study("probes:SeededChild", "probes:Walk", 20, {"n_delta": 1, "seeding": seeding}))
    names = {}
    exec(cli("export", "out", "--format", "script").out, names)
    assert type(names["model"]).__name__ == "SeededChild"
    assert names["model"].seeding == seeding


def test_the_zoo_can_evaluate_a_replay_buffer_class(cli):
    params = {"replay_buffer_class": "stable_baselines3.common.buffers:ReplayBuffer", "buffer_size": 100}
    run(agent_study("stable_baselines3:SAC", "probes:Walk-v0", 10, params))
    entry = yaml.safe_load(cli("export", "out", "--format", "zoo").out)["Walk-v0"]
    assert eval(entry["replay_buffer_class"]) is ReplayBuffer


def test_show_prints_the_result_by_name_or_folder(cli):
    conclusion = run(function_study(name="smoke"), None).summary()["conclusion"]
    assert conclusion in cli("show", "smoke").out
    assert json.loads(cli("show", "results/smoke", "--json").out)["conclusion"] == conclusion
    assert "no study in nowhere" in cli("show", "nowhere", status=2).err


@pytest.mark.slow
def test_the_script_runs_for_a_reset_that_takes_no_options(cli):
    run(agent_study("ppo", {"id": "habits:NoOptions", "max_episode_steps": 5}, 32, test={"seeds": 1}))
    names = {}
    exec(cli("export", "out", "--format", "script").out, names)
    assert names["model"].num_timesteps == 32
