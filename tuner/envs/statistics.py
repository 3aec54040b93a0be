"""The statistics of Gymnasium's NormalizeObservation. The agent learnt on them, so they are part of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from tuner.envs.chain import Chain, is_kind, is_stock_wrapper

ATTRIBUTE = "observation_statistics"  # of a model, which saves it as plain JSON
_LEAVE_OBSERVATIONS = ("RewardWrapper", "ActionWrapper", "NormalizeReward", "Monitor", "RecordEpisodeStatistics")


class Statistics(NamedTuple):
    """All that is needed to normalise observations as they were in training."""

    mean: list
    var: list
    epsilon: float = 1e-8
    # The lower and the upper limit of a wrapper that clips right outside the normaliser.
    clip: list | None = None
    # Whether no other wrapper changes the normalised observations, so that an agent can normalise them.
    is_last: bool = False

    def normalize(self, observation: Any) -> Any:
        deviation = np.sqrt(np.array(self.var) + self.epsilon)
        normalized = np.float32((observation - np.array(self.mean)) / deviation)
        if self.clip is None:
            return normalized
        low, high = np.array(self.clip, np.float32)
        return np.clip(normalized, low, high)


class Frozen:
    """Stands in for a RunningMeanStd, and never moves."""

    def __init__(self, mean: Any, var: Any) -> None:
        self.mean = np.array(mean)
        self.var = np.array(var)
        self.count = 1.0

    def update(self, batch: Any) -> None:
        pass


class FrozenNormalizer(gym.ObservationWrapper):
    """Stands in for the NormalizeObservation that the agent trained with, where an environment lacks it."""

    def __init__(self, env: gym.Env, statistics: Statistics) -> None:
        super().__init__(env)
        self._statistics = statistics
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)

    def observation(self, observation: Any) -> Any:
        return self._statistics.normalize(observation)


def with_statistics(env: gym.Env, **statistics: Any) -> gym.Env:
    """Return the environment with a model's `observation_statistics` frozen into its NormalizeObservation."""
    chain = Chain(env)
    freeze(chain, Statistics(**statistics))
    return chain.env


def normalizers_in(chain: Chain) -> list[Any]:
    """The layers that are Gymnasium's NormalizeObservation, or a copy of it.

    A class that only shares its name is an ordinary wrapper.
    """
    namesakes = chain.of_kind("NormalizeObservation")
    return [layer for layer in namesakes if {"obs_rms", "epsilon"} <= vars(layer).keys()]


def has_normalizer(env: gym.Env) -> bool:
    return bool(normalizers_in(Chain(env)))


def running_statistics(env: gym.Env) -> tuple[Statistics, float]:
    """Return the statistics of an environment's normaliser, and how many observations it has seen."""
    chain = Chain(env)
    normalizer = normalizers_in(chain)[0]
    outside = chain.outside(normalizer)
    clip = _clip_of(outside[0]) if outside else None
    if clip:
        outside = outside[1:]
    running = normalizer.obs_rms
    statistics = Statistics(
        mean=running.mean.tolist(),
        var=running.var.tolist(),
        epsilon=normalizer.epsilon,
        clip=clip,
        is_last=all(_leaves_observations(layer) for layer in outside),
    )
    return statistics, running.count


def pooled(parts: Sequence[tuple[Statistics, float]]) -> Statistics:
    """Join the statistics of a run's instances, each with its count, into those of all observations."""
    first = parts[0][0]
    if len(parts) == 1:
        return first
    total = RunningMeanStd(epsilon=0, shape=np.shape(first.mean))
    for statistics, count in parts:
        total.update_from_moments(np.array(statistics.mean), np.array(statistics.var), count)
    return first._replace(mean=total.mean.tolist(), var=total.var.tolist())


def freeze(chain: Chain, statistics: Statistics | None) -> None:
    """Make a chain normalise with fixed statistics.

    If none are given, a normaliser that has seen observations keeps its own.
    """
    normalizer = next(iter(normalizers_in(chain)), None)
    if normalizer and statistics:
        chain.set(normalizer, "obs_rms", Frozen(statistics.mean, statistics.var))
    elif normalizer and normalizer.obs_rms.count > 1:
        running = normalizer.obs_rms
        chain.set(normalizer, "obs_rms", Frozen(running.mean, running.var))
    elif statistics and not chain.of_kind("FrozenNormalizer"):
        chain.env = FrozenNormalizer(chain.env, statistics)


def remove_normalizer(chain: Chain) -> None:
    """Take the outermost normaliser out of a chain, with the clipping right outside it."""
    normalizers = normalizers_in(chain)
    if not normalizers:
        return
    outside = chain.outside(normalizers[0])
    if outside and _clip_of(outside[0]):
        chain.remove(outside[0])
    chain.remove(normalizers[0])


def _clip_of(layer: Any) -> list | None:
    """Return the limits of a wrapper that only clips observations, or None for any other."""
    if not is_kind(layer, "TransformObservation"):
        return None
    shape = layer.env.observation_space.shape
    small = np.linspace(-0.02, 0.01, int(np.prod(shape)), dtype=np.float32).reshape(shape)
    low = np.asarray(layer.observation(np.full(shape, -1e9, np.float32)))
    high = np.asarray(layer.observation(np.full(shape, 1e9, np.float32)))
    keeps_small = np.array_equal(layer.observation(small), small)
    if keeps_small and low.min() > -1e9 and high.max() < 1e9:
        return [low.tolist(), high.tolist()]
    return None


def _leaves_observations(layer: Any) -> bool:
    """Whether a wrapper is known to pass observations on as they are."""
    if is_stock_wrapper(layer) or is_kind(layer, *_LEAVE_OBSERVATIONS):
        return True
    is_ours = type(layer).__module__.startswith("tuner.")
    return is_ours and not is_kind(layer, "StartAtZero")
