"""What a study's model needs done to its observations, as plain data that is saved inside `model.zip`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

from tuner.envs.statistics import Statistics
from tuner.envs.vector import Slots

PREPROCESSING = "observation_preprocessing"  # an attribute of a model, which saves it as plain JSON
NEEDS_VEC_NORMALIZE = "needs_vec_normalize"  # the attribute of a model that was saved without the statistics
WHOLE = "observation"  # the key of an observation that is no Dict

# The statistics for each key that it scales, or the method of a subclass that normalises in a way of its own.
Normalizer = dict[str, Statistics] | Callable[[Any], Any]


class Preprocessing(NamedTuple):
    """The steps from an environment's observation to a model's."""

    normalizers: list[Normalizer]  # in the order in which they apply
    frames: int  # which are stacked afterwards


def parts_of(observation: Any) -> dict[str, Any]:
    """Gives an observation by key, whether or not it is a Dict."""
    return observation if isinstance(observation, dict) else {WHOLE: observation}


def normalizers_of(wrapper: VecNormalize | None) -> list[Normalizer]:
    """Lists what a VecNormalize does to observations, which is nothing if it only scales rewards."""
    if wrapper is None or not wrapper.norm_obs:
        return []
    methods = ("normalize_obs", "_normalize_obs")
    if any(getattr(type(wrapper), name) is not getattr(VecNormalize, name) for name in methods):
        return [wrapper.normalize_obs]
    clip = [-float(wrapper.clip_obs), float(wrapper.clip_obs)]
    normalizer = {}
    for key, running in parts_of(wrapper.obs_rms).items():
        normalizer[key] = Statistics(running.mean.tolist(), running.var.tolist(), float(wrapper.epsilon), clip)
    return [normalizer]


def preprocessing_in_training(model: BaseAlgorithm) -> Preprocessing:
    """Reads the preprocessing from the wrappers that a study put around a model's environment."""
    frames = 1
    layer = model.get_env()
    while isinstance(layer, VecEnvWrapper) and not isinstance(layer, Slots):
        if isinstance(layer, VecFrameStack):
            frames = layer.stacked_obs.n_stack
        layer = layer.venv
    return Preprocessing(normalizers_of(model.get_vec_normalize_env()), frames)


def as_plain_data(normalizers: list[Normalizer]) -> list[dict[str, Any]] | None:
    """Gives the normalisers as a model saves them, or None if one of them is code."""
    plain = []
    for normalizer in normalizers:
        if callable(normalizer):
            return None
        plain.append({key: statistics._asdict() for key, statistics in normalizer.items()})
    return plain


def keep_preprocessing(model: BaseAlgorithm, preprocessing: Preprocessing) -> None:
    """Puts the preprocessing on a model, so that it is saved and loaded with the weights."""
    normalizers = as_plain_data(preprocessing.normalizers)
    if normalizers is None:
        setattr(model, NEEDS_VEC_NORMALIZE, True)
        return
    kept = {"normalizers": normalizers, "frames": preprocessing.frames, "start_time": model.start_time}
    setattr(model, PREPROCESSING, kept)


def kept_preprocessing(model: BaseAlgorithm) -> Preprocessing | None:
    """Gives the preprocessing that `keep_preprocessing` put on a model, if any."""
    kept = getattr(model, PREPROCESSING, None)
    if kept is None:
        return None
    normalizers: list[Normalizer] = []
    for normalizer in kept["normalizers"]:
        normalizers.append({key: Statistics(**fields) for key, fields in normalizer.items()})
    return Preprocessing(normalizers, kept["frames"])


def has_trained_since(model: BaseAlgorithm) -> bool:
    """Whether a model has learnt more since its preprocessing was kept. Each `learn` sets a new start time."""
    return getattr(model, PREPROCESSING)["start_time"] != model.start_time
