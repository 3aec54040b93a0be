"""The search against one-seed TPE on live training: ARS on Pendulum, with the ranges of ars_seeding.

    python benchmarks/search_live.py [--arm common] [--searches 16] [--out results/search_live]

Both methods' winners meet the same test seeds, so the difference is paired by search.
"""

import argparse
from pathlib import Path

import numpy as np
from search_replay import METHODS

import tuner
from tuner import stats
from tuner.study_file.loading import StudyFile
from tuner.text import figure, span


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=16)
    parser.add_argument("--arm", default="common", help="of ars_seeding")
    parser.add_argument("--out", type=Path, default=Path("results/search_live"))
    args = parser.parse_args()
    study = StudyFile("ars_seeding").load().as_file()
    study |= {"compare": {args.arm: study["compare"][args.arm]}, "baseline": None}
    study |= {"evaluation": {"episodes": 50}, "test": {"seeds": 20}}
    print("| Method | Score it was chosen on | Test return | 95% interval |\n|---|--:|--:|--:|")
    tested = {}
    for method in ("tpe-1", "auto"):
        search = {"runs": 100, "repeats": args.searches} | METHODS[method]
        arm = tuner.run_study(study | {"search": search}, args.out / args.arm / method).summary()["arms"][args.arm]
        chosen, tested[method] = (
            np.array([w[key] for w in arm["winners"]]) for key in ("search_reward", "mean_reward")
        )
        print(f"| {method} | {figure(chosen.mean())} | {figure(arm['mean_reward'])} | {span(arm['interval'])} |")
    gain = tested["auto"] - tested["tpe-1"]
    print(f"Gain: {figure(gain.mean(), signed=True)} ({span(stats.interval(gain))})")


if __name__ == "__main__":
    main()
