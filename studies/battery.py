"""An example of a reward that needs shaping: a home battery that trades on changing electricity prices."""

from functools import cache

import gymnasium as gym
import numpy as np

DAY = 96  # steps, of a quarter of an hour each
DAYS = {"train": slice(0, 240), "validation": slice(240, 300), "test": slice(300, 360)}
POWER, WEAR = 1 / 16, 0.08  # the share of the capacity that one step can move, and the cost of moving all of it


@cache
def year_of_prices() -> np.ndarray:
    """Made up, as [day, step]. Nights are cheap and evenings dear, and the level drifts from day to day."""
    rng, hours = np.random.default_rng(2024), np.arange(DAY) / 4
    daily = 0.25 * np.exp(-(((hours - 8) / 2) ** 2)) + 0.45 * np.exp(-(((hours - 19) / 2.5) ** 2))
    level = np.convolve(rng.normal(0, 0.05, 360), np.ones(5) / 5**0.5, "same")
    return 1.5 + level[:, None] + daily + rng.normal(0, 0.02, (360, DAY))


def trade(state: np.ndarray, action: np.ndarray, constants: tuple, rng: np.random.Generator, seen: np.ndarray) -> tuple:
    """One step. The state is the charge, the time, the time at which the episode ends, and the latest cost."""
    prices, charge_value = constants
    bought = min(max(POWER * float(action[0]), -state[0]), 1 - state[0])
    state[3] = bought * prices[int(state[1])] + WEAR * abs(bought)
    state[0], state[1] = state[0] + bought, state[1] + 1
    observe(state, prices, seen)
    return charge_value * bought - state[3], state[1] == state[2], False


def observe(state: np.ndarray, prices: np.ndarray, seen: np.ndarray) -> None:
    """The charge, the time of day, and the prices of the last few hours."""
    seen[0], seen[1] = state[0], 2 * (state[1] % DAY) / DAY - 1
    for hours_ago in range(len(seen) - 2):
        seen[-1 - hours_ago] = 5 * (prices[int(state[1]) - 4 * hours_ago] - 1.6)


class Battery(gym.Env):
    """It buys or sells at each step, for two days. The true reward is the money that it makes.

    That reward misleads. Buying costs money at once and pays hours later, so an agent soon learns to stay empty.
    `charge_value` shapes it, by crediting each unit of charge as it is stored and debiting it as it is sold.
    """

    def __init__(self, data: str = "train", window: int = 2, charge_value: float = 0.0) -> None:
        self.prices, self.charge_value = year_of_prices()[DAYS[data]].ravel(), charge_value
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 + window,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        start = DAY * int(self.np_random.integers(1, len(self.prices) // DAY - 2))
        self.state, seen = np.array([0.0, start, start + 2 * DAY, 0.0]), np.empty(self.observation_space.shape)
        observe(self.state, self.prices, seen)
        return seen.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        seen = np.empty(self.observation_space.shape, np.float32)
        reward, terminated, _ = trade(self.state, action, (self.prices, self.charge_value), self.np_random, seen)
        return seen, float(reward), bool(terminated), False, {"cost": self.state[3]}

    def compiled_dynamics(self) -> tuple:
        return trade, self.state, (self.prices, float(self.charge_value))
