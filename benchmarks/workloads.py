"""Training functions that cost nothing or only sleep, for measuring the coordinator."""

import time
from pathlib import Path

import numpy as np


def bowl(params, seed, episode_seeds):
    time.sleep(params.get("sleep", 0))
    rng = np.random.default_rng(seed)
    truth = -((params["x"] - 0.3) ** 2) - (np.log10(params["y"]) + 2) ** 2 / 4
    return (truth + 0.2 * rng.normal() + rng.normal(size=len(episode_seeds))).tolist()


def study(runs, sleep=0, test_seeds=10, **search):
    return {
        "name": "bowl",
        "algorithm": "workloads:bowl",
        "module_paths": [str(Path(__file__).resolve().parent)],
        "params": {"x": {"low": -1, "high": 1}, "y": {"low": 1e-4, "high": 1, "log": True}, "sleep": sleep},
        "baseline": {"params": {"x": 0, "y": 0.1}},
        "search": {"runs": runs} | search,
        "test": {"seeds": test_seeds},
    }
