"""The settings of an ablation, and their runs."""

import copy
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tuner.analysis.scores import Scores
from tuner.analysis.views import direction_of_aggregate, joined_run, normalisers
from tuner.history import History
from tuner.records.ablations import Ablation, Block
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial
from tuner.records.scoring import Scoring
from tuner.study_file.model import BASELINE
from tuner.tools.values import Params


class Setting(NamedTuple):
    """The baseline, or an arm's winner with some of its values set back."""

    arm: str
    set_back: tuple[str, ...] = ()


class RunsMissing(Exception):
    """The ablation cannot go on until these trials have run. One that is not stored yet has the next free number."""

    def __init__(self, trials: list[Trial]) -> None:
        super().__init__()
        self.trials = trials


def tested_params(history: History, arm: str, repeat: int) -> dict[str, Params]:
    """The params of an arm's winner on each task on which it has one."""
    winner = history.winner(arm, repeat)
    by_task = {task: winner and winner.on(task) for task in history.study.task_names()}
    return {task: history.header.resolved(arm, own.params, task) for task, own in by_task.items() if own}


def standing_ablation(history: History, arm: str, repeat: int | None) -> Ablation | None:
    """An arm's ablation, unless the winner, the baseline or the tasks have changed since."""
    ablation = history.header.ablations.get(arm)
    if ablation is None or repeat != ablation.repeat or BASELINE not in history.study.arms:
        return None
    has_same_winner = ablation.winner == tested_params(history, arm, ablation.repeat)
    has_same_baseline = ablation.baseline == tested_params(history, BASELINE, 0)
    return ablation if has_same_winner and has_same_baseline else None


class AblationRuns:
    """Each run is a trial of its own, and is found by its params. So no setting trains twice on one seed."""

    def __init__(self, history: History, ablation: Ablation, seeds: int) -> None:
        self._history = history
        self._ablation = ablation
        self._seeds = seeds
        self._normalisers = normalisers(history)
        self._trials: dict[tuple[str, str, str], dict[int, Trial]] = {}  # by arm, task and params, then by replicate
        self._count = len(history.trials_of(Phase.ABLATION))
        for trial in history.trials_of(Phase.ABLATION):
            self._trials_with(trial.arm, trial.task, trial.params)[trial.replicates[0]] = trial

    def scores(self, settings: Sequence[Setting], block: Block) -> list[Scores]:
        """The scores of some settings on a block of seeds. With tasks, they are of the normalised mean.

        :raises RunsMissing: with all the runs that these lack
        """
        replicates = self._ablation.replicates(block, self._seeds)
        tasks = self._history.study.task_names()
        by_setting = [[self._trials_for(setting, task, replicates) for task in tasks] for setting in settings]
        missing = {trial.number: trial for rows in by_setting for row in rows for trial in row if not trial.done}
        if missing:
            raise RunsMissing([missing[number] for number in sorted(missing)])
        return [self._scores_of(rows) for rows in by_setting]

    def _scores_of(self, by_task: list[list[Trial]]) -> Scores:
        study = self._history.study
        runs = {trials[0].replicates[0]: self._as_one_run(trials) for trials in zip(*by_task, strict=True)}
        scoring = Scoring(direction=direction_of_aggregate(study)) if study.tasks else study.scoring
        return Scores([runs], scoring, by_search=False)

    def _as_one_run(self, trials: Sequence[Trial]) -> Run:
        """The run of one replicate, from its trial on each task."""
        study = self._history.study
        replicate = trials[0].replicates[0]
        if not study.tasks:
            return trials[0].runs[replicate]
        by_task = {trial.task: trial.runs[replicate] for trial in trials}
        return joined_run(replicate, by_task, study, self._normalisers)

    def _trials_for(self, setting: Setting, task: str, replicates: range) -> list[Trial]:
        params = self._params(setting, task)
        known = self._trials_with(setting.arm, task, params)
        repeat = 0 if setting.arm == BASELINE else self._ablation.repeat
        for replicate in replicates:
            if replicate not in known:
                known[replicate] = Trial(
                    setting.arm,
                    repeat,
                    self._count,
                    Phase.ABLATION,
                    setting=None,
                    point={},
                    params=params,
                    replicates=[replicate],
                    task=task,
                    set_back=list(setting.set_back),
                )
                self._count += 1
        return [known[replicate] for replicate in replicates]

    def _trials_with(self, arm: str, task: str, params: Params) -> dict[int, Trial]:
        return self._trials.setdefault((arm, task, json.dumps(params, sort_keys=True)), {})

    def _params(self, setting: Setting, task: str) -> Params:
        if setting.arm == BASELINE:
            return self._ablation.baseline[task]
        params = copy.deepcopy(self._ablation.unadjusted[task])
        for name in setting.set_back:
            value = self._ablation.values[name]
            if task in value.of_baseline:
                _put(params, value.key, value.of_baseline[task])
        return self._history.header.resolved(setting.arm, params, task)


def _put(params: Any, key: Iterable[str | int], value: Any) -> None:
    *way, last = key
    for part in way:
        params = params[part]
    params[last] = copy.deepcopy(value)
