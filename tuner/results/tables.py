"""A study's records as tidy tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tuner.files import model_folder
from tuner.records import Run, Trial, reward_attributes, scored, worst_score
from tuner.storage.layout import Stored

_PLACE = ["arm", "repeat", "trial", "phase", "replicate", "seed"]
_RUN = ["state", "mean_reward", "std_reward", "reported", "steps", "seconds", "engine", "attempts", "cause", "model"]
_PHASES = ("search", "confirm", "test")
_TRIAL = [
    "arm", "repeat", "trial", "state", "winner", *reward_attributes([]),
    *(f"{phase}_{what}" for phase in _PHASES for what in ("reward", "runs")), "params",
]  # fmt: skip


def scored_runs(stored: Stored) -> Iterator[tuple[Trial, int, Run, list[float]]]:
    """Each run with its trial, its replicate and the returns that it counts for, which may be none."""
    given = stored.header.study.evaluation.failure_reward
    for trials in (*stored.searches.values(), stored.tests):
        worst = stored.test_failure_reward() if trials is stored.tests else None
        for trial in trials:
            if trial.phase != "test":  # the worst so far
                worst = min((v for v in (worst, worst_score(trial.runs.values())) if v is not None), default=None)
            for replicate in sorted(trial.runs):
                run = trial.runs[replicate]
                yield trial, replicate, run, next(iter(scored([run], worst if given is None else given)), [])


def runs_table(stored: Stored, out: Path) -> pd.DataFrame:
    rows, reported = [], _reported(stored)
    for trial, replicate, run, returns in scored_runs(stored):
        tested = trial.phase == "test"
        rewards = (np.mean(returns), np.std(returns)) if returns else (np.nan, np.nan)
        kept = tested and run.returns and run.engine != "function"
        model = str(model_folder(out, trial.arm, run.seed)) if kept else None
        rows.append([
            *_place(trial, replicate, run), run.state, *rewards, tested and replicate in reported,
            run.steps, run.seconds, run.engine, run.attempts, run.cause, model,
        ])  # fmt: skip
    return _frame(rows, _PLACE + _RUN).astype({"steps": "Int64", "mean_reward": float, "reported": bool})


def episodes_table(stored: Stored) -> pd.DataFrame:
    rows = []
    for trial, replicate, run, _ in scored_runs(stored):
        place = _place(trial, replicate, run)
        for variant, returns in ((None, run.returns), *run.variants.items()):
            lengths: Any = run.lengths if run.lengths and variant is None else [None] * len(returns)
            episodes = zip(run.episode_seeds, returns, lengths, strict=False)
            rows += [[*place, variant, index, *episode] for index, episode in enumerate(episodes)]
    columns = [*_PLACE, "variant", "episode", "episode_seed", "reward", "length"]
    return _frame(rows, columns).astype({"length": "Int64"})


def curves_table(stored: Stored) -> pd.DataFrame:
    rows = [[*_place(t, k, run), *point] for t, k, run, _ in scored_runs(stored) for point in run.curve]
    return _frame(rows, [*_PLACE, "steps", "training_return"])


def trials_table(stored: Stored) -> pd.DataFrame:
    """One row for each setting, with the runs of all Optuna trials that name it as their source."""
    settings: dict[tuple, Trial] = {}
    for trial in stored.trials():
        settings.setdefault((trial.arm, trial.repeat, trial.source), trial)
    returns: dict[tuple, list[list[float]]] = {}
    states: dict[tuple, set[str]] = {}
    reported = _reported(stored)
    for trial, replicate, run, counted in scored_runs(stored):
        key = trial.arm, trial.repeat, trial.source
        if counted and (trial.phase != "test" or replicate in reported):
            returns.setdefault((*key, trial.phase), []).append(counted)
        states.setdefault(key, set()).add(run.state)
    winners = stored.header.looks[-1].winners if stored.header.looks else {}
    won = {(arm, repeat, each.trial) for arm in winners for repeat, each in enumerate(winners[arm]) if each}
    rows = []
    for key, trial in settings.items():
        phases = {phase: returns.get((*key, phase), []) for phase in _PHASES}
        seen = states.get(key, set())
        row = dict(zip(_TRIAL, key, strict=False)) | {"winner": key in won, "params": trial.params}
        row["state"] = next((s for s in ("diverged", "complete", "pruned", "failed") if s in seen), "running")
        row |= reward_attributes(phases["test"] if trial.source is None else phases["search"] + phases["confirm"])
        for phase, table in phases.items():
            row |= {f"{phase}_reward": np.mean(table) if table else np.nan, f"{phase}_runs": len(table)}
        rows.append(row | {f"params_{name}": value for name, value in trial.point.items()})
    searched = sorted({name for row in rows for name in row} - set(_TRIAL))
    return _frame(rows, _TRIAL + searched).astype({name: float for name in _TRIAL if name.endswith("reward")})


def _reported(stored: Stored) -> set[int]:
    """The test replicates that the summary counts: those of the last look."""
    return {replicate for look in stored.header.looks[-1:] for row in look.replicates for replicate in row}


def _place(trial: Trial, replicate: int, run: Run) -> list[Any]:
    return [trial.arm, trial.repeat, trial.source, trial.phase, replicate, run.seed]


def _frame(rows: list[Any], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).astype({"trial": "Int64"})
