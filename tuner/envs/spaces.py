"""The spaces that SB3 can take, and wrappers for environments whose spaces are not quite that."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tuner.errors import BadKey

LEAST_PIXELS = 36  # across, for the layers of SB3's NatureCNN
_FLAT = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def refuse_unsupported(env: gym.Env) -> None:
    """Refuse an environment whose spaces SB3 cannot take."""
    if not isinstance(env.action_space, _FLAT):
        kind = type(env.action_space).__name__
        raise BadKey(("env",), f"SB3 cannot take an action space that is a {kind}; flatten it in a wrapper")
    for name, space in _parts(env.observation_space):
        if not isinstance(space, _FLAT):
            raise BadKey(
                ("env",),
                f"SB3 cannot take {name}, which is a {type(space).__name__}. Drop or flatten it in env.wrappers, "
                "as gymnasium.wrappers.FilterObservation and FlattenObservation do",
            )
    for name, space in [("the action space", env.action_space), *_parts(env.observation_space)]:
        if np.any(_start(space)):
            raise BadKey(
                ("env",),
                f"{name} starts at {_start(space)}, but SB3 and its saved models count from 0. "
                "Add the wrapper tuner:StartAtZero to env.wrappers",
            )


class StartAtZero(gym.Wrapper):
    """Shows Discrete and MultiDiscrete actions and observations as if they started at 0, which SB3 assumes."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = _from_zero(env.action_space)
        self.observation_space = _from_zero(env.observation_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return _lowered(observation, self.env.observation_space), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action + _start(self.env.action_space))
        return _lowered(observation, self.env.observation_space), *rest


class AsFloats(gym.Wrapper):
    """Declares a Box of integers as one of floats, since SB3's buffers cut all that they store to the declared type.

    That would spoil a policy's actions, and with `observations`, normalised ones. Images stay as they are.
    """

    def __init__(self, env: gym.Env, observations: bool = True) -> None:
        super().__init__(env)
        self.action_space = as_floats(env.action_space)
        if observations:
            self.observation_space = as_floats(env.observation_space)


def as_floats(space: gym.Space) -> gym.Space:
    """Turn each Box of integers in a space into one of floats, unless it is an image."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, as_floats(part)) for key, part in space.items()])
    if not isinstance(space, spaces.Box) or np.issubdtype(space.dtype, np.floating) or is_image(space):
        return space
    return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))


def is_image(space: gym.Space) -> bool:
    """Whether SB3 takes a space for an image. SB3's own function would need torch to be imported."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) != 3:
        return False
    return bool(np.all(space.low == 0) and np.all(space.high == 255))


def suits_cnn(space: gym.Space) -> bool:
    """Whether a space is an image that SB3's CNN can take, or a Dict that holds one."""
    for _, part in _parts(space):
        if is_image(part):
            shorter_side = sorted(part.shape or ())[1]  # the smallest number is that of the channels
            if shorter_side >= LEAST_PIXELS:
                return True
    return False


class AsDeclared(gym.ObservationWrapper):
    """Gives observations the shape and type of their space, as SB3's vector environments do."""

    def observation(self, observation: Any) -> Any:
        return as_declared(observation, self.observation_space)


def as_declared(observation: Any, space: gym.Space) -> Any:
    """Copy an observation into the shape and type of its space."""
    if isinstance(space, spaces.Dict):
        return {key: as_declared(observation[key], part) for key, part in space.items()}
    declared = np.empty(space.shape or (), space.dtype)
    declared[...] = observation
    return declared


def is_as_declared(observation: Any, space: gym.Space) -> bool:
    """Whether an observation has the shape and type of its space, up to the rounding of a float."""
    if isinstance(space, spaces.Dict):
        if observation.keys() != space.keys():
            return False
        return all(is_as_declared(observation[key], part) for key, part in space.items())
    if np.shape(observation) != space.shape:
        return False
    if np.issubdtype(space.dtype, np.floating):
        return True
    return bool(np.all(as_declared(observation, space) == observation))


def _parts(space: gym.Space) -> Iterator[tuple[str, gym.Space]]:
    """Yield each part of an observation space, with the words that a message has for it."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield f"the observation '{key}'", part
    else:
        yield "the observation space", space


def _start(space: gym.Space) -> Any:
    return space.start if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else 0


def _from_zero(space: gym.Space) -> gym.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _from_zero(part)) for key, part in space.items()])
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec)
    return space


def _lowered(observation: Any, space: gym.Space) -> Any:
    """Count an observation from 0, instead of from the start of its space."""
    if isinstance(space, spaces.Dict):
        return {key: _lowered(observation[key], part) for key, part in space.items()}
    start = _start(space)
    if np.any(start):
        return observation - start
    return observation
