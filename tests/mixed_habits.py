"""An environment that combines any habits, and the manual's plain loop for it. Neither imports anything of tuner.

As a program, it reads lines of JSON that name a saved model. For each, it prints the returns that a new process gets.
"""

import json
import multiprocessing
import random
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import gymnasium as gym
import numpy as np

HABITS = ("np.random", "random", "torch", "own", "legacy", "module", "built", "days", "leftover", "shared", "licence")
NOISE = np.random.default_rng()
PROCESS = {"open": 0}


class Mixed(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, habits):
        self.habits, self.day, self.last = habits, 0, 0.0
        assert not ("licence" in habits and PROCESS["open"]), "no licence is left"
        PROCESS["open"] += 1
        self.world = PROCESS if "shared" in habits else {}
        self.bias = np.random.normal() if "built" in habits else 0.0
        self.parts = {"wind": np.random.default_rng(1), "waves": np.random.RandomState()}

    def noise(self):
        draws = {
            "np.random": np.random.normal,
            "random": lambda: random.gauss(0, 1),
            "torch": lambda: import_module("torch").randn(()).item(),
            "own": self.parts["wind"].normal,
            "legacy": self.parts["waves"].normal,
            "module": lambda: NOISE.normal(),
        }
        return self.np_random.normal() + sum(draw() for name, draw in draws.items() if name in self.habits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day += "days" in self.habits
        self.last *= "leftover" in self.habits
        self.world |= {"x": self.noise(), "t": 0}
        return self.observe(), {}

    def step(self, action):
        self.world["x"] += 0.3 * float(action[0]) + 0.1 * self.noise() + 0.1 * self.bias
        self.world["t"] += 1
        reward = self.day % 7 - self.world["x"] ** 2 - abs(self.last - float(action[0]))
        self.last = float(action[0])
        return self.observe(), reward, self.world["t"] >= 5 + self.day % 3, False, {}

    def observe(self):
        return np.float32([self.world["x"], self.world["t"], self.day % 7])

    def close(self):
        PROCESS["open"] -= 1


def plain_loop(model, habits, seeds):
    def own_seed(name):
        return zlib.crc32(f"{seed} {name}".encode())

    global NOISE
    np.random.seed(0)
    env = Mixed(habits)
    for seed in seeds:
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        env.parts["wind"] = np.random.default_rng(own_seed("parts[wind]"))
        env.parts["waves"].seed(own_seed("parts[waves]"))
        NOISE = np.random.default_rng(own_seed("noise.NOISE"))
        observation, total, done = env.reset(seed=seed)[0], 0.0, False
        while not done:
            observation, reward, done, _, _ = env.step(model.predict(observation, deterministic=True)[0])
            total += reward
        yield total


def returns_of(algorithm, file, habits, seeds):
    return list(plain_loop({"ars": ARS, "ppo": PPO}[algorithm].load(file), habits, seeds))


if __name__ == "__main__":
    import torch  # not at the top, or each process that holds an instance would take seconds to start
    from sb3_contrib import ARS
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "CartPole-v1")  # the first optimiser takes seconds to import, which the forks are spared
    for line in sys.stdin:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as new_process:
            print(json.dumps(new_process.submit(returns_of, *json.loads(line)).result()), flush=True)
