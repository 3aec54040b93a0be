"""The kernels against NumPy and Gymnasium."""

import ctypes

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tuner.engine.classic_lanes import ClassicLanes, classic_dynamics
from tuner.engine.kernels import bound, functions, mlp
from tuner.engine.kernels.board import REWARDS, TERMINATED
from tuner.engine.kernels.generator import first_uniforms
from tuner.engine.kernels.native import address
from tuner.engine.kernels.population import tanh
from tuner.engine.kernels.product import Matrix, multiply
from tuner.engine.kernels.vectors import aligned, load, store, vectorised

# The limits of the state, which the tests reach and go beyond where the environment allows that.
CASES = [
    ("Pendulum-v1", {}, [80, 8]),
    ("Pendulum-v1", {"g": 3.7}, [4, 8]),
    ("CartPole-v1", {}, [2.6, 4, 0.23, 4]),
    ("CartPole-v1", {"sutton_barto_reward": True}, [2.6, 4, 0.23, 4]),
    ("Acrobot-v1", {}, [np.pi, np.pi, 4 * np.pi, 9 * np.pi]),
    ("MountainCar-v0", {}, [1.2, 0.07]),
    ("MountainCar-v0", {"goal_velocity": 0.03}, [1.2, 0.07]),
    ("MountainCarContinuous-v0", {}, [1.2, 0.07]),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.03}, [1.2, 0.07]),
]


sin_cos = vectorised(functions.sin_cos)


@numba.njit
def approximate(x, angles):
    for i in range(0, x.shape[1], 8):
        store(x, 0, i, tanh(load(x, 0, i)))
    for i in range(0, angles.shape[1], 8):
        sine, cosine = sin_cos(load(angles, 0, i))
        store(angles, 0, i, sine)
        store(angles, 1, i, cosine)


def lanes_of(env, count):
    lanes = ClassicLanes(classic_dynamics(env), env)
    lanes.open(count)
    return lanes


def test_the_approximations_hold_their_stated_bounds():
    x = np.r_[np.linspace(-12, 12, 400_005), 1e30, -np.inf, np.nan].astype(np.float32)
    angles = np.r_[np.linspace(-7, 7, 100_001), np.linspace(-40_000, 40_000, 100_007)]
    of_x, of_angles = x[None].copy(), np.array([angles, angles])
    approximate(of_x, of_angles)
    np.testing.assert_allclose(of_x[0], np.tanh(x.astype(float)), rtol=0, atol=5e-7)
    np.testing.assert_allclose(of_angles, [np.sin(angles), np.cos(angles)], rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", ["leaky_relu", "elu", "silu", "gelu"])
def test_an_activation_and_its_derivative_are_torchs(name):
    activation = getattr(mlp, name)

    @numba.njit
    def activate(table):
        for i in range(0, table.shape[1], 8):
            values, derivatives = activation(load(table, 0, i))
            store(table, 0, i, values)
            store(table, 1, i, derivatives)

    x = np.r_[np.linspace(-30, 30, 100_003), 0, 1e10, -1e10, -1e-20, np.nan].astype(np.float32)
    table = np.array([x, x])
    activate(table)
    exact = torch.tensor(x[:-1], dtype=torch.float64, requires_grad=True)
    values = getattr(torch.nn.functional, name)(exact)
    values.sum().backward()
    errors = np.abs(table[:, :-1] - [values.detach().numpy(), exact.grad.numpy()])
    assert (errors < 1e-6 * np.maximum(1, np.abs(x[:-1]))).all()
    assert np.isnan(table[0, -1])


@numba.njit
def add_product(result, a, b):
    into, left, right = [Matrix(address(each), each.strides[0] // 4, each.strides[1] // 4) for each in (result, a, b)]
    multiply(into, left, right, into, len(a), len(b), b.shape[1])


@given(st.integers(1, 20), st.integers(1, 70), st.integers(1, 150))
@pytest.mark.slow
def test_the_product_is_numpys_and_writes_nothing_else(rows, inner, columns):
    rng, (whole, a, b) = (
        np.random.default_rng(0),
        (aligned(rows + 1, columns), aligned(rows, inner), aligned(inner, columns)),
    )
    for each in (whole, a, b):
        each[:] = rng.normal(size=each.shape)
    expected = whole + np.vstack([a @ b, np.zeros(columns)])
    add_product(whole[:-1], a, b)
    np.testing.assert_allclose(whole, expected, atol=1e-4)


def test_the_generator_is_numpys():
    seeds = np.array([0, 1, 1, 2**32 - 1, *np.random.default_rng(0).integers(2**32, size=500)])
    arguments = seeds, np.zeros((5, len(seeds))), 0, np.zeros(8, np.int64)
    bound(first_uniforms, *arguments)(*arguments)
    assert arguments[1][:4].T.tolist() == [np.random.default_rng(seed).random(4).tolist() for seed in seeds]


@pytest.mark.parametrize(("env_id", "kwargs", "limits"), CASES)
def test_start_states_are_gymnasiums(env_id, kwargs, limits):
    env = gym.make(env_id, **kwargs)
    lanes = lanes_of(env, 100)
    lanes.reset(0, np.arange(100))
    np.testing.assert_allclose(lanes.board.raw.T[:100], [env.reset(seed=seed)[0] for seed in range(100)], atol=1e-7)


@pytest.mark.parametrize(("env_id", "kwargs", "limits"), CASES)
@pytest.mark.slow
def test_steps_are_gymnasiums(env_id, kwargs, limits):
    n, rng, env = 2000, np.random.default_rng(0), gym.make(env_id, **kwargs)
    starts = rng.uniform(-1.15, 1.15, (n, len(limits))).clip(-1, 1) * limits
    if "Mountain" in env_id:
        starts[:, 0] = starts[:, 0].clip(max=0.6)
    discrete = isinstance(env.action_space, gym.spaces.Discrete)
    actions = (rng.integers(env.action_space.n, size=n) if discrete else rng.uniform(-3, 3, n)).astype(np.float32)
    lanes = lanes_of(env, n)
    lanes.state[:4] = np.r_[starts.T, [np.sin(starts[:, 0]), np.cos(starts[:, 0])]][:4]  # Pendulum keeps those too
    lanes.board.actions[0] = actions
    ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(lanes.board.step)(lanes.board.context)
    observation, reward, ended = lanes.board.raw, lanes.board.facts[REWARDS], lanes.board.facts[TERMINATED]
    for i in range(n):
        env.reset(seed=0)
        env.unwrapped.state = starts[i].copy()
        expected = env.step(int(actions[i]) if discrete else actions[i : i + 1])
        np.testing.assert_allclose(observation[:, i], expected[0], rtol=1e-6, atol=1e-6)
        assert (reward[i], ended[i]) == (pytest.approx(expected[1], rel=1e-6, abs=1e-7), expected[2])
    assert ended.any() == (env_id != "Pendulum-v1")


def test_only_the_unchanged_environment_is_compiled():
    class Heavier(gym.envs.classic_control.PendulumEnv):
        pass

    changed = gym.make("CartPole-v1")
    changed.unwrapped.length = 2.0
    assert classic_dynamics(gym.make("Pendulum-v1", max_episode_steps=7)).time_limit == 7
    for env in (changed, gym.Wrapper(gym.make("Pendulum-v1")), gym.wrappers.TimeLimit(Heavier(), 200)):
        assert classic_dynamics(env) is None
