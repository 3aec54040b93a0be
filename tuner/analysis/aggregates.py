"""Statistics of all runs on all tasks: the IQM, the probability of improvement and performance profiles.

They are those of Agarwal et al. (2021, arXiv 2108.13264), and so is the bootstrap, which draws each task's runs apart.
It differs in three ways. Its intervals are widened for small samples. Where searches are repeated it draws whole
searches, since one winner's runs are alike. And a run without a score ranks below all others, so that losing a run
never flatters an arm.
"""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from tuner.analysis import stats
from tuner.analysis.scores import Scores, scores_of
from tuner.analysis.views import direction_of_aggregate, normalisers
from tuner.history import History
from tuner.records.runs import Run
from tuner.records.scoring import Scoring

RESAMPLES = 2000
_TAIL = 0.025  # on each side of an interval

Place = tuple[int, int]  # of a test run: its repeat and its replicate


class Estimate(NamedTuple):
    value: float | None = None
    interval: tuple[float, float] | None = None


def mean_of(scores: Scores) -> Estimate:
    return Estimate(fmean(scores.values) if scores.values else None, scores.interval())


class Aggregates:
    """The test runs on all of a study's tasks, or on some. A seed counts once it has ended on all of those."""

    def __init__(self, record: History, tasks: list[str] | None = None) -> None:
        self._record = record
        self._tasks = tasks or list(record.study.tasks)
        self._normalisers = normalisers(record)
        self._merit = Scoring(direction=direction_of_aggregate(record.study)).merit
        self._scores = {arm: self._by_task(arm) for arm in record.study.arms}

    def scores(self, arm: str) -> NDArray:
        """An arm's normalised scores [task, run], with the worst infinity for a run that has none.

        It is empty for an arm that has no score on one of the tasks.
        """
        merits = self._raw_merits(arm, self._places(arm))
        has_scales = all(task in self._normalisers for task in self._tasks)
        is_measured = any(scores.is_measured for scores in self._scores[arm])
        if not (has_scales and is_measured and np.isfinite(merits).any(axis=1).all()):
            return np.empty((len(self._tasks), 0))
        raw = self._record.scoring.merit(merits)
        normalised = [self._normalisers[task](row) for task, row in zip(self._tasks, raw, strict=True)]
        return np.where(np.isfinite(merits), normalised, self._merit(-np.inf))

    def runs(self, arm: str) -> list[Run]:
        """All of an arm's test runs that have ended, with or without a score."""
        return [run for scores in self._scores[arm] for run in scores.all_runs]

    def median(self, arm: str) -> float | None:
        scores = self.scores(arm)
        return _finite(np.median(scores)) if scores.size else None

    def std(self, arm: str) -> float | None:
        """The standard deviation of the runs that have a score."""
        scores = self.scores(arm)
        finite = scores[np.isfinite(scores)]
        return float(finite.std()) if finite.size else None

    def iqm(self, arm: str) -> Estimate:
        """The mean of the middle half of the runs. There is none if lost runs reach into that half."""
        scores = self.scores(arm)
        if not scores.size:
            return Estimate()
        bootstrap = self._bootstrap(self._places(arm), arm)
        return bootstrap.estimate(_interquartile_means(scores, bootstrap.counts))

    def improvement(self, a: str, b: str) -> Estimate:
        """The chance that a run of a beats a run of b on the same task, as a mean over the tasks.

        It goes by the raw scores, since normalising makes ties of all that lie beyond the reference.
        """
        places = sorted(set(self._places(a)) & set(self._places(b)))
        if not places:
            return Estimate()
        bootstrap = self._bootstrap(places, a, b)  # the arms share their seeds, so they are drawn together
        by_task = zip(self._raw_merits(a, places), self._raw_merits(b, places), bootstrap.by_task(), strict=True)
        chances = [_chances_to_win(ours, theirs, counts) for ours, theirs, counts in by_task]
        return bootstrap.estimate_share(np.mean(chances, axis=0))

    def profile(self, arm: str, thresholds: ArrayLike) -> list[Estimate]:
        """The share of an arm's runs that do better than each of those normalised scores."""
        scores = self.scores(arm)
        if not scores.size:
            return []
        bootstrap = self._bootstrap(self._places(arm), arm)
        is_better = self._merit(scores.ravel()) > self._merit(np.asarray(thresholds, float))[:, None]
        counts = bootstrap.counts.reshape(len(bootstrap.counts), -1)
        shares = is_better @ counts.T / counts.sum(axis=1)
        return [bootstrap.estimate_share(row) for row in shares]

    def _by_task(self, arm: str) -> list[Scores]:
        record = self._record
        by_search = scores_of(record, arm).by_search
        return [Scores(record.test_runs(arm, task), record.scoring, by_search) for task in self._tasks]

    def _places(self, arm: str) -> list[Place]:
        ended = []
        for scores in self._scores[arm]:
            ended.append({(repeat, replicate) for repeat, row in enumerate(scores.runs) for replicate in row})
        return sorted(set.intersection(*ended))

    def _raw_merits(self, arm: str, places: list[Place]) -> NDArray:
        """The scores [task, run], turned so that higher is better. `failure_reward` counts, as it does in the mean."""
        scoring = self._record.scoring
        merits = np.full((len(self._tasks), len(places)), -np.inf)
        for row, scores in enumerate(self._scores[arm]):
            for column, (repeat, replicate) in enumerate(places):
                score = scoring.score(scores.runs[repeat][replicate])
                if score is not None:
                    merits[row, column] = scoring.merit(score)
        return merits

    def _bootstrap(self, places: list[Place], *arms: str) -> "_Bootstrap":
        by_search = any(self._scores[arm][0].by_search for arm in arms)
        return _Bootstrap(len(self._tasks), [repeat for repeat, _ in places], by_search)


class _Bootstrap:
    """Resamples, as how often each has each run: `counts` is [resample, task, run]. The first is the sample itself."""

    def __init__(self, tasks: int, repeats: list[int], by_search: bool) -> None:
        unit_of_run = np.unique(repeats, return_inverse=True)[1] if by_search else np.arange(len(repeats))
        strata = 1 if by_search else tasks  # one search may have served all tasks
        self._units = int(unit_of_run.max()) + 1  # in each stratum
        self._all_units = self._units * strata
        chances = np.full(self._units, 1 / self._units)
        drawn = np.random.default_rng(0).multinomial(self._units, chances, (1 + RESAMPLES, strata))
        drawn[0] = 1
        self.counts = np.broadcast_to(drawn[:, :, unit_of_run], (len(drawn), tasks, len(repeats)))

    def by_task(self) -> NDArray:
        return self.counts.swapaxes(0, 1)

    def estimate(self, values: NDArray) -> Estimate:
        """A statistic and its 95% interval, from its value in each resample."""
        value = _finite(values[0])
        if value is None or self._units < 2:
            return Estimate(value)
        ends = np.quantile(values[1:], [_TAIL, 1 - _TAIL], method="nearest")
        if not np.isfinite(ends).all():
            return Estimate(value)
        low, high = (value + widening(self._units) * (ends - value)).tolist()
        return Estimate(value, (min(low, value), max(high, value)))

    def estimate_share(self, values: NDArray) -> Estimate:
        """As `estimate`, for a share. Even if all runs agree, it allows for a kind of run that none of them was."""
        share, interval = self.estimate(values)
        if share is None or interval is None:
            return Estimate(share)
        unseen = stats.unseen_rate(self._all_units)
        low = min(interval[0], share * (1 - unseen))
        high = max(interval[1], share * (1 - unseen) + unseen)
        return Estimate(share, (max(low, 0.0), min(high, 1.0)))


def widening(units: int) -> float:
    """The factor by which a percentile interval is too narrow, with that many units in each stratum.

    The bootstrap's variance is (n − 1) / n of the true one, and it takes that as known, where Student's t does not.
    The degrees of freedom are those of one task, since one task may have nearly all of the noise.
    """
    return math.sqrt(units / (units - 1)) * float(stdtrit(units - 1, _TAIL) / ndtri(_TAIL))


def _interquartile_means(scores: NDArray, counts: NDArray) -> NDArray:
    order = np.argsort(scores, axis=None)
    ordered = scores.ravel()[order]
    up_to = counts.reshape(len(counts), -1)[:, order].cumsum(axis=1)
    total = up_to[:, -1:]
    quarter = total // 4
    kept = np.diff(up_to.clip(quarter, total - quarter), axis=1, prepend=quarter)
    return (kept * np.where(kept > 0, ordered, 0)).sum(axis=1) / kept.sum(axis=1)


def _chances_to_win(ours: NDArray, theirs: NDArray, counts: NDArray) -> NDArray:
    """The share of all pairs of runs that ours wins, in each resample of one task. A tie counts half."""
    order = np.argsort(theirs)
    below = np.pad(counts[:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = below[:, np.searchsorted(theirs[order], ours, "left")]
    beaten_or_tied = below[:, np.searchsorted(theirs[order], ours, "right")]
    return (counts * (beaten + beaten_or_tied)).sum(axis=1) / (2 * counts.sum(axis=1) ** 2)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
