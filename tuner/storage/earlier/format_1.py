"""From format 1 to format 2. Format 1 did not store its defaults, so they are kept here, and never change."""

import math
from collections import Counter
from typing import Any

_KEYS = {
    "seed": 0,
    "engine": "auto",
    "search": {
        "runs": 100, "seeds_per_trial": "auto", "finalists": "auto", "sampler": "auto", "repeats": 1, "window": 4,
        "prune": False, "start_from": None,
    },
    "evaluation": {
        "episodes": 50, "metric": "return", "deterministic": True, "failure_reward": None, "checkpoints": 10,
    },
    "test": {"seeds": 30, "engine": "same", "variants": {}},
    "limits": {"seconds_per_run": None, "retries": 2},
}  # fmt: skip
_PARAMS = {
    "ars": {
        "seeding": "common", "normalize": False, "learning_rate": 0.02, "delta_std": 0.05, "n_delta": 8,
        "n_eval_episodes": 1, "zero_policy": True, "alive_bonus_offset": 0.0,
    },
    "ppo": {
        "seeding": "independent", "n_envs": 1, "normalize": False, "learning_rate": 3e-4, "n_steps": 2048,
        "batch_size": 64, "n_epochs": 10, "gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.2, "clip_range_vf": None,
        "normalize_advantage": True, "ent_coef": 0.0, "vf_coef": 0.5, "max_grad_norm": 0.5, "use_sde": False,
        "sde_sample_freq": -1, "target_kl": None,
    },
}  # fmt: skip


def _ranges(algorithm: str, timesteps: int) -> dict[str, Any]:
    return {
        "ars": {
            "policy_kwargs": {"net_arch": {"choices": {"linear": [], "small": [16], "large": [64, 64]}}},
            "zero_policy": {"choices": [False, True]},
            "normalize": {"norm_obs": True, "norm_reward": False},
            "learning_rate": {"low": 3e-3, "high": 0.3, "log": True},
            "delta_std": {"low": 5e-3, "high": 0.5, "log": True},
            "n_delta": {"low": 1, "high": min(max(timesteps // 30_000, 8), 256), "log": True},
            "top_fraction": {"low": 0.1, "high": 1.0},
        },
        "ppo": {
            "n_envs": 4,
            "normalize": {"choices": [False, True]},
            "learning_rate": {"low": 1e-5, "high": 3e-3, "log": True},
            "n_steps": {"low": 8, "high": min(max(timesteps // 16, 16), 2048), "log": True},
            "batch_size": {"low": 32, "high": 512, "log": True},
            "n_epochs": {"low": 3, "high": 20},
            "gamma": {"low": 0.9, "high": 0.9999, "log": "near_one"},
            "gae_lambda": {"low": 0.8, "high": 1.0},
            "clip_range": {"low": 0.1, "high": 0.4},
            "ent_coef": {"low": 0.0, "high": 0.01},
        },
    }.get(algorithm, {})


def migrate(header: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    study, facts = header["study"], header.pop("facts")
    trained = [(arm["algorithm"], arm["timesteps"]) for arm in study["arms"].values()]
    ranges = {f"{algorithm} {timesteps}": _ranges(algorithm, timesteps or 0) for algorithm, timesteps in trained}
    study["defaults"] = {"keys": _KEYS, "params": _PARAMS, "ranges": ranges, "arms": list(study["arms"])}
    study["defaults"]["format_1"] = True
    header["method"] = 1
    header["handling"] = {"policy": facts["policy"], "renew": "always" if facts["fresh_instances"] else "never"}
    header["handling"]["format_1"] = True
    header["warnings"] = facts["warnings"] + header["warnings"]
    header["code"] = header.pop("sources")
    header["budgets"] = _number_budgets(trials)
    for look in header["looks"]:
        look["comparisons"] = math.comb(len(look["winners"]), 2)
        for winner in filter(None, (winner for row in look["winners"].values() for winner in row)):
            winner["setting"] = winner.pop("trial")
    _date_winners(header, trials)
    for trial in trials:
        trial["setting"], trial["round"] = trial.pop("source"), trial.pop("stage")


def _date_winners(header: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    """The last look's winners are from all of their searches' trials, unless the study has begun to grow since."""
    searched = [trial for trial in trials if trial["phase"] != "test"]
    sizes = Counter((trial["arm"], trial["repeat"]) for trial in searched)
    is_testing = all(trial["closed"] for trial in searched) and not all(trial["closed"] for trial in trials)
    if header["looks"] and (header["finished"] or is_testing):
        for arm, row in header["looks"][-1]["winners"].items():
            for repeat, winner in enumerate(row):
                if winner:
                    winner["trials"] = sizes[arm, repeat]


def _number_budgets(trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """In format 1, a trial's `budget` was the value of search.runs. It becomes the number of a budget.

    A budget whose race had not begun ends where its trials do, so the search plans the rest anew.
    """
    searches: dict[tuple[str, int], dict[int, list[dict[str, Any]]]] = {}
    for trial in trials:
        if trial["phase"] != "test":
            searches.setdefault((trial["arm"], trial["repeat"]), {}).setdefault(trial["budget"], []).append(trial)
    budgets = []
    for (arm, repeat), by_runs in searches.items():
        spent = 0
        for number, (runs, own) in enumerate(by_runs.items()):
            raced = sum(len(trial["replicates"]) for trial in own if trial["phase"] == "confirm")
            spent += sum(len(trial["replicates"]) for trial in own)
            ends = {"runs": runs, "asked": runs} if raced else {"runs": spent}
            budgets.append({"arm": arm, "repeat": repeat, "proposals": spent - raced} | ends)
            for trial in own:
                trial["budget"] = number
    return budgets
