"""Runs, and the trials that hold them.

A *setting* is one set of hyperparameters, and a *trial* is a batch of runs of one setting. A setting is known by
the number of the first trial that had it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple, Protocol

from tuner.records.phases import Phase
from tuner.tools.values import Params

ONLY_TASK = ""  # the name of the one task of a study that has `env`
ALL_TASKS = ""  # the task of a search that finds one setting for all
State = Literal["complete", "pruned", "diverged", "failed"]


@dataclass(frozen=True)
class Run:
    """One training on one seed, then its evaluation."""

    seed: int
    episode_seeds: list[int]
    state: State = "complete"
    returns: list[float] = field(default_factory=list)  # by episode; empty if diverged or failed
    lengths: list[int] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)  # other numbers of each episode, by name
    variants: dict[str, list[float]] = field(default_factory=dict)  # returns on each; empty if it diverged there
    curve: list[tuple[int, float]] = field(default_factory=list)  # (checkpoint's steps, training return)
    evaluations: list[tuple[int, float]] = field(default_factory=list)  # (checkpoint's steps, mean of seeded episodes)
    compiled: list[float] = field(default_factory=list)  # a test model's returns on the environment's own dynamics
    sampled: list[float] = field(default_factory=list)  # its returns with sampled actions, if it trained to far more
    steps: int | None = None
    checkpoint: int | None = None  # the steps of the policy that was scored, if it was chosen as the best
    is_compiled: bool = False  # whether it trained on compiled dynamics
    seconds: float = 0.0
    ended: float | None = field(default=None, compare=False)  # the coordinator's `time.time`, which is only shown
    engine: str | None = None
    moved: str | None = None  # when and why it left the fast engine for SB3's, if it did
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


class SearchKey(NamedTuple):
    arm: str
    repeat: int
    task: str = ALL_TASKS


class Origin(NamedTuple):
    """The run that trained a saved model. It has the arm, the repeat and the task of the trial that scores it."""

    phase: Phase
    number: int  # of its trial
    replicate: int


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
    task: str = ONLY_TASK  # that its runs train on
    shared: Params | None = None  # with tasks: its setting's values, before its task changed any
    is_for_one_task: bool = False  # whether its setting is from a search of that task alone
    budget: int = 0  # which of its search's budgets it was made under
    round: int = 0  # of the race
    standings: dict[int, float] = field(default_factory=dict)  # in a round's first trial: those after the round before
    thresholds: dict[str, float] = field(default_factory=dict)  # at which it is pruned, by checkpoint's steps
    distributions: dict[str, str] = field(default_factory=dict)  # Optuna's JSON, of what `suggest` asked for
    origin: Origin | None = None  # if its runs train nothing, and score that model on other episodes
    episodes: int = 0  # of all those runs together
    set_back: list[str] = field(default_factory=list)  # in an ablation: the parameters that have the baseline's values
    dropped: bool = False  # a test trial in which every run failed, of an arm that has been changed since
    runs: dict[int, Run] = field(default_factory=dict)  # by replicate
    closed: bool = False  # finished in Optuna

    @property
    def search_key(self) -> SearchKey:
        return SearchKey(self.arm, self.repeat, self.task if self.is_for_one_task else ALL_TASKS)

    @property
    def setting_params(self) -> Params:
        return self.params if self.shared is None else self.shared

    @property
    def done(self) -> bool:
        return len(self.runs) == len(self.replicates)

    @property
    def race_round(self) -> tuple[int, int] | None:
        """It is the same for the trials of one round of one race."""
        return (self.budget, self.round) if self.phase == Phase.RACE else None

    def finished_runs(self) -> list[Run]:
        """In the order of the replicates, which does not depend on who finished first."""
        return [self.runs[replicate] for replicate in self.replicates if replicate in self.runs]


def runs_of(trials: Iterable[Trial]) -> list[Run]:
    return [run for trial in trials for run in trial.finished_runs()]


class HasCurve(Protocol):
    """A run, whether it has ended or is in flight."""

    @property
    def curve(self) -> list[tuple[int, float]]: ...


def returns_by_checkpoint(runs: Iterable[HasCurve]) -> dict[int, list[float]]:
    """The training returns at each checkpoint, in the order of the checkpoints' steps."""
    returns: dict[int, list[float]] = {}
    for run in runs:
        for steps, value in run.curve:
            returns.setdefault(steps, []).append(value)
    return dict(sorted(returns.items()))


def mean_evaluations(runs: Iterable[Run]) -> dict[int, float]:
    """The mean score at each checkpoint at which runs were scored."""
    scores: dict[int, list[float]] = {}
    for run in runs:
        for steps, score in run.evaluations:
            scores.setdefault(steps, []).append(score)
    return {steps: fmean(scores[steps]) for steps in sorted(scores)}


def mean_curve(runs: Iterable[HasCurve]) -> dict[int, float]:
    return {steps: fmean(returns) for steps, returns in returns_by_checkpoint(runs).items()}
