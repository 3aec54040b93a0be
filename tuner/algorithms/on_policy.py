"""The on-policy algorithms other than PPO. Their default ranges hold RL Zoo's tuned values."""

from dataclasses import replace
from itertools import chain
from typing import Annotated

from pydantic import Field

from tuner.algorithms.definition import Algorithm, ranges_for_images
from tuner.algorithms.parameters import SHARED, SHARED_ENDS, Parameter, Parameters, Rate, Share, Size
from tuner.algorithms.ppo import PPO
from tuner.tools.values import Count, Params, Positive, Real


def _of_ppo(*names: str) -> Parameters:
    return {name: PPO.parameters[name] for name in names}


def _ranges_of_ppo(timesteps: int, *names: str) -> Params:
    return {name: PPO.ranges(timesteps)[name] for name in names}


def _ppo_without(*names: str) -> Parameters:
    return {name: parameter for name, parameter in PPO.parameters.items() if name not in names}


def _a2c_ranges(timesteps: int) -> Params:
    return _ranges_of_ppo(timesteps, "n_envs", "normalize", "gamma", "gae_lambda", "ent_coef") | {
        "learning_rate": {"low": 5e-5, "high": 5e-3, "log": True},
        "n_steps": {"low": 4, "high": min(max(timesteps // 64, 8), 128), "log": True},
        "vf_coef": {"low": 0.2, "high": 1.0},
    }


def _trpo_ranges(timesteps: int) -> Params:
    return _ranges_of_ppo(timesteps, "normalize", "batch_size", "gamma", "gae_lambda") | {
        "n_envs": 2,
        "learning_rate": {"low": 1e-4, "high": 3e-3, "log": True},
        "n_steps": {"low": 32, "high": min(max(timesteps // 16, 64), 2048), "log": True},
        "target_kl": {"low": 0.003, "high": 0.1, "log": True},
        "cg_damping": {"low": 0.001, "high": 0.3, "log": True},
        "n_critic_updates": {"low": 5, "high": 30},
    }


def _without_a_lone_sample(params: Params) -> Params:
    """Unlike PPO, its two variants normalise the advantages of a last minibatch of one, which gives NaN."""
    params = PPO.adjust(params)
    if "batch_size" not in params or "n_steps" not in params or not params.get("normalize_advantage", True):
        return params
    rollout = params["n_steps"] * params["n_envs"]
    sizes = chain(range(params["batch_size"], 1, -1), range(params["batch_size"], rollout + 1))
    return params | {"batch_size": next(size for size in sizes if rollout % size != 1)}


_NO_LONE_SAMPLE = {"batch_size": "the largest size that fits the rollout and leaves no minibatch of one"}
_SDE, _BUFFER = ("use_sde", "sde_sample_freq"), ("rollout_buffer_class", "rollout_buffer_kwargs")

A2C = Algorithm(
    name="a2c",
    family="a2c",
    code="stable_baselines3:A2C",
    title="A2C",
    parameters=SHARED
    | _of_ppo("gamma", "ent_coef", "vf_coef", "max_grad_norm", *_SDE, *_BUFFER)
    | {
        "learning_rate": Parameter(Rate, 7e-4),
        "n_steps": Parameter(Size, 5),
        "gae_lambda": Parameter(Share, 1.0),
        "rms_prop_eps": Parameter(Positive, 1e-5),
        "use_rms_prop": Parameter(bool, True),
        "normalize_advantage": Parameter(bool, False),
    },
    ranges=_a2c_ranges,
    for_images=ranges_for_images,
    natural_ends=SHARED_ENDS,
    fast_learner=PPO.fast_learner,
    comments=PPO.comments,
    zoo_name="a2c",
)
TRPO = replace(
    PPO,
    name="trpo",
    family="trpo",
    code="sb3_contrib:TRPO",
    title="TRPO",
    parameters=SHARED
    | _of_ppo("n_steps", "gamma", "gae_lambda", "normalize_advantage", *_SDE, *_BUFFER)
    | {
        "learning_rate": Parameter(Rate, 1e-3),
        "batch_size": Parameter(Size, 128),
        "cg_max_steps": Parameter(Count, 15),
        "cg_damping": Parameter(Annotated[Real, Field(ge=0)], 0.1),
        "line_search_shrinking_factor": Parameter(Share, 0.8),
        "line_search_max_iter": Parameter(Count, 10),
        "n_critic_updates": Parameter(Count, 10),
        "target_kl": Parameter(Positive, 0.01),
        "sub_sampling_factor": Parameter(Count, 1),
    },
    ranges=_trpo_ranges,
    fast_learner=None,
    zoo_name="trpo",
)
PPO_LSTM = replace(
    PPO,
    name="ppo_lstm",
    family="ppo_lstm",
    code="sb3_contrib:RecurrentPPO",
    title="recurrent PPO",
    parameters=_ppo_without(*_BUFFER)
    | {"n_steps": Parameter(Size, 128), "batch_size": PPO.parameters["batch_size"]._replace(default=128)},
    policies={"MlpPolicy": "MlpLstmPolicy", "CnnPolicy": "CnnLstmPolicy", "MultiInputPolicy": "MultiInputLstmPolicy"},
    adjust=_without_a_lone_sample,
    ceilings=_NO_LONE_SAMPLE,
    fast_learner=None,
    zoo_name="ppo_lstm",
)
MASKABLE_PPO = replace(
    PPO,
    name="maskable_ppo",
    family="maskable_ppo",
    code="sb3_contrib:MaskablePPO",
    title="maskable PPO",
    parameters=_ppo_without(*_SDE),
    adjust=_without_a_lone_sample,
    ceilings=_NO_LONE_SAMPLE,
    zoo_name="maskable_ppo",
)
