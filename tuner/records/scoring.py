"""The way from runs to numbers.

Only this module decides what a lost run scores, and which of two scores is better.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tuner.records.runs import Run

REWARD_ATTRIBUTES = ("mean_reward", "std_reward", "seed_std_reward", "n_seeds", "n_episodes")


@dataclass(frozen=True)
class Scoring:
    """A study's rules for scores.

    A run that crashed or diverged is *lost*. It scores `failure_reward`, and without that it has
    no score. So a run's score never depends on another run.
    """

    failure_reward: float | None = None
    direction: Literal["maximize", "minimize"] = "maximize"

    @property
    def counts_losses(self) -> bool:
        """Whether lost runs have no score, so that their number is held against a setting."""
        return self.failure_reward is None

    def merit(self, score: Any) -> Any:
        """Turn a score, or an array of them, so that higher is better. This is its own inverse."""
        return score if self.direction == "maximize" else -score

    @property
    def best_word(self) -> str:
        """The word for the best score in a sentence."""
        return "highest" if self.direction == "maximize" else "lowest"

    def returns(self, run: Run) -> list[float]:
        """The episode returns that a run counts for. There are none if it has no score."""
        if run.is_lost and self.failure_reward is not None:
            return [self.failure_reward] * len(run.episode_seeds)
        return run.returns

    def score(self, run: Run) -> float | None:
        """The score that a run counts for, or None if it has none."""
        return self.failure_reward if run.is_lost else run.score

    def table(self, runs: Iterable[Run]) -> list[list[float]]:
        """The returns [run][episode] of the runs that have a score."""
        rows = [self.returns(run) for run in runs]
        return [row for row in rows if row]

    def mean(self, runs: Iterable[Run]) -> float | None:
        """The mean score of the runs that have one."""
        table = self.table(runs)
        if not table:
            return None
        return float(evened(table).mean())

    def merits_for_search(self, runs: Iterable[Run], of_diverged: float) -> list[float]:
        """The merits by which a search ranks its settings.

        They are no measurements, so a diverged run without a score can be given `of_diverged`.
        """
        merits = []
        for run in runs:
            score = self.score(run)
            if score is not None:
                merits.append(self.merit(score))
            elif run.state == "diverged":
                merits.append(of_diverged)
        return merits

    def pays_to_fail(self, settings: Iterable[Sequence[Run]]) -> bool:
        """Whether runs were lost, and `failure_reward` beats the real mean score of every setting.

        Each setting is given as its runs.
        """
        if self.failure_reward is None:
            return False
        has_lost = False
        real_merits = []
        for runs in settings:
            if any(run.is_lost for run in runs):
                has_lost = True
            scores = [run.score for run in runs if run.score is not None]
            if scores:
                real_merits.append(self.merit(fmean(scores)))
        if not has_lost or not real_merits:
            return False
        return self.merit(self.failure_reward) > max(real_merits)


def are_finite(returns: Iterable[float]) -> bool:
    """Whether all returns are finite. One whose square would overflow is as good as infinite."""
    return all(abs(value) < 1e100 for value in returns)


def on_variant(runs: Iterable[Run], variant: str) -> Iterator[Run]:
    """Yield test runs as if the variant had been their only evaluation.

    A run that is yet to be scored on the variant is left out.
    """
    for run in runs:
        returns = run.variants.get(variant)
        if run.is_lost:
            yield run
        elif returns is not None:
            state = run.state if returns else "diverged"
            yield replace(run, returns=returns, state=state)


def reward_attributes(returns: list[list[float]]) -> dict[str, Any]:
    """The attributes that every completed trial has, from its returns by run and episode."""
    table = evened(returns)
    attributes: dict[str, Any] = {
        "mean_reward": None,
        "std_reward": None,
        "seed_std_reward": None,
        "n_seeds": len(returns),
        "n_episodes": sum(len(row) for row in returns),
    }
    if returns:
        attributes["mean_reward"] = float(table.mean())
        attributes["std_reward"] = float(table.std())
    if len(returns) > 1:
        run_scores = table.mean(axis=1)
        attributes["seed_std_reward"] = float(run_scores.std(ddof=1))
    return attributes


def evened(returns: Sequence[Sequence[float]]) -> NDArray:
    """Turn returns into an array [run, episode].

    A run that gave one number has it in every column, so that all runs weigh the same.
    """
    episodes = max((len(row) for row in returns), default=0)
    rows = [list(row) * episodes if len(row) == 1 else row for row in returns]
    return np.array(rows, float)
