"""Environments in which the true worth of any agent is known."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy


class Throw(gym.Env):
    """One step. It pays minus the squared distance of the action from 0.5, and noise from the episode's seed."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-3, 3, (1,), np.float32)

    def __init__(self, noise=1.0, bonus=0.0, unused=0.0):
        self.noise = noise
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        reward = self.bonus - (float(action[0]) - 0.5) ** 2 + self.noise * self.np_random.normal()
        return np.ones(1, np.float32), reward, True, False, {}


def true_worth(agent):
    action, _ = agent.predict(np.ones(1, np.float32), deterministic=True)
    return -((float(action[0]) - 0.5) ** 2)


class Lander(gym.Env):
    """Four steps far from the origin, so a normaliser matters. Each burns 2 of fuel, and a quarter of them crash."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.target = self.np_random.uniform(-1, 1)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == 4
        info = {"fuel": 2.0, "exploded": False}
        if is_over:
            info["crashed"] = self.target > 0.5
        return self.observe(), -abs(float(action[0]) - self.target), is_over, False, info

    def observe(self):
        return np.array([100 + self.target, self.steps], np.float32)


class Spoil(BaseCallback):
    """Sets an ARS policy on Throw to the best action, and from a step on to a bad one."""

    def __init__(self, after):
        super().__init__()
        self.after = after

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.model.weights = torch.full_like(self.model.weights, 0.5 if self.num_timesteps < self.after else 2.5)


class Scribe(BaseCallback):
    def __init__(self, save_path):
        super().__init__()
        self.save_path = save_path

    def _on_step(self):
        Path(self.save_path, "seed.txt").write_text(str(self.model.seed))
        return True


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return -super()._predict(observation, deterministic)


class Days(Throw):
    """Each instance walks through the days from `first`. The action is a bet on that day's change in price."""

    changes = np.random.default_rng(0).normal(size=5000)

    def __init__(self, first=0):
        self.day = first

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day += 1
        return np.array([self.changes[self.day - 1]], np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.changes[self.day] * (4 + float(action[0])), True, False, {}


class RareCrash(Throw):
    """Whatever the action, it pays 500, or 100 after a crash that costs 9."""

    def step(self, action):
        crashed = self.np_random.random() < 0.02
        return np.ones(1, np.float32), 100.0 if crashed else 500.0, True, False, {"cost": 9.0 * crashed}
