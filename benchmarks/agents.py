"""Is the chosen agent better than the best test run, and does its interval cover?

    python benchmarks/agents.py [--studies 8]

An agent's true return is its mean on 300 further episodes. Each study has the default ranges, 14 runs and 3 test seeds.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import tuner
from tuner.agent import choose_run
from tuner.engine.evaluation import play_model
from tuner.engine.kinds import open_lanes
from tuner.jobs import job_of
from tuner.results import load_analysis
from tuner.tools.files import read_model
from tuner.training.models import build_model, open_for_training

TASKS = [
    ("ars", "Pendulum-v1", 300_000),
    ("ars", "Acrobot-v1", 100_000),
    ("ars", "MountainCarContinuous-v0", 200_000),
    ("ppo", "CartPole-v1", 8_000),
]


def true_return(analysis, trial, run):
    job = job_of(analysis.study, analysis.header.handlings, trial, trial.replicates[0])
    files = read_model(analysis.header.model_folder(analysis.folder, trial, run.seed))
    with open_for_training(job) as instances:
        model = build_model(replace(job, pretrained=files), instances)
        return play_model(model, open_lanes(instances), list(range(300))).returns.mean()


def study(algorithm, env, timesteps, seed):
    content = {"algorithm": algorithm, "env": env, "timesteps": timesteps, "seed": seed}
    sizes = {"search": {"runs": 14}, "evaluation": {"episodes": 20}, "test": {"seeds": 3}}
    with tempfile.TemporaryDirectory() as folder:
        tuner.run_study(content | sizes, Path(folder, "out"), workers=0, progress=False)
        analysis = load_analysis(Path(folder, "out"))
        agent = analysis.agent
        chosen = true_return(analysis, agent.trial, agent.run)
        best_tested = true_return(analysis, *choose_run(analysis, analysis.recommended, None))
        return chosen, best_tested, agent.interval[0] <= chosen <= agent.interval[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=8)
    seeds = range(parser.parse_args().studies)
    print("| Task | The chosen agent | The best test run | Gain | Covered |\n|---|--:|--:|--:|--:|")
    for algorithm, env, timesteps in TASKS:
        chosen, tested, covers = np.transpose([study(algorithm, env, timesteps, seed) for seed in seeds])
        gain = f"{np.mean(chosen - tested):+.1f} ± {np.std(chosen - tested, ddof=1) / len(seeds) ** 0.5:.1f}"
        cells = [f"{algorithm.upper()}, {env}", f"{chosen.mean():.1f}", f"{tested.mean():.1f}", gain]
        print(f"| {' | '.join(cells)} | {covers.sum():.0f} of {len(seeds)} |", flush=True)


if __name__ == "__main__":
    main()
