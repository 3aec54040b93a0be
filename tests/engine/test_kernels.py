"""The kernels against NumPy and Gymnasium."""

import gymnasium as gym
import numba
import numpy as np
import pytest

from tuner.engine.compiled_lanes import compiled_dynamics
from tuner.engine.kernels import dynamics, functions
from tuner.engine.kernels.generator import first_uniforms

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


@numba.njit
def approximate(x, angles):
    return [functions.tanh(each) for each in x], [functions.sin_cos(each) for each in angles]


@numba.njit
def uniforms(seed):
    return first_uniforms(seed)


@numba.njit
def step(env, state, action, reward, ended, observation):
    dynamics.step(env, state, action, reward, ended)
    dynamics.observe(env, state, observation)


@numba.njit
def reset(env, seed, state, observation):
    dynamics.reset(env, seed, state, 0)
    dynamics.observe(env, state, observation)


def test_the_approximations_hold_their_stated_bounds():
    x = np.r_[np.linspace(-12, 12, 400_001), 1e30, -np.inf, np.nan].astype(np.float32)
    angles = np.r_[np.linspace(-7, 7, 100_001), np.linspace(-40_000, 40_000, 100_001)]
    tanh, sin_cos = approximate(x, angles)
    np.testing.assert_allclose(tanh, np.tanh(x.astype(float)), rtol=0, atol=5e-7)
    np.testing.assert_allclose(sin_cos, np.c_[np.sin(angles), np.cos(angles)], rtol=0, atol=1e-11)


def test_the_generator_is_numpys():
    for seed in [0, 1, 2**32 - 1, *np.random.default_rng(0).integers(2**32, size=500).tolist()]:
        assert uniforms(seed).tolist() == np.random.default_rng(seed).random(4).tolist()


@pytest.mark.parametrize(("env_id", "kwargs", "limits"), CASES)
def test_start_states_are_gymnasiums(env_id, kwargs, limits):
    env = gym.make(env_id, **kwargs)
    state, observation = np.zeros((dynamics.STATE_ROWS, 1)), np.zeros((*env.observation_space.shape, 1))
    compiled = compiled_dynamics(env)
    for seed in range(100):
        reset(compiled, seed, state, observation)
        np.testing.assert_allclose(observation[:, 0], env.reset(seed=seed)[0], rtol=0, atol=1e-7)


@pytest.mark.parametrize(("env_id", "kwargs", "limits"), CASES)
@pytest.mark.slow
def test_steps_are_gymnasiums(env_id, kwargs, limits):
    n, rng, env = 2000, np.random.default_rng(0), gym.make(env_id, **kwargs)
    starts = rng.uniform(-1.15, 1.15, (n, len(limits))).clip(-1, 1) * limits
    if "Mountain" in env_id:
        starts[:, 0] = starts[:, 0].clip(max=0.6)
    discrete = isinstance(env.action_space, gym.spaces.Discrete)
    actions = (rng.integers(env.action_space.n, size=n) if discrete else rng.uniform(-3, 3, n)).astype(np.float32)
    state, observation = np.zeros((dynamics.STATE_ROWS, n)), np.zeros((*env.observation_space.shape, n))
    state[: len(limits)], reward, ended = starts.T, np.zeros(n), np.zeros(n, bool)
    step(compiled_dynamics(env), state, actions, reward, ended, observation)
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
    assert compiled_dynamics(gym.make("Pendulum-v1", max_episode_steps=7)).time_limit == 7
    for env in (changed, gym.Wrapper(gym.make("Pendulum-v1")), gym.wrappers.TimeLimit(Heavier(), 200)):
        assert compiled_dynamics(env) is None
