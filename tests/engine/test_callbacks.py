"""Callbacks on both engines. They draw the same random numbers, so all that a callback sees must be alike."""

import functools
import io
from dataclasses import replace
from pathlib import Path

import calling
import numpy as np
import pytest
from helpers import agent_study, assert_alike, job_of, outcome_of, run
from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.save_util import load_from_zip_file

from tuner.errors import BadKey
from tuner.training.run import warm_up

SB3 = "stable_baselines3.common.callbacks"
WALK = "probes:Walk"
BITS = {"id": "probes:Panel", "kwargs": {"acts": "bits", "sees": "lamps"}}
MASKED = {"id": "probes:MaskedPanel", "kwargs": {"acts": "bits"}}
DICT = {"policy": "MultiInputPolicy"}
CASES = {
    "reads": ("ppo", WALK, "calling:Reads", {"normalize": True, "frame_stack": 2, "clip_range_vf": 0.1}),
    "reads choices": ("ppo", "probes:Panel", "calling:Reads", DICT | {"ent_coef": 0.1}),
    "reads bits": ("ppo", BITS, "calling:Reads", {"target_kl": 1e-4, "learning_rate": 3e-3}),
    "reads gSDE": ("ppo", WALK, "calling:Reads", {"use_sde": True, "sde_sample_freq": 4, "normalize": True}),
    "reads gSDE alone": ("a2c", WALK, "calling:Reads", {"use_sde": True, "n_envs": 1, "normalize": True}),
    "reads A2C": ("a2c", "CartPole-v1", "calling:Reads", {}),
    "reads masks": ("maskable_ppo", "probes:MaskedPanel", "calling:Reads", DICT),
    "reads masked bits": ("maskable_ppo", MASKED, "calling:Reads", DICT),
    "peeks": ("ppo", "CartPole-v1", "calling:Peeks", {"batch_size": 12, "learning_rate": 0.01}),
    "peeks at gSDE": ("ppo", WALK, "calling:Peeks", {"use_sde": True, "target_kl": 1e-4, "normalize": True}),
    "peeks at masks": ("maskable_ppo", "probes:MaskedPanel", "calling:Peeks", DICT),
    "teaches": ("ppo", WALK, "calling:Teaches", {"normalize": True}),
    "saves and predicts": ("ppo", "Pendulum-v1", "calling:Saves", {}),
    "anneals": ("ppo", "Pendulum-v1", "calling:Anneals", {}),
    "decays": ("ppo", "Pendulum-v1", "calling:Decays", {}),
    "shapes": ("ppo", "Pendulum-v1", "calling:Shapes", {}),
    "rewinds": ("ppo", "Pendulum-v1", "calling:Rewinds", {}),
    "rewinds A2C": ("a2c", "Pendulum-v1", "calling:Rewinds", {"n_steps": 8}),
    "evaluates": ("ppo", "habits:Boat", {"calling:evaluating": {"env": {"import": "habits:Boat"}}}, {}),
    "evaluates with masks": (
        "maskable_ppo",
        "habits:Shelf",
        {"calling:evaluating": {"env": {"import": "habits:Shelf"}, "masks": True}},
        {},
    ),
    "stops at a reward": ("ppo", WALK, {"calling:stopping_at_a_reward": {"env": {"import": WALK}}}, {}),
    "stops at an episode": ("ppo", WALK, {f"{SB3}:StopTrainingOnMaxEpisodes": {"max_episodes": 3}}, {}),
    "every so many steps": ("ppo", "Pendulum-v1", "calling:now_and_then", {}),
    "progress": ("ppo", "Pendulum-v1", "calling:Progress", {}),
}
STOPS = {"stops at a reward": 42, "stops at an episode": 60}


def study_with(callback, algorithm="ppo", env="Pendulum-v1", params=None, **keys):
    small = {"n_envs": 2, "n_steps": 16, "policy_kwargs": {"net_arch": [8, 8]}, "callback": [callback]}
    if algorithm != "a2c":
        small |= {"batch_size": 16, "n_epochs": 2}
    if env in ("Pendulum-v1", "CartPole-v1"):  # with a wrapper, so that both engines score on the real one
        env = {"id": env, "max_episode_steps": 11, "wrappers": ["gymnasium.Wrapper"]}
    return agent_study(algorithm, env, 128, small | (params or {}), **keys)


def on_both_engines(job):
    """The fast run, once what the callback saw, the weights and the scores have been found to be those of SB3."""
    warm_up(job)
    runs = []
    found = []
    for engine in ("auto", "sb3"):
        calling.SEEN.clear()
        outcome = outcome_of(replace(job, engine=engine))
        _, parameters, _ = load_from_zip_file(io.BytesIO(outcome.files["model.zip"]), load_data=False)
        run = outcome.run
        runs.append(run)
        found.append(calling.plain([calling.SEEN, parameters, run.steps, run.curve, run.returns, run.evaluations]))
    assert_alike(found[0], found[1], rel=2e-4)
    assert_alike(found[1], found[0], rel=2e-4)  # so neither has more keys
    return runs[0]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:rich is experimental")
@pytest.mark.slow
def test_a_callback_sees_and_does_what_it_does_in_sb3(case):
    algorithm, env, callback, params = CASES[case]
    fast = on_both_engines(job_of(study_with(callback, algorithm, env, params)))
    assert fast.engine == "fast"
    assert fast.steps == STOPS.get(case, 128)


def test_the_kernels_do_the_work(monkeypatch):
    monkeypatch.delattr(PPO, "train")
    monkeypatch.delattr("stable_baselines3.common.policies.ActorCriticPolicy.forward")
    assert outcome_of(job_of(study_with("calling:Reads"))).run.steps == 128


def test_checkpoints_are_those_of_sb3():
    for engine in ("fast", "sb3"):
        callback = {f"{SB3}:CheckpointCallback": {"save_freq": 25, "save_path": engine, "save_vecnormalize": True}}
        outcome_of(job_of(study_with(callback, params={"normalize": True}, engine=engine)))
    names = sorted(path.name for path in Path("sb3").iterdir())
    assert sorted(path.name for path in Path("fast").iterdir()) == names
    assert len(names) == 4
    for name in names[:2]:
        fast, sb3 = (PPO.load(Path(engine, name)).policy.parameters_to_vector() for engine in ("fast", "sb3"))
        np.testing.assert_allclose(fast, sb3, atol=1e-5)


@pytest.mark.parametrize(
    ("how", "moved"),
    [
        ("hook", "step 74, the policy has hooks"),
        ("layer", "step 74, the policy holds a Softsign"),
        ("distribution", "step 74, DiagGaussianDistribution.sample is replaced"),
        ("gradient_hook", "step 96, some weights have hooks"),
        ("freeze", "step 96, some weights are frozen"),
        ("optimizer", "step 96, the optimiser is SGD"),
        ("method", "step 96, PPO.train is replaced"),
    ],
)
def test_what_the_kernels_cannot_follow_moves_the_run_to_sb3(how, moved):
    run = on_both_engines(job_of(study_with({"calling:Meddles": {"how": how}})))
    assert run.engine == "sb3"
    assert run.moved.endswith(moved)


def test_an_activation_whose_setting_changes_moves_the_run():
    params = {"policy_kwargs": {"net_arch": [8], "activation_fn": "LeakyReLU"}}
    run = on_both_engines(job_of(study_with({"calling:Meddles": {"how": "slope"}}, params=params)))
    assert run.moved.endswith("step 74, the policy's layers are not those that SB3 builds")


def test_an_action_outside_the_space_never_reaches_the_kernels():
    job = job_of(study_with({"calling:Meddles": {"how": "action"}}, env="CartPole-v1", engine="fast"))
    with pytest.raises(BadKey, match="step 96, the rollout buffer holds an action outside the space"):
        outcome_of(job)


def test_what_a_callback_does_after_training_counts_in_the_score():
    run = on_both_engines(job_of(study_with({"calling:Meddles": {"how": "hook", "at_the_end": True}})))
    assert run.moved.endswith("step 128, the policy has hooks")


@pytest.mark.parametrize("algorithm", ["ppo", "ars"])
def test_a_patched_class_of_sb3_is_not_passed_over(algorithm, monkeypatch):
    cls, name = (PPO, "train") if algorithm == "ppo" else (ARSPolicy, "forward")
    stock = getattr(cls, name)
    calls = []

    @functools.wraps(stock)
    def counted(*arguments):
        calls.append(name)
        return stock(*arguments)

    monkeypatch.setattr(cls, name, counted)
    content = agent_study(algorithm, WALK, 32)
    assert outcome_of(job_of(content)).run.engine == "sb3"
    assert calls
    with pytest.raises(BadKey, match=f"{cls.__name__}.{name} is patched"):
        outcome_of(job_of(content | {"engine": "fast"}))


@pytest.mark.slow
def test_a_study_says_that_its_runs_moved_and_engine_fast_refuses():
    content = study_with({"calling:Meddles": {"how": "freeze"}})
    results = run(content)
    assert results.runs.engine.tolist() == ["sb3", "sb3"]
    assert any(
        "2 of 2 runs moved to SB3's engine" in text and "frozen" in text for text in results.summary()["warnings"]
    )
    with pytest.raises(BadKey, match="at step 96, some weights are frozen"):
        outcome_of(job_of(content | {"engine": "fast"}))


def test_a_run_that_diverges_does_so_on_both_engines():
    job = job_of(study_with("calling:Noting", params={"learning_rate": 1e30}))
    assert [outcome_of(replace(job, engine=engine)).run.state for engine in ("fast", "sb3")] == ["diverged"] * 2
