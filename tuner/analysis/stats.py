"""Statistics, as pure functions of arrays. One value is one independent unit: a run, or a whole search."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtrc, fdtrc, nctdtrinc, ndtri, stdtrit

FALSE_VERDICTS = 0.05  # the chance of any, over all comparisons and all looks of a study
FIRST_LOOK = 0.035  # the part of that chance which the first look may spend
_LEAST_UNCAPPED = 5
_MOST_CAPS = 64


def interval(values: ArrayLike, alpha: float = 0.05) -> tuple[float, float] | None:
    """A confidence interval for the mean: Student's, with two changes for scores that have a long tail.

    SciPy's bootstrap intervals cover less at these sizes, and fail on constants.
    """
    ordered = np.sort(np.asarray(values, float))
    if len(ordered) < 2:
        return None
    lower = _lower_bound(ordered, alpha)
    upper = -_lower_bound(-ordered[::-1], alpha)
    return lower, upper


def interval_over_tasks(values: ArrayLike, alpha: float = 0.05) -> tuple[float, float] | None:
    """A confidence interval for the mean of values [task, seed], whose tasks are independent.

    It is that of the seeds' means, widened where the tasks know better. A few seeds often miss a long tail on one task
    and seldom on all, so the stratified standard error is stretched by the tasks' mean skewness.
    """
    by_task = np.asarray(values, float)
    of_seeds = interval(by_task.mean(axis=0), alpha)
    tasks, n = by_task.shape
    skews = [skewness(row) for row in by_task if not is_constant(row)]
    if of_seeds is None or len(skews) < 2:
        return of_seeds
    skew = np.mean(skews)
    error = math.sqrt(by_task.var(axis=1, ddof=1).sum() / n) / tasks
    margin = -stdtrit(n - 1, alpha / 2) * error  # one task may have nearly all of the noise
    lower = by_task.mean() - margin * _stretch(-skew, n)
    upper = by_task.mean() + margin * _stretch(skew, n)
    return min(of_seeds[0], float(lower)), max(of_seeds[1], float(upper))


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
    least_uncapped = min(max(n // 2 + 1, _LEAST_UNCAPPED), n)
    stride = math.ceil(n / _MOST_CAPS)
    uncapped = np.arange(n, least_uncapped - 1, -stride)  # how many values each cap leaves alone
    caps = ordered[uncapped - 1, None]
    capped = np.minimum(ordered, caps)  # [cap, value]

    means = capped.mean(axis=1)
    centred = capped - means[:, None]
    deviations = np.sqrt((centred**2).mean(axis=1))
    standardised = centred / deviations.clip(min=1e-300)[:, None]
    skews = (standardised**3).mean(axis=1)

    freedom = uncapped - 1
    errors = deviations * np.sqrt(n / freedom / uncapped)
    bounds = means + stdtrit(freedom, alpha / 2) * errors * _stretch(-skews, n)
    return float(bounds.max())


def _stretch(skew: ArrayLike, n: int) -> NDArray:
    """The factor by which an end of an interval moves out, if n values are skewed that much towards it."""
    return 1 + 2.2 * np.maximum(skew, 0) * math.sqrt(n) / (n + 15)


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
    sample = np.asarray(differences, float)
    if len(sample) < 2:
        return None
    mean = sample.mean()
    if mean == 0 or abs(mean) < 1e-9 * sample.std():
        return None
    z = -ndtri(alpha / 2)
    for_power = ((z + ndtri(0.8)) * sample.std(ddof=1) / mean) ** 2 + z * z / 2
    needed = max(math.ceil(for_power), least_units(alpha))
    return max(1, needed - len(sample))


def provable_gain(units: int, alpha: float) -> float:
    """The gain that so many units prove about 3 times in 4, in standard deviations of one unit's score.

    It is for normal scores, and two arms whose luck on a seed is independent. A t-test would prove it 4 times in 5,
    but `interval` is a little wider.
    """
    critical = stdtrit(units - 1, 1 - alpha / 2)
    shift = nctdtrinc(units - 1, 0.2, critical)  # of a t statistic that stays below that one time in five
    return float(shift * math.sqrt(2 / units))


def chance_of_losses(only_a: int, only_b: int) -> float:
    """The p-value that a loses more runs than b, from the seeds on which only one of the two was lost.

    If the two were alike, each such seed would be a's with a chance of a half. This is McNemar's exact test, one-sided.
    """
    if only_a == 0:
        return 1.0
    return float(bdtrc(only_a - 1, only_a + only_b, 0.5))


def unseen_rate(runs: int, chance: float = 0.05) -> float:
    """The highest rate of a failure that has this chance to show in none of so many runs: (1 − rate)ⁿ = chance."""
    return 1 - chance ** (1 / runs)


def probability_of_improvement(a: ArrayLike, b: ArrayLike) -> float:
    """The chance that a run of a beats a run of b. A tie counts half."""
    ordered = np.sort(np.asarray(b, float))
    beaten = np.searchsorted(ordered, a, "left")
    beaten_or_tied = np.searchsorted(ordered, a, "right")
    return float((beaten + beaten_or_tied).mean() / (2 * len(ordered)))


def interquartile_mean(values: ArrayLike) -> float:
    """The mean of the middle half of the values."""
    ordered = np.sort(np.asarray(values, float))
    quarter = len(ordered) // 4
    return float(ordered[quarter : len(ordered) - quarter].mean())


def skewness(values: ArrayLike) -> float:
    sample = np.asarray(values, float)
    if is_constant(sample):
        return 0.0
    standardised = (sample - sample.mean()) / sample.std()
    return float((standardised**3).mean())


def is_constant(values: ArrayLike) -> bool:
    """Whether the values differ by rounding alone."""
    sample = np.asarray(values, float)
    return bool(np.ptp(sample) <= 1e-12 * np.abs(sample).max())


class Variance(NamedTuple):
    """The variance of one episode's return, split by its source. A part is None where the runs cannot tell."""

    hyperparameters: float | None
    seed: float | None
    episode: float | None
    p_alike: float | None  # the chance that equal settings differ this much by luck alone


def split_variance(first_runs: Sequence[float], settings: Sequence[Sequence[Sequence[float]]]) -> Variance:
    """Split the variance of the returns in settings[setting][run][episode], by the method of moments.

    A run's score varies within a setting by seed + episode / episodes, and between settings by that plus
    hyperparameters. The ratio of those two variances gives an F-test of whether the settings differ.

    `first_runs` has one score for each setting that was tried. Later runs go to the good settings, so they
    would understate how much the settings differ.
    """
    episodes = _fewest_episodes(settings)
    tables = [_returns_table(runs, episodes) for runs in settings if len(runs) > 0]
    if not tables:
        return Variance(None, None, None, None)

    episode = None
    if episodes > 1:
        episode = float(np.vstack(tables).var(axis=1, ddof=1).mean())

    freedom = sum(len(table) - 1 for table in tables)
    if freedom == 0:
        return Variance(None, None, episode, None)
    squares = sum(len(table) * table.mean(axis=1).var() for table in tables)
    within = float(squares / freedom)
    seed = max(within - (episode or 0) / episodes, 0.0)

    if len(first_runs) < 2:
        return Variance(None, seed, episode, None)
    between = float(np.var(first_runs, ddof=1))
    hyperparameters = max(between - within, 0.0)
    if within > 0:
        p_alike = fdtrc(len(first_runs) - 1, freedom, between / within)
        return Variance(hyperparameters, seed, episode, float(p_alike))
    # Without noise, any difference is real.
    return Variance(hyperparameters, seed, episode, float(between == 0))


def _fewest_episodes(settings: Sequence[Sequence[Sequence[float]]]) -> int:
    """The number of returns in the shortest run. A training function may give just one number."""
    lengths: list[int] = []
    for runs in settings:
        lengths.extend(len(run) for run in runs)
    return min(lengths, default=0)


def _returns_table(runs: Sequence[Sequence[float]], episodes: int) -> NDArray:
    """One setting's returns as [run, episode]. A run with another number of episodes counts as its mean."""
    rows = [run if len(run) == episodes else [np.mean(run)] for run in runs]
    return np.array(rows, float)
