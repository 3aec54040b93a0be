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
_RUN = ["state", "mean_reward", "std_reward", "reported", "steps", "seconds", "engine", "attempts", "cause", "model"]
_PHASES = (Phase.SEARCH, Phase.RACE, Phase.TEST)
_TRIAL = [
    "arm", "repeat", "trial", "state", "winner", *REWARD_ATTRIBUTES,
    *(f"{phase}_{what}" for phase in _PHASES for what in ("reward", "runs")), "params",
]  # fmt: skip


class _Row(NamedTuple):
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
    rows = []
    for row in _rows(history):
        run = row.run
        rewards = (np.mean(row.returns), np.std(row.returns)) if row.returns else (np.nan, np.nan)
        has_model = row.trial.phase.rules.keeps_models and run.returns and run.engine != "function"
        model = str(history.header.model_folder(out, row.trial.arm, run.seed)) if has_model else None
        how = run.steps, run.seconds, run.engine, run.attempts, run.cause
        rows.append([*row.place, run.state, *rewards, row.reported, *how, model])
    return _frame(rows, _PLACE + _RUN).astype({"steps": "Int64", "mean_reward": float, "reported": bool})


def episodes_table(history: History) -> pd.DataFrame:
    rows = []
    for row in _rows(history):
        run, place = row.run, row.place
        for variant, returns in ((None, run.returns), *run.variants.items()):
            lengths: Any = run.lengths if run.lengths and variant is None else [None] * len(returns)
            episodes = zip(run.episode_seeds, returns, lengths, strict=False)
            rows += [[*place, variant, index, *episode] for index, episode in enumerate(episodes)]
    columns = [*_PLACE, "variant", "episode", "episode_seed", "reward", "length"]
    return _frame(rows, columns).astype({"length": "Int64"})


def curves_table(history: History) -> pd.DataFrame:
    rows = []
    for row in _rows(history):
        place, evaluations = row.place, dict(row.run.evaluations)
        rows += [[*place, steps, value, evaluations.get(steps, np.nan)] for steps, value in row.run.curve]
    return _frame(rows, [*_PLACE, "steps", "training_return", "evaluation_return"])


def trials_table(history: History) -> pd.DataFrame:
    """One row for each setting, with the runs of all its trials."""
    firsts: dict[tuple, Trial] = {}
    for trial in history.trials():
        firsts.setdefault(_setting(trial), trial)
    runs: dict[tuple, list[_Row]] = {key: [] for key in firsts}
    for row in _rows(history):
        runs[_setting(row.trial)].append(row)
    arms = history.study.arms
    won = {(arm, repeat, each.setting) for arm in arms for repeat, each in enumerate(history.winners(arm)) if each}
    rows = [_setting_row(trial, runs[key]) | {"winner": key in won} for key, trial in firsts.items()]
    searched = sorted({name for row in rows for name in row} - set(_TRIAL))
    return _frame(rows, _TRIAL + searched).astype({name: float for name in _TRIAL if name.endswith("reward")})


def _setting(trial: Trial) -> tuple:
    return trial.arm, trial.repeat, trial.setting


def _setting_row(first: Trial, runs: list[_Row]) -> dict[str, Any]:
    counted = [row for row in runs if row.returns and (row.reported or row.trial.phase != Phase.TEST)]
    returns = {phase: [row.returns for row in counted if row.trial.phase == phase] for phase in _PHASES}
    states = {row.run.state for row in runs}
    state = next((each for each in ("diverged", "complete", "pruned", "failed") if each in states), "running")
    columns = {"arm": first.arm, "repeat": first.repeat, "trial": first.setting, "state": state, "params": first.params}
    columns |= reward_attributes(
        returns[Phase.TEST] if first.setting is None else returns[Phase.SEARCH] + returns[Phase.RACE]
    )
    for phase, table in returns.items():
        columns |= {f"{phase}_reward": evened(table).mean() if table else np.nan, f"{phase}_runs": len(table)}
    return columns | {f"params_{name}": value for name, value in first.point.items()}


def _rows(history: History) -> Iterator[_Row]:
    in_last_look = history.reported_replicates()
    for trial in history.trials():
        for replicate, run in sorted(trial.runs.items()):
            reported = trial.phase == Phase.TEST and replicate in in_last_look
            yield _Row(trial, replicate, run, history.scoring.returns(run), reported)


def _frame(rows: list[Any], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).astype({"trial": "Int64"})
