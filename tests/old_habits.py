"""Environments of the old gym API."""

import random

import gym
import numpy as np


class Oldest(gym.Env):
    """As in gym 0.21, and without a `seed` method."""

    observation_space = gym.spaces.Box(-9, 9, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def draw(self):
        return random.uniform(-1, 1)

    def reset(self):
        self.x, self.t = self.draw(), 0
        return np.float32([self.x])

    def step(self, action):
        self.t += 1
        return np.float32([self.x]), self.x * (2 * action - 1), self.t == 6, {}


class WithSeed(Oldest):
    def __init__(self):
        self.seed()

    def seed(self, seed=None):
        self.np_random = np.random.RandomState(seed)

    def draw(self):
        return self.np_random.randint(-99, 99) / 99


class Newest(Oldest):
    def reset(self, *, seed=None, options=None):
        return super().reset(), {}

    def step(self, action):
        observation, reward, done, info = super().step(action)
        return observation, reward, done, False, info


gym.register("Oldest-v0", entry_point="old_habits:Oldest", max_episode_steps=4)
