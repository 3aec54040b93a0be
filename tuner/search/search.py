"""One search of one arm: its stages in order, and the budget that they share."""

from numpy.typing import NDArray

from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import SearchKey, Trial
from tuner.search.asking import Asking
from tuner.search.entrants import Entrants, apart
from tuner.search.method import Method
from tuner.search.proposals import Proposals
from tuner.search.race import Race
from tuner.search.state import SearchState, Source, Stage


class Search:
    """A search follows the last budget that the history has for it. Adding a smaller one ends it sooner."""

    def __init__(self, history: History, key: SearchKey, method: Method) -> None:
        study = history.study
        source: Source
        if study.recheck:
            self._state = SearchState(history, key, apart)
            source = Entrants(self._state, history.header)
        else:
            asking = Asking(study, key, history.searches[key], method)
            self._state = SearchState(history, key, asking.place)
            source = Proposals(self._state, history.header, asking, method)
        self._race = Race(self._state, study.search, source, history.header.anchors.get(key.arm))
        self._stages: list[Stage] = [source, self._race]

    def next_trials(self) -> list[Trial]:
        """The trials that can be made now, if any. The caller adds them to the history before it asks again."""
        self._state.catch_up()
        for stage in self._stages:
            if not stage.is_over():
                return stage.next_trials()
        return []

    def winner(self) -> Winner | None:
        """The winner of the last stage that has one."""
        self._state.catch_up()
        for stage in reversed(self._stages):
            if winner := stage.winner():
                return winner
        return None

    def place(self, winner: Winner) -> NDArray:
        """The coordinates of a winner's setting, between 0 and 1."""
        assert winner.setting is not None
        return self._state.place([self._state.trials[winner.setting]])[0]

    # The clock asks the following, to know whose test it must leave time for.

    def finalists(self, size: int) -> list[int]:
        """The settings that would race now. No run may be out."""
        self._state.catch_up()
        return self._race.finalists(size)

    def favourites(self, count: int) -> list[int]:
        """The most promising settings, best first. No run may be out."""
        self._state.catch_up()
        return self._race.favourites(count)

    def leaders(self, count: int) -> list[int]:
        """The best settings by their mean scores, which is quick."""
        self._state.catch_up()
        return self._state.rank(self._state.settings(), Phase.SEARCH)[:count]

    def holder(self) -> int | None:
        """The winner of the latest race, or else the favourite of a search that the clock has closed without one."""
        self._state.catch_up()
        return next(iter(self._race.holder() or self._state.last_field()), None)
