"""The values that a job gets without naming them, under the names by which a study could search them."""

import inspect
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.algorithms.parameters import Normalize
from tuner.jobs import Job
from tuner.tools.values import Named, Params, validate
from tuner.usercode import modules


def implied_params(job: Job, model: BaseAlgorithm, env: gym.Env) -> Params:
    assert job.env is not None
    policy = model.policy
    policy_kwargs = _defaults(type(policy))
    if activation := getattr(policy, "activation_fn", None):
        policy_kwargs["activation_fn"] = activation.__name__
    if (layers := getattr(policy, "net_arch", None)) is not None:
        is_shared = isinstance(layers, dict) and len({str(each) for each in layers.values()}) == 1
        policy_kwargs["net_arch"] = next(iter(layers.values())) if is_shared else layers
    registered = env.unwrapped.spec.kwargs if env.unwrapped.spec else {}
    env_kwargs = _defaults(type(env.unwrapped)) | _plain(registered) | job.env.kwargs
    implied = _defaults(type(model)) | {"policy": job.params["policy"], "frame_stack": 1}
    implied |= {"policy_kwargs": policy_kwargs, "env_kwargs": env_kwargs}
    if isinstance(job.params.get("normalize"), dict):
        implied["normalize"] = Normalize().model_dump()
    for name in ("env_wrapper", "callback"):
        entries = validate(Named, job.extra(name) or [], ())
        implied[name] = [{cls: _defaults(modules.load(cls)) | given} for each in entries for cls, given in each.items()]
    return implied


def _defaults(function: Any) -> Params:
    parameters = inspect.signature(function).parameters
    return _plain({name: each.default for name, each in parameters.items()})


def _plain(values: Params) -> Params:
    return {name: value for name, value in values.items() if isinstance(value, bool | int | float | str | None)}
