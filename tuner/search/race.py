"""The second stage of a search: the finalists train on fresh seeds, and after each round the worse half drops out.

This is successive halving (Karnin, Koren and Somekh, 2013). A field of n needs ceil(log2 n) rounds, and each round
gets an equal share of the runs.
"""

import math
from collections.abc import Callable

from tuner.records import Trial, Winner
from tuner.search.method import Method
from tuner.search.state import SearchState
from tuner.study_file.model import SearchSection

_LEAST_RUNS = 8  # of a search that keeps any back for a race by default


class Race:
    def __init__(self, state: SearchState, keys: SearchSection, favourites: Callable[[int], list[int]]) -> None:
        """`favourites` gives that many of the most promising settings."""
        self._state, self._keys, self._favourites = state, keys, favourites

    def is_over(self) -> bool:
        return self._keys.finalists == 0 or self._state.spent >= self._state.budget.runs

    def next_trials(self) -> list[Trial]:
        state = self._state
        if state.done < len(state.trials):
            return []
        left = state.budget.runs - state.spent
        if last := self._last_round():
            survivors = state.rank(_settings(last), "confirm")[: math.ceil(len(last) / 2)]
            field = survivors or self._finalists(1)  # if every finalist broke down
            return self._round(last[0].round + 1, field, left)
        size = self._keys.finalists or max(2, round(1.8 * math.sqrt(left)))
        return self._round(0, self._finalists(min(size, left)), left)

    def winner(self) -> Winner | None:
        """The best of the last round on the race's own seeds, whatever the search scores were."""
        return self._state.best(_settings(self._last_round()), "confirm")

    def _finalists(self, size: int) -> list[int]:
        """In a search that has grown, the best of the last race defends its place."""
        earlier = self._state.runs("confirm")
        most = max(map(len, earlier.values()), default=0)
        last_standing = [setting for setting, runs in earlier.items() if len(runs) >= most - 1]
        holder = self._state.rank(last_standing, "confirm")[:1]
        return list(dict.fromkeys(holder + self._favourites(size)))[:size]

    def _round(self, number: int, field: list[int], left: int) -> list[Trial]:
        if not field:
            return []
        state, trials = self._state, list[Trial]()
        earlier = state.runs("confirm")
        for setting, runs in zip(field, _share_out(left, len(field)), strict=True):
            first, start = state.trials[setting], len(earlier.get(setting, []))
            trial = Trial(
                state.arm,
                state.repeat,
                len(state.trials) + len(trials),
                phase="confirm",
                setting=setting,
                point=first.point,
                params=first.params,
                replicates=list(range(start, start + runs)),  # the k-th run of every finalist has the same seeds
                budget=state.budget_number,
                round=number,
                distributions=first.distributions,
            )
            trials.append(trial)
        return trials

    def _last_round(self) -> list[Trial]:
        """Of the race under the present budget."""
        budget = self._state.budget_number
        race = [trial for trial in self._state.trials if trial.phase == "confirm" and trial.budget == budget]
        return [trial for trial in race if trial.round == race[-1].round]


def race_runs(keys: SearchSection, method: Method) -> int:
    """How many of a search's runs are kept back for the race."""
    if keys.finalists == 0 or (keys.finalists is None and keys.runs < _LEAST_RUNS):
        return 0
    wanted = max(round(method.race_share * keys.runs), keys.finalists or 4)
    return min(wanted, keys.runs - (keys.seeds_per_trial or 1))  # one proposal has to come first


def _settings(trials: list[Trial]) -> list[int]:
    return [trial.setting for trial in trials if trial.setting is not None]


def _share_out(runs: int, field: int) -> list[int]:
    """The runs of each finalist in the next round, of the `runs` that are left for all rounds."""
    rounds = max(1, math.ceil(math.log2(field)))
    each = max(1, runs // rounds // field)
    affords_another = runs - each * field >= math.ceil(field / 2)
    if rounds > 1 and affords_another:
        return [each] * field
    each, extra = divmod(runs, field)  # the last round takes all that is left
    return [each + 1] * extra + [each] * (field - extra)
