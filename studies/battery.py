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
        self.now = DAY * int(self.np_random.integers(1, len(self.prices) // DAY - 2))
        self.charge, self.end = 0.0, self.now + 2 * DAY
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        bought = min(max(POWER * float(action[0]), -self.charge), 1 - self.charge)
        cost = bought * self.prices[self.now] + WEAR * abs(bought)
        self.charge, self.now = self.charge + bought, self.now + 1
        return self._observation(), self.charge_value * bought - cost, self.now == self.end, False, {"cost": cost}

    def _observation(self) -> np.ndarray:
        """The charge, the time of day, and the prices of the last `window` hours."""
        window = self.observation_space.shape[0] - 2
        recent = self.prices[self.now - 4 * (window - 1) : self.now + 1 : 4]
        return np.array([self.charge, 2 * (self.now % DAY) / DAY - 1, *(5 * (recent - 1.6))], np.float32)
