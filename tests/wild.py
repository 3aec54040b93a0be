"""Training functions with scores as wild as RL's, whose true values are known."""

import math
import zlib

import numpy as np


def luck_of(params, seed):
    """Each setting has its own luck on a seed."""
    return np.random.default_rng([seed, zlib.crc32(repr(sorted(params.items())).encode())])


def unstable(params, seed, episode_seeds):
    """A lower rate is better. Above 0.5, one run in ten ends in disaster."""
    luck = luck_of(params, seed)
    if params["rate"] > 0.5 and luck.random() < 0.1:
        return params.get("disaster", -1e5)
    return -100 - 400 * params["rate"] + luck.normal(0, 5)


def solves_or_diverges(params, seed, episode_seeds):
    return 500.0 if params["rate"] <= 0.5 else math.nan


def brittle(params, seed, episode_seeds):
    """It is worth `level`, but the shares `crashes` and `diverges` of its runs are lost."""
    luck = luck_of(params, seed)
    fate = luck.random()
    if fate < params.get("crashes", 0):
        raise ArithmeticError("no solution")
    if fate < params.get("diverges", 0):
        return math.nan
    return params["level"] + luck.normal(0, params.get("noise", 5))


def seed_inside(params, seed, episode_seeds):
    """The setting does nothing but reshuffle the luck of one fixed seed."""
    return luck_of(params, 0).normal(100, 20)


def gamble(params, seed, episode_seeds):
    """Above 0.93, three runs in four are the best there are, and the setting is worth only 72.5."""
    luck = luck_of(params, seed)
    if params["x"] <= 0.93:
        return luck.normal(100 + 10 * params["x"])
    return luck.normal(130 if luck.random() < 0.75 else -100)


def hill_truth(params):
    return 100 - 200 * ((params["x"] - 0.7) ** 2 + (params["y"] - 0.25) ** 2 + (params["z"] - 0.6) ** 2)


def hill(params, seed, episode_seeds):
    return params.get("sign", 1) * (hill_truth(params) + luck_of(params, seed).normal(0, 10))


def few_matter(params, seed, episode_seeds):
    """Only p0 is best at a bound. p1 and p2 are best inside their ranges, and the others do nothing."""
    truth = 10 * params["p0"] - 20 * (params["p1"] - 0.4) ** 2 - 20 * (params["p2"] - 0.7) ** 2
    return luck_of(params, seed).normal(truth)


def shared_luck(params, seed, episode_seeds):
    """All settings share a seed's luck, which is far larger than what they differ by."""
    return 100 * params["x"] + np.random.default_rng(seed).normal(0, 150) + luck_of(params, seed).normal()


def needle(params, seed, episode_seeds):
    """Few searches find the settings that are worth 200."""
    return params.get("level", 200 if params["x"] > 0.93 else 50) + luck_of(params, seed).normal()


def all_luck(params, seed, episode_seeds):
    """Each level has its own luck, which no parameter changes."""
    luck = np.random.default_rng([seed, params["level"]]).normal(0, 5)
    return [params["level"] + luck for _ in episode_seeds]
