"""What a study found, as numbers, from its history alone. Nothing here runs the user's code or imports torch."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from tuner.analysis import tables
from tuner.analysis.arms import summarise_arm
from tuner.analysis.comparisons import compare_arms, flipped
from tuner.analysis.importance import Importance, importances
from tuner.history import History
from tuner.study_file.model import BASELINE


class Analysis:
    """Each part is worked out when it is first asked for. docs/api.md lists the keys and the columns."""

    def __init__(self, history: History, folder: Path) -> None:
        self.history, self.folder = history, folder
        self.header, self.study = history.header, history.study

    @cached_property
    def arms(self) -> dict[str, dict[str, Any]]:
        """The summary of each arm, and of the baseline."""
        return {name: summarise_arm(self.history, name) for name in self.study.arms}

    @cached_property
    def comparisons(self) -> list[dict[str, Any]]:
        # A peek at an unfinished study would be a look that nobody counted.
        return compare_arms(self.history) if self.header.finished else []

    @cached_property
    def ranking(self) -> list[str]:
        """The arms and the baseline that have a test mean, best first."""
        means = {name: arm["mean_reward"] for name, arm in self.arms.items() if arm["mean_reward"] is not None}
        return sorted(means, key=lambda name: -self.study.scoring.merit(means[name]))

    @property
    def best_arm(self) -> str | None:
        """The baseline is no arm."""
        return next((name for name in self.ranking if name != BASELINE), None)

    @cached_property
    def recommended(self) -> str | None:
        """The best arm that is proven better than the baseline, or else the baseline."""
        if not self.header.finished:
            return None
        if BASELINE not in self.ranking:  # there is none, or all its runs were lost
            return self.best_arm
        return next((name for name in self.ranking if self.verdict(name, BASELINE) == "better"), BASELINE)

    @cached_property
    def importances(self) -> dict[str, dict[str, Importance]]:
        """By arm and parameter, where the data can tell."""
        arms = self.study.tuned_arms() if self.header.finished and not self.study.recheck else []
        return {arm: found for arm in arms if (found := importances(self.history, arm))}

    def comparison(self, a: str, b: str) -> dict[str, Any] | None:
        """Seen from a, whichever way round it is stored."""
        found = self._pairs.get(frozenset((a, b)))
        return found if found is None or found["a"] == a else flipped(found)

    @cached_property
    def _pairs(self) -> dict[frozenset[str], dict[str, Any]]:
        return {frozenset((each["a"], each["b"])): each for each in self.comparisons}

    def verdict(self, a: str, b: str) -> str:
        return (self.comparison(a, b) or {}).get("verdict", "undecided")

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
