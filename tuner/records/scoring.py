"""From runs to numbers: what a lost run scores, and which of two scores is better. Nothing else decides either."""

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
    """A run that crashed or diverged is *lost*. It scores `failure_reward`, and without that it has no score.

    So a run's score never depends on another run.
    """

    failure_reward: float | None = None
    direction: Literal["maximize", "minimize"] = "maximize"

    @property
    def counts_losses(self) -> bool:
        """Whether lost runs are held against a setting by their number, since no score stands for them."""
        return self.failure_reward is None

    def merit(self, score: Any) -> Any:
        """A score, or an array of them, turned so that higher is better. Applied twice, it gives the score."""
        return score if self.direction == "maximize" else -score

    @property
    def best_word(self) -> str:
        return "highest" if self.direction == "maximize" else "lowest"

    def returns(self, run: Run) -> list[float]:
        """The episode returns that a run counts for. There are none if it has no score."""
        if run.is_lost and self.failure_reward is not None:
            return [self.failure_reward] * len(run.episode_seeds)
        return run.returns

    def score(self, run: Run) -> float | None:
        return self.failure_reward if run.is_lost else run.score

    def table(self, runs: Iterable[Run]) -> list[list[float]]:
        """The returns [run][episode] of the runs that have a score."""
        return [returns for run in runs if (returns := self.returns(run))]

    def mean(self, runs: Iterable[Run]) -> float | None:
        """The mean score of the runs that have one."""
        table = self.table(runs)
        return float(evened(table).mean()) if table else None

    def merits_for_search(self, runs: Iterable[Run], of_diverged: float) -> list[float]:
        """The merits by which a search ranks its settings. They are never shown, so a diverged run can be given one."""
        merits = []
        for run in runs:
            if (score := self.score(run)) is not None:
                merits.append(self.merit(score))
            elif run.state == "diverged":
                merits.append(of_diverged)
        return merits

    def pays_to_fail(self, settings: Iterable[Sequence[Run]]) -> bool:
        """Whether runs were lost, and `failure_reward` is better than what any of these settings really scores."""
        if self.failure_reward is None:
            return False
        has_lost = False
        real_merits = []
        for runs in settings:
            has_lost = has_lost or any(run.is_lost for run in runs)
            if scores := [run.score for run in runs if run.score is not None]:
                real_merits.append(self.merit(fmean(scores)))
        return has_lost and bool(real_merits) and self.merit(self.failure_reward) > max(real_merits)


def are_finite(returns: Iterable[float]) -> bool:
    """A return whose square would overflow is as good as infinite."""
    return all(abs(value) < 1e100 for value in returns)


def on_variant(runs: Iterable[Run], variant: str) -> Iterator[Run]:
    """Test runs as if the variant had been their only evaluation. Those that are yet to meet it are left out."""
    for run in runs:
        if run.is_lost:
            yield run
        elif (returns := run.variants.get(variant)) is not None:
            yield replace(run, returns=returns, state=run.state if returns else "diverged")


def reward_attributes(returns: list[list[float]]) -> dict[str, Any]:
    """The attributes that every completed trial has, from its returns by run and episode."""
    table = evened(returns)
    return {
        "mean_reward": float(table.mean()) if returns else None,
        "std_reward": float(table.std()) if returns else None,
        "seed_std_reward": float(table.mean(axis=1).std(ddof=1)) if len(returns) > 1 else None,
        "n_seeds": len(returns),
        "n_episodes": sum(map(len, returns)),
    }


def evened(returns: Sequence[Sequence[float]]) -> NDArray:
    """As an array [run, episode]. A run that gave one number has it in every column, so all runs weigh the same."""
    episodes = max(map(len, returns), default=0)
    return np.array([list(row) * episodes if len(row) == 1 else row for row in returns], float)
