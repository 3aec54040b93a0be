"""Statistics, as pure functions of arrays. One value is one independent unit: a run, or a whole search."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc, fdtrc, ndtri, stdtrit

FALSE_VERDICTS = 0.05  # the chance of any, over all comparisons and all looks of a study
FIRST_LOOK = 0.035  # its share of that


def interval(values: ArrayLike, alpha: float = 0.05) -> tuple[float, float] | None:
    """Student's interval: mean ± t × std / √n. A bootstrap covers less at these sizes, and fails on constants."""
    x = np.asarray(values, float)
    if len(x) < 2:
        return None
    half = -stdtrit(len(x) - 1, alpha / 2) * x.std(ddof=1) / math.sqrt(len(x))
    return float(x.mean() - half), float(x.mean() + half)


def alpha_for(look: int, comparisons: int) -> float:
    """The error rate of one comparison at look 1, 2, ... Over all looks and comparisons it sums to 5%.

    The later looks share what the first leaves, since 1 / (k (k − 1)) sums to 1 over k = 2, 3, ... Each look's
    share is divided among its comparisons (Bonferroni).
    """
    spent = FIRST_LOOK if look == 1 else (FALSE_VERDICTS - FIRST_LOOK) / (look * (look - 1))
    return spent / comparisons


def more_needed(differences: ArrayLike, alpha: float) -> int | None:
    """How many more units give a verdict 4 times in 5, if the difference is what it seems. None if it is 0.

    A t-test with a power of 0.8 needs n = ((z + z₀.₈) × std / mean)² + z²/2 units, where z is the normal quantile
    of 1 − alpha/2. The last term is Guenther's (1981) correction for not knowing the std.
    """
    x = np.asarray(differences, float)
    if len(x) < 2 or abs(x.mean()) < 1e-9 * x.std() or x.mean() == 0:
        return None
    z = -ndtri(alpha / 2)
    total = ((z + ndtri(0.8)) * x.std(ddof=1) / x.mean()) ** 2 + z * z / 2
    return max(1, math.ceil(total) - len(x))


def fails_more_often(a: Sequence[bool], b: Sequence[bool]) -> bool:
    """Whether a loses significantly more runs than b, on the same seeds. This is McNemar's exact test, one-sided.

    If the two were alike, then of the seeds on which only one is lost, each would be a's with a chance of a half.
    """
    only_a, only_b = (sum(x and not y for x, y in zip(*pair, strict=True)) for pair in ((a, b), (b, a)))
    return bool(only_a and bdtrc(only_a - 1, only_a + only_b, 0.5) <= 0.05)


def unseen_rate(runs: int) -> float:
    """The highest rate of a failure that has a 5% chance to show in none of that many runs: (1 − rate)ⁿ = 0.05."""
    return 1 - 0.05 ** (1 / runs)


def probability_of_improvement(a: ArrayLike, b: ArrayLike) -> float:
    """The chance that a run of a beats a run of b. A tie counts half."""
    x, y = np.asarray(a, float), np.sort(np.asarray(b, float))
    return float((np.searchsorted(y, x, "left") + np.searchsorted(y, x, "right")).mean() / (2 * len(y)))


def interquartile_mean(values: ArrayLike) -> float:
    x = np.sort(np.asarray(values, float))
    return float(x[len(x) // 4 : len(x) - len(x) // 4].mean())


def skewness(values: ArrayLike) -> float:
    x = np.asarray(values, float)
    return float((((x - x.mean()) / x.std()) ** 3).mean()) if x.std() > 1e-9 * abs(x.mean()) else 0.0


class Variance(NamedTuple):
    """Of one episode's return, by source. None where the runs cannot tell."""

    hyperparameters: float | None
    seed: float | None
    episode: float | None
    p_alike: float | None  # of settings that differ this much by luck alone


def split_variance(first_runs: Sequence[float], settings: Sequence[Sequence[Sequence[float]]]) -> Variance:
    """By the method of moments, from returns[setting][run][episode].

    A run's score varies within a setting by seed + episode / episodes, and between settings by that plus
    hyperparameters. The ratio of those two variances gives an F-test of whether the settings differ.

    `first_runs` has one score for each setting that was tried. Later runs go to the good settings, so they
    would understate how much the settings differ.
    """
    episodes = min((len(run) for runs in settings for run in runs), default=0)  # a function may give one number
    evened = ([run if len(run) == episodes else [np.mean(run)] for run in runs] for runs in settings)
    tables = [np.array(runs, float) for runs in evened if runs]
    if not tables:
        return Variance(None, None, None, None)
    episode = float(np.vstack(tables).var(axis=1, ddof=1).mean()) if episodes > 1 else None
    freedom = sum(len(table) - 1 for table in tables)
    if freedom == 0:
        return Variance(None, None, episode, None)
    within = float(sum(len(table) * table.mean(axis=1).var() for table in tables) / freedom)
    seed = max(within - (episode or 0) / episodes, 0.0)
    if len(first_runs) < 2:
        return Variance(None, seed, episode, None)
    between = float(np.var(first_runs, ddof=1))
    p = fdtrc(len(first_runs) - 1, freedom, between / within) if within > 0 else between == 0
    return Variance(max(between - within, 0.0), seed, episode, float(p))
