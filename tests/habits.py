"""Environments with the habits that people's own have. They import nothing of tuner, and nothing slow."""

import os
import random
import time
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Boat(gym.Env):
    """Steer against a current that is drawn in reset, and that moves the return far more than steering does."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def normal(self):
        return self.np_random.normal()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.start(), {}

    def start(self):
        self.current, self.drift, self.t = self.normal(), 0.5 * self.normal(), 0
        return np.float32([self.drift, self.current])

    def step(self, action):
        self.drift += 0.3 * float(action[0]) + 0.1 * self.current + 0.02 * self.normal()
        self.t += 1
        return np.float32([self.drift, self.current]), 5 * self.current - min(self.drift**2, 2), False, self.t == 20, {}


class NumpyBoat(Boat):
    def normal(self):
        return np.random.normal()


class PythonBoat(Boat):
    def normal(self, gauss=random.gauss):  # bound early, as by `from random import gauss`
        return gauss(0, 1)


class TorchBoat(Boat):
    def normal(self):
        import torch

        return torch.randn(()).item()


class OwnBoat(Boat):
    def __init__(self):
        self.rng = np.random.default_rng(7)

    def normal(self):
        return self.rng.normal()


class Slotted:
    __slots__ = ("draw",)


class DeepBoat(Boat):
    """Three generators that have no seed: behind a slot and a closure, in a suspended generator, and as a method."""

    def __init__(self):
        legacy, part = np.random.RandomState(), Slotted()
        part.draw = lambda: legacy.normal()
        self.sea = SimpleNamespace(parts={"wind": [part]}, waves=self.waves(random.Random()))
        self.spray = np.random.default_rng().normal

    @staticmethod
    def waves(rng):
        while True:
            yield rng.gauss(0, 1)

    def normal(self):
        return (self.sea.parts["wind"][0].draw() + next(self.sea.waves) + self.spray()) / 3**0.5


MODULE_RNG = np.random.default_rng()


class ModuleBoat(Boat):
    def normal(self):
        return MODULE_RNG.normal()


class SpaceBoat(Boat):
    def normal(self):
        return float(self.observation_space.sample()[0])


class ForgetsSuper(Boat):
    def reset(self, seed=None):  # nor does it take options
        return self.start(), {}


class NewGeneratorBoat(Boat):
    def normal(self):
        return np.random.default_rng().normal()


class SeedsGlobals(NumpyBoat):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return self.start(), {}


class RareDraw(Boat):
    """It draws only at full rudder, which random actions never give and a clipped policy does."""

    def step(self, action):
        if abs(action[0]) == 1:
            self.drift += np.random.normal() + random.random()
        return super().step(action)


class Unseedable(Boat):
    def normal(self):
        return random.SystemRandom().gauss(0, 1)


class DrawnWhenBuilt(Boat):
    def __init__(self):
        self.offset = np.random.normal()

    def normal(self):
        return self.offset + super().normal()


class DifferentEachTime(DrawnWhenBuilt):
    def __init__(self):
        self.offset = random.SystemRandom().random()


class KeepsLastAction(Boat):
    last = 0.0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        jerk, self.last = abs(float(action[0]) - self.last), float(action[0])
        return observation, reward - jerk, *rest


class Slow(Boat):
    steps = 0

    def step(self, action):
        Slow.steps += 1
        time.sleep(0.003)
        return *super().step(action)[:3], False, {}


class Stages(gym.Env):
    """Four stages in turn. The first pays for action 0, and the others for action 1."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(2)
    met: ClassVar[set] = set()

    def __init__(self, every=1):
        self.episodes, self.every = 0, every

    def count(self):
        self.episodes += 1
        return self.episodes - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stage, self.t = self.count() // self.every % 4, 0
        self.met.add(self.stage)
        return np.eye(4, dtype=np.float32)[self.stage], {}

    def step(self, action):
        self.t += 1
        paid = float(action == min(self.stage, 1))
        return np.eye(4, dtype=np.float32)[self.stage], paid, self.t == 5, False, {"stage": self.stage}


class StagesOfTheProcess(Stages):
    total = 0

    def count(self):
        StagesOfTheProcess.total += 1
        return StagesOfTheProcess.total - 1


class SharedCount(gym.Env):
    """Its reward changes when all its instances together have taken 300 steps, which is in mid-check."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)
    total = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([self.np_random.uniform(-1, 1)]), {}

    def step(self, action):
        SharedCount.total += 1
        self.t += 1
        return np.float32([self.t / 10]), float(SharedCount.total > 300), self.t == 10, False, {}


class Clock(gym.Env):
    """Each of twelve steps pays 1."""

    observation_space = spaces.Box(0, 99, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.clock = [0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock[0] = 0
        return np.float32(self.clock), {}

    def step(self, action):
        self.clock[0] += 1
        return np.float32(self.clock), self.pay(action), self.clock[0] >= 12, False, {}

    def pay(self, action):
        return 1.0


class GoesElsewhere(Clock):
    def __init__(self):
        super().__init__()
        os.chdir("meshes")

    def pay(self, action):
        return float(Path("pay.txt").read_text())


class ReadsPrices(Clock):
    def __init__(self):
        super().__init__()
        self.price = float(Path("data/price.txt").read_text())

    def pay(self, action):
        return self.price


class Dial(Clock):
    """Each legal action pays its own value."""

    def __init__(self, multi=False):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([3], start=[-1]) if multi else spaces.Discrete(3, start=-1)

    def pay(self, action):
        assert self.action_space.contains(action)
        return float(np.sum(action))


class WholeActions(Clock):
    action_space = spaces.Box(-3, 3, (1,), np.int64)

    def pay(self, action):
        return float(action[0])


class LooseObservations(Boat):
    observation_space = spaces.Box(-99, 99, (2,), np.int32)

    def start(self):
        return 3 * super().start()[None]

    def step(self, action):
        observation, *rest = super().step(action)
        return 3 * observation[None], *rest


class Shelf(gym.Env):
    """Take each of three items once."""

    observation_space = spaces.MultiBinary(3)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items = np.ones(3, np.int8)
        return self.items.copy(), {}

    def action_masks(self):
        return self.items == 1

    def step(self, action):
        if not self.items[action]:
            raise LookupError("that item is gone")
        self.items[action] = 0
        return self.items.copy(), 1.0, not self.items.any(), False, {}


class WithText(Clock):
    observation_space = spaces.Dict(image=Clock.observation_space, mission=spaces.Text(9))


def acrobot(change):
    env = gym.make("Acrobot-v1")
    inner, step = env.unwrapped, env.unwrapped.step
    if change == "torques":
        inner.AVAIL_TORQUE = [-2.0, 0.0, 2.0]
    elif change == "step":
        inner.step = lambda action: step(2 - action)
    return env


class NoOptions(Boat):
    def reset(self, seed=None):
        return super().reset(seed=seed)


def made_pendulum():
    return gym.make("Pendulum-v1")
