"""A training function for several tasks, whose best settings are known."""

import time

import numpy as np


def peak(params, seed, episode_seeds):
    """The best x is the task's `best`. Its scores are multiplied by `scale`, and the seed adds noise."""
    time.sleep(params.get("sleep", 0))
    rng = np.random.default_rng([seed, params.get("stream", 0)])
    if rng.random() < params.get("crashes", 0):
        raise ValueError("it broke")
    if params["x"] > params.get("diverges_above", np.inf):
        return np.nan
    truth = params.get("gain", 0) - (params["x"] - params.get("best", 0)) ** 2
    return params.get("scale", 1) * (truth + params.get("noise", 0.05) * rng.normal()) + params.get("shift", 0)


def suggest(trial):
    return {"x": trial.suggest_float("x", -1, 1)}
