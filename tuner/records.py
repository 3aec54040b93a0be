"""What a study remembers: runs, the trials that hold them, and its looks at the test scores."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, Literal

import numpy as np

BASELINE = "baseline"
Params = dict[str, Any]
Phase = Literal["search", "confirm", "test"]
State = Literal["complete", "pruned", "diverged", "failed"]


@dataclass(frozen=True)
class Run:
    """One training on one seed, then its evaluation."""

    seed: int
    episode_seeds: list[int]
    state: State = "complete"
    returns: list[float] = field(default_factory=list)  # by episode; empty if diverged or failed
    lengths: list[int] = field(default_factory=list)
    variants: dict[str, list[float]] = field(default_factory=dict)  # returns on each; empty if it diverged there
    curve: list[tuple[int, float]] = field(default_factory=list)  # (checkpoint's steps, training return)
    steps: int | None = None
    seconds: float = 0.0
    engine: str | None = None
    cause: str | None = None  # why it is not complete
    attempts: int = 1

    @cached_property
    def score(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    @property
    def details(self) -> str:
        """The traceback that follows the cause's first line, or else that line."""
        return (self.cause or "").split("\n", 1)[-1]


@dataclass
class Trial:
    """Some runs of one setting: an Optuna trial."""

    arm: str
    repeat: int
    number: int
    phase: Phase
    source: int | None  # the search trial that first had this setting; None if nothing was searched
    point: Params  # the searched values, as Optuna sees them
    params: Params  # the complete resolved values
    replicates: list[int]
    budget: int = 0  # search.runs when it was made, which tells one race from the next
    stage: int = 0  # its round in the race
    thresholds: dict[str, float] = field(default_factory=dict)  # prune below these, by checkpoint's steps
    runs: dict[int, Run] = field(default_factory=dict)  # by replicate
    closed: bool = False  # finished in Optuna, and so immutable

    @property
    def done(self) -> bool:
        return len(self.runs) == len(self.replicates)

    def finished_runs(self) -> list[Run]:
        """In the order of the replicates, which does not depend on who finished first."""
        return [self.runs[replicate] for replicate in self.replicates if replicate in self.runs]


@dataclass(frozen=True)
class Winner:
    """A setting that goes to the test phase."""

    params: Params
    trial: int | None = None  # None if nothing was searched
    score: float | None = None  # what it was chosen on


@dataclass(frozen=True)
class Look:
    """One test phase, fixed before its first run. Verdicts allow for how many there have been."""

    winners: dict[str, list[Winner | None]]  # by arm and repeat; None if the search found nothing
    replicates: list[list[int]]  # by repeat, and the same for every arm


def are_finite(returns: Iterable[float]) -> bool:
    """A return whose square would overflow is as good as infinite."""
    return all(abs(value) < 1e100 for value in returns)


def worst_score(runs: Iterable[Run]) -> float | None:
    return min((run.score for run in runs if run.score is not None), default=None)


def scored(runs: Iterable[Run], failure_reward: float | None) -> list[list[float]]:
    """Episode returns of each run that has a score. A diverged run scores `failure_reward` throughout."""
    return [
        run.returns or [failure_reward or 0.0] * len(run.episode_seeds)
        for run in runs
        if run.returns or (run.state == "diverged" and failure_reward is not None)
    ]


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


def mean_curve(runs: Iterable[Run]) -> dict[int, float]:
    values: dict[int, list[float]] = {}
    for run in runs:
        for steps, value in run.curve:
            values.setdefault(steps, []).append(value)
    return {steps: fmean(values[steps]) for steps in sorted(values)}
