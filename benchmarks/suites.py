"""Regret of the search for one setting on four tasks, replayed on recorded runs.

    python benchmarks/suites.py FOLDER [--runs 100] [--suites 8] [--searches 10]

FOLDER and its subfolders hold ARLBench's tasks, as for search_replay.py. Those of PPO share their configurations, so
any four are a suite. A setting is worth the mean over the tasks of its runs' quantiles among that task's runs.
"""

import argparse
from pathlib import Path

import numpy as np
from search_replay import load_task

from tuner.history import Header, History
from tuner.records.handling import Handling
from tuner.records.runs import Run, SearchKey
from tuner.records.scales import among
from tuner.search.budgets import plan_budgets
from tuner.search.method import METHOD_VERSION, Method
from tuner.search.search import Search
from tuner.study_file.model import Study

TASKS = 4


class Suite:
    def __init__(self, paths):
        loaded = [load_task(path.parent, path.name.removesuffix(".runs.csv")) for path in paths]
        self.cube = loaded[0][0]
        self.returns = {f"task{k}": returns for k, (_, returns) in enumerate(loaded)}
        self.worth = np.mean([among(own, own.ravel()).mean(axis=1) for own in self.returns.values()], axis=0)
        self.names = [f"x{axis}" for axis in range(self.cube.shape[1])]

    def nearest(self, position):
        return int(((self.cube - position) ** 2).sum(axis=1).argmin())

    def config_of(self, params):
        return self.nearest([params[name] for name in self.names])

    def regret(self, config):
        return (self.worth.max() - self.worth[config]) / (self.worth.max() - np.median(self.worth))


def shared(suite, runs, seed):
    """The product's search, in which each run trains on one task."""
    rng = np.random.default_rng(seed)
    arm = {"algorithm": "replay", "family": "function", "timesteps": None, "engine": "auto"}
    arm["params"] = {name: {"low": 0, "high": 1} for name in suite.names}
    study = Study(seed=seed, search={"runs": runs}, arms={"main": arm}, tasks={name: {} for name in suite.returns})
    history = History(Header(study=study, method=METHOD_VERSION, handlings=dict.fromkeys(study.tasks, Handling())))
    plan_budgets(history, Method())
    search = Search(history, SearchKey("main", 0), Method())
    while trials := search.next_trials():
        history.add_trials(trials)
        for trial in trials:
            recorded = suite.returns[trial.task][suite.config_of(trial.params)]
            for replicate in trial.replicates:
                history.add_run(trial, replicate, Run(replicate, [0], returns=[float(rng.choice(recorded))]))
    return suite.regret(suite.config_of(search.winner().params))


def on_every_task(suite, runs, seed):
    """Random settings, each with one run on every task. The best mean quantile wins."""
    rng = np.random.default_rng(seed)
    configs = [suite.nearest(rng.random(len(suite.names))) for _ in range(runs // TASKS)]
    scores = [[rng.choice(recorded[config]) for config in configs] for recorded in suite.returns.values()]
    return suite.regret(configs[np.mean([among(own, own) for own in scores], axis=0).argmax()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--suites", type=int, default=8)
    parser.add_argument("--searches", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="which draws the suites")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    paths = sorted(args.folder.glob("**/ppo_*.runs.csv"))
    suites = [Suite(rng.choice(paths, TASKS, replace=False)) for _ in range(args.suites)]
    # The first method costs nothing, so it gets more searches.
    for method, searches in ((on_every_task, 20 * args.searches), (shared, args.searches)):
        regrets = np.array([[method(suite, args.runs, seed) for seed in range(searches)] for suite in suites])
        error = np.sqrt(regrets.var(axis=1, ddof=1).sum() / searches) / len(suites)
        print(f"{method.__name__}: {regrets.mean():.3f} ± {error:.3f}", flush=True)


if __name__ == "__main__":
    main()
