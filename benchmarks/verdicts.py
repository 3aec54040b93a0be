"""Do the intervals cover, and are the verdicts true? Whole studies on training functions with a known truth.

    python benchmarks/verdicts.py [--studies 500]

The studies go through the product's coordinator and summary. Only the database is left out, for speed.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from tuner.analysis import Analysis
from tuner.coordinator.course import Course
from tuner.coordinator.runner import Runner
from tuner.coordinator.stages import run_stages
from tuner.coordinator.warm_start import anchors, portfolios
from tuner.executors.inline import Inline
from tuner.history import Header, History
from tuner.pages.summary import summarise
from tuner.records.handling import Handling
from tuner.search.budgets import plan_budgets
from tuner.search.method import METHOD_VERSION, Method
from tuner.study_file.loading import StudyFile

# Each has a mean of 0.
NOISE = {
    "normal": lambda rng: rng.normal(),
    "bimodal 70/30": lambda rng: (0.3 if rng.random() < 0.7 else -0.7) + 0.05 * rng.normal(),
    "gamma of shape 4": lambda rng: rng.gamma(4) - 4,
    "constant": lambda rng: 0.0,
    "episode seed": lambda rng: 0.05 * rng.normal(),
    "lognormal": lambda rng: rng.lognormal() - np.exp(0.5),
    "5% failures": lambda rng: (0.05 if rng.random() < 0.95 else -0.95) + 0.01 * rng.normal(),
}


def train(params, seed, episode_seeds):
    """The true score is -x². Arms differ only in their stream of luck, so none is better."""
    x = params.get("x", 0)
    luck = np.random.default_rng([seed, params["stream"], abs(hash(x))])  # or it would cancel among finalists
    score = NOISE[params["noise"]](luck) - x**2
    by_episode = params["noise"] == "episode seed"
    return [score + (np.random.default_rng(each).normal() if by_episode else 0) for each in episode_seeds]


def simulate(content, history=None):
    """Run a study in memory, or go on with one."""
    study = StudyFile(content).load()
    history = history or History(Header(study=study, method=METHOD_VERSION))
    history.change_header(handlings=dict.fromkeys(study.task_names(), Handling()))
    history.change_header(study=study, anchors=anchors(study, {}), portfolios=portfolios(study))
    plan_budgets(history, Method())
    with tempfile.TemporaryDirectory() as models:
        run_stages(Course(history, Runner(Inline(), study, history, study.workplace(), Path(models)), Path(models)))
    return history, summarise(Analysis(history, Path()))


def identical_arms(noise, seed, arms=3, test_seeds=30, **keys):
    return {
        "algorithm": "verdicts:train",
        "seed": seed,
        "params": {"noise": noise},
        "compare": {f"arm{k}": {"params": {"stream": k}} for k in range(arms)},
        "evaluation": {"episodes": 4},
        "test": {"seeds": test_seeds},
    } | keys


def _covers(arm, truth=0.0):
    return arm["interval"][0] <= truth <= arm["interval"][1]


def _any_verdict(summary):
    return any(each["verdict"] != "undecided" for each in summary["comparisons"])


def one_look(noise, seed):
    """The share of intervals that cover, whether there is a false verdict, and the share warned of skew."""
    summary = simulate(identical_arms(noise, seed))[1]
    warned = sum("skewed" in warning for warning in summary["warnings"])
    return np.mean([_covers(arm) for arm in summary["arms"].values()]), _any_verdict(summary), warned / 3


def many_looks(seed):
    """Whether adding seeds until a verdict appears finds one."""
    history = None
    for test_seeds in (10, 20, 30, 40, 60, 80):
        history, summary = simulate(identical_arms("normal", seed, arms=2, test_seeds=test_seeds), history)
        if _any_verdict(summary):
            return True
    return False


def tuned(seed, repeats):
    """Coverage of the winner's true score, and false verdicts between two arms that are tuned alike."""
    search = {"runs": 8, "repeats": repeats, "sampler": "random"}
    content = identical_arms("normal", seed, arms=2, test_seeds=30 // repeats, search=search)
    content["params"]["x"] = {"low": -2, "high": 2}
    summary = simulate(content)[1]
    arm = summary["arms"]["arm0"]
    return _covers(arm, -(arm["params"]["x"] ** 2)), _any_verdict(summary)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500)
    seeds = range(parser.parse_args().studies)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:

        def mean(function):
            return np.mean(list(pool.map(function, seeds, chunksize=50)), axis=0)

        print(
            "| Scores | Intervals that cover | Studies with a false verdict | Arms warned of skew |\n|---|--:|--:|--:|"
        )
        for noise in NOISE:
            print("| {} | {:.1%} | {:.1%} | {:.0%} |".format(noise, *mean(partial(one_look, noise))), flush=True)
        print(f"False verdicts over six looks: {mean(many_looks):.1%}")
        print(f"Intervals that cover a tuned winner's true score: {mean(partial(tuned, repeats=1))[0]:.1%}")
        print(f"False verdicts between arms with 5 repeats: {mean(partial(tuned, repeats=5))[1]:.1%}")


if __name__ == "__main__":
    main()
