"""Seed derivation and the seeding schemes.

A seed is found by its address, never by the order of draws. Each purpose owns a region of the
31-bit integers, so a test seed cannot be a search seed and no evaluation episode is ever trained
on. Inside a region, a keyed permutation turns 0, 1, 2, ... into seeds, so one stream never repeats
itself.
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
_BITS = 27  # the low bits of a seed. Those above them give its region
STREAM_LENGTH = 2**_BITS
# The number of indices that one phase gets in the pair of regions that later phases share.
_SHARE = STREAM_LENGTH // 8
_CHECKPOINTS_SHARE = 7  # which no phase may take


@lru_cache(maxsize=256)
def _keys(root: int, region: int, branch: int) -> list[int]:
    """The keys of one stream's permutation, one for each of its rounds."""
    sequence = np.random.SeedSequence(root, spawn_key=(region, branch))
    return sequence.generate_state(4).tolist()


def derive(root: int, purpose: str, index: ArrayLike, branch: int = 0) -> NDArray[np.int64]:
    """The seeds at `index`, of any shape, in the stream that `root` has for a purpose."""
    region = _REGIONS.index(purpose)
    mask = STREAM_LENGTH - 1
    offset = np.asarray(index, np.int64) & mask
    for key in _keys(root, region, branch):
        # Adding, an odd factor and a xor-shift are each one-to-one.
        offset = ((offset + key) * 0x45D9F3B) & mask
        offset ^= offset >> 14
    return np.asarray((region << _BITS) | offset)


def run_seeds(root: int, phase: Phase, replicate: int, episodes: int, repeat: int = 0) -> tuple[int, list[int]]:
    """The training seed and the evaluation episodes' seeds of one replicate of a phase."""
    region = phase.rules.seeds
    start = 0
    if isinstance(region, int):  # the number of the phase's share of the shared regions
        start = region * _SHARE
        region = "shared"
    training_seed = derive(root, region, start + replicate, repeat)
    episode_indices = start + replicate * episodes + np.arange(episodes)
    episode_seeds = derive(root, f"{region} episodes", episode_indices, repeat)
    return int(training_seed), episode_seeds.tolist()


def replicates_in_share(episodes: int) -> int:
    """How many replicates a phase that shares its regions can have, before it would meet another's episodes."""
    return _SHARE // episodes


def task_seed(root: int, task: str) -> int:
    """The root of one task's seeds. It goes by the task's name, so that other tasks may come and go."""
    name = task.encode(errors="backslashreplace")
    return int(np.random.SeedSequence([root, *name]).generate_state(1)[0])


def checkpoint_seeds(seed: int, episodes: int) -> list[int]:
    """The episodes on which the run with this training seed chooses its best checkpoint."""
    return derive(seed, "shared episodes", _CHECKPOINTS_SHARE * _SHARE + np.arange(episodes)).tolist()


def ars_resets(scheme: str, seed: int, n_delta: int, episodes: int, start: int = 0) -> Iterator[NDArray]:
    """Yield the reset seeds [candidate, episode] of each ARS iteration from `start`.

    The + candidates come first.
    """
    groups = _candidate_groups(scheme, n_delta)
    first_indices = groups[:, None] * episodes + np.arange(episodes)  # those of iteration 0
    stride = 0 if scheme == "fixed" else first_indices.max() + 1
    block = 64  # one call per iteration would cost as much as a compiled rollout
    for block_start in count(start, block):
        iterations = block_start + np.arange(block)
        indices = first_indices + stride * iterations[:, None, None]
        yield from derive(seed, "resets", indices)


def _candidate_groups(scheme: str, n_delta: int) -> NDArray:
    """The group of each ARS candidate. The candidates of one group share their seeds."""
    candidates = np.arange(2 * n_delta)
    if scheme == "independent":
        return candidates
    if scheme == "paired":
        return candidates % n_delta
    return np.zeros_like(candidates)


def env_resets(scheme: str, seed: int, n_envs: int, env: ArrayLike, episode: ArrayLike) -> NDArray:
    """The reset seeds for algorithms that step `n_envs` environments side by side.

    `env` and `episode` are indices, which broadcast against each other.
    """
    env, episode = np.broadcast_arrays(env, episode)
    index_by_scheme = {
        "independent": episode * n_envs + env,
        "common": episode,
        "fixed": env,
    }
    return derive(seed, "resets", index_by_scheme[scheme])
