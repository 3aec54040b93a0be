"""One search of one arm: its stages in order, and the budget that they share."""

from tuner.history import History
from tuner.records import Budget, Trial, Winner
from tuner.search.method import Method
from tuner.search.proposals import Proposals
from tuner.search.race import Race, race_runs
from tuner.search.state import SearchState, Stage


class Search:
    """It follows the last budget that the history has for it. Adding a smaller one ends it sooner."""

    def __init__(self, history: History, arm: str, repeat: int, method: Method) -> None:
        self._state = SearchState(history, arm, repeat)
        proposals = Proposals(self._state, history.header, method)
        self._stages: list[Stage] = [proposals, Race(self._state, history.study.search, proposals.favourites)]

    def next_trials(self) -> list[Trial]:
        """The caller adds them to the history before it asks again. There are none for now, or for good."""
        self._state.catch_up()
        for stage in self._stages:
            if not stage.is_over():
                return stage.next_trials()
        return []

    def winner(self) -> Winner | None:
        """That of the last stage that has one."""
        self._state.catch_up()
        return next(filter(None, (stage.winner() for stage in reversed(self._stages))), None)


def plan_budgets(history: History, method: Method) -> None:
    """Give each search the budget that the study asks for, unless it has that already."""
    keys = history.study.search
    for arm, repeat in history.searches:
        earlier = history.budgets(arm, repeat)
        if not earlier or earlier[-1].runs != keys.runs:
            history.add_budget(Budget(arm, repeat, keys.runs - race_runs(keys, method), keys.runs))


def unstarted(trials: list[Trial]) -> list[Trial]:
    """The last trials, as far as they have no run and would be made again. A round of the race is made whole."""
    last = next((trial for trial in reversed(trials) if trial.runs), None)
    if last is None:
        return list(trials)

    def in_same_round(trial: Trial) -> bool:
        return trial.phase == last.phase == "confirm" and (trial.budget, trial.round) == (last.budget, last.round)

    return [trial for trial in trials[last.number + 1 :] if not in_same_round(trial)]
