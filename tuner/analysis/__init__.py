"""What a study found, as numbers, from its history alone. Nothing here runs the user's code or imports torch."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from tuner.analysis import tables
from tuner.analysis.arms import summarise_arm
from tuner.analysis.choice import ranked
from tuner.analysis.comparisons import Comparison, compare_arms, compare_winner
from tuner.analysis.importance import Importance, importances
from tuner.analysis.scores import Scores, pays_to_fail, scores_of
from tuner.history import History
from tuner.study_file.model import BASELINE


class Analysis:
    """Each part is worked out when it is first asked for. docs/api.md lists the keys and the columns."""

    def __init__(self, history: History, folder: Path) -> None:
        self.history = history
        self.folder = folder
        self.header = history.header
        self.study = history.study

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The test scores of each arm, and of the baseline."""
        return {name: scores_of(self.history, name) for name in self.study.arms}

    @cached_property
    def arms(self) -> dict[str, dict[str, Any]]:
        """The summary of each arm, and of the baseline."""
        return {name: summarise_arm(self.history, name) for name in self.study.arms}

    @cached_property
    def pays_to_fail(self) -> bool:
        return pays_to_fail(self.history)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        if not self.header.finished or self.pays_to_fail:  # a peek would be a look that nobody counted
            return []
        return compare_arms(self.history)

    @cached_property
    def ranking(self) -> list[str]:
        """The arms and the baseline that have a test mean, from the one that is expected to do best."""
        baseline_first = sorted(self.scores, key=lambda name: name != BASELINE)  # so that it wins a tie
        return ranked({name: self.scores[name].merits() for name in baseline_first if self.scores[name].is_measured})

    @cached_property
    def recommended(self) -> str | None:
        if not self.header.finished or self.pays_to_fail or not self.ranking:
            return None
        # Lost runs can leave three arms each ahead of the next. Then one that is proven worse must not be the answer.
        unbeaten = (arm for arm in self.ranking if all(each.verdict != "worse" for each in self.against_rivals(arm)))
        leader = next(unbeaten, self.ranking[0])
        for arm in self.ranking:
            if arm != leader and self._hands_over_better(arm, leader):
                leader = arm
        return leader

    def _hands_over_better(self, arm: str, leader: str) -> bool:
        """With repeated searches, the one setting that an arm hands over may be unlike the arm as a whole."""
        if compared := self.winner_against(arm, leader):
            return compared.verdict == "better"
        if compared := self.winner_against(leader, arm):
            return compared.lead < 0
        if not (self.scores[arm].by_search and self.scores[leader].by_search):
            return False
        ours, theirs = (self.arms[name]["winners"][self.arms[name]["repeat"]]["interval"] for name in (arm, leader))
        merit = self.study.scoring.merit
        return bool(ours and theirs) and min(map(merit, ours)) > max(map(merit, theirs))

    def winner_against(self, arm: str, rival: str) -> Comparison | None:
        """For an arm with repeated searches: the setting that it hands over, against a rival that has one setting."""
        if not self.scores[arm].by_search or self.scores[rival].by_search or not self.comparison(arm, rival):
            return None
        return compare_winner(self.history, arm, self.arms[arm]["repeat"], rival)

    def settings_against_rivals(self, arm: str) -> list[Comparison]:
        """As `against_rivals`, but between the settings that are handed over, wherever those met the same seeds."""
        found = []
        for between_arms in self.against_rivals(arm):
            rival = between_arms.b
            theirs = self.winner_against(rival, arm) if self.scores[rival].is_measured else None
            found.append(self.winner_against(arm, rival) or (theirs and theirs.flipped()) or between_arms)
        return found

    @cached_property
    def importances(self) -> dict[str, dict[str, Importance]]:
        """By arm and parameter, where the data can tell."""
        arms = self.study.tuned_arms() if self.header.finished and not self.study.recheck else []
        return {arm: found for arm in arms if (found := importances(self.history, arm))}

    def comparison(self, a: str, b: str) -> Comparison | None:
        """Seen from a, whichever way round it is stored."""
        found = self._pairs.get(frozenset((a, b)))
        if found is None or found.a == a:
            return found
        return found.flipped()

    def against_rivals(self, arm: str) -> list[Comparison]:
        """An arm's comparisons with all the others, from the best rival down."""
        rivals = dict.fromkeys([*self.ranking, *self.study.arms])
        return [found for rival in rivals if (found := self.comparison(arm, rival))]

    @cached_property
    def _pairs(self) -> dict[frozenset[str], Comparison]:
        return {frozenset((each.a, each.b)): each for each in self.comparisons}

    @cached_property
    def trials(self) -> pd.DataFrame:
        return tables.trials_table(self.history)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return tables.runs_table(self.history, self.folder)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        return tables.episodes_table(self.history)

    @cached_property
    def curves(self) -> pd.DataFrame:
        return tables.curves_table(self.history)
