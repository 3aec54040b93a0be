"""The numbers that are recorded beside the score, such as a rate of crashes, with their intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, stdtrit

from tuner.analysis import stats
from tuner.records.runs import Run


@dataclass(frozen=True)
class MetricSummary:
    mean: float | None
    interval: tuple[float, float] | None


def of_agent(values: ArrayLike, earlier: ArrayLike = ()) -> MetricSummary:
    """Summarise the episodes of one model, which are independent.

    They may all have missed a rare outcome, such as a crash, that its `earlier` episodes show. Those helped to choose
    it, so they never move the mean. The interval allows for their extremes, at the highest rate that can go unseen.
    """
    sample = np.asarray(values, float)
    summary = of_units([[value] for value in sample])
    if summary.mean is None or summary.interval is None:
        return summary
    unseen_rate = stats.unseen_rate(len(sample), chance=0.025)  # one end's share of the interval's 5%
    outcomes = np.asarray(earlier, float)
    means = summary.mean + unseen_rate * (outcomes[np.isfinite(outcomes)] - summary.mean)
    ends = [*summary.interval, *means.tolist()]
    return MetricSummary(summary.mean, (min(ends), max(ends)))


def of_units(units: list[list[float]]) -> MetricSummary:
    """Summarise episodes that are grouped by what is independent, such as their run. One NaN leaves no mean."""
    values = np.concatenate(units) if units else np.array([np.nan])
    if not np.isfinite(values).all():
        return MetricSummary(None, None)
    means = np.array([np.mean(unit) for unit in units])
    is_rate = np.isin(values, (0, 1)).all()
    interval = _rate_interval(means, len(values)) if is_rate else stats.interval(means)
    return MetricSummary(float(means.mean()), interval)


def by_name(units: list[list[Run]]) -> dict[str, MetricSummary]:
    """Summarise each metric that all the runs have, over units of one or more runs."""
    runs = [run for unit in units for run in unit]
    names = [name for name in runs[0].metrics if all(name in run.metrics for run in runs)] if runs else []
    summaries = {}
    for name in names:
        summaries[name] = of_units([[value for run in unit for value in run.metrics[name]] for unit in units])
    return summaries


def _rate_interval(rates: NDArray, episodes: int, alpha: float = 0.05) -> tuple[float, float] | None:
    """Clopper and Pearson's interval, so that a rate of 0 has an upper limit.

    Episodes of one run tend to be alike. So they count for as many independent ones as would give the variance that
    the runs show (Korn and Graubard, 1998).
    """
    if len(rates) < 2:
        return None
    rate = rates.mean()
    variance = rates.var(ddof=1) / len(rates)
    effective = float(episodes)
    if variance > 0:
        for_few_runs = (stdtrit(episodes - 1, 1 - alpha / 2) / stdtrit(len(rates) - 1, 1 - alpha / 2)) ** 2
        effective = min(rate * (1 - rate) / variance * for_few_runs, episodes)
    hits = rate * effective
    lower = betaincinv(hits, effective - hits + 1, alpha / 2) if rate > 0 else 0.0
    upper = betaincinv(hits + 1, effective - hits, 1 - alpha / 2) if rate < 1 else 1.0
    return float(lower), float(upper)
