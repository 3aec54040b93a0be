"""Objectives of plain Optuna studies, as users have them."""

import random

import numpy as np
import optuna


def noisy(trial):
    """The best x is 0.3, and luck is large."""
    x, kind = trial.suggest_float("x", -1, 1), trial.suggest_categorical("kind", ["plain", "fancy"])
    extra = trial.suggest_int("depth", 1, 3) if kind == "fancy" else 0
    trial.set_user_attr("study", trial.study.study_name)
    return np.random.normal(0, 0.3) + random.gauss(0, 0.1) - (x - 0.3) ** 2 - 0.01 * extra


def cost(trial):
    return -noisy(trial)


def pruning(trial):
    value = noisy(trial)
    for step in range(3):
        trial.report(value, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return value


def fixed_seed(trial):
    return np.random.default_rng(0).normal() + trial.suggest_float("x", -1, 1)


def another(trial):
    return trial.suggest_float("x", -1, 1) + trial.suggest_float("unknown", 0, 1)


def zoo_params(trial):
    from rl_zoo3.hyperparams_opt import sample_ars_params

    params = sample_ars_params(trial, n_actions=1, n_envs=1, additional_args={})
    return {name: value for name, value in params.items() if name != "n_envs"}


def with_layers(trial):
    return sum(trial.suggest_categorical("net", [[64], [64, 64]])) + random.random()


def constrained(trial):
    """A larger x scores more, but above 0.5 it is not allowed."""
    x = trial.suggest_float("x", -1, 1)
    trial.set_constraint("limit", x - 0.5)
    return x + np.random.normal(0, 0.01)


def nosy(trial):
    """It reads its study, and ends the search once that is good enough."""
    x = trial.suggest_float("x", -1, 1)
    is_begun = any(each.state.name == "COMPLETE" for each in trial.study.trials)
    if is_begun and trial.study.best_value > 100.9 and len(trial.study.trials) > 20:
        trial.study.stop()
    return trial.study.user_attrs["offset"] + x + np.random.normal(0, 0.01)


def solves(trial):
    return 500.0 * (trial.suggest_float("x", -1, 1) > 0.5)
