"""What a study has decided: how far its searches go, which settings won, and on which seeds they are tested."""

from dataclasses import dataclass, field
from typing import Any, Self

from tuner.records.runs import ALL_TASKS, SearchKey
from tuner.tools.values import Params


@dataclass(frozen=True)
class Budget:
    """How far a search goes. Both counts are from its first run. Each new plan is another budget."""

    arm: str
    repeat: int
    proposals: int  # the number of runs at which proposals close
    runs: int  # the number at which the race ends
    asked: int = 0  # the value of search.runs that it answers; 0 if the clock made it
    field: tuple[int, ...] | None = None  # the only settings that may race or win, best first
    least_window: int = 0  # that keeps the workers busy. Only the clock sets it
    task: str = ALL_TASKS

    @classmethod
    def of(cls, key: SearchKey, proposals: int, runs: int, asked: int = 0, **others: Any) -> Self:
        return cls(key.arm, key.repeat, proposals, runs, asked, task=key.task, **others)

    @property
    def search_key(self) -> SearchKey:
        return SearchKey(self.arm, self.repeat, self.task)


@dataclass(frozen=True)
class Winner:
    """A setting that goes to the test phase."""

    params: Params
    setting: int | None = None  # None if nothing was searched
    score: float | None = None  # what it was chosen on
    trials: int = 0  # that its search had by then
    task: str = ALL_TASKS  # of its search
    by_task: "dict[str, Winner]" = field(default_factory=dict)  # in place of all that, if each task has its own
    standings: dict[int, float] = field(default_factory=dict)  # by setting: what the race's last round was ranked by

    @property
    def was_searched(self) -> bool:
        return self.setting is not None or bool(self.by_task)

    def on(self, task: str) -> "Winner | None":
        """The winner that is tested on a task. That task's own search may have found none."""
        return self.by_task.get(task) if self.by_task else self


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
