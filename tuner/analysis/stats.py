"""Statistics, as pure functions of arrays. One value is one independent unit: a run, or a whole search."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtrc, fdtrc, ndtri, stdtrit

FALSE_VERDICTS = 0.05  # the chance of any, over all comparisons and all looks of a study
FIRST_LOOK = 0.035  # its share of that
_LEAST_UNCAPPED, _MOST_CAPS = 5, 64


def interval(values: ArrayLike, alpha: float = 0.05) -> tuple[float, float] | None:
    """A confidence interval for the mean: Student's, with two changes for scores that have a long tail.

    SciPy's bootstrap intervals cover less at these sizes, and fail on constants.
    """
    x = np.sort(np.asarray(values, float))
    if len(x) < 2:
        return None
    return _lower_bound(x, alpha), -_lower_bound(-x[::-1], alpha)


def _lower_bound(ordered: NDArray, alpha: float) -> float:
    """The lower end of Student's interval, changed in two ways.

    A few very high values inflate the deviation, and would drag the lower end down. Capping them can only lower the
    mean, so a lower bound on the capped mean holds for the true mean too. This takes the best bound over several
    caps, each of which leaves most values as they are. Capped values do not count as degrees of freedom (Tukey and
    McLaughlin, 1963).

    A sample with a long low tail has usually missed the worst of it, so the end is stretched by the skewness. The
    constants of that stretch give 94% coverage on 30 lognormal values, and widen intervals on normal ones by under 7%.
    """
    n = len(ordered)
    least = min(max(n // 2 + 1, _LEAST_UNCAPPED), n)
    uncapped = np.arange(n, least - 1, -math.ceil(n / _MOST_CAPS))
    capped = np.minimum(ordered, ordered[uncapped - 1, None])  # [cap, value]
    means = capped.mean(axis=1)
    centred = capped - means[:, None]
    deviations = np.sqrt((centred**2).mean(axis=1))
    skews = ((centred / deviations.clip(min=1e-300)[:, None]) ** 3).mean(axis=1)
    errors = deviations * np.sqrt(n / (uncapped - 1) / uncapped)
    stretches = 1 + 2.2 * (-skews).clip(min=0) * math.sqrt(n) / (n + 15)
    return float((means + stdtrit(uncapped - 1, alpha / 2) * errors * stretches).max())


def alpha_of_look(look: int) -> float:
    """The error rate that look 1, 2, ... may spend on its verdicts. Over all looks it sums to 5%.

    The later looks share what the first leaves, since 1 / (k (k − 1)) sums to 1 over k = 2, 3, ...
    """
    if look == 1:
        return FIRST_LOOK
    return (FALSE_VERDICTS - FIRST_LOOK) / (look * (look - 1))


def least_units(alpha: float) -> int:
    """How many units a verdict needs, however far apart the scores are.

    Training often either succeeds or fails. Two equal arms that succeed half of the time then split perfectly on n
    seeds with a chance of 2 / 4ⁿ, and no interval can tell that from a true difference.
    """
    return math.ceil(math.log(2 / alpha, 4))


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
    return max(1, math.ceil(total) - len(x), least_units(alpha) - len(x))


def chance_of_losses(only_a: int, only_b: int) -> float:
    """The p-value that a loses more runs than b, from the seeds on which only one of the two was lost.

    If the two were alike, each such seed would be a's with a chance of a half. This is McNemar's exact test, one-sided.
    """
    if only_a == 0:
        return 1.0
    return float(bdtrc(only_a - 1, only_a + only_b, 0.5))


def unseen_rate(runs: int) -> float:
    """The highest rate of a failure that has a 5% chance to show in none of that many runs: (1 − rate)ⁿ = 0.05."""
    return 1 - 0.05 ** (1 / runs)


def probability_of_improvement(a: ArrayLike, b: ArrayLike) -> float:
    """The chance that a run of a beats a run of b. A tie counts half."""
    ordered = np.sort(np.asarray(b, float))
    beaten = np.searchsorted(ordered, a, "left")
    beaten_or_tied = np.searchsorted(ordered, a, "right")
    return float((beaten + beaten_or_tied).mean() / (2 * len(ordered)))


def interquartile_mean(values: ArrayLike) -> float:
    x = np.sort(np.asarray(values, float))
    return float(x[len(x) // 4 : len(x) - len(x) // 4].mean())


def skewness(values: ArrayLike) -> float:
    x = np.asarray(values, float)
    if is_constant(x):
        return 0.0
    return float((((x - x.mean()) / x.std()) ** 3).mean())


def is_constant(values: ArrayLike) -> bool:
    """Whether the values differ by rounding alone."""
    x = np.asarray(values, float)
    return bool(np.ptp(x) <= 1e-12 * np.abs(x).max())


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
