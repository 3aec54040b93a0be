"""`tuner export --format onnx`. The oracle is SB3's own `predict`, behind SB3's own wrappers."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import probes
import pytest
import torch
from gymnasium import spaces
from helpers import agent_study, run
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from tuner.algorithms import BUILT_IN
from tuner.errors import StudyError
from tuner.handover.onnx_check import check_graph
from tuner.handover.onnx_graph import Interface, build_graph
from tuner.training.preprocessing import preprocessing_in_training
from tuner.training.raw_policy import RawPolicy
from tuner.usercode import modules

VECTOR = spaces.Box(50, 90, (3,))
LOPSIDED = spaces.Box(np.float32([-0.5, -9]), np.float32([8, 0.7]))
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
CHOICES = spaces.MultiDiscrete([3, 4])
EVERY_KIND = spaces.Dict(probes.Panel().parts.spaces | {"0": VECTOR, "camera": IMAGE})
SDE = {"use_sde": True}
CASES = {
    "a float64 observation": ("ppo", {"sees": spaces.Box(1e9, 1e9 + 1, (3,), np.float64)}),
    "a mean that float32 cannot hold": ("ppo", {"sees": spaces.Box(1e6, 1e6 + 1, (3,))}),
    "whole numbers": ("ppo", {"sees": spaces.Box(0, 99, (3,), np.int64)}),
    "a discrete observation": ("dqn", {"sees": spaces.Discrete(5), "acts": spaces.Discrete(3), "normalize": False}),
    "a Dict of every kind": ("ppo", {"sees": EVERY_KIND, "normalize": {"norm_obs_keys": ["speed", "0"]}}),
    "frames of a Dict": ("sac", {"sees": spaces.Dict(near=VECTOR, far=spaces.Box(0, 9, (2, 2))), "frames": 2}),
    "frames of images": ("ppo", {"sees": IMAGE, "normalize": False, "frames": 2}),
    "channels first": ("a2c", {"sees": spaces.Box(0, 255, (1, 36, 36), np.uint8), "normalize": False, "frames": 3}),
    "a matrix of float64 actions": ("ppo", {"acts": spaces.Box(-0.3, 0.3, (2, 2), np.float64)}),
    "several choices": ("ppo", {"acts": CHOICES}),
    "bits": ("ppo", {"acts": spaces.MultiBinary(3)}),
    "a choice of ARS": ("ars", {"acts": spaces.Discrete(3)}),
    "squashed gSDE": ("ppo", SDE | {"policy_kwargs": {"squash_output": True}}),
    "gSDE of SAC": ("sac", SDE),
    "masks of several choices": ("maskable_ppo", {"acts": CHOICES}),
    "masks of bits": ("maskable_ppo", {"acts": spaces.MultiBinary(3)}),
    "memory and frames": ("ppo_lstm", {"frames": 3, "policy_kwargs": {"lstm_hidden_size": 8, "n_lstm_layers": 2}}),
}


class Noise(gym.Env):
    """Eight steps of random observations and masks."""

    def __init__(self, sees, acts):
        self.observation_space = sees
        self.action_space = acts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 0.0, self.steps == 8, False, {}

    def action_masks(self):
        size = {spaces.Discrete: 3, spaces.MultiDiscrete: 7, spaces.MultiBinary: 6}[type(self.action_space)]
        return (np.arange(size) + self.steps) % 3 != 0


def random_model(algorithm, sees=VECTOR, acts=LOPSIDED, normalize=True, frames=1, **kwargs):
    """Gives a model with random weights, whose normaliser has seen a few observations and clips some."""
    stack = DummyVecEnv([lambda: Noise(sees, acts)] * 3)
    stack.seed(0)
    if normalize:
        stack = VecNormalize(stack, clip_obs=1.2, **({} if normalize is True else normalize))
        for running in stack.obs_rms.values() if isinstance(sees, spaces.Dict) else [stack.obs_rms]:
            running.count = 1e-30  # or its prior of 0 would hide a small spread around a large mean
        for _ in range(5):
            stack.reset()
        stack.training = False
    if frames > 1:
        stack = VecFrameStack(stack, frames)
    policy = (
        "MultiInputPolicy" if isinstance(sees, spaces.Dict) else "CnnPolicy" if len(sees.shape) == 3 else "MlpPolicy"
    )
    definition = BUILT_IN[algorithm]
    if "buffer_size" in definition.parameters:
        kwargs["buffer_size"] = 9
    kwargs["policy_kwargs"] = {"net_arch": [16]} | kwargs.get("policy_kwargs", {})
    model = modules.load(definition.code)(definition.policies.get(policy, policy), stack, seed=0, **kwargs)
    for weights in model.policy.parameters():
        torch.nn.init.normal_(weights, std=1.5 / weights[0].numel() ** 0.5 if weights.dim() > 1 else 0.1)
    return model


def graph_of(model):
    """Gives the arguments of `check_graph` for a model."""
    env = model.get_env().unwrapped.envs[0]
    agent = RawPolicy(model, preprocessing_in_training(model))
    interface = Interface(agent, env.observation_space)
    return build_graph(agent, interface).SerializeToString(), agent, interface, env


def assert_acts_as_sb3(model):
    """Plays three environments at once. The graph carries its own state, by the names in the manual."""
    arguments = graph_of(model)
    session = onnxruntime.InferenceSession(arguments[0])
    names = [output.name for output in session.get_outputs()]
    carried = {name.removeprefix("next_") for name in names[1:]}
    inputs = {each.name: np.zeros((3, *each.shape[1:]), "f") for each in session.get_inputs() if each.name in carried}
    stack = model.get_env()
    seen = stack.reset()
    state = None
    actions = []
    for _ in range(7):
        inputs |= {key or "observation": batch for key, batch in stack.unwrapped.buf_obs.items()}
        masks = {"action_masks": np.stack(stack.env_method("action_masks"))} if "Maskable" in str(model) else {}
        expected, state = model.predict(seen, state, deterministic=True, **masks)
        outputs = dict(zip(names, session.run(None, inputs | masks), strict=True))
        np.testing.assert_allclose(outputs["action"], expected, atol=2e-5, strict=True)
        inputs = {name: outputs[f"next_{name}"] for name in carried}
        seen = stack.step(expected)[0]
        actions += expected.tolist()
    assert len(np.unique(actions, axis=0)) > 1
    assert check_graph(*arguments).steps == 40


@pytest.mark.parametrize("algorithm", BUILT_IN)
def test_the_graph_of_each_algorithm_acts_as_sb3_does(algorithm):
    chooses = algorithm in ("dqn", "qrdqn", "maskable_ppo")
    assert_acts_as_sb3(random_model(algorithm, acts=spaces.Discrete(3) if chooses else LOPSIDED))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_the_graph_acts_as_sb3_does_with(case):
    algorithm, kwargs = CASES[case]
    assert_acts_as_sb3(random_model(algorithm, **kwargs))


class OnlyNear(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, observations):
        return observations["near"]


def test_each_key_has_an_input_even_if_it_is_ignored_or_called_action():
    sees = spaces.Dict(near=VECTOR, action=LOPSIDED)
    arguments = graph_of(random_model("ppo", sees, policy_kwargs={"features_extractor_class": OnlyNear}))
    inputs = onnxruntime.InferenceSession(arguments[0]).get_inputs()
    assert {each.name: each.shape for each in inputs} == {"near": ["batch", 3], "observation.action": ["batch", 2]}
    assert check_graph(*arguments).near_ties == 0


@pytest.mark.parametrize("acts", [LOPSIDED, spaces.Discrete(3)])
def test_the_check_refuses_a_graph_whose_normaliser_is_off(acts):
    graph, agent, interface, env = graph_of(random_model("ppo", acts=acts))
    agent.preprocessing.normalizers[0]["observation"].mean[0] += 0.05 if acts is LOPSIDED else 15
    with pytest.raises(StudyError, match="disagrees with predict at step"):
        check_graph(graph, agent, interface, env)


@pytest.mark.slow
def test_the_check_allows_a_near_tie_and_no_clear_difference():
    model = random_model("dqn", acts=spaces.Discrete(3))
    last = model.policy.q_net.q_net[-1]
    last.weight.data[:] = 0
    last.bias.data[:] = torch.tensor([1, 0, 1 + 2e-7])
    arguments = graph_of(model)
    last.bias.data[0] = 1 + 4e-7
    assert check_graph(*arguments).near_ties == 40
    last.bias.data[0] = 1.001
    with pytest.raises(StudyError, match=r"action is \[2\], and not \[0\]"):
        check_graph(*arguments)


class Contrary(PPO):
    def predict(self, *arguments, **options):
        action, state = super().predict(*arguments, **options)
        return action + 0.1, state


@pytest.mark.slow
def test_the_command_writes_a_graph_that_replays_the_agents_episodes(cli, monkeypatch):
    env = {"id": "probes:Walk", "wrappers": ["gymnasium.wrappers:NormalizeObservation"]}
    results = run(agent_study("ppo", env, 64, {"normalize": True}, engine="sb3", test={"seeds": 1}))
    export = ("export", "out", "--format", "onnx", "--to", "agent.onnx")
    printed = cli(*export)
    assert "observation float32[batch, 2]" in printed.out
    assert f"{Path('agent.onnx').stat().st_size / 1000:.1f} kB" in printed.out
    assert "One action takes" in printed.out
    assert "Warning" not in printed.err

    session = onnxruntime.InferenceSession("agent.onnx")
    stored = results.episodes.query("phase == 'test'").iloc[0]
    bare = probes.Walk()
    observation, _ = bare.reset(seed=int(stored.episode_seed))
    total = 0
    for _ in range(10):
        observation, reward, *_ = bare.step(session.run(["action"], {"observation": observation[None]})[0][0])
        total += reward
    assert total == pytest.approx(stored.reward, abs=1e-4)

    assert "agent.onnx exists" in cli(*export, status=2).err
    assert "needs a file" in cli(*export[:-2], status=2).err
    assert "neither --trial" in cli(*export, "--trial", 0, status=2).err
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install '.[onnx]'" in cli(*export, status=2).err


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        ({"id": "aided:oven", "kwargs": {"outside": "frames"}}, "input is not raw"),
        ({"id": "habits:Dial", "wrappers": ["tuner:StartAtZero"]}, "does not hold StartAtZero"),
        ({"id": "aided:ovens", "kwargs": {"normalized": True}}, "what your VecEnv gives"),
    ],
)
@pytest.mark.slow
def test_the_command_says_what_stays_outside_the_graph(env, warning, cli):
    run(agent_study("ppo", env, 32, engine="sb3", test={"seeds": 1}))
    assert warning in cli("export", "out", "--format", "onnx", "--to", "agent.onnx").err
    assert warning in onnx.load("agent.onnx").doc_string


@pytest.mark.slow
def test_the_command_writes_nothing_for_a_graph_that_disagrees(cli):
    run(agent_study(Contrary, "probes:Walk", 16, {"n_steps": 16, "batch_size": 16}, test={"seeds": 1}))
    assert "disagrees with predict" in cli("export", "out", "--format", "onnx", "--to", "agent.onnx", status=1).err
    assert not Path("agent.onnx").exists()
