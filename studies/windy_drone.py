"""An example of your own environment: a drone that has to reach a landing pad in an unknown wind."""

import math

import gymnasium as gym
import numpy as np


class WindyDrone(gym.Env):
    """It sees its position and velocity. Each reset draws a start and a steady wind, which it cannot see.

    A strong wind costs reward whatever the policy does. So two policies that meet different winds cannot be
    compared, which is what shared seeds mend.
    """

    def __init__(self, max_wind: float = 1.0) -> None:
        self.max_wind = max_wind
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)  # seeds self.np_random, from which everything random is drawn
        self.position = complex(*self.np_random.uniform(-2, 2, 2))
        self.wind = complex(*self.np_random.uniform(-self.max_wind, self.max_wind, 2))
        self.velocity = 0j
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        thrust = complex(*action.tolist())
        self.velocity += 0.1 * (2 * thrust + self.wind - 0.5 * self.velocity)
        self.position += 0.1 * self.velocity
        distance = abs(self.position)
        reward = -math.log1p(distance) - 0.5 * abs(thrust) ** 2
        return self._observation(), reward, False, False, {"is_success": distance < 0.3}

    def _observation(self) -> np.ndarray:
        return np.array([self.position.real, self.position.imag, self.velocity.real, self.velocity.imag], np.float32)


gym.register("WindyDrone-v0", entry_point=WindyDrone, max_episode_steps=100)
