"""Studies whose every proposal, score and weight is written down, so that a change in behaviour shows.

They use the public API alone, so any release can run them: `python tests/traces.py FILE [NAME ...]`.
"""

import hashlib
import io
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import tuner

SPACE = {
    "n": {"low": 1, "high": 200, "log": True, "type": "int"},
    "x": {"low": -1, "high": 1},
    "kind": {"choices": ["a", "b", "c"]},
    "gamma": {"low": 0.5, "high": 0.9999, "log": "near_one"},
}


def rough(params, seed, episode_seeds):
    """A noisy bowl, with a region that crashes, one that diverges, and seeds that diverge anywhere."""
    rng = np.random.default_rng([seed, params["n"]])
    if params["x"] < -0.7:
        raise ValueError("too low")
    if params["x"] > 0.8 or rng.random() < 0.08:
        return [np.nan] * len(episode_seeds)
    loss = (params["n"] / 50 - 1) ** 2 + 4 * (params["x"] - 0.3) ** 2 + (params["kind"] != "b") + params["gamma"]
    return (0.5 * rng.normal() - loss + 0.1 * rng.normal(size=len(episode_seeds))).tolist()


def searched(failure_reward=None, **search):
    return {
        "algorithm": "traces:rough",
        "params": SPACE,
        "compare": {"free": {}, "narrow": {"params": {"kind": "b", "x": {"low": 0, "high": 1}}}},
        "baseline": {"params": {"n": 10, "x": 0, "kind": "a", "gamma": 0.9}},
        "search": {"runs": 40} | search,
        "evaluation": {"episodes": 2, "failure_reward": failure_reward},
        "test": {"seeds": 6},
        "limits": {"retries": 0},
    }


def trained(algorithm, env, engine="fast", **params):
    small = {
        "ars": {"n_delta": 10, "n_top": 4, "policy_kwargs": {"net_arch": [4]}, "zero_policy": False},
        "ppo": {"n_envs": 3, "n_steps": 64, "batch_size": 32, "n_epochs": 2},
    }
    return {
        "algorithm": algorithm,
        "env": env,
        "engine": engine,
        "timesteps": 1500,
        "params": small.get(algorithm, {}) | {"normalize": True} | params,
        "evaluation": {"episodes": 20},
        "test": {"seeds": 2},
    }


PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 25}
WRAPPED = {"wrappers": ["gymnasium.Wrapper"]}  # any wrapper rules out compiled dynamics
PRUNED = trained("ars", "probes:Walk", n_delta=2, n_top=1, delta_std={"low": 0.01, "high": 3, "log": True})
TUNED = {"low": 1e-4, "high": 1e-2, "log": True}

# Each is a study, then the overrides with which it grows. These give the same on any processor, up to rounding.
PORTABLE = {
    "auto": [searched()],
    "auto, repeated": [searched(runs=20, repeats=2)],
    "auto, grown": [searched(runs=16), {"search.runs": 18}, {"search.runs": 36, "test.seeds": 8}],
    "auto, with a failure reward": [searched(-3.0, runs=24, seeds_per_trial=2, finalists=3)],
    "tpe": [searched(sampler="tpe", runs=30)],
    "tpe, with no race": [searched(sampler="tpe", runs=40, seeds_per_trial=3, finalists=0, window=1)],
    "auto, pruned": [PRUNED | {"search": {"runs": 30, "prune": True}, "evaluation": {"episodes": 2}}],
    "ars, compiled": [trained("ars", PENDULUM)],
    "ars, real": [trained("ars", PENDULUM | WRAPPED, seeding="paired")],
    "ars, sb3": [trained("ars", PENDULUM, "sb3")],
    "ppo, compiled": [trained("ppo", PENDULUM, use_sde=True)],
    "ppo, real": [trained("ppo", PENDULUM | WRAPPED, seeding="common")],
    "ppo, sb3": [trained("ppo", PENDULUM, "sb3")],
}
# In these, rounding can flip a discrete action or grow in chaotic physics, so they repeat on one machine only.
LOCAL = {
    "tpe, pruned": [PRUNED | {"search": {"runs": 40, "prune": True, "sampler": "tpe"}}],
    "ars, compiled CartPole": [trained("ars", "CartPole-v1", seeding="independent")],
    "ars, Hopper": [trained("ars", "Hopper-v5", n_eval_episodes=2)],
    "ars, BipedalWalker": [trained("ars", {"id": "BipedalWalker-v3", "max_episode_steps": 60})],
    "ars, native": [trained("ars", PENDULUM, "auto", seeding="native")],
    "ppo, compiled CartPole": [trained("ppo", "CartPole-v1", learning_rate=TUNED) | {"search": {"runs": 10}}],
    "ppo, real CartPole": [trained("ppo", {"id": "CartPole-v1"} | WRAPPED, seeding="fixed")],
    "ppo, Hopper": [trained("ppo", "Hopper-v5")],
    "ppo, sampled": [trained("ppo", PENDULUM) | {"evaluation": {"episodes": 5, "deterministic": False}}],
    "ppo, variants": [trained("ppo", PENDULUM) | {"test": {"seeds": 3, "variants": {"moon": {"g": 1.6}}}}],
    "sac": [trained("stable_baselines3:SAC", PENDULUM, "auto", train_freq=50, policy_kwargs={"net_arch": [8]})],
}


def trace(content, *growths):
    """All that a study decided and found, as plain values."""
    content = content | {"module_paths": [str(Path(__file__).parent)]}
    with tempfile.TemporaryDirectory() as out:
        for overrides in ({}, *growths):
            results = tuner.run_study(content, out, workers=0, overrides=overrides, progress=False)
        return of_results(results) | {"weights": [_weights(Path(each)) for each in results.runs.model.dropna()[:1]]}


def of_results(results):
    runs = results.runs[["arm", "repeat", "trial", "phase", "replicate", "seed", "state", "mean_reward", "steps"]]
    tables = {"trials": results.trials.drop(columns="params"), "runs": runs}
    exact = results.episodes.reward.to_numpy().tobytes() + results.curves.training_return.to_numpy(float).tobytes()
    summary = results.summary()
    forget_folders(summary)
    return {
        "summary": summary,
        **{name: _columns(table) for name, table in tables.items()},
        "checksum": hashlib.sha256(exact).hexdigest()[:16],
    }


def forget_folders(summary):
    """The path of an agent's model is that of this folder."""
    arms = [*summary["arms"].values(), summary["baseline"] or {}]
    tasks = [task for arm in arms for task in (arm.get("tasks") or {}).values()]
    for owner in (summary, *tasks):
        (owner.get("agent") or {}).pop("model", None)


def _columns(table):
    return table.astype(object).where(table.notna(), None).to_dict("list")


def _weights(folder):
    """Every 97th, which is enough to show a difference and small enough to keep."""
    import torch

    layers = torch.load(io.BytesIO(zipfile.ZipFile(folder / "model.zip").read("policy.pth")))
    flat = torch.cat([layer.ravel() for layer in layers.values()]).numpy()
    return {"sample": flat[:: 97 if len(flat) > 97 else 1].tolist(), "checksum": hashlib.sha256(flat).hexdigest()[:16]}


if __name__ == "__main__":
    cases = PORTABLE | LOCAL
    Path(sys.argv[1]).write_text(json.dumps({name: trace(*cases[name]) for name in sys.argv[2:] or cases}))
