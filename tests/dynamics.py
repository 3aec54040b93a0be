"""Environments that offer compiled dynamics, sound and faulty."""

import math

import gymnasium as gym
import numba
import numpy as np


def drag_of(speed, drag):
    return drag * speed * abs(speed)


def glide(state, action, constants, rng, observation):
    drag, gusts = constants
    state[1] += 0.1 * (float(action[0]) - drag_of(state[1], drag) + gusts[int(state[2]) % 3] + rng.normal(0, 0.1))
    state[0] += 0.1 * state[1]
    state[2] += 1
    observation[:] = state[:2]
    return -math.hypot(state[0], 0.1 * state[1]), abs(state[0]) > 3, False


class Glider(gym.Env):
    """Its steps draw from the generator, and each reset writes new gusts into the same array."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    function = staticmethod(glide)

    def __init__(self, drag=0.5):
        self.drag, self.gusts = drag, np.zeros(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(-2, 2), 0, 0])
        self.gusts[:] = self.np_random.normal(0, 0.3, 3)
        return self.state[:2].astype(np.float32), {}

    def step(self, action):
        seen = np.empty(2, np.float32)
        return seen, *glide(self.state, action, (self.drag, self.gusts), self.np_random, seen), {"x": self.state[0]}

    def compiled_dynamics(self):
        return self.function, self.state, (self.drag, self.gusts)


def offering(function):
    return type(function.__name__, (Glider,), {"function": staticmethod(function)})


@offering
def other_reward(state, action, constants, rng, observation):
    reward, terminated, truncated = glide(state, action, constants, rng, observation)
    return reward - 0.001 * (state[2] >= 7), terminated, truncated


@offering
def fixed_drag(state, action, constants, rng, observation):
    return glide(state, action, (0.5, constants[1]), rng, observation)


@offering
def wrong_at_full_thrust(state, action, constants, rng, observation):
    reward, terminated, truncated = glide(state, action, constants, rng, observation)
    observation[0] += abs(action[0]) == 1  # which a random action never is
    return reward, terminated, truncated


@offering
def with_a_file(state, action, constants, rng, observation):
    open("log.txt")  # noqa: PTH123, SIM115
    return glide(state, action, constants, rng, observation)


@numba.njit
def unchecked(gusts, index):
    return gusts[index]


@offering
def past_the_end(state, action, constants, rng, observation):
    reward, terminated, truncated = glide(state, action, constants, rng, observation)
    return reward + 0 * unchecked(constants[1], int(state[2])), terminated, truncated


@offering
def with_scratch(state, action, constants, rng, observation):
    constants[1][int(state[2] + 2) % 3] += 1e-12
    return glide(state, action, constants, rng, observation)


@offering
def wrong_late(state, action, constants, rng, observation):
    reward, terminated, truncated = glide(state, action, constants, rng, observation)
    return reward + (state[2] > 30), terminated, truncated


def pump(state, action, constants, rng, observation):
    """NumPy keeps the product in float32, and numba takes float64."""
    reward = -abs(state[0] - 4000.0 * action[0])
    state[0] = rng.uniform(-3000.0, 3000.0)
    observation[:] = state[0] / 4000.0
    return reward, False, False


def glitch(state, action, constants, rng, observation):
    observation[:] = state[:2]
    return -50.0 * (np.random.random() < 0.0001), False, False


class Pump(Glider):
    function = staticmethod(pump)

    def step(self, action):
        seen = np.empty(2, np.float32)
        return seen, *self.function(self.state, action, (), self.np_random, seen), {}


class Glitch(Pump):
    function = staticmethod(glitch)


class Logging(Glider):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)
