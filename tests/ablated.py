"""A training function in which it is known which parameters matter."""

import json
from pathlib import Path

import numpy as np


def train(params, seed, episode_seeds):
    """Each of `matter` adds its value, and the best of `either` adds its own. The other parameters only stir luck."""
    if "log" in params:
        with Path(params["log"]).open("a") as log:
            print(seed, file=log)
        if Path(f"stop_at_{len(Path(params['log']).read_text().splitlines())}").exists():
            raise KeyboardInterrupt
    if any(params[name] == 0 for name in params.get("vital", "")):
        return np.nan
    if any(params[name] == 0 for name in params.get("crashes_without", "")):
        raise ZeroDivisionError
    truth = sum(params[name] for name in params.get("matter", ""))
    truth += max((params[name] for name in params.get("either", "")), default=0)
    luck = np.random.default_rng([seed, *json.dumps([params.get(name) for name in "abcd"]).encode()]).normal()
    return params.get("scale", 1) * (truth + params.get("noise", 0.03) * luck)


def suggest(trial):
    return {"a": trial.suggest_float("a", 0.9, 1), "b": 2 ** trial.suggest_float("log_b", -0.1, 0)}
