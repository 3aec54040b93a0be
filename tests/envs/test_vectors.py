"""A function that returns one of SB3's VecEnvs."""

import os
from pathlib import Path

import aided
import pytest
from helpers import TESTS, agent_study, fingerprint, run, warm_python
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tuner

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")]


def vector(algorithm="ppo", params=None, **kwargs):
    env = {"id": "aided:vector", "kwargs": kwargs}
    return agent_study(algorithm, env, 64, params, evaluation={"episodes": 4}, test={"seeds": 1})


@pytest.mark.parametrize(
    ("params", "kwargs"),
    [({}, {}), ({}, {"processes": True}), ({}, {"normalized": True}), ({"normalize": True, "frame_stack": 2}, {})],
    ids=str,
)
def test_the_scores_are_those_of_evaluate_policy(params, kwargs):
    results = run(vector(params=params, **kwargs))
    folder, env = Path(results.runs.model[0]), aided.vector()
    if params or kwargs.get("normalized"):
        env = VecNormalize.load(folder / "vecnormalize.pkl", env)
        env.norm_reward = False
    env = VecFrameStack(env, 2) if params else env
    agent = results.load_agent()
    for policy, slots in ((PPO.load(folder / "model.zip"), env), (agent, agent.make_env())):
        slots.seed(int(results.episodes.episode_seed[0]))
        returns, _ = evaluate_policy(policy, slots, 4, return_episode_rewards=True)
        assert sorted(results.episodes.reward) == pytest.approx(sorted(returns), rel=1e-5)
        slots.close()


def test_training_is_that_of_plain_sb3_also_on_workers():
    results = run(vector())
    exact = run(vector() | {"engine": "sb3"}, "exact")
    seed = int(results.runs.seed[0])
    stock = PPO("MlpPolicy", aided.vector(), n_steps=32, batch_size=16, n_epochs=2, seed=seed).learn(64)
    expected = stock.policy.parameters_to_vector().tolist()
    fast, sb3 = (PPO.load(Path(each.runs.model[0], "model.zip")).policy for each in (results, exact))
    assert sb3.parameters_to_vector().tolist() == expected
    assert results.runs.engine[0] == "fast"
    assert fast.parameters_to_vector().tolist() == pytest.approx(expected, abs=1e-5)
    assert fingerprint(run(vector(), "again", workers=1)) == fingerprint(results)


@pytest.mark.parametrize("algorithm", ["ppo", "ars", "dqn"])
def test_short_episodes_are_not_favoured_in_a_simulator_that_has_only_the_essentials(algorithm):
    content = agent_study(algorithm, "aided:Batched", 64, evaluation={"episodes": 6}, test={"seeds": 1})
    assert run(content).episodes.reward.tolist() == [1, 1, 1, 9, 9, 9]
    content["evaluation"] |= {"metric": "cost", "reduce": "sum"}
    assert run(content, "cost").episodes.reward.tolist() == [2, 2, 2, 18, 18, 18]


@pytest.mark.parametrize(
    ("slot", "processes"),
    [("normalised and clipped", False), ("normalised", True), ("lives outside a Monitor", True)],
)
def test_the_slots_training_aids_are_not_scored(slot, processes):
    rewards = run(vector(slot=slot, processes=processes)).episodes.reward
    assert rewards.tolist() == pytest.approx([aided.STACKS[slot][1]] * 4)


def test_the_slots_statistics_are_frozen_and_masks_are_followed():
    results = run(vector(slot="oven"))
    assert results.load_agent().make_env().get_attr("obs_rms")[0].mean == pytest.approx(450, abs=15)
    masked = run(vector("maskable_ppo", {"n_steps": 16, "batch_size": 16}, slot="Shelf"), "masked")
    assert set(masked.episodes.reward) == {3}


def test_it_says_what_cannot_be_seeded():
    assert "runs cannot be repeated" not in str(run(vector(slot="NumpyBoat")).summary()["warnings"])
    assert "runs cannot be repeated" in str(run(vector(slot="Unseedable"), "b").summary()["warnings"])
    assert "reaches no randomness" in str(run(vector(slot="NumpyBoat", processes=True), "c").summary()["environment"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (vector(params={"seeding": "common"}), "seeding: a VecEnv resets its own slots"),
        (vector(params={"n_envs": 3}), "n_envs: .*VecEnv with 2 slots"),
        (vector(params={"normalize": True}, normalized=True), "normalize: .*has a VecNormalize already"),
        (vector(params={"env_wrapper": ["gymnasium.wrappers:NormalizeReward"]}), "wraps one environment"),
        (vector(slot="lives inside a Monitor"), "end an episode with each life"),
        (vector(slot="normalised and clipped", processes=True), "clip their rewards"),
        (vector(slot="clipped inside a Monitor", processes=True), "clip their rewards"),
    ],
)
def test_what_would_give_a_wrong_score_is_refused(content, message):
    with pytest.raises(tuner.InputError, match=message):
        run(content)


def test_the_default_ranges_and_the_exported_script_suit_it(cli):
    content = {key: value for key, value in vector(normalized=True).items() if key != "params"}
    results = run(content | {"search": {"runs": 2}, "baseline": None})
    assert results.summary()["arms"]["main"]["params"]["n_envs"] == 2
    cli("export", "out", "--format", "script", "--to", "train.py")
    warm_python("train.py", env=os.environ | {"PYTHONPATH": str(TESTS)})
    assert Path("vecnormalize.pkl").exists()


def test_statistics_reach_slots_that_lack_the_wrapper_and_a_loaded_agent_takes_raw_observations():
    wrapped = run(vector(slot="oven")).episodes.reward.tolist()
    bare = {"episodes": 4, "env": {"kwargs": {"slot": "Oven"}}}
    assert run(vector(slot="oven") | {"evaluation": bare}, "bare").episodes.reward.tolist() == pytest.approx(wrapped)

    results = run(vector() | {"env": {"id": "aided:ovens", "kwargs": {"normalized": True}}}, "own")
    raw = aided.ovens(normalized=False)
    raw.seed(int(results.episodes.episode_seed[0]))
    assert evaluate_policy(results.load_agent(), raw, 4)[0] == pytest.approx(results.episodes.reward.mean(), rel=1e-5)


def test_a_bonus_that_only_a_trained_agent_reaches_stops_the_study():
    params = {"policy": "LinearPolicy", "policy_kwargs": None, "n_delta": 8, "learning_rate": 0.2, "delta_std": 0.2}
    arms = {"rich": {"params": {"env_kwargs": {"bonus": 100}}}, "poor": {}}
    with pytest.raises(tuner.StudyError, match="bonus changes the score"):
        run(agent_study("ars", "aided:harbours", 10_000, params, compare=arms, test={"seeds": 4}))
