"""The functions of an Optuna trial that the stored studies name. They hold a hash of this file, so it never changes."""

import numpy as np


def sample_params(trial):
    moves = trial.suggest_categorical("moves", [False, True])
    return {"x": trial.suggest_float("x", -1, 1) if moves else 0.0}


def objective(trial):
    return (trial.suggest_float("x", -1, 1) - 0.3) ** 2 + 0.05 * np.random.normal()
