"""What a run scores when it has no finite return, and which of two scores is better. Nothing else decides either."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np

from tuner.records import Run, Trial

Verdict = Literal["better", "worse", "undecided"]
REWARD_ATTRIBUTES = ("mean_reward", "std_reward", "seed_std_reward", "n_seeds", "n_episodes")


@dataclass(frozen=True)
class Scoring:
    """A diverged run gets a *stand-in* for its score. A failed run has no score, and is left out."""

    failure_reward: float | None = None
    direction: Literal["maximize", "minimize"] = "maximize"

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
        if run.state == "diverged" and stand_in is not None:
            return [stand_in] * len(run.episode_seeds)
        return run.returns

    def table(self, runs: Iterable[Run], stand_in: float | None) -> list[list[float]]:
        """The returns [run][episode] of the runs that have a score."""
        return [returns for run in runs if (returns := self.returns(run, stand_in))]

    def sampler_merit(self, runs: Iterable[Run]) -> float:
        """What a sampler is told of a trial.

        Optuna's samplers never see a failed trial, and would go on sampling where runs diverge or crash. So such a
        trial gets the lowest merit that there is.
        """
        merits = [self._merit_or(run, -math.inf) for run in runs if run.state != "failed"]
        return sum(merits) / len(merits) if merits else -math.inf

    def rank(self, settings: Mapping[int, Sequence[Run]], peers: Iterable[Run]) -> list[int]:
        """The settings that have a finite score, best first. Those whose runs were all pruned come last."""
        scored = [setting for setting, runs in settings.items() if any(run.score is not None for run in runs)]
        if not scored:
            return []
        # However generous failure_reward is, a diverged run must not count above a finite one.
        floor = self.merit(self.worst([*(run.score for run in peers), self.failure_reward]))

        def standing(setting: int) -> tuple[bool, float, int]:
            runs = settings[setting]
            completed = any(run.state == "complete" for run in runs)
            mean = fmean(self._merit_or(run, floor) for run in runs if run.state != "failed")
            unscored = sum(run.score is None for run in runs)
            return completed, mean, -unscored

        return sorted(scored, key=standing, reverse=True)

    def verdict(self, difference: tuple[float, float] | None) -> Verdict:
        """What a is, from the interval of a - b."""
        if difference is None or difference[0] <= 0 <= difference[1]:
            return "undecided"
        return "better" if self.merit(difference[0]) > 0 else "worse"

    def _merit_or(self, run: Run, otherwise: float) -> float:
        return otherwise if run.score is None else self.merit(run.score)


def are_finite(returns: Iterable[float]) -> bool:
    """A return whose square would overflow is as good as infinite."""
    return all(abs(value) < 1e100 for value in returns)


def on_variant(run: Run, variant: str) -> Run:
    """A test run as if the variant had been its only evaluation."""
    if run.state == "failed":
        return run
    returns = run.variants.get(variant, [])
    return replace(run, returns=returns, state=run.state if returns else "diverged")


def reward_attributes(returns: list[list[float]]) -> dict[str, Any]:
    """The attributes that every completed trial has, from its returns by run and episode."""
    table = np.array(returns)
    return {
        "mean_reward": float(table.mean()) if returns else None,
        "std_reward": float(table.std()) if returns else None,
        "seed_std_reward": float(table.mean(axis=1).std(ddof=1)) if len(returns) > 1 else None,
        "n_seeds": len(returns),
        "n_episodes": table.size,
    }
