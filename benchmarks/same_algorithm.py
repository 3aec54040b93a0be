"""Do both engines learn alike? Each trains the same settings on the same seeds.

python benchmarks/same_algorithm.py [--seeds 15] [--out results/same_algorithm]
"""

import argparse
from pathlib import Path

import tuner
from tuner.tools.text import figure, span

TASKS = {
    "ARS, CartPole": ("ars", "CartPole-v1", 10_000, {"policy": "LinearPolicy", "n_delta": 2}),
    "ARS, Pendulum": (
        "ars",
        "Pendulum-v1",
        40_000,
        {
            "policy_kwargs": {"net_arch": [16]},
            "zero_policy": False,
            "normalize": True,
            "n_delta": 4,
            "learning_rate": 0.1,
            "delta_std": 0.2,
        },
    ),
    "PPO, CartPole": ("ppo", "CartPole-v1", 8192, {"n_envs": 8, "n_steps": 128, "batch_size": 128}),
    "PPO, Pendulum": (
        "ppo",
        "Pendulum-v1",
        24_576,
        {
            "n_envs": 8,
            "n_steps": 256,
            "batch_size": 128,
            "gamma": 0.9,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        },
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--out", type=Path, default=Path("results/same_algorithm"))
    args = parser.parse_args()
    print("| Task | Timesteps | fast | sb3 | Difference | 96.5% interval |\n|---|--:|--:|--:|--:|--:|")
    for name, (algorithm, env, timesteps, params) in TASKS.items():
        study = {"algorithm": algorithm, "env": env, "timesteps": timesteps, "params": params}
        study |= {"compare": {engine: {"engine": engine} for engine in ("fast", "sb3")}}
        study |= {"test": {"seeds": args.seeds}, "evaluation": {"episodes": 10}}
        summary = tuner.run_study(study, args.out / name, progress=False).summary()
        means, gap = ([figure(arm["mean_reward"]) for arm in summary["arms"].values()], summary["comparisons"][0])
        print(
            f"| {name} | {timesteps:,} | {' | '.join(means)} | "
            f"{figure(gap['difference'], True)} | {span(gap['interval'])} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
