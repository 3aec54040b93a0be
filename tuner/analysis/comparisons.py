"""The verdicts between arms: what the test proves, at a rate of false verdicts that holds over the whole study."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from typing import Any, Literal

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

    def as_dict(self) -> dict[str, Any]:
        return {
            "a": self.a,
            "b": self.b,
            "difference": self.difference,
            "interval": self.interval and list(self.interval),
            "level": self.level,
            "verdict": self.verdict,
            "probability_of_improvement": self.probability_of_improvement,
            "more_seeds": self.more_seeds,
            "more_repeats": self.more_repeats,
        }


@dataclass(frozen=True)
class _Shares:
    """The parts of a look's error rate that one comparison of each kind may spend."""

    against_baseline: float
    of_leader: float
    other: float


def compare_arms(history: History) -> list[Comparison]:
    """Each pair of the arms and the baseline. Removed arms still count, so that a removal changes no verdict."""
    look = len(history.header.looks)
    shares = _shares(history)
    scores = {name: scores_of(history, name) for name in [*history.study.arms, *history.header.looks[-1].winners]}

    @cache
    def compare(a: str, b: str, share: float) -> Comparison:
        return _compare(a, b, scores, share, look)

    def beats_all(arm: str) -> bool:
        return all(compare(arm, rival, shares.of_leader).verdict == "better" for rival in arms if rival != arm)

    arms = [name for name in scores if name != BASELINE]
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
    """The winner of one of an arm's repeated searches against one setting, allowing for the number of winners."""
    scores = {name: scores_of(history, name).of_repeat(repeat) for name in (arm, rival)}
    shares = _shares(history)
    share = shares.against_baseline if rival == BASELINE else shares.other
    return _compare(arm, rival, scores, share, len(history.header.looks), picked_from=history.study.search.repeats)


def _shares(history: History) -> _Shares:
    """A study answers two questions: which arms beat the baseline, and whether one arm beats all the others.

    The first gets two thirds of the error rate, divided among the arms. The second needs no such division: for a
    false claim that one arm is the best, it has to win the one comparison with the true best (Hung and Fithian,
    2019, arXiv 1610.03944). All other pairs of arms share a sixth, so their number costs the answer nothing.
    """
    tested = [look.winners.keys() for look in history.header.looks]
    arms = max(len(names - {BASELINE}) for names in tested)
    has_baseline = any(BASELINE in names for names in tested)
    among_arms = 1 / 3 if has_baseline else 1
    against_baseline = (1 - among_arms) / arms if arms > 1 else 1
    if history.study.search.repeats > 1 and history.searches:  # the other half is for `compare_winner`
        against_baseline /= 2
    if arms <= 2:
        return _Shares(against_baseline, of_leader=among_arms, other=among_arms)
    return _Shares(against_baseline, of_leader=among_arms / 2, other=among_arms / 2 / math.comb(arms, 2))


def _compare(a: str, b: str, scores: dict[str, Scores], share: float, look: int, picked_from: int = 1) -> Comparison:
    """The leader has to prove its lead, either by its scores or by its rival's lost runs."""
    of_a, of_b = scores[a].merits(), scores[b].merits()
    ahead = lead(of_a, of_b) if of_a and of_b else 0
    if ahead < 0:
        return _compare(b, a, scores, share, look, picked_from).flipped()

    merit = scores[a].scoring.merit
    by_search = scores[a].by_search or scores[b].by_search
    leads = units(_paired_leads(scores[a], scores[b]), by_search)
    only_a, only_b = _lost_alone(scores[a], scores[b], by_search)
    if only_a or only_b:  # there are two ways to a verdict, so each gets half
        share /= 2
    alpha = share * stats.alpha_of_look(look) / picked_from
    next_alpha = share * stats.alpha_of_look(look + 1) / picked_from
    ignores_seed = scores[a].ignores_seed() and scores[b].ignores_seed()
    is_behind = bool(leads) and np.mean(leads) < 0
    fails_more = stats.chance_of_losses(only_a, only_b) <= FAILS_MORE

    interval_at = cache(partial(stats.interval, leads))

    def holds(at: float) -> bool:
        bounds = interval_at(at)
        by_scores = bool(bounds and bounds[0] > 0) and len(leads) >= stats.least_units(at) and not ignores_seed
        by_losses = stats.chance_of_losses(only_b, only_a) <= at / 2
        return bool(ahead) and (by_scores or by_losses)

    certainty: Certainty = "toss-up"
    if holds(alpha) and not (is_behind or fails_more):
        certainty = "proven"
    elif is_behind:  # only lost runs put it ahead
        certainty = "likely" if stats.chance_of_losses(only_b, only_a) <= FAILS_MORE else "toss-up"
    elif holds(2 * LIKELY / picked_from) or (ahead and not scores[b].is_measured):
        certainty = "likely"

    bounds = None if ignores_seed else interval_at(alpha)
    obstacle: Obstacle | None = "luck"
    if certainty == "proven":
        obstacle = None
    elif ignores_seed:
        obstacle = "ignored seed"
    elif is_behind or fails_more:
        obstacle = "lost runs"
    elif len(leads) < stats.least_units(alpha):
        obstacle = "too few"

    more = stats.more_needed(leads, next_alpha) if obstacle in ("luck", "too few") else None
    return Comparison(
        a,
        b,
        difference=merit(float(np.mean(leads))) if leads else None,
        interval=bounds and (min(map(merit, bounds)), max(map(merit, bounds))),
        level=1 - alpha,
        lead=ahead,
        certainty=certainty,
        obstacle=obstacle,
        probability_of_improvement=_probability_of_improvement(scores[a], scores[b]),
        more_seeds=math.ceil(more / len(scores[a].runs)) if more and not by_search else None,
        more_repeats=more if by_search else None,
    )


def _paired_leads(a: Scores, b: Scores) -> list[list[float]]:
    """By repeat: how much better a scores than b, on each seed on which both have a score."""
    return [
        [a.scoring.merit(of_a[replicate] - of_b[replicate]) for replicate in of_a if replicate in of_b]
        for of_a, of_b in zip(a.by_repeat, b.by_repeat, strict=True)
    ]


def _lost_alone(a: Scores, b: Scores, by_search: bool) -> tuple[int, int]:
    """In how many units a lost more runs than b, and in how many b lost more than a."""
    of_a, of_b = a.merits(), b.merits()
    excess = [
        [math.isinf(of_a[replicate]) - math.isinf(of_b[replicate]) for replicate in row if replicate in of_b]
        for row in a.runs
    ]
    signs = np.sign(units(excess, by_search))
    return int((signs > 0).sum()), int((signs < 0).sum())


def _probability_of_improvement(a: Scores, b: Scores) -> float | None:
    if not (a.all_runs and b.all_runs):
        return None
    return stats.probability_of_improvement([*a.merits().values()], [*b.merits().values()])
