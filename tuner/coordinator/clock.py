"""limits.time: turning the time that is left into budgets of runs, and into test seeds.

The searches never see the clock. They follow the budgets that it stores, so equal budgets give equal results.

It works in cycles of proposals and a race, and keeps back the time to test the slowest setting that may win. If a
quicker one wins, the time that is saved goes to another cycle, or to another race if a proposal might take too long.
What is left then goes to more test seeds, unless the study file gives their number.
"""

import time
from collections.abc import Callable, Iterable
from itertools import product
from statistics import fmean

from tuner.coordinator.costs import Costs
from tuner.coordinator.planning import (
    AIM,
    LEAST_SEEDS,
    MOST_SEEDS,
    OVERHEAD,
    TEST_SHARE,
    Batch,
    Planner,
    agent_share,
    least_window,
    too_short,
    wall_seconds,
)
from tuner.history import History
from tuner.jobs import Reports
from tuner.records.notices import Notice
from tuner.records.phases import Phase
from tuner.records.plans import Budget
from tuner.records.runs import SearchKey, Trial, runs_of
from tuner.search.budgets import has_raced, spent
from tuner.search.looks import Winners
from tuner.search.method import Method
from tuner.search.race import field_size, race_runs, race_share
from tuner.search.search import Search

WORTH_A_CYCLE = 0.05  # of the limit
MOST_FOR_SLOW_LEADER = 0.6  # of the limit, for its test, if quicker settings are at hand
TOO_SLOW = (
    "a leading setting was passed over, because there was no time to test it. Raise limits.time to give it a chance."
)

Searches = dict[SearchKey, Search]
Field = dict[int, float]  # the finalists of a race, best first, with the seconds of their runs


def _is_early(trial: Trial) -> bool:
    return trial.phase == Phase.EARLY


class Stopwatch:
    """A study's wall time, over all its starts."""

    def __init__(self, earlier: float, started: float) -> None:
        self._zero = started - earlier

    def seconds(self) -> float:
        return time.monotonic() - self._zero


class Clock:
    def __init__(
        self, history: History, reports: Reports, watch: Stopwatch, workers: Callable[[], int], has_grown: bool
    ) -> None:
        """`has_grown` says whether the study had a lower limit until now."""
        self._history = history
        self._study = history.study
        self._method = Method()
        self._costs = Costs(history, reports)
        self._watch = watch
        self._workers = workers
        self._limit = history.study.limits.time or 0.0
        self._overhead = OVERHEAD
        self._cycle_start = watch.seconds()
        self._ends: list[float] = []  # when this cycle's runs ended
        self._due = 0.0  # when the budgets are next looked at
        self._owes_refusal = False  # whether `refuse_if_short` had to wait for a run
        self._has_grown = has_grown
        if has_grown:
            history.drop_notices("too slow")

        # A test that has begun keeps its seeds, and gets more only with more time.
        has_tested = bool(history.header.looks)
        self._sets_seeds = self._study.clock_sets_seeds and (has_grown or not has_tested)
        self._least_seeds = LEAST_SEEDS if self._sets_seeds and not has_tested else self._study.test.seeds
        self._seeds = self._least_seeds
        self._plan_seeds()

    def refuse_if_short(self) -> None:
        """There must be time for the test, and for a new arm to be searched as far as the others were."""
        self._owes_refusal = not self._costs.are_known
        if self._owes_refusal:
            return
        history = self._history
        raced = [spent(trials) for key, trials in history.searches.items() if has_raced(history, key)]
        level = max(raced, default=0)
        to_search = []
        for key, trials in history.searches.items():
            behind = max(level, 1) - spent(trials)
            if behind > 0:
                to_search.append(Batch(behind, self._costs.of_proposal(key)))
        missing = self._wall(to_search) + self._wall(self._smallest_test()) - self._left()
        if missing > (1 - AIM) * self._limit:
            raise too_short(self._study, self._limit + missing / AIM, self._workers(), level if to_search else 0)

    def seconds_left(self) -> float:
        return max(AIM * self._limit - self._watch.seconds(), 0)

    def after_run(self, searches: Searches, overhead: float) -> bool:
        """Says whether the run has changed the budgets. `overhead` is the coordinator's own time for each run."""
        self._overhead = overhead
        self._ends.append(self._watch.seconds())
        if self._owes_refusal:
            self.refuse_if_short()
        return self._ends[-1] >= self._due and self._plan_proposals(searches, self._proposing())

    def when_idle(self, searches: Searches) -> bool:
        """Plans what comes next, once no run is out. False if that is the test."""
        has_grown = self._has_grown
        self._has_grown = False
        if not searches:
            return False
        if proposing := self._proposing():
            if not self._plan_proposals(searches, proposing):
                self._history.add_budgets(self._races(searches, proposing))
            return True
        winners_are_fixed = any(not trial.done for trial in self._history.test_trials())
        if winners_are_fixed and not has_grown:
            return False
        return self._begin_cycle(searches)

    def before_test(self, winners: Winners) -> None:
        """Give the test as many seeds as fit, now that the winners and their costs are known."""
        if not self._sets_seeds:
            return
        seconds = []  # of the winners' runs on one test seed
        for key in self._history.searches:
            of_arm = winners[key.arm][key.repeat]
            if winner := of_arm and of_arm.on(key.task):
                seconds += self._costs.of_winners_tests(key, self._costs.of_settings(key).get(winner.setting or 0))

        def fits(seeds: int) -> bool:
            batches = [*self._untuned_tests(seeds), *(Batch(seeds, own) for own in seconds)]
            return self._wall(batches) <= self._left()

        self._set_seeds(max(filter(fits, range(self._least_seeds, MOST_SEEDS + 1)), default=self._least_seeds))

    def _plan_seeds(self) -> None:
        """Choose the number of test seeds for which time is kept back, by today's costs."""
        if not self._sets_seeds:
            return
        planner = Planner(self._study, self._costs, self._workers())
        self._seeds = max(planner.seeds_within(TEST_SHARE * self._limit), self._least_seeds)
        if not self._history.header.looks:  # `tuner finish` then has a number to go by
            self._set_seeds(planner.test_seeds())

    def _set_seeds(self, seeds: int) -> None:
        self._history.change_header(study=self._history.study.with_test_seeds(seeds))

    def _begin_cycle(self, searches: Searches) -> bool:
        """Says whether there is time for more proposals, or at least for another race."""
        self._cycle_start = self._watch.seconds()
        self._ends = []
        if self._left() - self._kept_for_test(searches) < WORTH_A_CYCLE * self._limit:
            return False
        if self._plan_proposals(searches, list(searches)):
            return True
        races = [budget for budget in self._races(searches, list(searches)) if budget.runs > budget.proposals]
        self._history.add_budgets(races)
        return bool(races)

    def _proposing(self) -> list[SearchKey]:
        """A search that is catching up with one that has raced keeps its budget, whatever the time."""
        keys = [key for key in self._history.searches if not has_raced(self._history, key)]
        if len(keys) == len(self._history.searches):
            return keys
        return [key for key in keys if not self._has_asked_budget(key)]

    def _has_asked_budget(self, key: SearchKey) -> bool:
        """Whether a search's last budget answers search.runs, and is not the clock's."""
        budgets = self._history.budgets(key)
        return bool(budgets and budgets[-1].asked)

    def _plan_proposals(self, searches: Searches, keys: list[SearchKey]) -> bool:
        """Says whether any search has got a new budget. All get the same number of runs, as they do without a clock."""
        if not keys:
            return False
        history = self._history
        if self._costs.are_known:
            self._due = self._watch.seconds() + self._limit / 200
        self._plan_seeds()
        level = self._affordable_level(searches, keys)
        seeds = self._study.search.runs_per_trial
        window = least_window(self._study, self._workers())
        budgets = []
        for key in keys:
            made = spent(history.searches[key])
            earlier = history.budgets(key)
            wanted = max(level - made, 0) // seeds
            planned = max(earlier[-1].proposals - made, 0) // seeds if earlier else 0
            would_race_by_itself = self._has_asked_budget(key) and not has_raced(history, key)
            is_near_enough = wanted <= 2 * planned and planned <= 1.5 * wanted
            if level == self._most_proposals():  # time is no limit, so the search goes as it would without one
                is_near_enough = wanted == planned
            lacks_workers = bool(wanted and earlier) and earlier[-1].least_window < window  # some have joined
            if would_race_by_itself or lacks_workers or not is_near_enough:
                runs = made + wanted * seeds
                budgets.append(Budget.of(key, runs, runs, least_window=window))
        history.add_budgets(budgets)
        return bool(budgets)

    def _affordable_level(self, searches: Searches, keys: list[SearchKey]) -> int:
        """How many runs each of these searches can have had when its proposals close."""
        search = self._study.search
        room = self._left() - self._kept_for_test(searches)
        pace = self._pace(keys)
        done = [len(runs_of(self._history.searches[key])) for key in keys]
        share = race_share(search, min(_level(done, room / pace), search.runs), self._method)
        for_race = share * (room + self._watch.seconds() - self._cycle_start)
        measured = [seconds for key in keys for seconds in self._costs.of_settings(key).values()]
        # The last proposal may be as slow as the slowest so far, and the other workers then wait for it.
        usual = fmean(map(self._costs.of_proposal, keys))
        for_last_run = max(measured, default=usual) - usual + usual * (1 - 1 / self._workers()) / 2
        level = _level(done, (room - max(for_race, for_last_run)) / pace)
        return max(min(level, self._most_proposals()), search.runs_per_trial)

    def _most_proposals(self) -> int:
        search = self._study.search
        return search.runs - race_runs(search, search.runs, self._method)

    def _races(self, searches: Searches, keys: list[SearchKey]) -> list[Budget]:
        """Budgets that close the proposals, and name the finalists. A small search gets no runs to race them."""
        search = self._study.search
        made = {key: spent(self._history.searches[key]) for key in keys}
        room = self._left() - self._wall(self._untuned_tests(self._seeds))
        usual = self._per_round(map(self._costs.of_proposal, keys))
        for_race = max(room - self._kept_for_test(searches), self._method.race_share * room)
        guess = int(min(for_race / usual, search.runs - max(made.values())))
        fields = {key: self._field(searches[key], key, room / len(searches), guess) for key in keys}
        runs = self._race_runs(searches, fields)
        while runs < max(map(len, fields.values())):
            dropped = [_drop_slowest(field) for field in fields.values()]
            if not any(dropped):
                break
            runs = self._race_runs(searches, fields)

        level = max(made.values())
        has_rivals = any(len(field) > 1 for field in fields.values())
        if runs > 1 and has_rivals and race_share(search, level + runs, self._method):
            level = max(level, min(round(fmean(made.values())) + runs, search.runs))
        return [Budget.of(key, made[key], level, field=tuple(field)) for key, field in fields.items()]

    def _race_runs(self, searches: Searches, fields: dict[SearchKey, Field]) -> int:
        """How many each race can have, even if its slowest finalist takes them all and wins."""
        slowest = {key: max(field.values(), default=0.0) for key, field in fields.items()}
        room = self._left() - self._kept_for_test(searches, slowest)
        waits = 1.25 * self._wall([Batch(1, seconds) for seconds in slowest.values()])  # a round waits for its last run
        return int((room - waits) / self._per_round(slowest.values()))

    def _field(self, search: Search, key: SearchKey, room: float, runs: int) -> Field:
        """The best settings whose test fits in `room`."""
        size = field_size(self._study.search, max(runs / len(self._study.tasks_of(key)), 2))
        costs = self._costs.of_settings(key)
        usual = self._costs.of_proposal(key)
        seconds = {setting: costs.get(setting, usual) for setting in search.finalists(size)}
        ranked = [setting for setting in search.favourites(len(costs)) if setting in costs or setting in seconds]
        seconds |= {setting: costs.get(setting, usual) for setting in ranked}
        # A smaller test is better than a worse winner.
        tests = {setting: self._wall(self._test(key, own, self._least_seeds)) for setting, own in seconds.items()}

        # The quickest setting always fits. So does the winner so far, for which the time was kept.
        holder = search.holder()
        of_holder = 0 if holder is None else tests.get(holder, 0)
        ceiling = max(0.9 * room, 1.1 * min(tests.values(), default=0), of_holder)
        of_favourite = next(iter(tests.values()), 0)
        if holder is None and of_favourite > ceiling:
            self._history.add_notices([Notice("too slow", TOO_SLOW, subject=key.arm)])
        fitting = [setting for setting in seconds if tests[setting] <= ceiling]
        # The first wins if there is no race. It must not be the baseline's values just because those have a place.
        best = [setting for setting in ranked if setting in fitting][:1]
        field = list(dict.fromkeys(best + fitting))
        return {setting: seconds[setting] for setting in field[:size]}

    def _kept_for_test(self, searches: Searches, given: dict[SearchKey, float] | None = None) -> float:
        """`given` has the seconds of a run of some searches' winners."""
        slow = self._untuned_tests(self._seeds)
        quick = list(slow)
        for key, search in searches.items():
            costs = self._costs.of_settings(key)
            holder = search.holder()
            if given and key in given:
                leaders = others = [given[key]]
            elif holder in costs:
                leaders = others = [costs[holder]]
            else:
                leaders = [costs[setting] for setting in search.leaders(3) if setting in costs]
                others = list(costs.values())
            slow += self._test(key, max(leaders, default=None), self._seeds)
            quick += self._test(key, min(others, default=None), self._seeds)
        return max(min(self._wall(slow), MOST_FOR_SLOW_LEADER * self._limit), self._wall(quick))

    def _test(self, key: SearchKey, search_seconds: float | None, seeds: int) -> list[Batch]:
        return [Batch(seeds, seconds) for seconds in self._costs.of_winners_tests(key, search_seconds)]

    def _untuned_tests(self, seeds: int, is_made: Callable[[Trial], bool] = _is_early) -> list[Batch]:
        """The test runs of the arms that search nothing, without those that have been made."""
        study = self._study
        made = [trial for trial in self._history.all_trials() if is_made(trial)]
        batches = []
        for arm, task in product(study.untuned_arms(), study.task_names()):
            runs = runs_of(trial for trial in made if (trial.arm, trial.task) == (arm, task))
            lacking = seeds * study.search.repeats - len(runs)
            batches.append(Batch(max(lacking, 0), self._costs.of_test_run(arm, task)))
        return batches

    def _smallest_test(self) -> list[Batch]:
        """What the test lacks if it has the fewest seeds, and if the quickest settings win."""
        history = self._history
        batches = self._untuned_tests(self._least_seeds, lambda trial: trial.phase in (Phase.EARLY, Phase.TEST))
        for key in history.searches:
            tested = history.test_runs(key.arm, self._study.tasks_of(key)[-1])[key.repeat : key.repeat + 1]
            lacking = self._least_seeds - sum(map(len, tested))
            batches += self._test(key, min(self._costs.of_settings(key).values(), default=None), max(lacking, 0))
        return batches

    def _pace(self, keys: list[SearchKey]) -> float:
        """Wall seconds for each proposal's run. The measured pace includes the waits that the window causes."""
        expected = self._per_round([fmean(map(self._costs.of_proposal, keys))])
        recent = self._ends[-max(len(self._ends) // 3, 4 * self._workers() + 10) :]
        if len(recent) <= 8:
            return expected
        return max(expected, (recent[-1] - recent[0]) / (len(recent) - 1))

    def _left(self) -> float:
        runs = sum(map(len, self._history.searches.values()))
        for_report = 1.5 + 0.0015 * runs
        return AIM * self._limit - for_report - agent_share(self._study) * self._limit - self._watch.seconds()

    def _per_round(self, seconds: Iterable[float]) -> float:
        """The wall time of one run of each of these lengths, among so many that no wait at the end counts."""
        return self._wall([Batch(1000, own) for own in seconds]) / 1000

    def _wall(self, batches: list[Batch]) -> float:
        return wall_seconds(batches, self._workers(), self._overhead)


def _drop_slowest(field: Field) -> bool:
    """Says whether it has dropped a finalist. The favourite stays. A race without the slowest is better than none."""
    slowest = max(field, key=field.__getitem__, default=None)
    if slowest is None or len(field) <= 2 or slowest == next(iter(field)):
        return False
    del field[slowest]
    return True


def _level(done: list[int], more: float) -> int:
    """The number of runs to which `more` of them bring all the searches that have fewer."""
    ordered = sorted(done)
    levels = [(sum(ordered[:count]) + max(more, 0)) / count for count in range(1, len(ordered) + 1)]
    return int(min(levels))
