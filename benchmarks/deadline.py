"""How much of limits.time a study uses, by the wall clock and with the start of Python.

python benchmarks/deadline.py [--seconds 60]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def uneven(params, seed, episode_seeds):
    """A run takes 10 ms at x = -1, and a hundred times as long at 1."""
    time.sleep(0.1 * 10 ** params["x"])
    return np.random.default_rng(seed).normal(0, 0.1) - (params["x"] - params["best"]) ** 2


def sleeping(best):
    params = {"x": {"low": -1, "high": 1}, "best": best}
    return {"algorithm": "deadline:uneven", "params": params, "module_paths": [str(Path(__file__).resolve().parent)]}


STUDIES = {
    "A function whose best setting is its quickest": sleeping(-1),
    "A function whose best setting is its slowest": sleeping(1),
    "ARS on Pendulum": {"algorithm": "ars", "env": "Pendulum-v1", "timesteps": 1e6},
    "PPO on CartPole": {"algorithm": "ppo", "env": "CartPole-v1", "timesteps": 2e4},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    limit = parser.parse_args().seconds
    print("| Study | Runs of the search | Share of the limit |\n|---|--:|--:|")
    for name, study in STUDIES.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "study.json").write_text(json.dumps(study | {"limits": {"time": f"{limit}s"}}))
            command, start = [sys.executable, "-m", "tuner.run", "--study", "study.json", "--json"], time.monotonic()
            printed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
            share = (time.monotonic() - start) / limit
        print(f"| {name} | {json.loads(printed)['arms']['main']['search_runs']:,} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
