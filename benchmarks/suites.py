"""Regret of the search for one setting on four tasks, replayed on recorded runs.

    python benchmarks/suites.py FOLDER [--runs 100] [--suites 30] [--searches 4]

FOLDER and its subfolders hold ARLBench's tasks, as for search_replay.py. Those of PPO share their configurations, so
any four are a suite. A setting is worth the mean over the tasks of its runs' quantiles among that task's runs.

Only 256 configurations were recorded, and there are two ways to bridge that. Either the search may propose only those,
or it proposes any point and gets a run of the nearest one. Then its model is told of a setting that never trained.
"""

import argparse
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.spatial.distance import cdist
from search_replay import load_task

from tuner.history import Header, History
from tuner.records.handling import Handling
from tuner.records.runs import Run, SearchKey
from tuner.records.scales import among
from tuner.search.asking import Asking
from tuner.search.budgets import plan_budgets
from tuner.search.method import METHOD_VERSION, Method
from tuner.search.noise_aware import NoiseAwareSampler
from tuner.search.search import Search
from tuner.study_file.model import Study

TASKS = 4


class Suite:
    def __init__(self, paths):
        loaded = [load_task(path.parent, path.name.removesuffix(".runs.csv")) for path in paths]
        self.cube = loaded[0][0]
        self.returns = {f"task{k}": returns for k, (_, returns) in enumerate(loaded)}
        self.quantiles = [among(own, own.ravel()) for own in self.returns.values()]
        self.worth = np.mean(self.quantiles, axis=(0, 2))
        self.names = [f"x{axis}" for axis in range(self.cube.shape[1])]

    def nearest(self, position):
        return int(((self.cube - position) ** 2).sum(axis=1).argmin())

    def config_of(self, params):
        return self.nearest([params[name] for name in self.names])

    def regret(self, config):
        return (self.worth.max() - self.worth[config]) / (self.worth.max() - np.median(self.worth))


@contextmanager
def only_recorded(suite):
    """Let the search propose nothing but the recorded configurations."""
    design_point = NoiseAwareSampler.design_point

    def recorded(positions):
        return suite.cube[np.unique(cdist(positions, suite.cube).argmin(axis=1))]

    def recorded_design_point(sampler, number):
        return recorded([design_point(sampler, number)])[0]

    with ExitStack() as patches:
        patches.enter_context(patch.object(Asking, "_settle", staticmethod(recorded)))
        patches.enter_context(patch.object(NoiseAwareSampler, "design_point", recorded_design_point))
        yield


def searched(suite, runs, seed, tasks, play):
    """The regret of the product's search. `play` takes a task and a configuration, and gives a run's score."""
    arm = {"algorithm": "replay", "family": "function", "timesteps": None, "engine": "auto"}
    arm["params"] = {name: {"low": 0, "high": 1} for name in suite.names}
    study = Study(seed=seed, search={"runs": runs}, arms={"main": arm}, tasks={name: {} for name in tasks})
    handlings = dict.fromkeys(study.task_names(), Handling())
    history = History(Header(study=study, method=METHOD_VERSION, handlings=handlings))
    plan_budgets(history, Method())
    search = Search(history, SearchKey("main", 0), Method())
    while trials := search.next_trials():
        history.add_trials(trials)
        for trial in trials:
            for replicate in trial.replicates:
                score = play(trial.task, suite.config_of(trial.params))
                history.add_run(trial, replicate, Run(replicate, [0], returns=[float(score)]))
    return suite.regret(suite.config_of(search.winner().params))


def one_task_for_each_run(suite, runs, seed):
    rng = np.random.default_rng(seed)
    return searched(suite, runs, seed, suite.returns, lambda task, config: rng.choice(suite.returns[task][config]))


def every_task_for_each_proposal(suite, runs, seed):
    """The same search on the mean over all tasks. It is given the true quantiles, which no real search has."""
    rng = np.random.default_rng(seed)

    def play(_, config):
        return np.mean([rng.choice(own[config]) for own in suite.quantiles])

    return searched(suite, runs // TASKS, seed, (), play)


def every_task_for_each_random_setting(suite, runs, seed):
    """The best mean quantile wins."""
    rng = np.random.default_rng(seed)
    configs = [suite.nearest(rng.random(len(suite.names))) for _ in range(runs // TASKS)]
    scores = [[rng.choice(recorded[config]) for config in configs] for recorded in suite.returns.values()]
    return suite.regret(configs[np.mean([among(own, own) for own in scores], axis=0).argmax()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--suites", type=int, default=30)
    parser.add_argument("--searches", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0, help="which draws the suites")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    paths = sorted(args.folder.glob("**/ppo_*.runs.csv"))
    suites = [Suite(rng.choice(paths, TASKS, replace=False)) for _ in range(args.suites)]
    seeds = rng.integers(2**31, size=(args.suites, args.searches)).tolist()

    def report(method, protocol, name):
        regrets = []
        for suite, own_seeds in zip(suites, seeds, strict=True):
            with protocol(suite):
                regrets.append([method(suite, args.runs, seed) for seed in own_seeds])
        error = np.sqrt(np.var(regrets, axis=1, ddof=1).sum() / args.searches) / len(suites)
        print(f"{method.__name__}, {name}: {np.mean(regrets):.3f} ± {error:.3f}", flush=True)

    report(every_task_for_each_random_setting, nullcontext, "either way")
    for method in (every_task_for_each_proposal, one_task_for_each_run):
        report(method, only_recorded, "only recorded settings")
        report(method, nullcontext, "the nearest recorded setting")


if __name__ == "__main__":
    main()
