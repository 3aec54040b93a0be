"""Tiny environments, each of which shows one thing."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO

from tuner import SeededARS

RESETS = []  # (instance, seed), for each reset of a Walk
STEPS = []


class Walk(gym.Env):
    """Ten steps towards a random target. The observations drift, so normalisation matters."""

    def __init__(self, length=10, bonus=0.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)
        self.length, self.bonus = length, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        RESETS.append((id(self), seed))
        self.target, self.t = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        STEPS.append(1)
        miss = abs(float(np.ravel(action)[0]) - self.target)
        return self.observe(), self.bonus - miss, self.t == self.length, False, {"is_success": miss < 0.5}

    def observe(self):
        return np.array([self.target, 100 + 3 * self.t], np.float32)


class Deterministic(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class Raises(Walk):
    def step(self, action):
        raise ValueError("the simulator is down")


class GivesNan(Walk):
    def __init__(self, discrete=False):
        super().__init__()
        self.action_space = spaces.Discrete(2) if discrete else self.action_space

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.nan, *rest


class NanObservations(Walk):
    def observe(self):
        return super().observe() * (np.nan if self.t == 5 else 1)


class Keyed(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(vector=self.observation_space, late=spaces.Box(0, 1, (1,), np.float32))

    def observe(self):
        return {"vector": super().observe(), "late": np.array([self.t > 5], np.float32)}


class Pictured(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def observe(self):
        return np.full((36, 36, 1), 100 + 100 * self.target + self.t, np.uint8)


class GetsStuck(Walk):
    """It ends only on a change of direction."""

    def reset(self, *, seed=None, options=None):
        self.signs = set()
        return super().reset(seed=seed)

    def step(self, action):
        self.signs.add(action[0] > 0)
        return self.observe(), 0.0, len(self.signs) == 2, False, {}


class Masked(Walk):
    """One of three actions is allowed, and the observation does not say which."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(3)

    def action_masks(self):
        return np.arange(3) == self.t % 3

    def step(self, action):
        allowed = self.action_masks()[action]
        observation, _, *rest = super().step(action)
        return observation, float(allowed), *rest


class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class MarkedPPO(PPO):
    marks: ClassVar[list] = []

    def __init__(self, *args, mark: int = 1, layers: tuple[int, ...] = (), every: "int | None" = None, **kwargs):
        self.marks.append(mark)
        super().__init__(*args, **kwargs)


class Seeded(SeededARS):
    pass


class SeededChild(Seeded):
    pass


gym.register("Walk-v0", entry_point=Walk)


class Panel(gym.Env):
    """It has every kind of space. The best actions copy what it shows."""

    def __init__(self, sees=None, acts="gears"):
        spaces = gym.spaces
        self.parts = spaces.Dict(
            dial=spaces.Box(-3, 3, (2, 2)),
            gears=spaces.MultiDiscrete([3, 4]),
            lamps=spaces.MultiBinary(3),
            mode=spaces.Discrete(5),
            speed=spaces.Box(0, 20, (1,)),
        )
        self.sees, self.copied = sees, "lamps" if acts == "bits" else acts
        self.observation_space, self.action_space = self.parts[sees] if sees else self.parts, self.parts[self.copied]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.steps, reward = self.steps + 1, float(np.sum(action == self.shown[self.copied]))
        return self.show(), reward, self.np_random.random() < 0.03, self.steps == 10, {}

    def show(self):
        drawn = self.np_random.random(11)
        self.shown = {
            "dial": (6 * drawn[:4] - 3).reshape(2, 2).astype(np.float32),
            "gears": (drawn[4:6] * [3, 4]).astype(int),
            "lamps": (drawn[6:9] < 0.5).astype(np.int8),
            "mode": int(5 * drawn[9]),
            "speed": (20 * drawn[10:]).astype(np.float32),
        }
        return self.shown[self.sees] if self.sees else self.shown


class MaskedPanel(Panel):
    """Each step allows some actions at random, and now and then none."""

    def show(self):
        logits = {"gears": 7, "lamps": 6, "mode": 5}[self.copied]
        self.allowed = self.np_random.random(logits) < 0.45
        return super().show()

    def action_masks(self):
        return self.allowed.tolist()
