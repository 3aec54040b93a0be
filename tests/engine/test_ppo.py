"""Fast PPO, MaskablePPO and A2C against SB3 and torch's autograd."""

import io
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import probes
import pytest
import torch
from helpers import agent_study, job_of, model_of, outcome_of, run
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tuner import evaluate
from tuner.engine.bridge import flat_weights
from tuner.engine.kernels import optimizer, ppo_rollout
from tuner.engine.kinds import open_lanes
from tuner.engine.ppo import Learner
from tuner.engine.ppo_log import record_update
from tuner.envs.building import build_env
from tuner.training.engines import why_not_fast
from tuner.training.quick_policy import QuickPolicy
from tuner.training.run import warm_up

PENDULUM, CARTPOLE = ({"id": "Pendulum-v1", "max_episode_steps": 13}, {"id": "CartPole-v1", "max_episode_steps": 17})
HOPPER = {"id": "Hopper-v5", "max_episode_steps": 20}
KEYED = {"id": "probes:Keyed", "max_episode_steps": 7}


def optimized_by(name, **kwargs):
    return {"policy_kwargs": {"optimizer_class": name, "optimizer_kwargs": kwargs}}


OPTIONS = {
    "discrete": (CARTPOLE, {"ent_coef": 0.05}),
    "three actions": ({"id": "Acrobot-v1", "max_episode_steps": 20}, {"ent_coef": 0.05, "normalize": True}),
    "continuous": (PENDULUM, {"ent_coef": 0.05, "policy_kwargs": {"log_std_init": -0.5}}),
    "several dimensions": (HOPPER, {"normalize": {"clip_obs": 1.5, "clip_reward": 0.8, "gamma": 0.5}}),
    "gSDE": (HOPPER, {"use_sde": True, "sde_sample_freq": 5, "ent_coef": 0.05}),
    "linear gSDE": (PENDULUM, {"use_sde": True, "policy_kwargs": {"net_arch": []}}),
    "value clipping": (PENDULUM, {"clip_range_vf": 0.02, "clip_range": 0.01}),
    "raw advantages": (CARTPOLE, {"normalize_advantage": False, "max_grad_norm": 100, "vf_coef": 0.1}),
    "target_kl": (PENDULUM, {"target_kl": 0.001, "learning_rate": 0.01}),
    "schedules": (CARTPOLE, {"learning_rate": "lin_0.003", "clip_range": "lin_0.02", "clip_range_vf": "lin_0.1"}),
    "ReLU, apart": (PENDULUM, {"policy_kwargs": {"net_arch": {"pi": [7], "vf": [9, 5, 6]}, "activation_fn": "ReLU"}}),
    "wide": (PENDULUM, {"policy_kwargs": {"net_arch": [100, 70]}, "batch_size": 96}),
    "narrow": (PENDULUM, {"policy_kwargs": {"net_arch": [35, 2, 20]}, "batch_size": 64}),
    "Dict and MultiDiscrete": (
        "probes:Panel",
        {"ent_coef": 0.05, "normalize": {"norm_obs_keys": ["dial"], "clip_obs": 1}},
    ),
    "MultiBinary": ({"id": "probes:Panel", "kwargs": {"acts": "bits", "sees": "lamps"}}, {"ent_coef": 0.05}),
    "a Discrete observation": ({"id": "probes:Panel", "kwargs": {"sees": "mode"}}, {"normalize": True}),
    "a MultiDiscrete observation": ({"id": "probes:Panel", "kwargs": {"sees": "gears"}}, {}),
    "a last batch of one": (CARTPOLE, {"batch_size": 19, "normalize": {"norm_obs": False}}),
    **{
        name: (PENDULUM, {"policy_kwargs": {"activation_fn": name, "net_arch": [20, 70, 9]}})
        for name in ("LeakyReLU", "ELU", "SiLU", "GELU")
    },
    "frames": (CARTPOLE, {"frame_stack": 3, "normalize": True}),
    "frames of a matrix": ({"id": "probes:Panel", "kwargs": {"sees": "dial"}}, {"frame_stack": 2}),
    "frames of a Dict": (KEYED, {"frame_stack": 4, "normalize": {"norm_obs_keys": ["vector"]}}),
    "weight decay": (PENDULUM, optimized_by("torch.optim:Adam", weight_decay=0.1, betas=[0.8, 0.9])),
    "AdamW": (PENDULUM, optimized_by("torch.optim:AdamW", weight_decay=2.0, eps=1e-5)),
    "masks": ({"id": "probes:MaskedPanel", "kwargs": {"acts": "mode"}}, {"ent_coef": 0.05}),
    "masks of several choices": ("probes:MaskedPanel", {"ent_coef": 0.05, "normalize": True}),
    "A2C": (CARTPOLE, {"ent_coef": 0.05}),
    "A2C with gSDE": (PENDULUM, {"use_sde": True, "normalize_advantage": True, "gae_lambda": 0.9, "normalize": True}),
    "A2C with Adam": (PENDULUM, {"use_rms_prop": False, "learning_rate": "lin_0.003"}),
    "A2C as in TensorFlow": (CARTPOLE, optimized_by("RMSpropTFLike", eps=0.5, weight_decay=0.01, alpha=0.5)),
}


def gradient_of(learner):
    """It is left in the optimiser's table, as it was before clipping."""
    learner.model.batch_size = 96
    learner.model.n_epochs = 1
    learner.update(1.0)
    return learner.optimizer.table[optimizer.GRADIENT, : len(learner.policy.weights)]


def both_after_a_rollout(option):
    """The fast learner after one rollout, and a stock model after a rollout with the same actions."""
    env, params = OPTIONS[option]
    algorithm = {"A2C": "a2c", "masks": "maskable_ppo"}.get(option.split()[0], "ppo")
    shared = {"n_envs": 3, "n_steps": 32, "learning_rate": 1e-3}
    if algorithm != "a2c":
        shared |= {"n_epochs": 3, "batch_size": 16}
    if env == KEYED or ("Panel" in str(env) and "sees" not in str(env)):
        shared["policy"] = "MultiInputPolicy"
    job = job_of(agent_study(algorithm, env, 1000, shared | params))
    model, instances = model_of(job)
    assert why_not_fast(job, model) is None
    learner = Learner(model, job, open_lanes(instances))
    learner.collect()

    stock = model_of(job)[0]
    actions = iter(torch.tensor(learner.rollout.actions).reshape(32, 3, *stock.action_space.shape))

    def forward(observations, **masks):
        chosen = next(actions) if stock.action_space.dtype != np.int64 else next(actions).long()
        return chosen, *stock.policy.evaluate_actions(observations, chosen, **masks)[:2]

    stock.policy.forward = forward
    stock.collect_rollouts(stock.env, stock._setup_learn(1000)[1], stock.rollout_buffer, 32)
    return learner, stock


def seen_by(stock):
    """The features of its rollout's observations."""

    def flat(values):
        return torch.tensor(values).flatten(0, 1)

    stored = stock.rollout_buffer.observations
    observations = {key: flat(each) for key, each in stored.items()} if isinstance(stored, dict) else flat(stored)
    return stock.policy.extract_features(observations).numpy()


def our_order(sb3_order):
    """SB3 flattens its buffer by environment, and the kernels by time."""
    return sb3_order % 32 * 3 + sb3_order // 32


@pytest.mark.parametrize("option", OPTIONS)
def test_rollouts_advantages_and_statistics_are_sb3s(option):
    learner, stock = both_after_a_rollout(option)
    ours, theirs = learner.rollout, stock.rollout_buffer
    assert ours.ends.any()
    for name, their_name in {
        "observations": 0,
        "rewards": 0,
        "values": 0,
        "advantages": 0,
        "log_probabilities": "log_probs",
    }.items():
        expected = seen_by(stock) if name == "observations" else getattr(theirs, their_name or name).reshape(96, -1)
        np.testing.assert_allclose(
            getattr(ours, name)[:96].reshape(96, -1), expected, rtol=2e-4, atol=2e-4, err_msg=name
        )
    if option.startswith("masks"):
        assert ours.masks.tolist() == theirs.action_masks.reshape(96, -1).tolist()
    learner.write_back(96)
    if normalizer := stock.get_vec_normalize_env():
        for name in ["ret_rms"] + ["obs_rms"] * normalizer.norm_obs:
            got, expected = getattr(learner.model.get_vec_normalize_env(), name), getattr(normalizer, name)
            if isinstance(got, dict):
                key = normalizer.norm_obs_keys[0]
                got, expected = got[key], expected[key]
            np.testing.assert_allclose(
                np.r_[got.mean.ravel(), got.var.ravel(), got.count],
                np.r_[expected.mean.ravel(), expected.var.ravel(), expected.count],
                rtol=1e-4,
                atol=1e-7,
            )


@pytest.mark.parametrize("option", [option for option in OPTIONS if option != "target_kl"])
@pytest.mark.slow
def test_the_gradient_is_autograds(option):
    learner, stock = both_after_a_rollout(option)
    learner.policy.weights[:] += np.random.default_rng(0).normal(
        0, 0.02, len(learner.policy.weights)
    )  # so that it clips
    stock.policy.load_from_vector(learner.policy.weights.copy())
    stock.batch_size, stock.n_epochs, stock.max_grad_norm = 96, 1, 1e9
    stock.train()
    expected = torch.cat([each.grad.ravel() for each in stock.policy.parameters()]).numpy()
    got = gradient_of(learner)
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("option", OPTIONS)
def test_a_whole_update_and_its_log_are_those_of_train(option):
    learner, stock = both_after_a_rollout(option)
    before = learner.policy.weights.copy()

    class SameOrder:
        def permutation(self, n):
            return our_order(np.random.permutation(n))

    learner.rng, stock._current_progress_remaining = SameOrder(), 0.6
    updates = 3 if option.startswith("A2C") else 1  # so that its optimiser's memory counts
    np.random.seed(0)
    for _ in range(updates):
        update = learner.update(left=0.6)
    np.random.seed(0)
    for _ in range(updates):
        stock.train()
    expected = flat_weights(stock.policy) - before
    assert np.linalg.norm(learner.policy.weights - before - expected) < 2e-3 * np.linalg.norm(expected)
    assert learner.model._n_updates == stock._n_updates
    assert (stock._n_updates < 3) == (option == "target_kl")

    values = learner.rollout.values[:96]
    record_update(learner.model, update, values, values + learner.rollout.advantages)
    assert dict(learner.model.logger.name_to_value) == pytest.approx(stock.logger.name_to_value, rel=2e-3, abs=1e-4)

    learner.write_back(96)
    ours, theirs = (model.policy.optimizer.state_dict()["state"] for model in (learner.model, stock))
    for index, state in theirs.items():
        assert ours[index].keys() == state.keys()
        for name, expected in state.items():
            assert np.linalg.norm(ours[index][name] - expected) <= 5e-3 * np.linalg.norm(expected) + 1e-7, name


@pytest.mark.parametrize("option", ["three actions", "continuous", "gSDE", "Dict and MultiDiscrete", "MultiBinary"])
def test_actions_are_drawn_from_sb3s_distribution(option):
    learner, stock = both_after_a_rollout(option)
    learner.policy.weights[:] += np.random.default_rng(0).normal(0, 0.2, len(learner.policy.weights))
    stock.policy.load_from_vector(learner.policy.weights.copy())
    drawn, lanes = [], learner._lanes
    while len(drawn) < 4000:
        for noise in learner.draw_noise():
            arguments = learner.policy, learner.rollout, learner.normalizer, learner.schedule, noise[None]
            ppo_rollout.advance(*arguments, lanes.board._replace(step=0), lanes._last, 0)
            drawn.append(learner.rollout.actions[0].copy())
    with torch.no_grad():
        latent = stock.policy.mlp_extractor.forward_actor(torch.tensor(learner.rollout.observations[:1]))
        theirs = stock.policy._get_action_dist_from_latent(latent).distribution
    if option == "MultiBinary":
        np.testing.assert_allclose(np.mean(drawn, axis=0), theirs.probs[0], atol=0.03)
    elif option in ("continuous", "gSDE"):
        standard = (np.array(drawn) - theirs.mean.numpy()) / theirs.stddev.numpy()
        np.testing.assert_allclose([standard.mean(axis=0), standard.std(axis=0) - 1], 0, atol=0.06)
    else:
        for own, each in zip(np.array(drawn, int).T, theirs if isinstance(theirs, list) else [theirs], strict=True):
            np.testing.assert_allclose(
                np.bincount(own, minlength=len(each.probs[0])) / len(own), each.probs[0], atol=0.03
            )


def test_a_training_with_sb3s_noise_follows_sb3_through_many_updates():
    # The wrapper asks for the real environment. The compiled one rounds its state otherwise, and that grows.
    env = {"id": "MountainCarContinuous-v0", "max_episode_steps": 30, "wrappers": ["gymnasium.Wrapper"]}
    params = {"n_steps": 8, "batch_size": 8, "normalize": True, "use_sde": True, "ent_coef": 0.004}
    job = job_of(agent_study("ppo", env, 160, params | {"learning_rate": 1e-4}))
    stock, drawn = model_of(job)[0], []
    before, reset_noise = flat_weights(stock.policy), stock.policy.reset_noise

    def recording(n_envs):
        reset_noise(n_envs)
        drawn.append(stock.policy.action_dist.exploration_mat.detach().numpy()[None, :, :, None])

    stock.policy.reset_noise = recording
    expected = flat_weights(stock.learn(160).policy) - before
    warm_up(job)  # which draws noise too
    with patch.object(Learner, "draw_noise", side_effect=drawn):
        got = flat_weights(PPO.load(io.BytesIO(outcome_of(job).files["model.zip"])).policy) - before
    assert len(drawn) == 20
    assert np.linalg.norm(got - expected) < 2e-3 * np.linalg.norm(expected)


def test_only_allowed_actions_are_drawn_and_any_if_none_is():
    learner, _ = both_after_a_rollout("masks")
    rollout = learner.rollout
    of_none = []
    for _ in range(12):
        learner.carry_over()
        learner.collect()
        actions = rollout.actions[:, 0].astype(int)
        allows_some = rollout.masks.any(axis=1)
        assert rollout.masks[np.arange(96), actions][allows_some].all()
        of_none += actions[~allows_some].tolist()
    assert set(of_none) == set(range(5))


@pytest.mark.parametrize("option", ["GELU", "frames of a Dict", "masks of several choices", "MultiBinary", "gSDE"])
def test_the_quick_policy_acts_as_predict_does(option):
    _, stock = both_after_a_rollout(option)
    weights = flat_weights(stock.policy)
    stock.policy.load_from_vector(weights + np.random.default_rng(0).normal(0, 0.2, len(weights)))
    quick = QuickPolicy(stock)
    stored = stock.rollout_buffer.observations
    for step in range(32):
        seen = {key: each[step, :1] for key, each in stored.items()} if isinstance(stored, dict) else stored[step, :1]
        masks = {"action_masks": stock.rollout_buffer.action_masks[step, 0]} if option.startswith("masks") else {}
        expected, _ = stock.predict(seen, deterministic=True, **masks)
        got, _ = quick.predict(seen, **masks)
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"policy_kwargs": {"activation_fn": "Mish"}}, "the activation is none of"),
        (optimized_by("torch.optim:SGD"), "the optimiser is SGD"),
        (optimized_by("torch.optim:Adam", amsgrad=True), "the optimiser has amsgrad"),
        (optimized_by("torch.optim:RMSprop", momentum=0.9), "the optimiser has momentum"),
        ({"use_sde": True, "policy_kwargs": {"use_expln": True}}, "policy_kwargs has use_expln"),
        ({"use_sde": True, "policy_kwargs": {"squash_output": True}}, "PPO squashes its actions"),
    ],
)
def test_what_the_kernels_do_not_compute_is_left_to_sb3(params, reason):
    job = job_of(agent_study("ppo", PENDULUM, 64, params))
    assert why_not_fast(job, model_of(job)[0]).startswith(reason)


def test_verbose_prints_sb3s_table_and_changes_no_result(capsys):
    def table_of(params, engine):
        job = job_of(agent_study("ppo", "probes:Walk", 96, params, engine=engine))
        warm_up(job)
        run = outcome_of(job).run
        return run, [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("|")]

    quiet, nothing = table_of({}, "fast")
    loud, names = table_of({"verbose": 1}, "fast")
    _, stock_names = table_of({"verbose": 1}, "sb3")
    assert not nothing
    assert set(names) == set(stock_names)
    assert names.count("ep_rew_mean") == stock_names.count("ep_rew_mean")
    assert loud.returns == quiet.returns


@pytest.mark.slow
def test_a2c_learns_and_leaves_an_ordinary_model():
    job = job_of(agent_study("a2c", "CartPole-v1", 60_000, {"n_envs": 8}))
    outcomes = [outcome_of(replace(job, seed=seed)) for seed in range(6)]
    assert outcomes[0].run.is_compiled
    assert np.mean([outcome.run.score for outcome in outcomes]) > 200  # random actions get 22
    model = A2C.load(io.BytesIO(outcomes[0].files["model.zip"]), build_env(job.env)).learn(5)
    assert {int(state["step"]) for state in model.policy.optimizer.state.values()} == {60_000 // 40 + 1}


def test_compiled_and_real_environments_train_alike():
    job = job_of(agent_study("ppo", CARTPOLE, 400, {"n_envs": 2, "normalize": True}))
    wrapped = replace(job, env=job.env.model_copy(update={"wrappers": [{"gymnasium.Wrapper": {}}]}))
    outcomes = outcome_of(job), outcome_of(wrapped)
    np.testing.assert_allclose(
        *(flat_weights(PPO.load(io.BytesIO(each.files["model.zip"])).policy) for each in outcomes), atol=1e-5
    )
    assert outcomes[0].run.curve == outcomes[1].run.curve


@pytest.mark.slow
def test_it_learns_and_leaves_an_ordinary_model():
    params = {
        "n_envs": 8,
        "batch_size": 256,
        "n_epochs": 20,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "learning_rate": "lin_1e-3",
        "clip_range": "lin_0.2",
    }
    job = job_of(agent_study("ppo", "CartPole-v1", 60_000, params))
    outcome = outcome_of(job)
    assert (outcome.run.engine, outcome.run.steps) == ("fast", 60_160)
    assert np.mean([outcome_of(replace(job, seed=seed)).run.score for seed in range(8)]) > 400
    model = PPO.load(io.BytesIO(outcome.files["model.zip"]), build_env(job.env))
    assert {int(state["step"]) for state in model.policy.optimizer.state.values()} == {235 * 20}
    assert model.learn(32).num_timesteps == 32


@pytest.mark.parametrize(("acts", "best"), [("gears", 2), ("bits", 3)])
@pytest.mark.slow
def test_it_learns_on_every_kind_of_space_and_plain_sb3_plays_the_model_alike(acts, best):
    env = {"id": "probes:Panel", "kwargs": {"acts": acts}}
    params = {"n_envs": 4, "n_steps": 128, "n_epochs": 10, "gamma": 0.1, "learning_rate": 3e-3, "normalize": True}
    params["ent_coef"] = 0.05  # or a bit may get stuck at 0 or 1, as it does in stock SB3
    results = run(agent_study("ppo", env, 20_000, params, test={"seeds": 1}, evaluation={"episodes": 20}))
    folder, episodes = Path(results.runs.model[0]), results.episodes
    assert (results.runs.engine[0], episodes.reward.sum() > 0.95 * best * episodes.length.sum()) == ("fast", True)
    stack = VecNormalize.load(folder / "vecnormalize.pkl", DummyVecEnv([lambda: probes.Panel(acts=acts)]))
    assert (
        evaluate(PPO.load(folder / "model.zip"), stack, episodes.episode_seed).returns.tolist()
        == episodes.reward.tolist()
    )
