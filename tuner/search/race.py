"""The second stage of a search: the finalists train on fresh seeds, and after each round the worse half drops out.

This is successive halving (Karnin, Koren and Somekh, 2013). A field of n needs ceil(log2 n) rounds, and each round
gets an equal share of the runs.
"""

import math
from dataclasses import replace

from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import Trial
from tuner.search.method import Method
from tuner.search.state import SearchState, Source
from tuner.study_file.model import SearchSection
from tuner.tools.values import Params


class Race:
    def __init__(self, state: SearchState, keys: SearchSection, source: Source, anchor: Params | None) -> None:
        """`anchor` is the baseline's point."""
        self._state = state
        self._keys = keys
        self._source = source
        self._anchor = anchor

    def is_over(self) -> bool:
        return self._keys.finalists == 0 or self._state.spent >= self._state.budget.runs

    def next_trials(self) -> list[Trial]:
        state = self._state
        if state.done < len(state.trials):
            return []
        left = state.budget.runs - state.spent
        if last := self._last_round():
            settings = _settings(last)
            estimates = self._source.estimates(settings)
            survivors = state.rank(settings, Phase.RACE, estimates)[: math.ceil(len(settings) / 2)]
            field = survivors or self._source.favourites(1)  # if every finalist broke down
            trials = self._round(last[0].round + 1, field, left)
            if trials:
                trials[0].standings = state.race_standings(settings, estimates)
            return trials
        size = min(field_size(self._keys, left / len(state.tasks)), left)
        field = list(state.budget.field or self.finalists(size))
        return self._round(0, field[:size], left)

    def winner(self) -> Winner | None:
        """The best of the last round, or of an earlier one if that has no score."""
        state = self._state
        last = _settings(self._last_round())
        if last:
            estimates = self._source.estimates(last)
            if best := state.best(last, Phase.RACE, estimates):
                return replace(best, standings=state.race_standings(state.scored(last, Phase.RACE), estimates))
            return state.best(state.runs(Phase.RACE), Phase.RACE)
        field = state.budget.field
        return state.best(self.holder() if field is None else field[:1], Phase.RACE)

    def finalists(self, size: int) -> list[int]:
        """The favourites, among whom the baseline's values always get a place."""
        anchor = self._anchor and self._state.setting_at(self._anchor)
        leaders = self.favourites(size)
        if isinstance(anchor, int) and size > 1:
            leaders.insert(1, anchor)
        return list(dict.fromkeys(leaders))[:size]

    def favourites(self, count: int) -> list[int]:
        """The most promising settings, best first. The best of an earlier race defends its place."""
        return list(dict.fromkeys(self.holder() + self._source.favourites(count)))[:count]

    def holder(self) -> list[int]:
        """The winner of the latest race, if there has been one."""
        raced = [trial for trial in self._state.trials if trial.phase == Phase.RACE]
        last = [trial for trial in raced if trial.race_round == raced[-1].race_round]
        if not last:
            return []
        if self._state.done < len(self._state.trials):  # the clock may ask while the model waits for runs
            return self._state.rank(_settings(last), Phase.RACE)[:1]
        return self._ranked(last)[:1]

    def _ranked(self, trials: list[Trial]) -> list[int]:
        settings = _settings(trials)
        return self._state.rank(settings, Phase.RACE, self._source.estimates(settings))

    def _round(self, number: int, field: list[int], left: int) -> list[Trial]:
        if not field:
            return []
        state = self._state
        trials: list[Trial] = []
        earlier = state.runs(Phase.RACE)
        for setting, runs in zip(field, share_out(left, len(field)), strict=True):
            first = state.trials[setting]
            start = len(earlier.get(setting, []))
            # The k-th run of every finalist has the same task and the same seeds.
            by_task: dict[str, list[int]] = {}
            for replicate in range(start, start + runs):
                by_task.setdefault(state.tasks[replicate % len(state.tasks)], []).append(replicate)
            for task, replicates in by_task.items():
                trial = state.new_trial(
                    len(state.trials) + len(trials),
                    Phase.RACE,
                    task,
                    first.setting_params,
                    setting=setting,
                    point=first.point,
                    replicates=replicates,
                    round=number,
                    distributions=first.distributions,
                )
                trials.append(trial)
        return trials

    def _last_round(self) -> list[Trial]:
        """Of the race under the present budget."""
        budget = self._state.budget_number
        race = [trial for trial in self._state.trials if trial.phase == Phase.RACE and trial.budget == budget]
        return [trial for trial in race if trial.round == race[-1].round]


def field_size(keys: SearchSection, runs: float) -> int:
    """How many finalists a race has, if it has that many runs for each task."""
    return keys.finalists or max(2, round(1.8 * math.sqrt(runs)))


def race_share(keys: SearchSection, runs: float, method: Method) -> float:
    """The share of the race in a search of that many runs. In a small one, more proposals are worth more."""
    if keys.finalists is None:
        return method.race_share_at(runs)
    return method.race_share if keys.finalists else 0


def race_runs(keys: SearchSection, runs: int, method: Method) -> int:
    """How many runs a search of that many keeps back for its race."""
    wanted = max(round(race_share(keys, runs, method) * runs), keys.finalists or 0)
    if wanted < 2 and not keys.finalists:  # one run compares nothing
        return 0
    return min(wanted, runs - keys.runs_per_trial)  # one proposal has to come first


def _settings(trials: list[Trial]) -> list[int]:
    return list(dict.fromkeys(trial.setting for trial in trials if trial.setting is not None))


def share_out(runs: int, field: int) -> list[int]:
    """The runs of each finalist in the next round, of the `runs` that are left for all rounds."""
    rounds = max(1, math.ceil(math.log2(field)))
    per_finalist = max(1, runs // rounds // field)
    affords_another = runs - per_finalist * field >= math.ceil(field / 2)
    if rounds > 1 and affords_another:
        return [per_finalist] * field
    per_finalist, extra = divmod(runs, field)  # the last round takes all that is left
    return [per_finalist + 1] * extra + [per_finalist] * (field - extra)
