"""Environments for the tests of videos, exports and loaded agents."""

import aided
import gymnasium as gym
import numpy as np
import probes
import problems
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


class Canvas(problems.Reach):
    """It draws each frame over the last, a little brighter."""

    def __init__(self, render_mode=None, error=None):
        self.canvas = np.zeros((16, 16, 3), np.uint8)
        self.error = error

    def render(self):
        if self.error:
            raise RuntimeError(self.error)
        self.canvas += 20
        return self.canvas


class Halved(VecNormalize):
    def normalize_obs(self, obs):
        return super().normalize_obs(obs) / 2


def halved_walks():
    return Halved(DummyVecEnv([probes.Walk]))


gym.register("Wages-v0", entry_point=aided.Wages)
gym.register("NormalisedWages-v0", entry_point=lambda: aided.stack("normalised"))
