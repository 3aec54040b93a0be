"""A study's history as tidy tables. In these, `trial` is the setting: the number of the first trial that had it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial
from tuner.records.scoring import REWARD_ATTRIBUTES, evened, reward_attributes

_PLACE = ["arm", "repeat", "trial", "phase", "replicate", "seed"]
_RUN = [
    "state",
    "mean_reward",
    "std_reward",
    "reported",
    "steps",
    "checkpoint",
    "seconds",
    "engine",
    "attempts",
    "cause",
    "model",
    "set_back",
]
_PHASES = (Phase.SEARCH, Phase.RACE, Phase.TEST)
_BY_PHASE = [f"{phase}_{what}" for phase in _PHASES for what in ("reward", "runs")]
_TRIAL = ["arm", "repeat", "trial", "state", "winner", *REWARD_ATTRIBUTES, *_BY_PHASE, "params"]
_STATES = ("diverged", "complete", "pruned", "failed")  # a setting has the first that any of its runs has


class _Row(NamedTuple):
    """A run, with its place in the study."""

    trial: Trial
    replicate: int
    run: Run
    returns: list[float]  # that it counts for, which may be none
    reported: bool  # whether the summary counts it

    @property
    def place(self) -> list[Any]:
        trial = self.trial
        return [trial.arm, trial.repeat, trial.setting, trial.phase.value, self.replicate, self.run.seed]


def runs_table(history: History, out: Path) -> pd.DataFrame:
    """One row for each training run."""
    rows = []
    for row in _rows(history):
        run = row.run
        mean = std = np.nan
        if row.returns:
            mean = float(np.mean(row.returns))
            std = float(np.std(row.returns))
        model = None
        if row.trial.phase.rules.keeps_models and run.returns and run.engine != "function":
            model = str(history.header.model_folder(out, row.trial, run.seed))
        details = [run.steps, run.checkpoint, run.seconds, run.engine, run.attempts, run.cause]
        set_back = ", ".join(row.trial.set_back) or None
        rows.append([*row.place, run.state, mean, std, row.reported, *details, model, set_back])
    return _frame(rows, _PLACE + _RUN).astype(
        {"steps": "Int64", "checkpoint": "Int64", "mean_reward": float, "reported": bool}
    )


def episodes_table(history: History) -> pd.DataFrame:
    """One row for each evaluation episode."""
    names = list(dict.fromkeys(name for run in history.runs() for name in run.metrics))
    rows = []
    for row in _rows(history):
        run = row.run
        place = row.place
        for variant, returns in ((None, run.returns), *run.variants.items()):
            lengths: Any = run.lengths if run.lengths and variant is None else [None] * len(returns)
            metrics = run.metrics if variant is None else {}
            recorded = [metrics.get(name, [np.nan] * len(returns)) for name in names]
            episodes = zip(run.episode_seeds, returns, lengths, *recorded, strict=False)
            rows += [[*place, variant, index, *episode] for index, episode in enumerate(episodes)]
    columns = [*_PLACE, "variant", "episode", "episode_seed", "reward", "length", *(f"metric_{name}" for name in names)]
    return _frame(rows, columns).astype({"length": "Int64"})


def curves_table(history: History) -> pd.DataFrame:
    """One row for each checkpoint of each run."""
    rows = []
    for row in _rows(history):
        place = row.place
        evaluations = dict(row.run.evaluations)
        training = dict(row.run.curve)
        for steps in sorted(training.keys() | evaluations.keys()):
            rows.append([*place, steps, training.get(steps, np.nan), evaluations.get(steps, np.nan)])
    return _frame(rows, [*_PLACE, "steps", "training_return", "evaluation_return"])


def trials_table(history: History) -> pd.DataFrame:
    """One row for each setting, with the runs of all its trials."""
    first_trials: dict[tuple, Trial] = {}
    for trial in history.trials():
        first_trials.setdefault(_setting(trial), trial)
    runs: dict[tuple, list[_Row]] = {setting: [] for setting in first_trials}
    for row in _rows(history):
        if row.trial.phase in _PHASES:
            runs[_setting(row.trial)].append(row)

    winners = set(_winning_settings(history))
    rows = []
    for setting, trial in first_trials.items():
        rows.append(_setting_row(trial, runs[setting]) | {"winner": setting in winners})
    parameters = sorted({name for row in rows for name in row} - set(_TRIAL))
    types = {name: float for name in _TRIAL if name.endswith("reward")}
    return _frame(rows, _TRIAL + parameters).astype(types)


def with_tasks(by_task: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join the tasks' tables, with a first column that names the task."""
    named = [table.assign(task=name) for name, table in by_task.items()]
    joined = pd.concat([table for table in named if not table.empty] or named[:1], ignore_index=True)
    return joined[["task", *joined.columns.drop("task")]]


def _winning_settings(history: History) -> Iterator[tuple]:
    for arm in history.study.arms:
        for repeat, winner in enumerate(history.winners(arm)):
            if winner:
                yield arm, repeat, winner.setting


def _setting(trial: Trial) -> tuple:
    return trial.arm, trial.repeat, trial.setting


def _setting_row(first: Trial, runs: list[_Row]) -> dict[str, Any]:
    states = {row.run.state for row in runs}
    columns: dict[str, Any] = {
        "arm": first.arm,
        "repeat": first.repeat,
        "trial": first.setting,
        "state": next((state for state in _STATES if state in states), "running"),
        "params": first.params,
    }

    counted = [row for row in runs if row.returns and (row.reported or row.trial.phase != Phase.TEST)]
    returns = {}
    for phase in _PHASES:
        table = [row.returns for row in counted if row.trial.phase == phase]
        returns[phase] = table
        columns[f"{phase}_reward"] = evened(table).mean() if table else np.nan
        columns[f"{phase}_runs"] = len(table)

    if first.setting is None:  # nothing was searched, so it has only test runs
        columns |= reward_attributes(returns[Phase.TEST])
    else:
        columns |= reward_attributes(returns[Phase.SEARCH] + returns[Phase.RACE])
    return columns | {f"params_{name}": value for name, value in first.point.items()}


def _rows(history: History) -> Iterator[_Row]:
    in_last_look = history.reported_replicates()
    of_ablations = [trial for trial in history.trials_of(Phase.ABLATION) if trial.arm in history.study.arms]
    for trial in [*history.trials(), *of_ablations]:
        for replicate, run in sorted(trial.runs.items()):
            reported = trial.phase == Phase.TEST and replicate in in_last_look
            yield _Row(trial, replicate, run, history.scoring.returns(run), reported)


def _frame(rows: list[Any], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).astype({"trial": "Int64"})
