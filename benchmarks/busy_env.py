"""An environment whose step takes 20 µs, and that draws from the generators that it is told to."""

import random
import time

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback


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


class Corridor(gym.Env):
    """Walk to the end of a corridor, in strides of up to 3 either way. Those that would leave it are masked."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Discrete(7)
    STRIDES = np.arange(-3, 4)
    END = 100

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(10))
        self.steps = 0
        return self._observation(), {}

    def action_masks(self):
        reached = self.place + self.STRIDES
        return (reached >= 0) & (reached <= self.END)

    def step(self, action):
        self.place += int(action) - 3
        self.steps += 1
        return self._observation(), -1.0, self.place == self.END, self.steps == 200, {}

    def _observation(self):
        return np.array([self.place / self.END, self.steps / 200], np.float32)


class Reader(BaseCallback):
    """Reads each step's rewards, ends and infos, and records the return of each episode."""

    def _on_training_start(self):
        self.totals = np.zeros(self.training_env.num_envs)

    def _on_step(self):
        self.totals += self.locals["rewards"]
        for index, info in enumerate(self.locals["infos"]):
            if self.locals["dones"][index]:
                self.logger.record("reader/return", self.totals[index])
                self.logger.record("reader/length", info["episode"]["l"])
                self.totals[index] = 0
        return True
