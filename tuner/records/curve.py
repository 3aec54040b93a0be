"""The learning curve of a run, and the two reasons to end a run early."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

RECENT_EPISODES = 20  # whose mean is shown while a run trains


class Diverged(Exception):
    """The weights or the returns are no longer finite."""


class Pruned(Exception):
    """The run fell behind a threshold."""


class Snapshot(NamedTuple):
    """A policy as it was during training."""

    checkpoints: list[int]  # at which the run had this policy
    policy: Any
    statistics: Any  # of a normaliser inside the environment


def as_judged(points: Sequence[tuple[int, float]], at: str, prunes_high: bool) -> list[tuple[int, float]]:
    """A curve as pruning sees it: at each checkpoint, the training returns so far, taken as `evaluation.at` says.

    A dip harms no run that is scored by its best checkpoint, so it must not end one.
    """
    take: Any = {"last": lambda so_far: so_far[-1], "best": min if prunes_high else max, "mean": fmean}[at]
    returns = [value for _, value in points]
    return [(steps, take(returns[: index + 1])) for index, (steps, _) in enumerate(points)]


class Curve:
    """Follows a run's training at its checkpoints, which divide its timesteps into equal parts.

    A checkpoint has the mean return of the training episodes that ended in its part, if any did. It may also have a
    snapshot of the policy, as all the updates up to that step had made it.
    """

    def __init__(
        self,
        timesteps: int,
        checkpoints: int,
        thresholds: Mapping[str, float],
        prunes_high: bool = False,
        at: str = "last",
    ) -> None:
        self.points: list[tuple[int, float]] = []
        self.snapshots: list[Snapshot] = []
        self.keeps_snapshots = False
        self.steps = 0

        # The engine sets these.
        self.copy_policy: Callable[[], Any] = lambda: None
        self.copy_statistics: Callable[[], Any] = lambda: None
        self.steps_now: Callable[[], int] = lambda: self.steps  # also in the middle of a long rollout
        self.true_returns: Callable[[], list[float]] | None = None  # if the learner gets other rewards

        self._timesteps = timesteps
        self._thresholds = thresholds
        self._prunes_high = prunes_high
        self._at = at
        rounded_up = {(timesteps * k + checkpoints - 1) // checkpoints for k in range(1, checkpoints + 1)}
        self.checkpoints = sorted(rounded_up)
        self._to_pass = list(self.checkpoints)
        self._to_copy = self.checkpoints[:-1]  # the last checkpoint has the trained policy itself
        self._total = 0.0  # of the returns since the last checkpoint
        self._episodes = 0
        self._recent: deque[tuple[float, int]] = deque(maxlen=RECENT_EPISODES)  # totals, with their episodes

    def next_due(self) -> int:
        """The steps at which training may next be pruned, copied or ended. Until then, `add` can wait."""
        due = self._to_pass[0]
        if self.keeps_snapshots and self._to_copy:
            due = min(due, self._to_copy[0] + 1)
        return due

    def policy_holds_until(self, steps: int) -> None:
        """No update will change the policy before training has taken that many steps."""
        if not (self.keeps_snapshots and self._to_copy and self._to_copy[0] < steps):
            return
        due = [checkpoint for checkpoint in self._to_copy if checkpoint < steps]
        del self._to_copy[: len(due)]
        self.snapshots.append(Snapshot(due, self.copy_policy(), self.copy_statistics()))

    def add(self, steps: int, total: float, episodes: int) -> None:
        """Training has now taken `steps`, and has finished `episodes` more, whose returns sum to `total`."""
        self.steps = steps
        if not math.isfinite(total):
            raise Diverged(f"a training return was NaN or infinite, by step {steps:,}")
        if episodes and self.true_returns:
            returns = self.true_returns()
            total = sum(returns)
            episodes = len(returns)
        if episodes:
            self._total += total
            self._episodes += episodes
            self._recent.append((total, episodes))
        if self._to_pass and steps >= self._to_pass[0]:
            self._pass_checkpoints()

    def recent_return(self) -> float | None:
        """The mean return of the latest training episodes. Any thread may ask."""
        total = 0.0
        episodes = 0
        for batch_total, batch_episodes in reversed(list(self._recent)):
            if episodes < RECENT_EPISODES:
                total += batch_total
                episodes += batch_episodes
        return total / episodes if episodes else None

    def _pass_checkpoints(self) -> None:
        passed = [checkpoint for checkpoint in self._to_pass if checkpoint <= self.steps]
        del self._to_pass[: len(passed)]
        if not self._episodes:
            return
        value = self._total / self._episodes
        self.points += [(checkpoint, value) for checkpoint in passed]
        self._total = 0.0
        self._episodes = 0

        threshold = self._thresholds.get(str(passed[-1]))
        if threshold is None or self.steps >= self._timesteps:
            return
        _, value = as_judged(self.points, self._at, self._prunes_high)[-1]
        is_hopeless = value > threshold if self._prunes_high else value < threshold
        if is_hopeless:
            side = "above" if self._prunes_high else "below"
            which = "training return" if self._at == "last" else f"{self._at} training return"
            raise Pruned(f"its {which} of {value:.4g} at step {self.steps:,} was {side} {threshold:.4g}")
