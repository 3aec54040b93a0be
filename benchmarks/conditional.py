"""`auto` against TPE on a conditional space, whose truth is known.

    python benchmarks/conditional.py [--runs 100] [--searches 40]

The space is that of choosing an optimiser: three branches with their own parameters, and one shared learning rate.
"""

import argparse

import numpy as np
from search_replay import METHODS
from verdicts import simulate


def suggest(trial):
    params = {"rate": trial.suggest_float("rate", 1e-5, 1, log=True)}
    params["kind"] = trial.suggest_categorical("kind", ["sgd", "adam", "rmsprop"])
    if params["kind"] == "sgd" and trial.suggest_categorical("has_momentum", [False, True]):
        params["momentum"] = trial.suggest_float("momentum", 0, 1)
    if params["kind"] == "adam":
        params |= {"beta": trial.suggest_float("beta", 0, 1), "eps": trial.suggest_float("eps", 1e-9, 0.1, log=True)}
    if params["kind"] == "rmsprop":
        params["decay"] = trial.suggest_float("decay", 0, 1)
    layers = trial.suggest_int("layers", 1, 3)
    return params | {"widths": [trial.suggest_int(f"width_{i}", 8, 512, log=True) for i in range(layers)]}


def regret(params):
    """It is 0 for Adam at a rate of 1e-3, with beta 0.8, eps 1e-6 and two layers of 64."""
    best_rate = {"sgd": -1.5, "adam": -3, "rmsprop": -3.5}[params["kind"]]
    loss = (np.log10(params["rate"]) - best_rate) ** 2 / 2 + {"sgd": 0.3, "adam": 0, "rmsprop": 0.5}[params["kind"]]
    loss += 0.3 * abs(len(params["widths"]) - 2) + np.mean(np.log(np.divide(params["widths"], 64)) ** 2) / 4
    if params["kind"] == "sgd":
        loss += (params.get("momentum", 0) - 0.9) ** 2
    if params["kind"] == "adam":
        loss += 2 * (params["beta"] - 0.8) ** 2 + (np.log10(params["eps"]) + 6) ** 2 / 20
    return float(loss + (params.get("decay", 0.7) - 0.7) ** 2)


def train(params, seed, episode_seeds):
    return [params["noise"] * np.random.default_rng(seed).normal() - regret(params)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--searches", type=int, default=40)
    args = parser.parse_args()
    methods = {name: METHODS[name] for name in ("tpe-1", "auto")} | {"tpe with a race": {"sampler": "tpe"}}
    print(f"| Noise | {' | '.join(methods)} |\n|--:|--:|--:|--:|")
    for noise in (0.1, 0.5):
        study = {"algorithm": "conditional:train", "suggest": "conditional:suggest", "params": {"noise": noise}}
        study |= {"evaluation": {"episodes": 1}, "test": {"seeds": 1}}
        cells = []
        for search in methods.values():
            studies = [study | {"seed": seed, "search": search | {"runs": args.runs}} for seed in range(args.searches)]
            regrets = [regret(simulate(each)[1]["arms"]["main"]["params"]) for each in studies]
            cells.append(f"{np.mean(regrets):.2f} ± {np.std(regrets, ddof=1) / len(regrets) ** 0.5:.2f}")
        print(f"| {noise} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
