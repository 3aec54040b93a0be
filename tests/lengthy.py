"""Environments and training functions for studies of a few long runs."""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tap(gym.Env):
    """Each step of a long episode pays 1 for action 1, so a policy is worth its chance of that times the length."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=500):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(1, np.float32), float(action), False, self.steps >= self.length, {}


class Dawdling(Tap):
    """It is slow while the file `slow` exists, and stands still while `frozen` does."""

    def __init__(self):
        super().__init__(length=10)

    def step(self, action):
        if Path("slow").exists():
            time.sleep(0.01)
        while Path("frozen").exists():
            time.sleep(0.05)
        return super().step(action)


class Wage(Tap):
    """It pays `wage` for each step, whatever the policy does."""

    def __init__(self, wage=0.0):
        super().__init__(length=5)
        self.wage = wage

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, self.wage, terminated, truncated, info


def ridge(params, seed, episode_seeds):
    """The best x is 0.7 for a `sign` of 1, and the worst for -1. A run sleeps for `sleep` seconds."""
    time.sleep(params.get("sleep", 0))
    if log := params.get("log"):
        with Path(log).open("a") as file:
            file.write(f"{params['x']} {seed}\n")
    luck = np.random.default_rng([seed, abs(hash(params["x"]))]).normal()
    return params.get("sign", 1) * (100 - 200 * (params["x"] - 0.7) ** 2) + luck
