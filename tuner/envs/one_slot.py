"""A user's VecEnv in the shape of one environment, so that it can be built, checked and closed like any other."""

from typing import Any

import gymnasium as gym
import numpy as np

from tuner.envs.old_gym import layers


class OneSlot(gym.Env):
    """Shows the first slot of a VecEnv as one environment.

    The other slots get the same action, or a legal one. Runs use `vector` itself.
    """

    def __init__(self, vector: Any) -> None:
        self.vector = vector
        self.observation_space = vector.observation_space
        self.action_space = vector.action_space
        self._has_masks = vector.has_attr("action_masks")
        if self._has_masks:
            self.action_masks = lambda: vector.env_method("action_masks")[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.vector.seed(seed)
        return _first(self.vector.reset()), {}

    def step(self, action: Any) -> Any:
        actions = np.stack([action] * self.vector.num_envs)
        if self._has_masks and isinstance(self.action_space, gym.spaces.Discrete):
            actions[1:] = np.argmax(self.vector.env_method("action_masks"), axis=1)[1:]
        observations, rewards, dones, infos = self.vector.step(actions)
        return _first(observations), rewards[0], bool(dones[0]), False, infos[0]

    def close(self) -> None:
        self.vector.close()


def vector_of(env: gym.Env) -> Any:
    """Return the VecEnv behind an environment, or None if there is none."""
    innermost = layers(env)[-1]
    return innermost.vector if isinstance(innermost, OneSlot) else None


def _first(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: batch[0] for key, batch in observations.items()}
    return observations[0]
