"""Features are the flat numbers that SB3's networks see of an observation.

A Box is seen as it is, and a choice as one-hot.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecFrameStack

Writer = Callable[[Any], None]
_FLAT_SPACE = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def parts(space: spaces.Space) -> Iterator[tuple[str | None, spaces.Space, slice]]:
    """Yield the key, the space and the features of each part of an observation.

    Only a Dict has keys. Any other space is one part, whose key is None.
    """
    keyed = space.spaces.items() if isinstance(space, spaces.Dict) else [(None, space)]
    start = 0
    for key, part in keyed:
        end = start + spaces.flatdim(part)
        yield key, part, slice(start, end)
        start = end


def frame_space(model: Any) -> spaces.Space:
    """Give the space of a model's observations before their frames are stacked, if they are."""
    stack = model.get_env()
    return stack.venv.observation_space if isinstance(stack, VecFrameStack) else model.observation_space


def frame_origins(model: Any) -> NDArray:
    """Say where each of a model's features comes from, as `Normalizer.origins` does.

    VecFrameStack joins the frames along the last axis, with the newest at the end.
    """
    origins = []
    frames = {key: (frame, features) for key, frame, features in parts(frame_space(model))}
    for key, _, stacked in parts(model.observation_space):  # a stack sorts the keys of a Dict
        frame, new = frames[key]
        width = frame.shape[-1] if isinstance(frame, spaces.Box) and frame.shape else 1
        newest = np.arange(new.start, new.stop).reshape(-1, width)
        previous = np.arange(stacked.start, stacked.stop).reshape(len(newest), -1)
        origins.append(np.hstack([previous[:, width:], -1 - newest]).ravel())
    return np.concatenate(origins, dtype=np.int64)


def choice_sizes(space: Any) -> list[int]:
    """Give the number of values that each choice of a Discrete or MultiDiscrete space has."""
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).tolist()


def why_not_flat(space: spaces.Space) -> str | None:
    """Say why the engine cannot turn a space's observations into features, if it cannot."""
    for _, part, _ in parts(space):
        if is_image_space(part):
            return "the observations are images"
        if not isinstance(part, _FLAT_SPACE):
            return f"the observations hold a {type(part).__name__}"
    return None


def writer(space: spaces.Space, column: NDArray) -> Writer:
    """Make a function that puts an observation's features into `column`."""
    writers = {}
    for key, part, features in parts(space):
        writers[key] = _part_writer(part, column[features])
    if not isinstance(space, spaces.Dict):
        return writers[None]
    keyed_writers = list(writers.items())

    def write(observation: dict[Any, Any]) -> None:
        for key, write_part in keyed_writers:
            write_part(observation[key])

    return write


def _part_writer(space: Any, features: NDArray) -> Writer:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        shaped = features.reshape(space.shape)
        return partial(shaped.__setitem__, ...)  # shaped[...] = observation, with no Python frame
    sizes = choice_sizes(space)
    starts = np.cumsum([0, *sizes]).tolist()

    def write_one_hot(observation: Any) -> None:
        features.fill(0)
        values = np.ravel(observation).tolist()
        for start, size, value in zip(starts, sizes, values, strict=False):
            if not 0 <= value < size:
                raise ValueError(f"the observation {observation} is outside {space}")
            features[start + int(value)] = 1

    return write_one_hot
