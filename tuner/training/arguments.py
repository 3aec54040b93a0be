"""What `params` stand for in an algorithm's constructor. Training builds these, and an export writes them out."""

from typing import Any

import torch

from tuner.algorithms import extras_among
from tuner.algorithms.parameters import NOISE
from tuner.errors import InputError, suggest
from tuner.jobs import Job
from tuner.tools.values import Named, Params, validate
from tuner.usercode import modules
from tuner.usercode.references import Call, Import, is_reference

_SETUP = {"policy", "seeding", "n_envs", "normalize", "frame_stack"}  # no keyword arguments
_NOISES = {"normal": "NormalActionNoise", "ornstein-uhlenbeck": "OrnsteinUhlenbeckActionNoise"}
_KNOWN_TO_THE_ZOO = {
    "HerReplayBuffer": "stable_baselines3:HerReplayBuffer",
    "RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like:RMSpropTFLike",
}


def constructor_arguments(job: Job, action_shape: tuple[int, ...] = ()) -> Params:
    """With references in place of the schedules, classes and noise that are given as text."""
    left_out = _SETUP | extras_among(job.params, job.algorithm).keys()
    given = {name: value for name, value in job.params.items() if name not in left_out}
    arguments = {name: _argument(name, value) for name, value in given.items()}
    if noise := noise_of(job):
        mean = Call("numpy:zeros", {"shape": action_shape})
        sigma = Call("numpy:full", {"shape": action_shape, "fill_value": noise["noise_std"]})
        cls = f"stable_baselines3.common.noise:{_NOISES[noise['noise_type']]}"
        arguments["action_noise"] = Call(cls, {"mean": mean, "sigma": sigma})
    has_cnn = "Cnn" in job.params.get("policy", "")
    return arguments | {"device": job.params.get("device", "auto" if has_cnn else "cpu")}


def noise_of(job: Job) -> Params:
    """Both of RL Zoo's keys, or neither. One that is left out has a default, and null means no noise."""
    given = {name: value for name, value in extras_among(job.params, job.algorithm).items() if name in NOISE}
    return {"noise_type": "normal", "noise_std": 0.1} | given if given and None not in given.values() else {}


def callbacks(job: Job) -> list[Call]:
    listed = validate(Named, job.extra("callback") or [], ("callback",))
    return [Call(name, kwargs) for entry in listed for name, kwargs in entry.items()]


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, dict) and not is_reference(value):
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
    return Import(_KNOWN_TO_THE_ZOO.get(value, value)) if name.endswith("_class") else value


def _activation(name: str) -> Import:
    plain = name.removeprefix("torch.").removeprefix("nn.").removeprefix("modules.activation:")
    if modules.split(plain)[0]:
        return Import(name)
    known = {own.lower(): own for own in torch.nn.modules.activation.__all__}
    if plain.lower() not in known:
        raise InputError(f"unknown activation_fn '{name}'. {suggest(plain, known.values())}")
    return Import(f"torch.nn:{known[plain.lower()]}")
