"""Seed derivation and the seeding schemes.

A seed is found by its address, never by the order of draws. Each purpose owns a region of the 31-bit
integers, so a test seed cannot be a search seed and no evaluation episode is ever trained on. Inside a
region, a keyed permutation turns 0, 1, 2, ... into seeds, so one stream never repeats itself.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tuner.records.phases import Phase

SCHEMES = ("independent", "paired", "common", "fixed", "native")

# Their order is part of the stored format. A new one goes at the end, and 31 bits have room for 16.
_REGIONS = (
    "search", "confirm", "test", "retrain",
    "search episodes", "confirm episodes", "test episodes", "retrain episodes",
    "resets", "sampler", "check", "seeder", "action spaces",
    "shared", "shared episodes",
)  # fmt: skip
_BITS = 27
STREAM_LENGTH = 2**_BITS
_SHARE = STREAM_LENGTH // 8  # the indices that one phase gets in the pair of regions that later phases share


@lru_cache(maxsize=256)
def _keys(root: int, region: int, branch: int) -> list[int]:
    return np.random.SeedSequence(root, spawn_key=(region, branch)).generate_state(4).tolist()


def derive(root: int, purpose: str, index: ArrayLike, branch: int = 0) -> NDArray[np.int64]:
    """The seeds at `index`, of any shape, in the stream that `root` has for a purpose."""
    region, mask = _REGIONS.index(purpose), STREAM_LENGTH - 1
    x = np.asarray(index, np.int64) & mask
    for key in _keys(root, region, branch):  # adding, an odd factor and a xor-shift are each one-to-one
        x = ((x + key) * 0x45D9F3B) & mask
        x ^= x >> 14
    return np.asarray(x | region << _BITS)


def run_seeds(root: int, phase: Phase, replicate: int, episodes: int, repeat: int = 0) -> tuple[int, list[int]]:
    """The training seed and the evaluation episodes' seeds of one replicate of a phase."""
    region = phase.rules.seeds
    start = 0
    if isinstance(region, int):
        start = region * _SHARE
        region = "shared"
    episode_indices = start + replicate * episodes + np.arange(episodes)
    episode_seeds = derive(root, f"{region} episodes", episode_indices, repeat)
    return int(derive(root, region, start + replicate, repeat)), episode_seeds.tolist()


def ars_resets(scheme: str, seed: int, n_delta: int, episodes: int, start: int = 0) -> Iterator[NDArray]:
    """Reset seeds [candidate, episode] for each ARS iteration from `start`. The + candidates come first."""
    candidate = np.arange(2 * n_delta)
    # The candidates of one group share their seeds.
    group = {"independent": candidate, "paired": candidate % n_delta}.get(scheme, np.zeros_like(candidate))
    first = group[:, None] * episodes + np.arange(episodes)
    stride = 0 if scheme == "fixed" else first.max() + 1
    block = 64  # one call per iteration would cost as much as a compiled rollout
    for iteration in count(start, block):
        iterations = iteration + np.arange(block)
        yield from derive(seed, "resets", first + stride * iterations[:, None, None])


def env_resets(scheme: str, seed: int, n_envs: int, env: ArrayLike, episode: ArrayLike) -> NDArray:
    """Reset seeds for algorithms that step `n_envs` environments side by side. Arguments broadcast."""
    env, episode = np.broadcast_arrays(env, episode)
    index = {"independent": episode * n_envs + env, "common": episode, "fixed": env}[scheme]
    return derive(seed, "resets", index)
