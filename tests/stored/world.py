"""The code that the stored studies name. They hold a hash of this file, so it never changes."""

import os

import gymnasium as gym
import numpy as np

calls = 0


def count_call():
    """Ctrl-C at the call whose number is in STOP_AT."""
    global calls
    calls += 1
    if str(calls) == os.environ.get("STOP_AT"):
        raise KeyboardInterrupt


def train(params, seed, episode_seeds):
    count_call()
    rng = np.random.default_rng([seed, int(1000 * abs(params["x"]))])
    if params["x"] < -0.7 or rng.random() < 0.1:
        raise ValueError("it crashed")
    if rng.random() < 0.1:
        return [np.nan] * len(episode_seeds)
    return (0.2 * rng.normal(size=len(episode_seeds)) - (params["x"] - 0.3) ** 2).tolist()


class Slider(gym.Env):
    """Five steps towards a random target."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, bonus=0.0):
        self.bonus = bonus

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count_call()
        self.target, self.t = self.draw(), 0
        return np.float32([self.target, self.t]), {}

    def step(self, action):
        self.t += 1
        reward = self.bonus - (float(action[0]) - self.target) ** 2
        return np.float32([self.target, self.t]), reward, self.t == 5, False, {}


class GlobalSlider(Slider):
    def draw(self):
        return np.random.uniform(-1, 1)


class Levels(Slider):
    level = -1

    def draw(self):
        self.level = (self.level + 1) % 5
        return self.level / 5


gym.register("Slider-v0", entry_point=Slider)
