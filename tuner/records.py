"""What a study remembers: runs, the trials that hold them, its budgets, and its looks at the test scores.

A *setting* is one set of hyperparameters, and a *trial* is a batch of runs of one setting. A setting is known by
the number of the first trial that had it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

from tuner.values import Params

Phase = Literal["search", "confirm", "test"]
State = Literal["complete", "pruned", "diverged", "failed"]
Trace = list[tuple[float, float]]  # of an episode of random actions; see tuner.envs.tracing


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
    evaluations: list[tuple[int, float]] = field(default_factory=list)  # (checkpoint's steps, mean of seeded episodes)
    compiled: list[float] = field(default_factory=list)  # a test model's returns on the environment's own dynamics
    sampled: list[float] = field(default_factory=list)  # its returns with sampled actions, if it trained to far more
    steps: int | None = None
    seconds: float = 0.0
    engine: str | None = None
    cause: str | None = None  # why it is not complete: one line, and then perhaps a traceback
    attempts: int = 1

    @cached_property
    def score(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    @property
    def is_lost(self) -> bool:
        """Whether it crashed or diverged."""
        return self.state in ("failed", "diverged")

    @property
    def short_cause(self) -> str:
        return str(self.cause).splitlines()[0]

    @property
    def details(self) -> str:
        """The traceback that follows the cause's first line, or else that line."""
        return (self.cause or "").split("\n", 1)[-1]


@dataclass
class Trial:
    """Some runs of one setting: an Optuna trial. Only `History` changes one."""

    arm: str
    repeat: int
    number: int
    phase: Phase
    setting: int | None  # None if nothing was searched
    point: Params  # the searched values, as Optuna sees them
    params: Params  # the complete resolved values
    replicates: list[int]
    budget: int = 0  # which of its search's budgets it was made under
    round: int = 0  # of the race
    thresholds: dict[str, float] = field(default_factory=dict)  # at which it is pruned, by checkpoint's steps
    distributions: dict[str, str] = field(default_factory=dict)  # Optuna's JSON, of what `suggest` asked for
    dropped: bool = False  # a test trial in which every run failed, of an arm that has been changed since
    runs: dict[int, Run] = field(default_factory=dict)  # by replicate
    closed: bool = False  # finished in Optuna

    @property
    def done(self) -> bool:
        return len(self.runs) == len(self.replicates)

    @property
    def race_round(self) -> tuple[int, int] | None:
        """It is the same for the trials of one round of one race."""
        return (self.budget, self.round) if self.phase == "confirm" else None

    def finished_runs(self) -> list[Run]:
        """In the order of the replicates, which does not depend on who finished first."""
        return [self.runs[replicate] for replicate in self.replicates if replicate in self.runs]


@dataclass(frozen=True)
class Budget:
    """How far a search goes. Both counts are from its first run. Each new plan is another budget."""

    arm: str
    repeat: int
    proposals: int  # the number of runs at which proposals close
    runs: int  # the number at which the race ends
    asked: int = 0  # the value of search.runs that it answers; 0 if the clock made it
    field: tuple[int, ...] | None = None  # the only settings that may race or win, best first


@dataclass(frozen=True)
class Winner:
    """A setting that goes to the test phase."""

    params: Params
    setting: int | None = None  # None if nothing was searched
    score: float | None = None  # what it was chosen on
    trials: int = 0  # that its search had by then


@dataclass(frozen=True)
class Look:
    """One test phase, fixed before its first run. Verdicts allow for how many there have been."""

    winners: dict[str, list[Winner | None]]  # by arm and repeat; None if the search found nothing
    replicates: list[list[int]]  # by repeat, and the same for every arm


@dataclass(frozen=True)
class SpentTests:
    """The test seeds that a study has used. A study that starts from its settings must not be tested on them."""

    seed: int  # the study's own, from which they derive
    replicates: int
    episodes: int  # of each


@dataclass(frozen=True)
class Handling:
    """How every run treats the environment. The check decides it once, when the study begins."""

    policy: str = "MlpPolicy"  # the default for its observations
    policies: dict[str, str] = field(default_factory=dict)  # of the arms whose observations need another
    generators: tuple[str, ...] = ()  # those that each episode gets its own state of; see tuner.envs.seeding
    instances: Literal["many", "one", "isolated"] = "many"  # in a process; the last means a new process for each
    remembers: bool = False  # so episodes are played in order
    repeats: bool = True  # whether a seed gives the same episode on every instance
    alone: bool = False  # only one instance can be open on a machine, so one run goes at a time
    cast_observations: bool = False  # to the shape and type that their space declares
    compiled: bool = True  # False if compiled dynamics did not match the real environment
    forms: tuple[str, ...] = ()  # the JSON of some settings' environments, if those differ
    own_dynamics: bool = False  # whether those that the environment offers have matched it

    def policy_of(self, arm: str) -> str:
        return self.policies.get(arm, self.policy)

    def joined(self, other: "Handling") -> "Handling":
        """One that is also right for another environment. It changes no number on this one's."""
        return replace(
            self,
            generators=tuple(dict.fromkeys(self.generators + other.generators)),
            instances=max(self.instances, other.instances, key=["many", "one", "isolated"].index),
            remembers=self.remembers or other.remembers,
            repeats=self.repeats and other.repeats,
            alone=self.alone or other.alone,
            cast_observations=self.cast_observations or other.cast_observations,
            compiled=self.compiled and other.compiled,
            forms=other.forms,
            own_dynamics=other.own_dynamics,
        )

    def unwatched(self, generators: Iterable[str]) -> list[str]:
        """The generators, among these, that the check saw no draw from."""
        return [name for name in generators if name not in self.generators]


class Mended(NamedTuple):
    """Something about an environment that earlier versions handled in another way."""

    since: int  # the first stored format whose runs were made as they are today
    fault: str


def runs_of(trials: Iterable[Trial]) -> list[Run]:
    return [run for trial in trials for run in trial.finished_runs()]


def returns_by_checkpoint(runs: Iterable[Run]) -> dict[int, list[float]]:
    """The training returns at each checkpoint, in the order of the checkpoints' steps."""
    returns: dict[int, list[float]] = {}
    for run in runs:
        for steps, value in run.curve:
            returns.setdefault(steps, []).append(value)
    return dict(sorted(returns.items()))


def mean_curve(runs: Iterable[Run]) -> dict[int, float]:
    return {steps: fmean(returns) for steps, returns in returns_by_checkpoint(runs).items()}
