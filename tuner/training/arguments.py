"""What `params` stand for in an algorithm's constructor. Training builds these, and an export writes them out."""

from typing import Any

import torch

from tuner import modules
from tuner.errors import InputError, suggest
from tuner.references import Call, Import
from tuner.values import Params

_SETUP = ("policy", "seeding", "n_envs", "normalize", "frame_stack")  # the params that are no keyword arguments


def constructor_arguments(params: Params) -> Params:
    """With references in place of the schedules and classes that are given as text."""
    arguments = {name: _argument(name, value) for name, value in params.items() if name not in _SETUP}
    return arguments | {"device": params.get("device", "cpu")}


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _argument(key, inner) for key, inner in value.items()}
    if name == "train_freq" and isinstance(value, list):
        return tuple(value)
    if not isinstance(value, str):
        return value
    if value.startswith("lin_"):  # unlike a lambda, SB3's schedule stops at 0
        ends = {"start": float(value.removeprefix("lin_")), "end": 0.0, "end_fraction": 1.0}
        return Call("stable_baselines3.common.utils:LinearSchedule", ends)
    if name == "activation_fn":
        return _activation(value)
    return Import(value) if name.endswith("_class") else value


def _activation(name: str) -> Import:
    plain = name.removeprefix("torch.").removeprefix("nn.").removeprefix("modules.activation:")
    if modules.split(plain)[0]:
        return Import(name)
    known = {each.lower(): each for each in torch.nn.modules.activation.__all__}
    if plain.lower() not in known:
        raise InputError(f"unknown activation_fn '{name}'. {suggest(plain, known.values())}")
    return Import(f"torch.nn:{known[plain.lower()]}")
