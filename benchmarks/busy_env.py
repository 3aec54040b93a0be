"""An environment whose step takes 20 µs, and that draws from the generators that it is told to."""

import random
import time

import gymnasium as gym
import numpy as np


class Busy(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (4,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, uses):
        self.rng = np.random.default_rng(0)
        draws = {"np.random": np.random.normal, "random": random.random, "own": self.rng.normal}
        self.draws = [draws[name] for name in uses]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        end = time.perf_counter() + 20e-6
        self.t += 1
        observation = np.full(4, sum(draw() for draw in self.draws), np.float32)
        while time.perf_counter() < end:
            pass
        return observation, -abs(float(action[0])), False, self.t == 200, {}


class Masked(Busy):
    action_space = gym.spaces.Discrete(3)

    def __init__(self):
        super().__init__(uses=[])

    def action_masks(self):
        return np.arange(3) != self.t % 3

    def step(self, action):
        return super().step([action])
