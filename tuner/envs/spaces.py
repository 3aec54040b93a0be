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
        self.action_space, self.observation_space = _from_zero(env.action_space), _from_zero(env.observation_space)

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
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, as_floats(each)) for key, each in space.items()])
    if not isinstance(space, spaces.Box) or np.issubdtype(space.dtype, np.floating) or is_image(space):
        return space
    return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))


def is_image(space: gym.Space) -> bool:
    """As SB3 tells one, which takes torch to import."""
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3
    return is_bytes and bool(np.all(space.low == 0) and np.all(space.high == 255))  # type: ignore[attr-defined]


def suits_cnn(space: gym.Space) -> bool:
    """Whether it is an image that SB3's CNN can take, or a Dict that holds one."""
    return any(is_image(each) and sorted(each.shape or ())[1] >= LEAST_PIXELS for _, each in _parts(space))


class AsDeclared(gym.ObservationWrapper):
    """Gives observations the shape and type of their space, as SB3's vector environments do."""

    def observation(self, observation: Any) -> Any:
        return as_declared(observation, self.observation_space)


def as_declared(observation: Any, space: gym.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: as_declared(observation[key], each) for key, each in space.items()}
    declared = np.empty(space.shape or (), space.dtype)
    declared[...] = observation
    return declared


def is_as_declared(observation: Any, space: gym.Space) -> bool:
    """Up to the rounding of a float."""
    if isinstance(space, spaces.Dict):
        same_keys = observation.keys() == space.keys()
        return same_keys and all(is_as_declared(observation[key], each) for key, each in space.items())
    is_float = np.issubdtype(space.dtype, np.floating)
    return np.shape(observation) == space.shape and (
        is_float or bool(np.all(as_declared(observation, space) == observation))
    )


def _parts(space: gym.Space) -> Iterator[tuple[str, gym.Space]]:
    if isinstance(space, spaces.Dict):
        yield from ((f"the observation '{key}'", each) for key, each in space.items())
    else:
        yield "the observation space", space


def _start(space: gym.Space) -> Any:
    return space.start if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else 0


def _from_zero(space: gym.Space) -> gym.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _from_zero(each)) for key, each in space.items()])
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    return spaces.MultiDiscrete(space.nvec) if isinstance(space, spaces.MultiDiscrete) else space


def _lowered(observation: Any, space: gym.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _lowered(observation[key], each) for key, each in space.items()}
    return observation - _start(space) if np.any(_start(space)) else observation
