"""How a study stands while it runs. This is only ever shown, so it is no part of the history."""

import time
from dataclasses import dataclass, field

from tuner.records.runs import ALL_TASKS, SearchKey

STILL_SECONDS = 15  # without progress, after which a run is said to stand still
FRESH_SECONDS = 10  # a coordinator that runs writes more often than this


@dataclass(frozen=True)
class RunningRun:
    """A run in flight. A worker reports the fields that have defaults; a training function has none of them."""

    arm: str
    phase: str
    repeat: int
    number: int | None  # of its trial, unless that is not shown yet
    task: str
    is_for_one_task: bool
    seed: int
    timesteps: int
    seconds: float  # since it began
    still_seconds: float  # since it last took a step, or gave a sign of life if it takes none
    steps: int | None = None
    training_return: float | None = None  # of its latest episodes
    curve: list[tuple[int, float]] = field(default_factory=list)  # at the checkpoints so far
    is_scoring: bool = False

    @property
    def search_key(self) -> SearchKey:
        return SearchKey(self.arm, self.repeat, self.task if self.is_for_one_task else ALL_TASKS)

    @property
    def stands_still(self) -> bool:
        return self.still_seconds >= STILL_SECONDS


@dataclass(frozen=True)
class Status:
    stage: str  # search, race, test, agent, ablation or done
    tuned: int  # runs of the searches and their races
    to_tune: int | None  # in all. None while the clock decides
    tested: int
    to_test: int
    seconds_left: float | None
    running: list[RunningRun] = field(default_factory=list)
    made_at: float = field(default_factory=time.time)

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.made_at < FRESH_SECONDS
