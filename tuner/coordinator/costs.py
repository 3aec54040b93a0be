"""How long runs take, from those that the study has made, and before those from the check's estimates."""

from statistics import fmean

from tuner.history import History, SearchKey
from tuner.jobs import CheckReport
from tuner.records.phases import Phase
from tuner.records.runs import runs_of

UNTIMED_RUNS = 20  # that a time limit is taken to hold, until a run shows how long an untimed function takes


class Costs:
    """All are in seconds of one worker."""

    def __init__(self, history: History, report: CheckReport) -> None:
        self._history = history
        self._report = report

    @property
    def are_known(self) -> bool:
        """The check may have left training functions untimed. Then nothing is known until a run has ended."""
        return self._report.seconds.keys() >= self._history.study.arms.keys() or bool(self._history.runs())

    def of_proposal(self, key: SearchKey) -> float:
        """A run of a search's next proposal. It will be like the later ones so far."""
        trials = [trial for trial in self._history.searches[key] if trial.phase == Phase.SEARCH]
        seconds = [run.seconds for run in runs_of(trials)]
        if not seconds:
            return self._estimate(self._report.seconds, key[0])
        return fmean(seconds[-max(len(seconds) // 3, 10) :])

    def of_settings(self, key: SearchKey) -> dict[int, float]:
        """A run of each setting that has completed one. A run that crashed or was pruned says little about the next."""
        seconds: dict[int, list[float]] = {}
        for trial in self._history.searches[key]:
            whole = [run.seconds for run in trial.runs.values() if run.state == "complete"]
            if whole and trial.setting is not None:
                seconds.setdefault(trial.setting, []).extend(whole)
        return {setting: fmean(own) for setting, own in seconds.items()}

    def of_test_run(self, arm: str, search_seconds: float | None = None) -> float:
        """A test run of a setting whose search runs take that long, or else of the arm's usual one."""
        history = self._history
        if search_seconds is None:
            stored = runs_of([*history.test_trials(arm), *history.early_trials(arm)])
            if stored:
                return fmean(run.seconds for run in stored)
            return self._estimate(self._report.test_seconds, arm)
        searched = self._report.seconds.get(arm, 0.0)
        tested = self._report.test_seconds.get(arm, 0.0)
        if history.study.test.engine == "sb3" and searched:
            return search_seconds * tested / searched
        return search_seconds + tested - searched

    def _estimate(self, estimates: dict[str, float], arm: str) -> float:
        if arm in estimates:
            return estimates[arm]
        others = [run.seconds for run in self._history.runs()]
        return fmean(others) if others else (self._history.study.limits.time or 0) / UNTIMED_RUNS
