"""Regret of the search, replayed on recorded training runs.

    python benchmarks/search_replay.py FOLDER [--runs 100] [--searches 50] [--window 10]

FOLDER holds TASK.configs.csv (config_id and hyperparameters) and TASK.runs.csv (config_id, seed and
final_return), as exported from ARLBench. A point of the unit cube stands for the nearest configuration, and a run draws
one of its 10 returns, which are raised to at least the task's 2nd percentile.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import optuna
import pandas as pd

from tuner.history import Header, History
from tuner.records.runs import Run, SearchKey
from tuner.records.seeds import run_seeds
from tuner.search.budgets import plan_budgets
from tuner.search.method import METHOD_VERSION, Method
from tuner.search.search import Search
from tuner.study_file.model import Study

MOST_REGRET = 2  # on two of the tasks, one run in thousands blows up and would make the whole mean
METHODS = {
    "tpe-1": {"sampler": "tpe", "seeds_per_trial": 1, "finalists": 0, "window": 1},
    "tpe-3": {"sampler": "tpe", "seeds_per_trial": 3, "finalists": 0, "window": 1},
    "auto": {},
}


@cache
def load_task(folder, task):
    """Configurations in the unit cube, and their returns by seed."""
    configs = pd.read_csv(folder / f"{task}.configs.csv", index_col="config_id").dropna(axis=1)
    configs = configs.loc[:, configs.nunique() > 1].astype(float)
    for name in configs.filter(regex="learning_rate|batch_size"):
        configs[name] = np.log(configs[name])
    runs = pd.read_csv(folder / f"{task}.runs.csv")
    returns = runs.pivot(index="config_id", columns="seed", values="final_return").loc[configs.index]
    cube = (configs - configs.min()) / (configs.max() - configs.min())
    return cube.to_numpy(), np.fmax(returns.to_numpy(), np.nanpercentile(returns, 2))


def regret(folder, task, settings, seed):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    cube, returns = load_task(folder, task)
    names = [f"x{i}" for i in range(cube.shape[1])]
    arm = {"algorithm": "replay", "family": "function", "timesteps": None, "engine": "auto"}
    arm["params"] = {name: {"low": 0, "high": 1} for name in names}
    history = History(Header(study=Study(seed=seed, search=settings, arms={"main": arm}), method=METHOD_VERSION))
    plan_budgets(history, Method())
    search = Search(history, SearchKey("main", 0), Method())

    def nearest(params):
        return int(((cube - [params[name] for name in names]) ** 2).sum(axis=1).argmin())

    while trials := search.next_trials():
        history.add_trials(trials)
        for trial in trials:
            config = nearest(trial.params)
            for replicate in trial.replicates:
                run_seed, episode_seeds = run_seeds(seed, trial.phase, replicate, episodes=1)
                drawn = np.random.default_rng([run_seed, config]).choice(returns[config])
                history.add_run(trial, replicate, Run(run_seed, episode_seeds, returns=[float(drawn)]))
    truth = returns.mean(axis=1)
    shortfall = truth.max() - truth[nearest(search.winner().params)]
    return min(shortfall / (truth.max() - np.median(truth)), MOST_REGRET)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--searches", type=int, default=50, help="per task and method")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--window", type=int, help="of the auto method")
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    tasks = sorted(path.name.removesuffix(".runs.csv") for path in args.folder.glob("*.runs.csv"))
    seeds = range(args.first_seed, args.first_seed + args.searches)
    os.environ["OMP_NUM_THREADS"] = "1"
    table = {}
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        for method in args.methods:
            settings = {"runs": args.runs} | ({"window": args.window} if args.window else {}) | METHODS[method]
            jobs = [[pool.submit(regret, args.folder, task, settings, s) for s in seeds] for task in tasks]
            regrets = np.array([[job.result() for job in row] for row in jobs])
            error = np.sqrt(regrets.var(axis=1, ddof=1).sum() / len(seeds)) / len(tasks)
            table[method] = [*regrets.mean(axis=1), regrets.mean(), error]
    print(f"Mean regret at {args.runs} runs, over {args.searches} searches per task")
    print(pd.DataFrame(table, index=[*tasks, "mean", "standard error"]).round(3))


if __name__ == "__main__":
    main()
