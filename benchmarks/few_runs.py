"""Regret of live searches of 12 runs, on tasks whose whole family was left out of the portfolios.

    python benchmarks/portfolio.py left-out > left_out.json
    python benchmarks/few_runs.py left_out.json [--searches 8] [--algorithms ars ppo]

It needs only the public API, so with another release on PYTHONPATH it measures that release on the same seeds.
Regret is (best − the winner's test mean) / (best − mean), over the scores of the portfolio's 36 candidates.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import tuner
from tuner.algorithms import Algorithm


def regret(algorithm, env, task, seed):
    study = {"algorithm": algorithm, "env": env, "timesteps": task["timesteps"], "seed": seed, "baseline": None}
    sizes = {"search": {"runs": 12}, "evaluation": {"episodes": 8}, "test": {"seeds": 6}}
    with tempfile.TemporaryDirectory() as folder:
        results = tuner.run_study(study | sizes, Path(folder, "out"), workers=0, progress=False)
        score = results.summary()["arms"]["main"]["mean_reward"]
    return (task["best"] - score) / (task["best"] - task["mean"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("left_out", type=Path)
    parser.add_argument("--searches", type=int, default=8)
    parser.add_argument("--algorithms", nargs="+", default=["ars", "ppo"])
    args = parser.parse_args()
    left_out = json.loads(args.left_out.read_text())
    Algorithm.portfolio = lambda self: left_out[self.family]["portfolio"]
    for algorithm in args.algorithms:
        table = []
        for env, task in left_out[algorithm]["tasks"].items():
            table.append([regret(algorithm, env, task, seed) for seed in range(args.searches)])
            print(f"{algorithm} on {env}: {np.mean(table[-1]):.2f}", flush=True)
        error = np.sqrt(np.var(table, axis=1, ddof=1).sum() / args.searches) / len(table)
        print(f"{algorithm}: {np.mean(table):.2f} ± {error:.2f}", flush=True)


if __name__ == "__main__":
    main()
