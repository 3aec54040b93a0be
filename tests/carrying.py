"""Environments, wrappers and callbacks that carry something from one episode to the next."""

from collections import deque
from typing import ClassVar

import gymnasium as gym
import numpy as np
from habits import Boat
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor

RULES = {
    "threshold": lambda env: env.total > 5000,
    "stages": lambda env: env.total // 5000 % 2,
    "exact": lambda env: env.level,
    "ramp": lambda env: max(0, env.total - 3000) / 1e6,
    "episodes": lambda env: env.course.episodes >= 400,
    "window": lambda env: len(env.recent) == env.recent.maxlen,
    "successes": lambda env: env.successes > 50,
    "logging": lambda env: 0,
}


class Course:
    episodes = 0


class Counting(Boat):
    """Each rule makes the task harder at some point that no short check reaches."""

    closed_at: ClassVar[list] = []

    def __init__(self, rule):
        self.rule, self.course, self.recent = rule, Course(), deque(maxlen=500)
        self.total = self.level = self.successes = 0

    def start(self):
        self.course.episodes += 1
        self.recent.append(1.0)
        return super().start()

    def step(self, action):
        self.total += 1
        self.successes += bool(abs(action[0]) == 1)  # which random actions never are
        if self.rule == "exact" and self.total == 4321:
            self.level += 1
        if self.total % 1000 == 0:
            print("a milestone")
        observation, reward, *rest = super().step(action)
        return observation, reward - RULES[self.rule](self), *rest

    def close(self):
        Counting.closed_at.append(self.total)


class Ramp(gym.Wrapper):
    """Notes how far the count of each instance has come."""

    total = 0
    reached: ClassVar[set] = set()

    def step(self, action):
        self.total += 1
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 0.01 * (self.total > 5000), *rest

    def close(self):
        Ramp.reached.add(self.total)
        super().close()


class Levelled(gym.Env):
    """Reset does not clear the last action. A callback can raise the level."""

    observation_space = gym.spaces.Box(-9, 9, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    level, last = 0, 0.0

    def set_level(self, level):
        self.level = level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([self.np_random.uniform()]), {}

    def step(self, action):
        reward = -abs(float(action[0]) - self.last)
        self.last = float(action[0])
        self.t += 1
        return np.zeros(1, np.float32), reward, self.t >= 10, False, {"level": self.level}


class Promote(BaseCallback):
    hard_steps = 0

    def __init__(self, how):
        super().__init__()
        self.how = how
        Promote.hard_steps = 0

    def _on_step(self):
        if self.num_timesteps == 55 and self.how == "env_method":
            self.training_env.env_method("set_level", 1)
        elif self.num_timesteps == 55:
            self.training_env.set_attr("level", 1)
        Promote.hard_steps += self.locals["infos"][0]["level"]
        return True


CARRIED = ("late", "last action", "NormalizeReward", "NormalizeObservation", "Monitor", "callback")
DIARIES = []  # one for each instance that was closed


class Plot(Levelled):
    """Episodes of ten steps, whatever the actions are."""

    def __init__(self, habits):
        self.habits = habits
        self.total = 0

    def reset(self, *, seed=None, options=None):
        self.last *= "last action" in self.habits
        return super().reset(seed=seed)

    def step(self, action):
        self.total += 1
        observation, reward, *rest = super().step(action)
        return observation, reward - ("late" in self.habits and self.total > 10_000), *rest


class Diary(gym.Wrapper):
    """Writes down what the instance has carried to each of its steps."""

    def __init__(self, env):
        super().__init__(env)
        self.entries = []

    def step(self, action):
        inner = self.env.unwrapped
        seen = self.env.get_wrapper_attr("return_rms").count if self.env.has_wrapper_attr("return_rms") else 0
        self.entries.append((inner.total, inner.level, round(seen)))
        return self.env.step(action)

    def close(self):
        DIARIES.append(self.entries)


def plot(habits):
    env = Plot(habits)
    env = Monitor(env) if "Monitor" in habits else env
    for name in ("NormalizeObservation", "NormalizeReward"):
        env = getattr(gym.wrappers, name)(env) if name in habits else env
    return Diary(env)
