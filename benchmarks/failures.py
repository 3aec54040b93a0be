"""Do crashes and bad modes count against a setting, while a flaky machine does not? Whole studies, in memory.

python benchmarks/failures.py [--studies 100] [--runs 100]
"""

import argparse
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from verdicts import simulate

SPACE = {"x": {"low": 0, "high": 1}, "y": {"low": 0, "high": 1}}


def bold_or_safe(params, seed, episode_seeds):
    """Below x = 0.5 a run scores 100. Above it scores 110, unless it goes wrong. A flaky machine loses any run."""
    rng, is_bold = np.random.default_rng([seed, abs(hash((params["x"], params.get("y", 0))))]), params["x"] > 0.5
    goes_wrong = rng.random() < params["risk"] and is_bold
    if rng.random() < params["flaky"] or (goes_wrong and params["how"] == "crash"):
        raise RuntimeError("the simulator crashed")
    if goes_wrong:
        return np.nan if params["how"] == "diverge" else -100.0
    return 100 + 10 * is_bold + rng.normal(0, 3)


def bowl(params, seed, episode_seeds):
    rng = np.random.default_rng([seed, abs(hash((params["x"], params["y"])))])
    noise = rng.normal(0, 0.05)
    if rng.random() < params["flaky"]:
        raise RuntimeError("the machine went down")
    return noise - regret(params)


def regret(params):
    return (params["x"] - 0.3) ** 2 + (params["y"] - 0.8) ** 2


def winner(function, seed, runs=100, failure_reward=None, **params):
    content = {
        "algorithm": f"failures:{function}",
        "seed": seed,
        "params": SPACE | {"risk": 0, "how": "crash", "flaky": 0} | params,
        "search": {"runs": runs},
        "evaluation": {"episodes": 1, "failure_reward": failure_reward},
        "test": {"seeds": 1},
        "limits": {"retries": 0},
    }
    return simulate(content)[1]["arms"]["main"]["params"]


CASES = {
    "30% of bold runs crash": {"risk": 0.3},
    "30% diverge": {"risk": 0.3, "how": "diverge"},
    "30% crash, and score a `failure_reward` of 0": {"risk": 0.3, "failure_reward": 0},
    "30% crash, and score 95, so bold is better": {"risk": 0.3, "failure_reward": 95},
    "10% score -100": {"risk": 0.1, "how": "bad mode"},
    "A flaky machine loses 10% of all runs, so bold is better": {"flaky": 0.1},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--runs", type=int, default=100)
    args = parser.parse_args()
    silence = partial(logging.disable, logging.WARNING)  # or each study would report its crashes
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"), initializer=silence) as pool:

        def winners(function, **options):
            return list(pool.map(partial(winner, function, **{"runs": args.runs} | options), range(args.studies)))

        print("| What goes wrong | Studies that a safe setting wins |\n|---|--:|")
        for name, case in CASES.items():
            print(
                f"| {name} | {np.mean([each['x'] <= 0.5 for each in winners('bold_or_safe', **case)]):.0%} |",
                flush=True,
            )
        for name, case in {
            "flaky": {"flaky": 0.1},
            "sound, with 10% fewer runs": {"runs": args.runs * 9 // 10},
        }.items():
            regrets = [regret(each) for each in winners("bowl", **case)]
            print(f"Regret on a bowl, {name}: {np.mean(regrets):.4f} ± {np.std(regrets) / len(regrets) ** 0.5:.4f}")


if __name__ == "__main__":
    main()
