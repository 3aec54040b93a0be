"""Do the intervals over several tasks cover, and are the verdicts true? 4 tasks and 10 seeds, with a known truth.

    python benchmarks/aggregates.py [--studies 700]

One study goes through the coordinator. Its test runs then get new scores, again and again, and the product's analysis
reads them. The tasks differ in their level and in their noise.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import verdicts

from tuner.analysis import Analysis, stats
from tuner.analysis.aggregates import Aggregates
from tuner.analysis.views import normalisers

TASKS = {"a": (0.2, 0.05), "b": (0.4, 0.1), "c": (0.5, 0.3), "d": (0.8, 0.15)}  # the level, and the scale of the noise
NOISE = {
    "normal": lambda rng, size: rng.normal(size=size),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "bimodal": lambda rng, size: 2 * (rng.random(size) < 0.7) + 0.1 * rng.normal(size=size),
}
SCALES = ("score_range", "fixed reference", "own runs")
GAIN = 0.5  # of the better arm, in units of a task's noise
REFERENCE_RUNS = 100
QUANTILES = 2000  # that stand for a whole distribution


def two_arms(scale, seeds):
    content = verdicts.identical_arms("normal", 0, arms=2, test_seeds=seeds)
    tasks = {name: {"score_range": [0, 1]} if scale == "score_range" else {} for name in TASKS}
    return verdicts.simulate(content | {"tasks": tasks})[0]


def on_task(task, noise):
    level, scale = TASKS[task]
    return level + scale * noise


def redraw(history, draw, gain):
    """Give all test runs new scores, with arm1 that much ahead."""
    for trial in history.tests:
        noise = draw(len(trial.runs)) + gain * (trial.arm == "arm1")
        for replicate, score in zip(list(trial.runs), on_task(trial.task, noise), strict=True):
            trial.runs[replicate] = replace(trial.runs[replicate], returns=[float(score)])


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def measure(noise, scale, studies, seeds=10):
    """The shares of studies whose intervals cover the mean, the IQM and the probability, and with a false verdict.

    Where the reference is of a study's own runs, the truth is what new runs would score against that reference.
    """
    rng = np.random.default_rng(0)

    def draw(size):
        return NOISE[noise](rng, size)

    population = np.sort(draw(QUANTILES * 500))[250::500]
    true_chance = stats.probability_of_improvement(population + GAIN, population)
    history = two_arms(scale, seeds)
    outcomes = []
    for _ in range(studies):
        references = {task: sorted(on_task(task, draw(REFERENCE_RUNS))) for task in TASKS}
        history.change_header(references=references if scale == "fixed reference" else {})
        redraw(history, draw, gain=0)
        analysis = Analysis(history, Path())
        truth = np.ravel([normalise(on_task(task, population)) for task, normalise in normalisers(history).items()])
        of_mean = covers(analysis.scores["arm0"].interval(), truth.mean())
        of_iqm = covers(Aggregates(history).iqm("arm0").interval, stats.interquartile_mean(truth))
        is_false = analysis.comparisons[0].verdict != "undecided"

        redraw(history, draw, GAIN)
        of_chance = covers(Aggregates(history).improvement("arm1", "arm0").interval, true_chance)
        outcomes.append((of_mean, of_iqm, of_chance, is_false))
    return np.mean(outcomes, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=700)
    studies = parser.parse_args().studies
    print("| Scores | Normalised by | Mean covered | IQM covered | Probability covered | False verdicts |")
    print("|---|---|--:|--:|--:|--:|")
    for noise in NOISE:
        for scale in SCALES:
            shares = " | ".join(f"{share:.1%}" for share in measure(noise, scale, studies))
            print(f"| {noise} | {scale} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
