"""How long runs take, from those that the study has made, and before those from the check's estimates."""

from statistics import fmean

from tuner.history import History
from tuner.jobs import Reports
from tuner.records.phases import Phase
from tuner.records.runs import Run, SearchKey, runs_of

UNTIMED_RUNS = 20  # that a time limit is taken to hold, until a run shows how long an untimed function takes


class Costs:
    """All are in seconds of one worker. For a search on several tasks, they are a mean over those."""

    def __init__(self, history: History, reports: Reports) -> None:
        self._history = history
        self._reports = reports

    @property
    def are_known(self) -> bool:
        """The check may have left training functions untimed. Then nothing is known until a run has ended."""
        arms = self._history.study.arms.keys()
        return all(report.seconds.keys() >= arms for report in self._reports.values()) or bool(self._history.runs())

    def of_proposal(self, key: SearchKey) -> float:
        """A run of a search's next proposal."""
        return fmean(self._on_task(key, task) for task in self._history.study.tasks_of(key))

    def of_settings(self, key: SearchKey) -> dict[int, float]:
        """A run of each setting that has completed one. A run that crashed or was pruned says little about the next."""
        usual = self.of_proposal(key)
        weights = {task: usual / (self._on_task(key, task) or 1) or 1 for task in self._history.study.tasks_of(key)}
        seconds: dict[int, list[float]] = {}
        for trial in self._history.searches[key]:
            whole = [run.seconds * weights[trial.task] for run in trial.runs.values() if run.state == "complete"]
            if whole and trial.setting is not None:
                seconds.setdefault(trial.setting, []).extend(whole)
        return {setting: fmean(own) for setting, own in seconds.items()}

    def of_winners_tests(self, key: SearchKey, search_seconds: float | None = None) -> list[float]:
        """A test run on each task that a search's winner is tested on, if that setting's search runs take so long."""
        study = self._history.study
        held_out = [name for name, task in study.tasks.items() if task.held_out]
        tasks = [*study.tasks_of(key), *(held_out if key.task in ("", study.searched_tasks()[0]) else ())]
        if search_seconds is None:
            return [self.of_test_run(key.arm, task) for task in tasks]
        slowness = search_seconds / (self.of_proposal(key) or 1)
        seconds = []
        for task in tasks:
            own = slowness * self._on_task(key, task) if study.tasks else search_seconds
            searched = self._reports[task].seconds.get(key.arm, 0.0)
            tested = self._reports[task].test_seconds.get(key.arm, 0.0)
            is_other_engine = study.test.engine == "sb3" and searched
            seconds.append(own * tested / searched if is_other_engine else own + tested - searched)
        return seconds

    def of_test_run(self, arm: str, task: str) -> float:
        """A test run of an arm's usual setting."""
        trials = [*self._history.test_trials(arm), *self._history.early_trials(arm)]
        stored = runs_of(trial for trial in trials if trial.task == task)
        estimates = self._reports[task].test_seconds
        if not stored and arm not in estimates:
            stored = self._searched_alike(arm, task)
        if stored:
            return fmean(run.seconds for run in stored)
        return self._estimate(estimates, arm)

    def _searched_alike(self, arm: str, task: str) -> list[Run]:
        """The runs in which a search tried an arm's own values, as each does with the baseline's."""
        arms = self._history.study.for_task(task).arms
        wanted = (task, arms[arm].algorithm, arms[arm].params)
        searched = (trial for trials in self._history.searches.values() for trial in trials)
        return runs_of(trial for trial in searched if (trial.task, arms[trial.arm].algorithm, trial.params) == wanted)

    def _on_task(self, key: SearchKey, task: str) -> float:
        """The next proposal will be like the later ones so far."""
        trials = [trial for trial in self._history.searches[key] if trial.phase == Phase.SEARCH and trial.task == task]
        seconds = [run.seconds for run in runs_of(trials)]
        if not seconds:
            return self._estimate(self._reports[task].seconds, key.arm)
        return fmean(seconds[-max(len(seconds) // 3, 10) :])

    def _estimate(self, estimates: dict[str, float], arm: str) -> float:
        if arm in estimates:
            return estimates[arm]
        others = [run.seconds for run in self._history.runs()]
        return fmean(others) if others else (self._history.study.limits.time or 0) / UNTIMED_RUNS
