"""Augmented Random Search (Mania, Guy and Recht, 2018, arXiv 1803.07055), as sb3-contrib has it."""

from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator, Field

from tuner.algorithms.definition import Algorithm
from tuner.algorithms.parameters import SHARED, SHARED_ENDS, Parameter, Rate, Seeding
from tuner.errors import BadKey
from tuner.tools.values import Count, Params, Positive, Real


def _one_env(value: int) -> int:
    if value != 1:
        raise ValueError("ARS plays whole episodes, so n_envs must be 1; --workers sets the processes")
    return value


def _ranges(timesteps: int) -> Params:
    most_directions = min(max(timesteps // 30_000, 8), 256)  # so that the budget allows several iterations
    return {
        "policy_kwargs": {"net_arch": {"choices": {"linear": [], "small": [16], "large": [64, 64]}}},
        "zero_policy": {"choices": [False, True]},
        "normalize": {"norm_obs": True, "norm_reward": False},
        "learning_rate": {"low": 3e-3, "high": 0.3, "log": True},
        "delta_std": {"low": 5e-3, "high": 0.5, "log": True},
        "n_delta": {"low": 1, "high": most_directions, "log": True},
        "top_fraction": {"low": 0.1, "high": 1.0},
    }


def _check(params: Params, searched: Collection[str]) -> None:
    if "n_top" in searched or "n_delta" in searched or "n_delta" not in params:
        return  # `_adjust` lowers it in the trials that need that
    if (params.get("n_top") or 0) > params["n_delta"]:
        raise BadKey(("n_top",), f"{params['n_top']} is above n_delta, which is {params['n_delta']}")


def _adjust(params: Params) -> Params:
    if "n_delta" not in params:  # a subclass may set it by itself
        return params
    adjusted, n_delta = dict(params), params["n_delta"]
    n_top = params.get("n_top") or max(1, round(adjusted.pop("top_fraction", 1) * n_delta))
    return adjusted | {"n_top": min(n_top, n_delta)}


def _equivalents(params: Params) -> Params:
    if "n_delta" not in params:
        return {}
    n_top = _adjust(params)["n_top"]
    return {"n_top": n_top, "top_fraction": params.get("top_fraction", n_top / params["n_delta"])}


ARS = Algorithm(
    name="ars",
    family="ars",
    code="sb3_contrib:ARS",
    title="ARS",
    parameters=SHARED
    | {
        "seeding": Parameter(Seeding, "common"),
        "n_envs": Parameter(Annotated[Count, AfterValidator(_one_env)]),
        "learning_rate": Parameter(Rate, 0.02),
        "delta_std": Parameter(Rate, 0.05),
        "n_delta": Parameter(Annotated[Count, Field(le=10_000)], 8),
        "n_top": Parameter(Count | None),  # by default n_delta
        "top_fraction": Parameter(Annotated[Positive, Field(le=1)]),
        "n_eval_episodes": Parameter(Annotated[Count, Field(le=1000)], 1),
        "zero_policy": Parameter(bool, True),
        "alive_bonus_offset": Parameter(Real, 0.0),
    },
    alternatives=("n_top", "top_fraction"),
    equivalents=_equivalents,
    check=_check,
    adjust=_adjust,
    ceilings={"n_top": "n_delta"},
    ranges=_ranges,
    natural_ends=SHARED_ENDS | {"top_fraction": 1, "n_delta": 1, "n_top": 1, "n_eval_episodes": 1},
    policies={"CnnPolicy": "MlpPolicy"},  # it has no other
    plays_candidates=True,
    fast_learner="tuner.engine.ars:learn",
    starter_timesteps=1_000_000,
    starter_params={"seeding": "common", "alive_bonus_offset": 0},
    comments={
        "seeding": "which training episodes share a reset seed",
        "zero_policy": "start from weights of zero",
        "delta_std": "the size of a perturbation",
        "n_delta": "directions per iteration",
        "top_fraction": "n_top, as a share of n_delta",
        "alive_bonus_offset": "-1 cancels a reward of 1 for staying alive",
    },
    zoo_name="ars",
)
