"""Environments, wrappers, callbacks and `suggest` functions for tuning more than an algorithm's arguments."""

from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import habits
import numpy as np
import optuna
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from torch import nn


@dataclass
class Config:
    pay: float = 0.0


class Shop(gym.Env):
    """Five steps, each of which pays `data` and `bonus`. The costs in its info are 1 to 5."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, data=1.0, bonus=0.0, window=2, config=None, **others):
        self.pay, self.window, self.others = data + bonus + (config.pay if config else 0), window, others
        self.observation_space = spaces.Box(-np.inf, np.inf, (window,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        info = {"cost": self.t} | ({"final": 1} if self.t == 5 else {})
        return self.observe(), self.pay, self.t == 5, False, info

    def observe(self):
        return self.np_random.normal(0, 1, self.window).astype(np.float32)


class Strict(Shop):
    def __init__(self, bonus=0.0, window=2):
        super().__init__(bonus=bonus, window=window)


class Tip(gym.RewardWrapper):
    def __init__(self, env, size):
        super().__init__(env)
        self.size = size

    def reward(self, reward):
        return reward + self.size


class Zoom(gym.ObservationWrapper):
    def __init__(self, env, factor=2.0):
        super().__init__(env)
        self.factor = factor

    def observation(self, observation):
        return self.factor * observation


class Costly(habits.Boat):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"cost": -rest[1]}


class Counting(BaseCallback):
    def __init__(self, file="counts.txt"):
        super().__init__()
        self.file = file

    def _on_step(self):
        return True

    def _on_training_end(self):
        with Path(self.file).open("a") as file:
            print(self.n_calls, file=file)


class Reach(gym.Env):
    """A task with a goal, for HER."""

    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.Box(-9, 9, (1,)))
    )
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = np.zeros(1, np.float32), self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        self.x = self.x + action / 2
        return self.observe(), float(self.compute_reward(self.x, self.goal, {})), False, False, {}

    def observe(self):
        return {"observation": self.x, "achieved_goal": self.x, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return -(np.abs(achieved - desired).sum(axis=-1) > 0.2).astype(np.float32)


def schedule(start):
    return lambda left: start * left


def sample_ppo(trial):
    """As people write them."""
    rate = trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True)
    if trial.suggest_categorical("schedule", ["constant", "linear"]) == "linear":
        rate = schedule(rate)
    n_steps = 2 ** trial.suggest_int("n_steps_pow", 3, 5)
    trial.set_user_attr("n_steps", n_steps)
    policy_kwargs = {
        "net_arch": trial.suggest_categorical("net_arch", [[4], [4, 4]]),
        "activation_fn": trial.suggest_categorical("activation", [nn.Tanh, nn.ReLU]),
    }
    batch_size = trial.suggest_int("batch_size", 2, n_steps)
    return {"learning_rate": rate, "n_steps": n_steps, "batch_size": batch_size, "policy_kwargs": policy_kwargs}


def sample_branches(trial):
    kind = trial.suggest_categorical("kind", ["a", "b"])
    if kind == "a":
        return {"x": trial.suggest_float("a_x", -1, 1), "offset": -0.5}
    x = trial.suggest_float("b_x", -2, 2)
    if x > 1.5:
        raise optuna.TrialPruned
    return {"x": x}


def sample_raises(trial):
    return {"gamma": 1 / trial.suggest_int("n", 0, 20)}


def sample_misspelt(trial):
    return {"gama" if trial.suggest_float("u", 0, 1) > 0.95 else "gamma": 0.9}


def sample_nothing(trial):
    trial.suggest_float("gamma", 0, 1)


gym.register("Shop-v0", entry_point=Shop)


def sample_schedules(trial):
    schedules = [lambda left, rate=rate: rate for rate in (1e-4, 1e-3, 1e-2)]
    return {"learning_rate": trial.suggest_categorical("schedule", schedules)}
