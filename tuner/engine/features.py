"""An observation as the flat features that SB3's networks see: a Box as it is, and a choice as one-hot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.preprocessing import is_image_space

Writer = Callable[[Any], None]
_PLAIN = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def parts(space: spaces.Space) -> Iterator[tuple[str | None, spaces.Space, slice]]:
    """The key, the space and the features of each part. Only a Dict has keys."""
    start = 0
    for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else [(None, space)]:
        yield key, inner, slice(start, start := start + spaces.flatdim(inner))


def why_not_flat(space: spaces.Space) -> str | None:
    for _, inner, _ in parts(space):
        if is_image_space(inner):
            return "the observations are images"
        if not isinstance(inner, _PLAIN):
            return f"the observations hold a {type(inner).__name__}"
    return None


def writer(space: spaces.Space, column: NDArray) -> Writer:
    """A function that puts an observation into `column`."""
    writers = [(key, _writer(inner, column[features])) for key, inner, features in parts(space)]
    if not isinstance(space, spaces.Dict):
        return writers[0][1]

    def write(observation: dict[str, Any]) -> None:
        for key, write_part in writers:
            write_part(observation[key])  # type: ignore[index]

    return write


def _writer(space: Any, features: NDArray) -> Writer:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return partial(features.reshape(space.shape).__setitem__, ...)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    starts = np.cumsum([0, *sizes]).tolist()

    def write_one_hot(observation: Any) -> None:
        features.fill(0)
        for start, size, value in zip(starts, sizes, np.ravel(observation).tolist(), strict=False):
            if not 0 <= value < size:
                raise ValueError(f"the observation {observation} is outside {space}")
            features[start + int(value)] = 1

    return write_one_hot
