"""A model that acts on raw observations, without the VecEnv wrappers that it trained behind."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from tuner.training.preprocessing import WHOLE, Normalizer, Preprocessing


class Stacked(NamedTuple):
    """The state of a policy with a frame stack."""

    frames: Any
    of_model: Any


class RawPolicy:
    """An SB3 model behind its preprocessing."""

    def __init__(self, model: BaseAlgorithm, preprocessing: Preprocessing) -> None:
        self.model = model
        self.preprocessing = preprocessing

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        **options: Any,
    ) -> tuple[Any, Any]:
        """As SB3's `predict`, but for raw observations. The state holds the stacked frames too."""
        starts = None if episode_start is None else np.atleast_1d(episode_start).astype(bool)
        seen = observation
        for normalizer in self.preprocessing.normalizers:
            seen = _normalize(seen, normalizer)
        if self.preprocessing.frames == 1:
            return self.model.predict(seen, state, starts, deterministic, **options)

        earlier = Stacked(*state) if state else Stacked(None, None)
        seen = _stack(seen, earlier.frames, self.preprocessing.frames, starts, self.model.observation_space)
        action, later = self.model.predict(seen, earlier.of_model, starts, deterministic, **options)
        return action, Stacked(seen, later)


def model_behind(policy: Any) -> Any:
    """Gives the SB3 model of a RawPolicy, and anything else as it is."""
    return policy.model if isinstance(policy, RawPolicy) else policy


def stacking_axis(frame_shape: tuple[int, ...], model_space: gym.Space) -> int:
    """Finds the axis along which VecFrameStack joins frames: an image's channels, or else the last."""
    if not is_image_space(model_space):
        return -1
    frame_space = gym.spaces.Box(0, 255, frame_shape[-3:], np.uint8)  # the model's own may be transposed
    return -3 if is_image_space_channels_first(frame_space) else -1


def _normalize(observation: Any, normalizer: Normalizer) -> Any:
    if callable(normalizer):
        return normalizer(observation)
    if not isinstance(observation, dict):
        return normalizer[WHOLE].normalize(observation)
    return observation | {key: statistics.normalize(observation[key]) for key, statistics in normalizer.items()}


def _stack(new: Any, earlier: Any, frames: int, starts: np.ndarray | None, space: Any) -> Any:
    """Stacks frames as VecFrameStack does: the newest is last, and those from before the episode are zeros."""
    if isinstance(new, dict):
        return {key: _stack(new[key], earlier and earlier[key], frames, starts, space[key]) for key in new}
    new = np.asarray(new, space.dtype)
    axis = stacking_axis(new.shape, space)
    if earlier is None:
        earlier = np.zeros_like(np.concatenate([new] * frames, axis))
    kept = np.concatenate(np.split(earlier, frames, axis)[1:], axis)
    if starts is not None:
        is_batch = new.ndim > len(space.shape)
        kept[starts if is_batch else starts[0]] = 0
    return np.concatenate([kept, new], axis)
