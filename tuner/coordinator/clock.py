"""limits.time: turning the time that is left into budgets of runs.

The searches never see the clock. They follow the budgets that it stores, so equal budgets give equal results.

It works in cycles of proposals and a race, and keeps back the time to test the slowest setting that may win. If a
quicker one wins, the time that is saved goes to another cycle, or to another race if a proposal might take too long.
"""

import time
from collections.abc import Callable, Iterable
from statistics import fmean

from tuner.coordinator.costs import OVERHEAD, Costs, too_short, wall_seconds
from tuner.history import History, SearchKey
from tuner.jobs import CheckReport
from tuner.records.notices import Notice
from tuner.records.plans import Budget
from tuner.search.budgets import has_raced, spent
from tuner.search.method import Method
from tuner.search.race import field_size, race_runs
from tuner.search.search import Search

AIM = 0.95  # of the limit. The rest is for runs that take longer than was measured
WORTH_A_CYCLE = 0.05  # of the limit
TEST_SHARE = 0.6  # the most of the limit that is kept back for a slow leader, if quicker settings are at hand
TOO_SLOW = (
    "a leading setting was passed over, because there was no time to test it. Raise limits.time to give it a chance."
)


class Stopwatch:
    """A study's wall time, over all its starts."""

    def __init__(self, earlier: float, started: float) -> None:
        self._zero = started - earlier

    def seconds(self) -> float:
        return time.monotonic() - self._zero


class Clock:
    def __init__(
        self, history: History, report: CheckReport, watch: Stopwatch, workers: Callable[[], int], has_grown: bool
    ) -> None:
        """`has_grown` says whether the study had a lower limit until now."""
        self._has_grown = has_grown
        if has_grown:
            history.drop_notices("too slow")
        self._history, self._study, self._method = history, history.study, Method()
        self._costs, self._watch, self._workers = Costs(history, report), watch, workers
        self._limit = history.study.limits.time or 0.0
        self._cycle_start, self._due = watch.seconds(), 0.0
        self._ends: list[float] = []  # when this cycle's runs ended
        self._overhead = OVERHEAD

    def refuse_if_short(self) -> None:
        """There must be time for the test, and for a new arm to be searched as far as the others were."""
        history = self._history
        level = max([spent(trials) for key, trials in history.searches.items() if has_raced(history, key)], default=0)
        behind = {key: max(level, 1) - spent(trials) for key, trials in history.searches.items()}
        to_search = [(runs, self._costs.of_proposal(key)) for key, runs in behind.items() if runs > 0]
        to_test = [(self._lacking(arm), self._quickest_test_run(arm)) for arm in self._study.arms]
        missing = self._wall(to_search) + self._wall(to_test) - self._left()
        if missing > (1 - AIM) * self._limit:
            raise too_short(self._limit, self._limit + missing / AIM, self._workers(), level if to_search else 0)

    def seconds_left(self) -> float:
        return max(AIM * self._limit - self._watch.seconds(), 0)

    def after_run(self, searches: dict[SearchKey, Search], overhead: float) -> bool:
        """Whether that has changed the budgets. `overhead` is the coordinator's own time for each run."""
        self._overhead = overhead
        self._ends.append(self._watch.seconds())
        return self._ends[-1] >= self._due and self._plan_proposals(searches, self._proposing())

    def when_idle(self, searches: dict[SearchKey, Search]) -> bool:
        """Plans what comes next, once no run is out. False if that is the test."""
        has_grown, self._has_grown = self._has_grown, False
        if not searches:
            return False
        if proposing := self._proposing():
            if not self._plan_proposals(searches, proposing):
                self._history.add_budgets(self._races(searches, proposing))
            return True
        if any(not trial.done for trial in self._history.test_trials()) and not has_grown:  # the winners are fixed
            return False
        self._cycle_start, self._ends = self._watch.seconds(), []
        if self._left() - self._kept_for_test(searches) < WORTH_A_CYCLE * self._limit:
            return False
        if self._plan_proposals(searches, list(searches)):
            return True
        races = [each for each in self._races(searches, list(searches)) if each.runs > each.proposals]
        self._history.add_budgets(races)
        return bool(races)

    def _proposing(self) -> list[SearchKey]:
        """A search that is catching up with one that has raced keeps its budget, whatever the time."""
        keys = [key for key in self._history.searches if not has_raced(self._history, key)]
        catching_up = [key for key in keys if self._history.budgets(*key) and self._history.budgets(*key)[-1].asked]
        if len(keys) < len(self._history.searches):
            return [key for key in keys if key not in catching_up]
        return keys

    def _plan_proposals(self, searches: dict[SearchKey, Search], keys: list[SearchKey]) -> bool:
        """Every search gets the same number of runs, as it does without a clock."""
        if not keys:
            return False
        history, search, now = self._history, self._study.search, self._watch.seconds()
        self._due = now + self._limit / 200
        room = self._left() - self._kept_for_test(searches)
        for_race = 0 if search.finalists == 0 else self._method.race_share * (room + now - self._cycle_start)
        slowest = max((seconds for key in keys for seconds in self._costs.of_settings(key).values()), default=0.0)
        affordable = (room - max(for_race, slowest)) / self._pace(keys)  # the last proposal may be as slow as that
        done = [sum(len(trial.runs) for trial in history.searches[key]) for key in keys]
        seeds = search.runs_per_trial
        level = max(min(_level(done, affordable), search.runs - race_runs(search, self._method)), seeds)
        budgets = []
        for key in keys:
            made, earlier = spent(history.searches[key]), history.budgets(*key)
            wanted = max(level - made, 0) // seeds
            planned = max(earlier[-1].proposals - made, 0) // seeds if earlier else 0
            races_by_itself = bool(earlier) and earlier[-1].asked and not has_raced(history, key)
            if races_by_itself or wanted > 2 * planned or planned > 1.5 * wanted:  # else it is near enough
                budgets.append(Budget(*key, made + wanted * seeds, made + wanted * seeds))
        history.add_budgets(budgets)
        return bool(budgets)

    def _races(self, searches: dict[SearchKey, Search], keys: list[SearchKey]) -> list[Budget]:
        history, search = self._history, self._study.search
        room = self._left() - self._wall(self._untuned_tests())
        usual = self._per_round(map(self._costs.of_proposal, keys))
        most = min(search.runs - spent(history.searches[key]) for key in keys)
        guess = min(max(room - self._kept_for_test(searches), self._method.race_share * room) / usual, most)
        fields = {key: self._field(searches[key], key, room / len(searches), int(guess)) for key in keys}
        while (runs := self._race_runs(searches, fields)) < max(map(len, fields.values())):
            if not sum(map(_drop_slowest, fields.values())):
                break
        made = {key: spent(history.searches[key]) for key in keys}
        level = max(made.values())
        if runs > 1 and search.finalists != 0 and any(len(field) > 1 for field in fields.values()):
            level = max(level, min(round(fmean(made.values())) + runs, search.runs))
        return [Budget(*key, made[key], level, field=tuple(field)) for key, field in fields.items()]

    def _race_runs(self, searches: dict[SearchKey, Search], fields: dict[SearchKey, dict[int, float]]) -> int:
        """How many each race can have, even if its slowest finalist takes them all and wins."""
        slowest = {key: max(field.values(), default=0.0) for key, field in fields.items()}
        room = self._left() - self._kept_for_test(searches, slowest)
        waits = 1.25 * self._wall([(1, each) for each in slowest.values()])  # a round waits for its last run
        return int((room - waits) / self._per_round(slowest.values()))

    def _field(self, search: Search, key: SearchKey, room: float, runs: int) -> dict[int, float]:
        """The best settings whose test fits in `room`, with the seconds of their runs."""
        size, costs = field_size(self._study.search, max(runs, 2)), self._costs.of_settings(key)
        seconds = {each: costs.get(each, self._costs.of_proposal(key)) for each in search.finalists(size)}
        seconds |= {each: costs[each] for each in search.finalists(len(costs)) if each in costs}
        tests = {each: self._wall([self._test(key, seconds[each])]) for each in seconds}
        # The quickest setting always fits. So does the winner so far, for which the time was kept.
        holder = search.holder()
        quickest, favourite = min(tests.values(), default=0), next(iter(tests.values()), 0)
        ceiling = max(0.9 * room, 1.1 * quickest, 0 if holder is None else tests.get(holder, 0))
        if holder is None and favourite > ceiling:
            self._history.add_notices([Notice("too slow", TOO_SLOW, subject=key[0])])
        fitting = [setting for setting in seconds if tests[setting] <= ceiling]
        return {setting: seconds[setting] for setting in fitting[:size]}

    def _kept_for_test(self, searches: dict[SearchKey, Search], given: dict[SearchKey, float] | None = None) -> float:
        """`given` has the seconds of a run of some searches' winners."""
        slow, quick = self._untuned_tests(), self._untuned_tests()
        for key, search in searches.items():
            costs, holder = self._costs.of_settings(key), search.holder()
            if given and key in given:
                leaders = others = [given[key]]
            elif holder in costs:
                leaders = others = [costs[holder]]
            else:
                leaders, others = [costs[each] for each in search.leaders(3) if each in costs], list(costs.values())
            slow.append(self._test(key, max(leaders, default=None)))
            quick.append(self._test(key, min(others, default=None)))
        return max(min(self._wall(slow), TEST_SHARE * self._limit), self._wall(quick))

    def _test(self, key: SearchKey, search_seconds: float | None) -> tuple[int, float]:
        return self._study.test.seeds, self._costs.of_test_run(key[0], search_seconds)

    def _untuned_tests(self) -> list[tuple[int, float]]:
        runs, tuned = self._study.test.seeds * self._study.search.repeats, self._study.tuned_arms()
        return [(runs, self._costs.of_test_run(arm)) for arm in self._study.arms if arm not in tuned]

    def _lacking(self, arm: str) -> int:
        wanted = self._study.test.seeds * self._study.search.repeats
        return wanted - sum(map(len, self._history.test_runs(arm)))

    def _quickest_test_run(self, arm: str) -> float:
        measured = self._costs.of_settings((arm, 0)).values() if (arm, 0) in self._history.searches else ()
        return self._costs.of_test_run(arm, min(measured, default=None))

    def _pace(self, keys: list[SearchKey]) -> float:
        """Wall seconds for each proposal's run. The measured pace includes the waits that the window causes."""
        recent = self._ends[-max(len(self._ends) // 3, 4 * self._workers() + 10) :]
        expected = self._per_round([fmean(map(self._costs.of_proposal, keys))])
        return max(expected, (recent[-1] - recent[0]) / (len(recent) - 1)) if len(recent) > 8 else expected

    def _left(self) -> float:
        runs = sum(map(len, self._history.searches.values()))
        for_report = 1.5 + 0.0015 * runs
        return AIM * self._limit - for_report - self._watch.seconds()

    def _per_round(self, seconds: Iterable[float]) -> float:
        """The wall time of one run of each of these lengths, among so many that no wait at the end counts."""
        return self._wall([(1000, each) for each in seconds]) / 1000

    def _wall(self, batches: list[tuple[int, float]]) -> float:
        return wall_seconds(batches, self._workers(), self._overhead)


def _drop_slowest(field: dict[int, float]) -> bool:
    """Unless the favourite is as slow. A race without it is better than none."""
    slowest = max(field, key=field.__getitem__, default=None)
    if slowest is None or len(field) <= 2 or slowest == next(iter(field)):
        return False
    del field[slowest]
    return True


def _level(done: list[int], more: float) -> int:
    """The number of runs to which `more` of them bring all the searches that have fewer."""
    ordered = sorted(done)
    return int(min((sum(ordered[:count]) + max(more, 0)) / count for count in range(1, len(ordered) + 1)))
