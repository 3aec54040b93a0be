"""How a study's time is divided among its runs, given what they cost. Nothing here reads a clock."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from tuner.coordinator.costs import Costs
from tuner.errors import BadKey
from tuner.records.plans import Budget
from tuner.search.agents import CHOICE_SHARE, SCORE_SHARE
from tuner.search.method import Method
from tuner.search.proposals import window_of
from tuner.search.race import race_runs
from tuner.study_file.model import Study
from tuner.tools.text import counted, duration

OVERHEAD = 0.02  # seconds in which the coordinator stores a run and decides on the next, until that is measured
AIM = 0.95  # of a time limit. The rest is for runs that take longer than was measured
TEST_SHARE = 0.3  # of a time limit, if the study chooses its number of test seeds
LEAST_SEEDS = 3  # with fewer, no comparison can have a verdict
MOST_SEEDS = 30


class Batch(NamedTuple):
    """Some runs that take equally long."""

    runs: int
    seconds: float  # of each


@dataclass(frozen=True)
class Plan:
    search_runs: int  # of each search, with its race
    race_runs: int
    test_seeds: int
    search_seconds: float  # of wall time
    test_seconds: float

    @property
    def seconds(self) -> float:
        return self.search_seconds + self.test_seconds


def wall_seconds(batches: Sequence[Batch], workers: int, overhead: float = OVERHEAD) -> float:
    """How long these runs take on so many workers. At the end, some workers wait for the last runs."""
    work = sum(runs * seconds for runs, seconds in batches)
    longest = max((seconds for runs, seconds in batches if runs), default=0.0)
    shared_out = work / workers + longest * (1 - 1 / workers) / 2
    return max(shared_out, longest) + overhead * sum(runs for runs, _ in batches)


def work_left(runs: int, usual: float, ages: Sequence[float]) -> list[Batch]:
    """What remains of so many runs, of which some began `ages` ago. Even one that is overdue has some left."""
    begun = [Batch(1, max(usual - age, age / 10)) for age in ages[:runs]]
    return [Batch(runs - len(begun), usual), *begun]


def agent_share(study: Study) -> float:
    """The share of a study's time that goes to choosing and scoring its agent. Playing costs less than learning."""
    has_models = any(not arm.definition.is_function for arm in study.arms.values())
    return 0.6 * (CHOICE_SHARE + SCORE_SHARE) if has_models else 0


def least_window(study: Study, workers: int) -> int:
    """The window that keeps the workers busy under a time limit, though runs take uneven times."""
    if workers == 1:
        return 1
    return math.ceil(1.5 * workers / (len(study.searches()) * study.search.runs_per_trial))


class Planner:
    """Plans a study from its start."""

    def __init__(self, study: Study, costs: Costs, workers: int) -> None:
        self._study = study
        self._workers = workers
        self._search_costs = [costs.of_proposal(key) for key in study.searches()]
        self._test_costs = []  # of the runs that one more test seed takes
        for key, seconds in zip(study.searches(), self._search_costs, strict=True):
            self._test_costs += costs.of_winners_tests(key, seconds)
        for arm, task in product(study.untuned_arms(), study.task_names()):
            self._test_costs += [costs.of_test_run(arm, task)] * study.search.repeats

    def plan(self) -> Plan:
        """The plan that fills the time limit, if there is one."""
        seeds = self.test_seeds()
        runs = self._study.search.runs
        if self._study.limits.time and self._study.searches():
            room = (AIM - agent_share(self._study)) * self._study.limits.time - self._test_seconds(seeds)
            too_many = bisect_right(range(runs + 1), room, key=self._search_seconds)
            runs = max(too_many - 1, self._study.search.runs_per_trial)
        return self._plan_of(runs, seeds)

    def smallest(self) -> Plan:
        """The least that a time limit has to hold."""
        seeds = LEAST_SEEDS if self._study.clock_sets_seeds else self._study.test.seeds
        return self._plan_of(self._study.search.runs_per_trial, seeds)

    def test_seeds(self) -> int:
        """As many as fit in the test's share of the time, or in what a search of limited runs leaves."""
        study = self._study
        if not (study.clock_sets_seeds and study.limits.time):
            return study.test.seeds
        left_by_search = AIM * study.limits.time - self._search_seconds(study.search.runs)
        return self.seeds_within(max(TEST_SHARE * study.limits.time, left_by_search))

    def seeds_within(self, seconds: float) -> int:
        fitting = [seeds for seeds in range(LEAST_SEEDS, MOST_SEEDS + 1) if self._test_seconds(seeds) <= seconds]
        return max(fitting, default=LEAST_SEEDS)

    def _plan_of(self, runs: int, seeds: int) -> Plan:
        race = race_runs(self._study.search, runs, Method())
        return Plan(runs, race, seeds, self._search_seconds(runs), self._test_seconds(seeds))

    def _search_seconds(self, runs: int) -> float:
        study = self._study
        batches = [Batch(runs, seconds) for seconds in self._search_costs]
        if not batches:
            return 0.0
        least = least_window(study, self._workers) if study.limits.time else 0
        window = window_of(study.search, Budget("", 0, runs, runs, least_window=least), Method())
        in_flight = len(batches) * window * study.search.runs_per_trial
        return wall_seconds(batches, min(self._workers, in_flight))

    def _test_seconds(self, seeds: int) -> float:
        return wall_seconds([Batch(seeds, seconds) for seconds in self._test_costs], self._workers)


def too_short(study: Study, needed: float, workers: int, runs_of_others: int = 0) -> BadKey:
    """`runs_of_others` is how far the stored arms were searched, if another arm has to catch up with them."""
    need = f"This study needs about {duration(math.ceil(needed))} on {counted(workers, 'worker')}"
    remedy = "Raise it, or add workers"
    if runs_of_others:
        why = f"since every arm must get the {counted(runs_of_others, 'search run')} that the furthest has had"
    elif study.clock_sets_seeds:
        why = f"just to reach the end of a test on {LEAST_SEEDS} seeds"
    else:
        why = "just to reach the end of its test"
        remedy = "Raise it, add workers, or leave out test.seeds, so that the test is made to fit"
    return BadKey(("limits", "time"), f"{duration(study.limits.time or 0)} is too short. {need}, {why}. {remedy}")
