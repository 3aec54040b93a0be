"""The search against one-seed TPE on live training: ARS on four tasks.

    python benchmarks/search_live.py [--tasks Pendulum-v1 ...] [--runs 100] [--searches 20] [--methods auto tpe-1]

A winner's true return is its mean on 64 fresh seeds, with 32 episodes each. TPE scores a trial by 5 episodes.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from search_replay import METHODS
from verdicts import simulate

from tuner.jobs import job_errand, make_job
from tuner.records.phases import Phase
from tuner.study_file.loading import StudyFile

TIMESTEPS = {
    "Pendulum-v1": 600_000,
    "MountainCar-v0": 200_000,
    "MountainCarContinuous-v0": 300_000,
    "Acrobot-v1": 100_000,
}
PARAMS = {
    "seeding": "common",
    "policy_kwargs": {"net_arch": [16]},
    "zero_policy": False,
    "normalize": {"norm_obs": True, "norm_reward": False},
    "learning_rate": {"low": 0.003, "high": 0.3, "log": True},
    "delta_std": {"low": 0.005, "high": 0.5, "log": True},
    "n_delta": {"low": 2, "high": 32, "log": True},
    "top_fraction": {"low": 0.1, "high": 1.0},
}


def true_return(task, method, runs, seed):
    study = {"algorithm": "ars", "env": task, "timesteps": TIMESTEPS[task], "seed": seed, "baseline": None}
    searched = study | {"params": PARAMS, "search": {"runs": runs} | METHODS[method], "test": {"seeds": 1}}
    history, summary = simulate(searched | {"evaluation": {"episodes": 5 if method == "tpe-1" else 32}})
    # These are made like a race's runs, which are scored on the compiled dynamics. A test phase would be much slower.
    fresh = study | {"seed": 10**6 + seed, "params": summary["arms"]["main"]["params"], "evaluation": {"episodes": 32}}
    fixed = StudyFile(fresh).load()
    jobs = [
        make_job(fixed, history.header.handlings[""], "main", fixed.arms["main"].params, Phase.RACE, k)
        for k in range(64)
    ]
    return np.mean([job_errand(job, fixed.workplace()).run_here().run.score for job in jobs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TIMESTEPS), choices=TIMESTEPS)
    parser.add_argument("--methods", nargs="+", default=["tpe-1", "auto"], choices=METHODS)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--searches", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.searches)
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"| Task | Runs | Searches | {' | '.join(args.methods)} |")
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        for task in args.tasks:
            found = [list(pool.map(partial(true_return, task, method, args.runs), seeds)) for method in args.methods]
            cells = [f"{np.mean(each):.1f} ± {np.std(each, ddof=1) / len(each) ** 0.5:.1f}" for each in found]
            print(f"| {task} | {args.runs:,} | {args.searches} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
