"""What a run scores when it has no finite return, and which of two scores is better. Nothing else decides either."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tuner.records import Run, Trial

Verdict = Literal["better", "worse", "undecided"]
REWARD_ATTRIBUTES = ("mean_reward", "std_reward", "seed_std_reward", "n_seeds", "n_episodes")


@dataclass(frozen=True)
class Scoring:
    """A run that crashed or diverged scores `failure_reward`.

    Without that, a diverged run gets the worst score of its peers as a *stand-in*, and a crashed run has no score.
    The search and the verdicts then count both kinds apart from the scores.
    """

    failure_reward: float | None = None
    direction: Literal["maximize", "minimize"] = "maximize"
    ignores_crashes: bool = False  # as version 1 of the method did. Its finished studies keep their verdicts

    @property
    def counts_losses(self) -> bool:
        """Whether lost runs are held against a setting by their number, since no score stands for them."""
        return self.failure_reward is None and not self.ignores_crashes

    @property
    def scores_crashes(self) -> bool:
        return self.failure_reward is not None and not self.ignores_crashes

    def merit(self, score: Any) -> Any:
        """A score, or an array of them, turned so that higher is better. Applied twice, it gives the score."""
        return score if self.direction == "maximize" else -score

    @property
    def best_word(self) -> str:
        return "highest" if self.direction == "maximize" else "lowest"

    def worst(self, scores: Iterable[float | None]) -> float | None:
        return min((score for score in scores if score is not None), key=self.merit, default=None)

    def stand_in(self, peers: Iterable[float | None]) -> float | None:
        """What a diverged run scores among runs with these scores. None if there is nothing to go by."""
        return self.worst(peers) if self.failure_reward is None else self.failure_reward

    def stand_ins(self, search: Iterable[Trial]) -> Iterator[float | None]:
        """One for each trial of a search. Its peers are the trials up to it, so that later ones cannot change it."""
        so_far = None
        for trial in search:
            so_far = self.stand_in([so_far, *(run.score for run in trial.runs.values())])
            yield so_far

    def returns(self, run: Run, stand_in: float | None) -> list[float]:
        """The episode returns that a run counts for. There are none if it has no score."""
        if stand_in is not None and (run.state == "diverged" or (run.state == "failed" and self.scores_crashes)):
            return [stand_in] * len(run.episode_seeds)
        return run.returns

    def table(self, runs: Iterable[Run], stand_in: float | None) -> list[list[float]]:
        """The returns [run][episode] of the runs that have a score."""
        return [returns for run in runs if (returns := self.returns(run, stand_in))]

    def merits(self, runs: Iterable[Run], stand_in: float | None) -> list[float]:
        """Of the runs that have a score."""
        return [self.merit(fmean(returns)) for returns in self.table(runs, stand_in)]

    def verdict(self, difference: tuple[float, float] | None) -> Verdict:
        """What a is, from the interval of a - b."""
        if difference is None or difference[0] <= 0 <= difference[1]:
            return "undecided"
        return "better" if self.merit(difference[0]) > 0 else "worse"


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
