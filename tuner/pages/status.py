"""How an unfinished study stands, in words."""

from dataclasses import dataclass

from tuner.analysis.leaders import leader
from tuner.history import History
from tuner.tools.text import counted, duration, figure


@dataclass(frozen=True)
class Status:
    phase: str  # search, race, test or done
    tuned: int  # runs of the searches and their races
    to_tune: int | None  # in all. None while the clock decides
    tested: int
    to_test: int
    seconds_left: float | None

    def __str__(self) -> str:
        if self.phase == "done":
            tuning = f"{counted(self.tuned, 'tuning run')} and " if self.tuned else ""
            return f"done: {tuning}{counted(self.tested, 'test run')}"
        then = "" if self.phase == "test" else f", then {counted(self.to_test, 'test run')}"
        left = "" if self.seconds_left is None else f", about {duration(self.seconds_left)} left"
        return f"{self.progress}{then}{left}"

    @property
    def progress(self) -> str:
        if self.phase == "test":
            return f"test: {self.tested:,} of {counted(self.to_test, 'test run')}"
        total = "" if self.to_tune is None else f" of {self.to_tune:,}"
        return f"{self.phase}: {self.tuned:,}{total} tuning runs"


def standing(history: History, arm: str, repeat: int | None = None) -> str:
    """One sentence on an arm's leader."""
    is_searching = any(not trial.done for trials in history.searches.values() for trial in trials)
    if any(not trial.closed for trial in history.test_trials()) and not is_searching:
        winner = history.winner(arm, repeat or 0) if repeat is not None or history.study.search.repeats == 1 else None
        won = f"trial {winner.setting} won, and " if winner and winner.setting is not None else ""
        return f"{arm}: {won}{counted(len(history.reported_runs(arm)), 'test run is', 'test runs are')} done."
    if arm not in history.study.tuned_arms():
        return f"{arm}: waits for the test."
    if (best := leader(history, arm, repeat)) is None:
        return f"{arm}: no run has a score yet."
    search = f" of repeat {best.repeat}" if history.study.search.repeats > 1 else ""
    score = f"{'race' if best.phase == 'confirm' else 'search'} score of {figure(best.score)}"
    return f"{arm}: the leader is trial {best.setting}{search}, with a {score} from {counted(best.runs, 'run')}."
