"""How much is lost by following the recommendation? Test scores with a known truth go through the product's rules.

    python benchmarks/recommendations.py [--studies 2000]

Regret is the best true mean less the recommended one's, in deviations of a seed. Beside it stands the rule of version
0.2, which kept the baseline unless Student's interval, corrected for all pairs, proved an arm better.
"""

import argparse
import math
from functools import cache
from pathlib import Path

import numpy as np
import scipy.stats

from tuner.analysis import Analysis
from tuner.history import Header, History
from tuner.records.phases import Phase
from tuner.records.plans import Look, Winner
from tuner.records.runs import Run, Trial
from tuner.search.method import METHOD_VERSION
from tuner.study_file.loading import StudyFile

# Each has a mean of 0 and a deviation of 1.
NOISE = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "long low tail": lambda rng, shape: (math.exp(0.5) - rng.lognormal(size=shape)) / math.sqrt(math.e**2 - math.e),
    "succeeds or fails": lambda rng, shape: (0.3 - (rng.random(shape) < 0.3)) / math.sqrt(0.21),
}
# The true means of the arms, and last the baseline's.
TRUTHS = {
    "The arm is better by 1.5": [1.5, 0],
    "The baseline is better by 1.5": [0, 1.5],
    "The arm is better by 0.5": [0.5, 0],
    "The baseline is better by 0.5": [0, 0.5],
    "Five arms from -0.5 to 1.5": [-0.5, 0, 0.5, 1, 1.5, 0],
}


@cache
def _study(arms, direction, failure_reward):
    compare = {name: {} for name in arms if name != "baseline"}
    evaluation = {"episodes": 1, "direction": direction, "failure_reward": failure_reward}
    content = {"algorithm": "verdicts:train", "compare": compare, "evaluation": evaluation}
    return StudyFile(content | {"baseline": {} if "baseline" in arms else None}).load()


def analysis_of(scores, looks=1, direction="maximize", failure_reward=None):
    """A finished study with these test scores, by arm. In place of a score, "failed" or "diverged" is a lost run."""

    def run(seed, score):
        return Run(seed, [seed], score, cause=score) if isinstance(score, str) else Run(seed, [seed], returns=[score])

    replicates = list(range(len(next(iter(scores.values())))))
    trials = [
        Trial(arm, 0, number, Phase.TEST, None, {}, {}, replicates, runs={k: run(k, own[k]) for k in replicates})
        for number, (arm, own) in enumerate(scores.items())
    ]
    look = Look({arm: [Winner({})] for arm in scores}, [replicates])
    study = _study(tuple(scores), direction, failure_reward)
    header = Header(study=study, method=METHOD_VERSION, looks=[look] * looks, finished=True)
    return Analysis(History(header, trials), Path())


def todays_choice(scores):
    names = [*(f"arm{k}" for k in range(len(scores) - 1)), "baseline"]
    return names.index(analysis_of(dict(zip(names, scores.tolist(), strict=True))).recommended)


def earlier_choice(scores):
    leads, seeds = scores[:-1] - scores[-1], scores.shape[1]
    quantile = scipy.stats.t.isf(0.035 / math.comb(len(scores), 2) / 2, seeds - 1)
    is_proven = leads.mean(axis=1) > quantile * leads.std(axis=1, ddof=1) / math.sqrt(seeds)
    return int(np.where(is_proven, leads.mean(axis=1), -np.inf).argmax()) if is_proven.any() else len(scores) - 1


def measure(truth, noise, seeds, studies, choose):
    """The mean regret, and the share of studies that recommend the best."""
    truth, rng = np.array(truth, float), np.random.default_rng(0)
    chosen = truth[[choose(truth[:, None] + NOISE[noise](rng, (len(truth), seeds))) for _ in range(studies)]]
    return (truth.max() - chosen).mean(), (chosen == truth.max()).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    studies = parser.parse_args().studies
    for noise in NOISE:
        print(f"\nScores: {noise}. Regret (share that recommend the best), today / in 0.2\n")
        print("| Truth | 3 seeds | 10 seeds | 30 seeds |\n|---|--:|--:|--:|")
        for name, truth in TRUTHS.items():
            cells = [
                " / ".join(
                    "{:.2f} ({:.0%})".format(*measure(truth, noise, seeds, studies, choose))
                    for choose in (todays_choice, earlier_choice)
                )
                for seeds in (3, 10, 30)
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
