"""Other interfaces, folders, notebooks, and environments that change."""

import json
import os
import sys
from pathlib import Path

import gymnasium as gym
import habits
import pytest
from gymnasium.envs.classic_control import AcrobotEnv
from helpers import TESTS, agent_study, check, fingerprint, job_of, outcome_of, python, run, warm_python, write
from stable_baselines3 import PPO

import tuner
from tuner import InputError


@pytest.mark.parametrize("name", ["Oldest", "WithSeed", "Newest", "Oldest-v0"])
@pytest.mark.slow
def test_the_old_gym_api_runs_and_repeats(name):
    content = agent_study(env=f"old_habits:{name}", params={"zero_policy": False})
    results = run(content)
    assert fingerprint(results) == fingerprint(run(content, "again"))
    assert results.episodes.reward.nunique() == 6
    assert set(results.episodes.length) == {4 if "v0" in name else 6}
    assert "shimmy" in str(results.summary()["environment"])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["old_habits:Oldest-v0", "one_at_a_time:SharedClock"])
def test_an_exported_script_runs_and_says_what_it_cannot_do(env, cli):
    run(agent_study("ppo", env, 64, {"n_envs": 2}))
    printed = cli("export", "out", "--format", "script", "--to", "train.py")
    assert ("this cannot" in printed.err) == ("this cannot" in Path("train.py").read_text()) == ("old" in env)
    warm_python("train.py", env=os.environ | {"PYTHONPATH": str(TESTS)})
    assert {each["l"] for each in PPO.load("model.zip").ep_info_buffer} == {4 if "old" in env else 12}


def test_without_shimmy_the_error_has_the_command(monkeypatch):
    monkeypatch.setattr("tuner.envs.old_gym.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs shimmy.*pip install '\.\[gym\]'"):
        run(agent_study(env="old_habits:Oldest"))


@pytest.mark.parametrize("multi", [False, True])
@pytest.mark.slow
def test_actions_that_do_not_start_at_zero_need_the_wrapper_and_are_then_legal(multi):
    env = {"id": "habits:Dial", "kwargs": {"multi": multi}}
    with pytest.raises(InputError, match=r"starts at \[?-1.*tuner:StartAtZero"):
        run(agent_study("ppo", env))
    results = run(agent_study("ppo", env | {"wrappers": ["tuner:StartAtZero"]}, 300, {"learning_rate": 0.02}))
    assert set(results.episodes.reward) == {12}


@pytest.mark.slow
def test_masks_are_followed_or_the_algorithm_is_refused():
    params = {"n_steps": 16, "batch_size": 16}
    assert set(run(agent_study("sb3_contrib:MaskablePPO", "habits:Shelf", 16, params)).episodes.reward) == {3}
    with pytest.raises(InputError, match=r"ignores the environment's action masks.*item is gone.*maskable_ppo"):
        run(agent_study("ppo", "habits:Shelf"), "other")


@pytest.mark.parametrize("env", ["WholeActions", "LooseObservations"])
@pytest.mark.slow
def test_both_engines_send_and_see_the_same(env):
    arms = {"fast": {"engine": "fast"}, "sb3": {"engine": "sb3"}}
    runs = run(agent_study(env=f"habits:{env}", params={"zero_policy": False}, compare=arms)).runs
    fast, sb3 = (runs[runs.arm == arm].mean_reward.tolist() for arm in arms)
    assert fast == pytest.approx(sb3, rel=1e-3)
    assert not any(score.is_integer() for score in fast)


def test_the_part_of_a_space_that_sb3_cannot_take_is_named():
    with pytest.raises(InputError, match="cannot take the observation 'mission', which is a Text"):
        run(agent_study("ppo", "habits:WithText"))


@pytest.mark.parametrize(
    "name", ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
)
@pytest.mark.slow
def test_stock_classic_control_matches_its_compiled_form(name):
    assert check(agent_study(env=name)).engines["main"] == "fast, on compiled dynamics"


@pytest.mark.parametrize("change", ["torques", "step", "a mass of the class", "a method of the class"])
@pytest.mark.slow
def test_changed_classic_control_trains_on_the_real_thing(change, monkeypatch):
    if "mass" in change:
        monkeypatch.setattr(AcrobotEnv, "LINK_MASS_2", 1.1)
    if "method" in change:
        monkeypatch.setattr(AcrobotEnv, "_terminal", lambda self: self.state[0] > 3.1)
    content = agent_study(env={"id": "habits:acrobot", "kwargs": {"change": change}}, params={"zero_policy": False})
    report = check(content)
    assert "stepping the real environment" in report.engines["main"]
    monkeypatch.delattr("tuner.engine.kinds.ClassicLanes")
    assert outcome_of(job_of(content, "search", **vars(report.handling))).run.state == "complete"


@pytest.mark.slow
def test_an_environment_that_changes_folder_leaves_everything_in_the_studys(tmp_path):
    Path("meshes").mkdir()
    Path("meshes/pay.txt").write_text("2")
    results = run(agent_study(env="habits:GoesElsewhere"))
    assert Path.cwd() == tmp_path
    assert set(results.episodes.reward) == {24}
    assert {"models", "report.html"} <= {path.name for path in Path("out").iterdir()}
    assert [path.name for path in Path("meshes").iterdir()] == ["pay.txt"]


@pytest.mark.slow
def test_a_module_that_changes_folder_when_it_is_imported(tmp_path):
    Path("data").mkdir()
    Path("data/pay.txt").write_text("3")
    Path("moves.py").write_text(
        "import os, habits\nos.chdir('data')\nclass Env(habits.GoesElsewhere):\n    __init__ = habits.Clock.__init__"
    )
    assert set(run(agent_study(env="moves:Env")).episodes.reward) == {36}
    assert Path.cwd() == tmp_path


def set_price(price):
    Path("data").mkdir(exist_ok=True)
    Path("data/price.txt").write_text(str(price))


@pytest.mark.slow
def test_relative_paths_hold_from_another_folder_or_the_error_says_where_to_start(cli, tmp_path, monkeypatch):
    set_price(2)
    file = tmp_path / write(agent_study(env="habits:ReadsPrices"))
    run(file)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "It scores 24.0" in cli("retrain", "../out").out
    with pytest.raises(InputError, match=f"opens data/price.txt, which is not in .*elsewhere. Start from {tmp_path}$"):
        run(file)
    (tmp_path / "data/price.txt").unlink()
    assert "It was tried from" in cli("retrain", "../out", status=1).err


@pytest.mark.slow
def test_changed_data_is_noticed_before_anything_trains():
    set_price(-4)
    before = fingerprint(run(agent_study(env="habits:ReadsPrices")))
    set_price(-4.01)
    with pytest.raises(InputError, match=r"has changed since the study began.*episode 1 differs at step 1"):
        run(agent_study(env="habits:ReadsPrices", test={"seeds": 3}))
    assert fingerprint(tuner.load_results("out")) == before
    set_price(-4.0000001)  # as another processor might round
    assert len(run(agent_study(env="habits:ReadsPrices", test={"seeds": 3})).runs) == 3


@pytest.mark.slow
def test_a_class_that_is_defined_anew_is_noticed(monkeypatch, caplog):
    def define(pay):
        names = {"__name__": "__main__", "habits": habits}
        exec(f"class Cell(habits.Clock):\n    def pay(self, action): return {pay}", names)
        monkeypatch.setattr(sys.modules["__main__"], "Cell", names["Cell"], raising=False)
        return agent_study(env=names["Cell"])

    run(define(1))
    with pytest.raises(InputError, match="has changed since the study began"):
        run(define(2))
    with pytest.raises(InputError, match="has changed since the study began"):
        run(define(2), overrides={"test.seeds": 3})


SCRIPT = """
import json, threading
import gymnasium as gym, numpy as np, habits, tuner, warm

warm.fork_workers()
SHARED, PAY = [0], 3

class Mine(habits.Clock):
    def __init__(self):
        self.clock = SHARED
    def pay(self, action):
        return PAY

def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

def train(params, seed, episode_seeds):
    return [PAY] * len(episode_seeds)

gym.register("Mine-v0", entry_point=Mine)
study = {"algorithm": "ppo", "timesteps": 16, "params": {"n_steps": 8, "n_envs": 2}, "test": {"seeds": 2}}
studies = {
    "class": study | {"env": {"id": Mine, "wrappers": [doubled]}},
    "id": study | {"env": "Mine-v0"},
    "function": {"algorithm": train, "test": {"seeds": 2}},
}
print(json.dumps([tuner.run_study(each, out, 1).runs.mean_reward.tolist() for out, each in studies.items()]))
PAY = threading.Lock()
try:
    tuner.run_study(studies["function"], "locked", 1)
except tuner.InputError as error:
    print(error)
"""


@pytest.mark.slow
def test_what_a_script_defines_reaches_workers_and_retraining(cli):
    Path("script.py").write_text(SCRIPT)
    scores, refusal = python("script.py", env=os.environ | {"PYTHONPATH": str(TESTS)}).stdout.splitlines()
    assert json.loads(scores) == [[72, 72], [36, 36], [3, 3]]
    assert "cannot send train to a worker" in refusal
    assert "It scores 72.0" in cli("retrain", "class").out
    assert "move that to a module" in cli("export", "class", "--format", "script", status=2).err
    assert "Mine-v0" not in gym.registry


@pytest.mark.slow
def test_importing_rl_zoo_changes_no_result_though_it_replaces_the_time_limit():
    study = write(agent_study("ppo", "Pendulum-v1", 256))
    code = f"import tuner; print(tuner.run_study({study!r}, OUT, workers=0).episodes.reward.tolist())"
    plain, patched = (
        warm_python("-c", start + code).stdout for start in ("OUT = 'a'; ", "import rl_zoo3; OUT = 'b'; ")
    )
    assert plain == patched
