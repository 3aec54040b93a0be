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
    mean: list
    var: list
    epsilon: float = 1e-8
    clip: list | None = None  # the lower and the upper limit of a wrapper right outside it
    is_last: bool = False  # whether no other wrapper changes its observations, so that an agent can stand in for it

    def normalize(self, observation: Any) -> Any:
        normal = np.float32((observation - np.array(self.mean)) / np.sqrt(np.array(self.var) + self.epsilon))
        return normal if self.clip is None else np.clip(normal, *np.array(self.clip, np.float32))


class Frozen:
    """Stands in for a RunningMeanStd, and never moves."""

    def __init__(self, mean: Any, var: Any) -> None:
        self.mean = np.array(mean)
        self.var = np.array(var)
        self.count = 1.0

    def update(self, batch: Any) -> None:
        pass


class FrozenNormalizer(gym.ObservationWrapper):
    """For an environment that lacks the NormalizeObservation that the agent trained with."""

    def __init__(self, env: gym.Env, statistics: Statistics) -> None:
        super().__init__(env)
        self._statistics = statistics
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)

    def observation(self, observation: Any) -> Any:
        return self._statistics.normalize(observation)


def with_statistics(env: gym.Env, **statistics: Any) -> gym.Env:
    """The environment, with a model's `observation_statistics` frozen into its NormalizeObservation."""
    chain = Chain(env)
    freeze(chain, Statistics(**statistics))
    return chain.env


def normalizers_in(chain: Chain) -> list[Any]:
    """Gymnasium's wrapper, and copies of it. A class that only shares its name is an ordinary wrapper."""
    return [layer for layer in chain.of_kind("NormalizeObservation") if {"obs_rms", "epsilon"} <= vars(layer).keys()]


def has_normalizer(env: gym.Env) -> bool:
    return bool(normalizers_in(Chain(env)))


def running_statistics(env: gym.Env) -> tuple[Statistics, float]:
    """Those of an environment that has the wrapper, and the number of observations behind them."""
    chain = Chain(env)
    layer = normalizers_in(chain)[0]
    outside = chain.outside(layer)
    clip = _clip_of(outside[0]) if outside else None
    others = outside[1:] if clip else outside
    is_last = all(is_stock_wrapper(each) or is_kind(each, *_LEAVE_OBSERVATIONS) or _is_ours(each) for each in others)
    running = layer.obs_rms
    return Statistics(running.mean.tolist(), running.var.tolist(), layer.epsilon, clip, is_last), running.count


def pooled(parts: Sequence[tuple[Statistics, float]]) -> Statistics:
    """Of all that the instances of a run have seen."""
    first = parts[0][0]
    if len(parts) == 1:
        return first
    total = RunningMeanStd(epsilon=0, shape=np.shape(first.mean))
    for statistics, count in parts:
        total.update_from_moments(np.array(statistics.mean), np.array(statistics.var), count)
    return first._replace(mean=total.mean.tolist(), var=total.var.tolist())


def freeze(chain: Chain, statistics: Statistics | None) -> None:
    """Without statistics, a wrapper that has seen observations keeps its own."""
    layer = next(iter(normalizers_in(chain)), None)
    if layer and statistics:
        chain.set(layer, "obs_rms", Frozen(statistics.mean, statistics.var))
    elif layer and layer.obs_rms.count > 1:
        chain.set(layer, "obs_rms", Frozen(layer.obs_rms.mean, layer.obs_rms.var))
    elif statistics and not chain.of_kind("FrozenNormalizer"):
        chain.env = FrozenNormalizer(chain.env, statistics)


def remove_normalizer(chain: Chain) -> None:
    """Also the clipping right outside it."""
    for layer in normalizers_in(chain)[:1]:
        for outer in chain.outside(layer)[:1]:
            if _clip_of(outer):
                chain.remove(outer)
        chain.remove(layer)


def _clip_of(layer: Any) -> list | None:
    """The limits, if all that this wrapper does is to clip."""
    if not is_kind(layer, "TransformObservation"):
        return None
    shape = layer.env.observation_space.shape
    small = np.linspace(-0.02, 0.01, int(np.prod(shape)), dtype=np.float32).reshape(shape)
    low, high = (np.asarray(layer.observation(np.full(shape, end, np.float32))) for end in (-1e9, 1e9))
    if np.array_equal(layer.observation(small), small) and low.min() > -1e9 and high.max() < 1e9:
        return [low.tolist(), high.tolist()]
    return None


def _is_ours(layer: Any) -> bool:
    return type(layer).__module__.startswith("tuner.") and not is_kind(layer, "StartAtZero")
