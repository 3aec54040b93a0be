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
    """Collect the defaults of a job's algorithm, policy, environment, wrappers and callbacks."""
    implied = _defaults(type(model))
    implied["policy"] = job.params["policy"]
    implied["frame_stack"] = 1
    implied["policy_kwargs"] = _policy_kwargs(model.policy)
    implied["env_kwargs"] = _env_kwargs(job, env)
    if isinstance(job.params.get("normalize"), dict):
        implied["normalize"] = Normalize().model_dump()
    for name in ("env_wrapper", "callback"):
        implied[name] = _with_defaults(job.extra(name) or [])
    return implied


def _policy_kwargs(policy: Any) -> Params:
    kwargs = _defaults(type(policy))
    if activation := getattr(policy, "activation_fn", None):
        kwargs["activation_fn"] = activation.__name__
    net_arch = getattr(policy, "net_arch", None)
    if isinstance(net_arch, dict) and len({str(widths) for widths in net_arch.values()}) == 1:
        net_arch = next(iter(net_arch.values()))  # a study writes equal networks as one list
    if net_arch is not None:
        kwargs["net_arch"] = net_arch
    return kwargs


def _env_kwargs(job: Job, env: gym.Env) -> Params:
    assert job.env is not None
    innermost = env.unwrapped
    registered = innermost.spec.kwargs if innermost.spec else {}
    return _defaults(type(innermost)) | _plain(registered) | job.env.kwargs


def _with_defaults(written: Any) -> list[Params]:
    """Complete the arguments of some wrappers or callbacks with the defaults of their classes."""
    completed = []
    for entry in validate(Named, written, ()):
        for name, kwargs in entry.items():
            completed.append({name: _defaults(modules.load(name)) | kwargs})
    return completed


def _defaults(function: Any) -> Params:
    parameters = inspect.signature(function).parameters
    return _plain({name: parameter.default for name, parameter in parameters.items()})


def _plain(values: Params) -> Params:
    """Keep the values that a study file could hold as one number, word or flag."""
    return {name: value for name, value in values.items() if isinstance(value, bool | int | float | str | None)}
