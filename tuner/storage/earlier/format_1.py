"""The migration from format 1 to format 2.

Format 1 did not store its defaults, so they are kept here, and never change.
"""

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
    """Return the ranges that format 1 searched if a study file gave none."""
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
    """Change a header and its trials, in place, into those of format 2."""
    facts = header.pop("facts")
    header["study"]["defaults"] = _defaults(header["study"]["arms"])
    header["method"] = 1
    header["handling"] = {
        "policy": facts["policy"],
        "renew": "always" if facts["fresh_instances"] else "never",
        "format_1": True,
    }
    header["warnings"] = facts["warnings"] + header["warnings"]
    header["code"] = header.pop("sources")
    header["budgets"] = _number_budgets(trials)
    for look in header["looks"]:
        _migrate_look(look)
    _date_winners(header, trials)
    for trial in trials:
        trial["setting"] = trial.pop("source")
        trial["round"] = trial.pop("stage")


def _defaults(arms: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults that a study with these arms began with."""
    ranges = {}
    for arm in arms.values():
        algorithm = arm["algorithm"]
        timesteps = arm["timesteps"]
        ranges[f"{algorithm} {timesteps}"] = _ranges(algorithm, timesteps or 0)
    return {"keys": _KEYS, "params": _PARAMS, "ranges": ranges, "arms": list(arms), "format_1": True}


def _migrate_look(look: dict[str, Any]) -> None:
    look["comparisons"] = math.comb(len(look["winners"]), 2)
    for winners in look["winners"].values():
        for winner in winners:
            if winner:
                winner["setting"] = winner.pop("trial")


def _date_winners(header: dict[str, Any], trials: list[dict[str, Any]]) -> None:
    """Note in each of the last look's winners how many trials it was chosen from.

    Those are all the trials of its search, unless the study has begun to grow since.
    """
    searched = [trial for trial in trials if trial["phase"] != "test"]
    sizes = Counter((trial["arm"], trial["repeat"]) for trial in searched)
    are_searches_closed = all(trial["closed"] for trial in searched)
    is_testing = are_searches_closed and not all(trial["closed"] for trial in trials)
    if header["looks"] and (header["finished"] or is_testing):
        for arm, winners in header["looks"][-1]["winners"].items():
            for repeat, winner in enumerate(winners):
                if winner:
                    winner["trials"] = sizes[arm, repeat]


def _number_budgets(trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the budgets of all searches, and give each trial the number of its own.

    In format 1, a trial's `budget` was the value of search.runs.
    """
    searches: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for trial in trials:
        if trial["phase"] != "test":
            searches.setdefault((trial["arm"], trial["repeat"]), []).append(trial)
    budgets = []
    for (arm, repeat), search_trials in searches.items():
        budgets += _number_budgets_of_search(arm, repeat, search_trials)
    return budgets


def _number_budgets_of_search(arm: str, repeat: int, trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    by_asked_runs: dict[int, list[dict[str, Any]]] = {}
    for trial in trials:
        by_asked_runs.setdefault(trial["budget"], []).append(trial)

    budgets = []
    spent = 0
    for number, (asked, budget_trials) in enumerate(by_asked_runs.items()):
        raced = 0
        for trial in budget_trials:
            trial["budget"] = number
            spent += len(trial["replicates"])
            if trial["phase"] == "confirm":
                raced += len(trial["replicates"])
        budget = {"arm": arm, "repeat": repeat, "proposals": spent - raced}
        if raced:
            budget["runs"] = asked
            budget["asked"] = asked
        else:
            # Its race had not begun. It ends where its trials do, so the search plans the rest anew.
            budget["runs"] = spent
        budgets.append(budget)
    return budgets
