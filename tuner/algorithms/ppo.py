"""Proximal Policy Optimization (Schulman et al., 2017, arXiv 1707.06347), as SB3 has it."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field

from tuner.algorithms.definition import Algorithm, ranges_for_images
from tuner.algorithms.parameters import SHARED, SHARED_ENDS, Parameter, Rate, Share, Size
from tuner.errors import BadKey
from tuner.tools.values import Integer, Params, Positive, Real


def _ranges(timesteps: int) -> Params:
    most_steps = min(max(timesteps // 16, 16), 2048)  # so that the budget allows several updates
    return {
        "n_envs": 4,
        "normalize": {"choices": [False, True]},
        "learning_rate": {"low": 1e-5, "high": 3e-3, "log": True},
        "n_steps": {"low": 8, "high": most_steps, "log": True},
        "batch_size": {"low": 32, "high": 512, "log": True},
        "n_epochs": {"low": 3, "high": 20},
        "gamma": {"low": 0.9, "high": 0.9999, "log": "near_one"},
        "gae_lambda": {"low": 0.8, "high": 1.0},
        "clip_range": {"low": 0.1, "high": 0.4},
        "ent_coef": {"low": 0.0, "high": 0.01},
    }


def _check(params: Params, searched: Collection[str]) -> None:
    if "n_steps" in params and params["n_steps"] * params["n_envs"] < 2:
        raise BadKey(("n_steps",), "n_steps times n_envs must be 2 or more")


def _adjust(params: Params) -> Params:
    if "batch_size" not in params or "n_steps" not in params:  # a subclass may set them by itself
        return params
    rollout = params["n_steps"] * params["n_envs"]
    return params | {"batch_size": min(params["batch_size"], rollout)}


PPO = Algorithm(
    name="ppo",
    family="ppo",
    code="stable_baselines3:PPO",
    title="PPO",
    parameters=SHARED
    | {
        "learning_rate": Parameter(Rate, 3e-4),
        "n_steps": Parameter(Size, 2048),
        "batch_size": Parameter(Annotated[Size, Field(ge=2)], 64),
        "n_epochs": Parameter(Size, 10),
        "gamma": Parameter(Share, 0.99),
        "gae_lambda": Parameter(Share, 0.95),
        "clip_range": Parameter(Rate, 0.2),
        "clip_range_vf": Parameter(Rate | None, None),
        "normalize_advantage": Parameter(bool, True),
        "ent_coef": Parameter(Real, 0.0),
        "vf_coef": Parameter(Annotated[Real, Field(ge=0)], 0.5),
        "max_grad_norm": Parameter(Positive, 0.5),
        "use_sde": Parameter(bool, False),
        "sde_sample_freq": Parameter(Integer, -1),
        "target_kl": Parameter(Positive | None, None),
        "rollout_buffer_class": Parameter(str | None),
        "rollout_buffer_kwargs": Parameter(dict[str, Any] | None),
    },
    check=_check,
    adjust=_adjust,
    ceilings={"batch_size": "the rollout, n_steps times n_envs"},
    ranges=_ranges,
    for_images=ranges_for_images,
    natural_ends=SHARED_ENDS,
    fast_learner="tuner.engine.ppo:learn",
    comments={"n_steps": "per environment and rollout"},
    zoo_name="ppo",
)
