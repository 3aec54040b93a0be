"""How long runs take, from those that the study has made, and before those from the check's estimates."""

import math
from collections.abc import Sequence
from statistics import fmean

from tuner.errors import BadKey
from tuner.history import History, SearchKey
from tuner.jobs import CheckReport
from tuner.records.phases import Phase
from tuner.records.runs import runs_of
from tuner.study_file.model import Study
from tuner.tools.text import counted, duration

OVERHEAD = 0.02  # seconds in which the coordinator stores a run and decides on the next, until that is measured


class Costs:
    """All are in seconds of one worker."""

    def __init__(self, history: History, report: CheckReport) -> None:
        self._history, self._report = history, report

    def of_proposal(self, key: SearchKey) -> float:
        """The later trials are the ones that the next will be like."""
        trials = [trial for trial in self._history.searches[key] if trial.phase == Phase.SEARCH]
        seconds = [run.seconds for run in runs_of(trials)]
        seconds = seconds[-max(len(seconds) // 3, 10) :]
        return fmean(seconds) if seconds else self._report.seconds.get(key[0], 0.0)

    def of_settings(self, key: SearchKey) -> dict[int, float]:
        """A run that crashed or was stopped says little about the next."""
        seconds: dict[int, list[float]] = {}
        for trial in self._history.searches[key]:
            whole = [run.seconds for run in trial.runs.values() if run.state == "complete"]
            if whole and trial.setting is not None:
                seconds.setdefault(trial.setting, []).extend(whole)
        return {setting: fmean(each) for setting, each in seconds.items()}

    def of_test_run(self, arm: str, search_seconds: float | None = None) -> float:
        """For a setting whose search runs take that long, or else for the arm's usual one."""
        searched, tested = self._report.seconds.get(arm, 0.0), self._report.test_seconds.get(arm, 0.0)
        if search_seconds is None:
            stored = [run.seconds for run in runs_of(self._history.test_trials(arm))]
            return fmean(stored) if stored else tested
        if self._history.study.test.engine == "sb3" and searched:
            return search_seconds * tested / searched
        return search_seconds + tested - searched


def wall_seconds(batches: Sequence[tuple[int, float]], workers: int, overhead: float = OVERHEAD) -> float:
    """For batches of (runs, seconds each). At the end, some workers wait for the last runs."""
    work = sum(runs * seconds for runs, seconds in batches)
    longest = max((seconds for runs, seconds in batches if runs), default=0.0)
    shared_out = work / workers + longest * (1 - 1 / workers) / 2
    return max(shared_out, longest) + overhead * sum(runs for runs, _ in batches)


def study_seconds(study: Study, report: CheckReport, workers: int, runs: int | None = None) -> float:
    """Of a whole new study with no time limit. `runs` is for each search, and by default search.runs."""
    keys, workers = study.search, 1 if report.handling.alone else workers
    searches = [(runs or keys.runs, report.seconds[arm]) for arm, _ in study.searches()]
    tests = [(study.test.seeds * keys.repeats, report.test_seconds[arm]) for arm in study.arms]
    in_window = len(searches) * keys.window * keys.runs_per_trial
    return wall_seconds(searches, min(workers, in_window or 1)) + wall_seconds(tests, workers)


def least_seconds(study: Study, report: CheckReport, workers: int) -> float:
    return study_seconds(study, report, workers, runs=1)


def too_short(limit: float, needed: float, workers: int, runs_of_others: int = 0) -> BadKey:
    """`runs_of_others` is how far the stored arms were searched, if another arm has to catch up with them."""
    need = f"This study needs about {duration(math.ceil(needed))} on {counted(workers, 'worker')}"
    if runs_of_others:
        why = f"since every arm must get the {counted(runs_of_others, 'search run')} that the furthest has had"
        remedy = "Raise it, or add workers"
    else:
        why = "just to reach the end of its test"
        remedy = "Raise it, add workers, or in a new study lower test.seeds"
    return BadKey(("limits", "time"), f"{duration(limit)} is too short. {need}, {why}. {remedy}")
