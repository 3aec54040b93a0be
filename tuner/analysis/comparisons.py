"""The verdicts between arms: what the test proves, at a rate of false verdicts that holds over the whole study."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from typing import Literal

import numpy as np

from tuner.analysis import stats
from tuner.analysis.choice import lead
from tuner.analysis.scores import Scores, scores_of, units
from tuner.history import History
from tuner.study_file.model import BASELINE

Verdict = Literal["better", "worse", "undecided"]
Certainty = Literal["proven", "likely", "toss-up"]
Obstacle = Literal["luck", "too few", "lost runs", "ignored seed"]  # what keeps a comparison from a verdict

LIKELY = 0.1  # a lead is likely if luck alone would give it less often than this
FAILS_MORE = 0.05  # the p-value at which an arm is said to lose more runs than another


@dataclass(frozen=True)
class Comparison:
    """Two arms on the same seeds, seen from `a`."""

    a: str
    b: str
    difference: float | None  # the mean of a − b, over the seeds on which both have a score
    interval: tuple[float, float] | None
    level: float
    lead: int  # 1 if a is expected to do better, -1 if b is, and 0 for a tie
    certainty: Certainty  # of that lead
    obstacle: Obstacle | None  # None if the lead is proven
    probability_of_improvement: float | None
    more_seeds: int | None = None
    more_repeats: int | None = None

    @property
    def verdict(self) -> Verdict:
        if self.certainty != "proven":
            return "undecided"
        return "better" if self.lead > 0 else "worse"

    def flipped(self) -> "Comparison":
        """The same comparison, seen from `b`."""
        chance = self.probability_of_improvement
        return replace(
            self,
            a=self.b,
            b=self.a,
            difference=self.difference and -self.difference,
            interval=self.interval and (-self.interval[1], -self.interval[0]),
            lead=-self.lead,
            probability_of_improvement=None if chance is None else 1 - chance,
        )


@dataclass(frozen=True)
class Shares:
    """The parts of a look's error rate that one comparison of each kind may spend."""

    against_baseline: float
    of_leader: float
    other: float


def compare_arms(history: History) -> list[Comparison]:
    """Compares each pair of the arms and the baseline. Removed arms count, so that a removal changes no verdict."""
    look = len(history.header.looks)
    shares = _shares(history)
    names = [*history.study.arms, *history.header.looks[-1].winners]
    scores = {name: scores_of(history, name) for name in names}
    arms = [name for name in scores if name != BASELINE]

    @cache
    def compare(a: str, b: str, share: float) -> Comparison:
        return _compare(a, b, scores, share, look)

    def beats_all(arm: str) -> bool:
        rivals = [rival for rival in arms if rival != arm]
        return all(compare(arm, rival, shares.of_leader).verdict == "better" for rival in rivals)

    leader = next(filter(beats_all, arms), None)
    comparisons = []
    for a, b in combinations(history.study.arms, 2):
        if BASELINE in (a, b):
            share = shares.against_baseline
        elif leader in (a, b):
            share = shares.of_leader
        else:
            share = shares.other
        comparisons.append(compare(a, b, share))
    return comparisons


def compare_winner(history: History, arm: str, repeat: int, rival: str) -> Comparison:
    """Compares the winner of one of an arm's repeated searches with one setting, allowing for their number."""
    scores = {name: scores_of(history, name).of_repeat(repeat) for name in (arm, rival)}
    shares = _shares(history)
    share = shares.against_baseline if rival == BASELINE else shares.other
    look = len(history.header.looks)
    return _compare(arm, rival, scores, share, look, picked_from=history.study.search.repeats)


def compare_settings(a: Scores, b: Scores, share: float, look: int) -> Comparison:
    """Compares two settings outside the test, spending that share of a look's error rate from another budget."""
    return _compare("a", "b", {"a": a, "b": b}, share, look)


def loses_more_runs(a: Scores, b: Scores) -> bool:
    """Whether one setting loses more runs than another, beyond what luck explains."""
    return stats.chance_of_losses(*_lost_alone(a, b, by_search=False)) <= FAILS_MORE


def _shares(history: History) -> Shares:
    tested = [look.winners.keys() for look in history.header.looks]
    arms = max(len(names - {BASELINE}) for names in tested)
    has_baseline = any(BASELINE in names for names in tested)
    return shares_of(arms, has_baseline, has_repeats=history.study.search.repeats > 1 and bool(history.searches))


def shares_of(arms: int, has_baseline: bool, has_repeats: bool) -> Shares:
    """Divides a look's error rate among the comparisons.

    A study answers two questions: which arms beat the baseline, and whether one arm beats all the others.

    The first gets two thirds of the error rate, divided among the arms. The second needs no such division: for a
    false claim that one arm is the best, it has to win the one comparison with the true best (Hung and Fithian,
    2019, arXiv 1610.03944). All other pairs of arms share a sixth, so their number costs the answer nothing.
    """
    among_arms = 1 / 3 if has_baseline else 1
    against_baseline = (1 - among_arms) / arms if arms > 1 else 1
    if has_repeats:  # the other half is for `compare_winner`
        against_baseline /= 2
    if arms <= 2:
        return Shares(against_baseline, of_leader=among_arms, other=among_arms)
    pairs = math.comb(arms, 2)
    return Shares(against_baseline, of_leader=among_arms / 2, other=among_arms / 2 / pairs)


class _Evidence:
    """What the test shows of `a`, which is not behind `b`. It may prove its lead by scores or by lost runs."""

    def __init__(self, a: Scores, b: Scores, is_ahead: bool) -> None:
        self._is_ahead = is_ahead
        self._rival_has_scores = b.is_measured
        self.by_search = a.by_search or b.by_search
        self.leads = units(_paired_leads(a, b), self.by_search)
        self.interval_at = cache(partial(stats.interval, self.leads))
        self.ignores_seed = a.ignores_seed() and b.ignores_seed()
        self._scores_worse = bool(self.leads) and np.mean(self.leads) < 0

        only_a, only_b = _lost_alone(a, b, self.by_search)
        self.losses_differ = bool(only_a or only_b)
        self._fails_more = stats.chance_of_losses(only_a, only_b) <= FAILS_MORE
        self._p_rival_fails_more = stats.chance_of_losses(only_b, only_a)

    def certainty(self, alpha: float, picked_from: int) -> Certainty:
        if self._scores_worse:  # only lost runs put it ahead
            return "likely" if self._p_rival_fails_more <= FAILS_MORE else "toss-up"
        if self._holds(alpha) and not self._fails_more:
            return "proven"
        if self._holds(2 * LIKELY / picked_from):
            return "likely"
        if self._is_ahead and not self._rival_has_scores:
            return "likely"
        return "toss-up"

    def obstacle(self, alpha: float) -> Obstacle:
        """What keeps an unproven lead from a verdict."""
        if self.ignores_seed:
            return "ignored seed"
        if self._scores_worse or self._fails_more:
            return "lost runs"
        if len(self.leads) < stats.least_units(alpha):
            return "too few"
        return "luck"

    def _holds(self, alpha: float) -> bool:
        """Whether the lead is significant at that error rate."""
        bounds = self.interval_at(alpha)
        is_clear_of_zero = bounds is not None and bounds[0] > 0
        by_scores = is_clear_of_zero and len(self.leads) >= stats.least_units(alpha) and not self.ignores_seed
        by_losses = self._p_rival_fails_more <= alpha / 2
        return self._is_ahead and (by_scores or by_losses)


def _compare(a: str, b: str, scores: dict[str, Scores], share: float, look: int, picked_from: int = 1) -> Comparison:
    """Compares two arms, spending that share of the look's error rate. Whichever leads has to prove it."""
    of_a = scores[a].merits()
    of_b = scores[b].merits()
    ahead = lead(of_a, of_b) if of_a and of_b else 0
    if ahead < 0:
        return _compare(b, a, scores, share, look, picked_from).flipped()

    evidence = _Evidence(scores[a], scores[b], is_ahead=bool(ahead))
    if evidence.losses_differ:  # there are two ways to a verdict, so each gets half
        share /= 2
    alpha = share * stats.alpha_of_look(look) / picked_from
    certainty = evidence.certainty(alpha, picked_from)
    obstacle = None if certainty == "proven" else evidence.obstacle(alpha)

    more_seeds = more_repeats = None
    if obstacle in ("luck", "too few"):
        next_alpha = share * stats.alpha_of_look(look + 1) / picked_from
        more_units = stats.more_needed(evidence.leads, next_alpha)
        if evidence.by_search:
            more_repeats = more_units
        elif more_units:
            more_seeds = math.ceil(more_units / len(scores[a].runs))

    merit = scores[a].scoring.merit
    bounds = None if evidence.ignores_seed else evidence.interval_at(alpha)
    return Comparison(
        a,
        b,
        difference=merit(float(np.mean(evidence.leads))) if evidence.leads else None,
        interval=bounds and (min(map(merit, bounds)), max(map(merit, bounds))),
        level=1 - alpha,
        lead=ahead,
        certainty=certainty,
        obstacle=obstacle,
        probability_of_improvement=_probability_of_improvement(scores[a], scores[b]),
        more_seeds=more_seeds,
        more_repeats=more_repeats,
    )


def _paired_leads(a: Scores, b: Scores) -> list[list[float]]:
    """How much better a scores than b, by repeat, on each seed on which both have a score."""
    leads = []
    for of_a, of_b in zip(a.by_repeat, b.by_repeat, strict=True):
        shared = [replicate for replicate in of_a if replicate in of_b]
        leads.append([a.scoring.merit(of_a[replicate] - of_b[replicate]) for replicate in shared])
    return leads


def _lost_alone(a: Scores, b: Scores, by_search: bool) -> tuple[int, int]:
    """Counts the units in which a lost more runs than b, and those in which b lost more than a."""
    of_a = a.merits()
    of_b = b.merits()
    excess = []
    for row in a.runs:
        shared = [replicate for replicate in row if replicate in of_b]
        excess.append([math.isinf(of_a[replicate]) - math.isinf(of_b[replicate]) for replicate in shared])
    signs = np.sign(units(excess, by_search))
    return int((signs > 0).sum()), int((signs < 0).sum())


def _probability_of_improvement(a: Scores, b: Scores) -> float | None:
    if not (a.all_runs and b.all_runs):
        return None
    return stats.probability_of_improvement([*a.merits().values()], [*b.merits().values()])
