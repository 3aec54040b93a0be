"""The learning curve of a run, and the two reasons to end a run early."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Diverged(Exception):
    """The weights or the returns are no longer finite."""


class Pruned(Exception):
    """The run fell behind a threshold."""


class Snapshot(NamedTuple):
    checkpoints: list[int]  # that it was taken at
    policy: Any
    statistics: Any


class Curve:
    """The mean return of the training episodes in each of some equal parts of the budget."""

    def __init__(
        self, timesteps: int, checkpoints: int, thresholds: Mapping[str, float], prunes_high: bool = False
    ) -> None:
        self.points: list[tuple[int, float]] = []
        self.steps = 0
        self.snapshot: Callable[[], Any] = lambda: None  # the engine sets this, to copy what the policy is now
        self.statistics: Callable[[], Any] = lambda: None  # gives those of a normaliser inside the environment
        self.true_returns: Callable[[], list[float]] | None = None  # set if the learner gets other rewards
        self.snapshots: list[Snapshot] = []
        self.keeps_snapshots = False
        rounded_up = ((timesteps * k + checkpoints - 1) // checkpoints for k in range(1, checkpoints + 1))
        self._checkpoints = sorted(set(rounded_up))  # those that are still to come
        self._thresholds, self._timesteps, self._prunes_high = thresholds, timesteps, prunes_high
        self._total, self._episodes = 0.0, 0

    def add(self, steps: int, total: float, episodes: int) -> None:
        """Training has now taken `steps`, and has finished `episodes` more, whose returns sum to `total`."""
        self.steps = steps
        if not math.isfinite(total):
            raise Diverged(f"a training return was NaN or infinite, by step {steps:,}")
        if episodes and self.true_returns:
            returns = self.true_returns()
            total = sum(returns)
            episodes = len(returns)
        self._total += total
        self._episodes += episodes
        if not (self._episodes and self._checkpoints and steps >= self._checkpoints[0]):
            return
        passed = [checkpoint for checkpoint in self._checkpoints if checkpoint <= steps]
        del self._checkpoints[: len(passed)]
        value = self._total / self._episodes
        self.points += [(checkpoint, value) for checkpoint in passed]
        self._total, self._episodes = 0.0, 0
        if self.keeps_snapshots and self._checkpoints:
            self.snapshots.append(Snapshot(passed, self.snapshot(), self.statistics()))
        threshold = self._thresholds.get(str(passed[-1]))
        if threshold is None or steps >= self._timesteps:
            return
        if value > threshold if self._prunes_high else value < threshold:
            side = "above" if self._prunes_high else "below"
            raise Pruned(f"its training return of {value:.4g} at step {steps:,} was {side} {threshold:.4g}")
