"""An example of your own environment: a drone that has to reach a landing pad in an unknown wind."""

import math

import gymnasium as gym
import numpy as np


def fly(state: np.ndarray, action: np.ndarray, wind: tuple, rng: np.random.Generator, observation: np.ndarray) -> tuple:
    """One step of the physics. The state is the position and the velocity, and the drone sees all of it."""
    effort = 0.0
    for axis in range(2):
        thrust = float(action[axis])
        state[2 + axis] += 0.1 * (2 * thrust + wind[axis] - 0.5 * state[2 + axis])
        state[axis] += 0.1 * state[2 + axis]
        observation[axis], observation[2 + axis] = state[axis], state[2 + axis]
        effort += thrust * thrust
    return -math.log1p(math.sqrt(state[0] * state[0] + state[1] * state[1])) - 0.5 * effort, False, False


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
        self.state = np.array([*self.np_random.uniform(-2, 2, 2), 0, 0])
        self.wind = tuple(self.np_random.uniform(-self.max_wind, self.max_wind, 2).tolist())
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation = np.empty(4, np.float32)
        reward, terminated, truncated = fly(self.state, action, self.wind, self.np_random, observation)
        return observation, reward, terminated, truncated, {"is_success": math.hypot(*self.state[:2]) < 0.3}

    def compiled_dynamics(self) -> tuple:
        """This is optional. With it, tuner compiles `fly` and trains many times as fast."""
        return fly, self.state, self.wind


gym.register("WindyDrone-v0", entry_point=WindyDrone, max_episode_steps=100)
