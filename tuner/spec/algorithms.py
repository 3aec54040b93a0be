"""What each algorithm takes: its parameters' types and defaults, and the ranges searched by default.

ARS and PPO are written out, so that a study file can be checked without importing torch. A test holds the
tables to SB3's signatures.
"""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, Field

from tuner import modules
from tuner.errors import InputError, suggest
from tuner.records import Params
from tuner.spec.model import Family
from tuner.spec.values import Count, Integer, Positive, Real, Section, lowercase, number


def _rate(value: Any) -> float | str:
    """A number, or lin_X for X times the share of training that is left."""
    linear = isinstance(value, str) and value.startswith("lin_")
    start = float(number(value[4:] if linear else value))
    if not 0 <= start < float("inf"):
        raise ValueError("must be 0 or more")
    return f"lin_{start!r}" if linear else start


def _one_env(value: int) -> int:
    if value != 1:
        raise ValueError("ARS plays whole episodes, so n_envs must be 1; --workers sets the processes")
    return value


def _no_pairs(value: Any) -> Any:
    if value == "paired":
        raise ValueError("only ARS has + and - candidates to pair; use independent or common")
    return value


def _count_or_other(value: Any) -> Any:
    """For types such as int | tuple[int, str]."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Normalize(Section):
    """VecNormalize's arguments. Its gamma follows the algorithm's unless it is given."""

    norm_obs: bool = True
    norm_reward: bool = True
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0
    gamma: Annotated[Real, Field(ge=0, le=1)] | None = None
    epsilon: Positive = 1e-8
    norm_obs_keys: list[str] | None = None


Rate = Annotated[Any, AfterValidator(_rate)]
Share = Annotated[Real, Field(ge=0, le=1)]
Size = Annotated[Count, Field(le=1_000_000)]
Seeding = Annotated[Literal["independent", "paired", "common", "fixed", "native"], lowercase]
NO_DEFAULT = object()  # such a parameter stays out of `params` unless it is given

_SHARED: dict[str, tuple[Any, Any]] = {
    "policy": (str, NO_DEFAULT),  # the default depends on the environment
    "seeding": (Annotated[Seeding, BeforeValidator(_no_pairs)], "independent"),
    "n_envs": (Annotated[Count, Field(le=4096)], 1),
    "normalize": (bool, False),  # or the keys of Normalize
    "frame_stack": (Annotated[Count, Field(le=1000)] | None, NO_DEFAULT),
    "policy_kwargs": (dict[str, Any] | None, NO_DEFAULT),
    "device": (str, NO_DEFAULT),
    "verbose": (Integer, NO_DEFAULT),
    "stats_window_size": (Count, NO_DEFAULT),
}
_ARS = _SHARED | {
    "seeding": (Seeding, "common"),
    "n_envs": (Annotated[Count, AfterValidator(_one_env)], NO_DEFAULT),
    "learning_rate": (Rate, 0.02),
    "delta_std": (Rate, 0.05),
    "n_delta": (Annotated[Count, Field(le=10_000)], 8),
    "n_top": (Count | None, NO_DEFAULT),  # n_delta
    "top_fraction": (Annotated[Positive, Field(le=1)], NO_DEFAULT),
    "n_eval_episodes": (Annotated[Count, Field(le=1000)], 1),
    "zero_policy": (bool, True),
    "alive_bonus_offset": (Real, 0.0),
}
_PPO = _SHARED | {
    "learning_rate": (Rate, 3e-4),
    "n_steps": (Size, 2048),
    "batch_size": (Annotated[Size, Field(ge=2)], 64),
    "n_epochs": (Size, 10),
    "gamma": (Share, 0.99),
    "gae_lambda": (Share, 0.95),
    "clip_range": (Rate, 0.2),
    "clip_range_vf": (Rate | None, None),
    "normalize_advantage": (bool, True),
    "ent_coef": (Real, 0.0),
    "vf_coef": (Annotated[Real, Field(ge=0)], 0.5),
    "max_grad_norm": (Positive, 0.5),
    "use_sde": (bool, False),
    "sde_sample_freq": (Integer, -1),
    "target_kl": (Positive | None, None),
    "rollout_buffer_class": (str | None, NO_DEFAULT),
    "rollout_buffer_kwargs": (dict[str, Any] | None, NO_DEFAULT),
}
POLICY_KWARGS: dict[str, Any] = {
    "net_arch": Size,  # each entry
    "activation_fn": str,
    "log_std_init": Real,
} | dict.fromkeys(("ortho_init", "with_bias", "squash_output", "full_std", "use_expln"), bool)
_OURS = {"self", "env", "seed", "tensorboard_log", "_init_setup_model"}  # arguments that no study sets


def default_ranges(name: str, timesteps: int) -> Params:
    """They hold RL Zoo's tuned values. The sizes grow with the budget, so that it allows several updates."""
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
    }.get(name, {})


@dataclass(frozen=True)
class Algorithm:
    name: str
    family: Family
    parameters: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # type and default, by name

    def defaults(self) -> Params:
        return {name: default for name, (_, default) in self.parameters.items() if default is not NO_DEFAULT}


def find_algorithm(name: str) -> Algorithm:
    """Look up `ars`, `ppo`, `module:Class` or `module:function`. The last two import the module."""
    match name.strip().lower():
        case "ars":
            return Algorithm("ars", "ars", _ARS)
        case "ppo":
            return Algorithm("ppo", "ppo", _PPO)
        case "a2c" | "ddpg" | "dqn" | "sac" | "td3":
            raise InputError(f"write stable_baselines3:{name.upper()} for this algorithm")
    if ":" not in name:
        hint = suggest(name, ["ars", "ppo"])
        raise InputError(f"'{name}' is not ars, ppo, module:Class or module:function. {hint}")
    found = modules.load(name)
    if inspect.isclass(found):
        return _from_class(name, found)
    try:
        inspect.signature(found).bind("params", "seed", "episode_seeds")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a function that takes (params, seed, episode_seeds)") from None
    return Algorithm(name, "function")


def _from_class(name: str, cls: type) -> Algorithm:
    bases = {base.__name__ for base in cls.__mro__ if base.__module__.startswith(("stable_baselines3", "sb3_"))}
    if "BaseAlgorithm" not in bases:
        raise InputError(f"{name} is a class, but no Stable-Baselines3 algorithm")
    family: Family = "ars" if "ARS" in bases else "ppo" if "PPO" in bases else "other"
    known = {"ars": _ARS, "ppo": _PPO}.get(family, _SHARED | {"learning_rate": (Rate, NO_DEFAULT)})
    parameters = {key: known[key] for key in (*_SHARED, "top_fraction") if key in known}
    for argument in _arguments(cls):
        kind = known[argument.name][0] if argument.name in known else _kind(argument)
        plain = isinstance(argument.default, bool | int | float) and argument.name not in _SHARED
        parameters.setdefault(argument.name, (kind, argument.default if plain else NO_DEFAULT))
    return Algorithm(name, family, parameters)


def _arguments(cls: type) -> Iterator[inspect.Parameter]:
    """The constructor's named arguments, and those of its bases as far as **kwargs hands them on."""
    for base in cls.__mro__:
        if "__init__" not in vars(base):
            continue
        arguments = inspect.signature(vars(base)["__init__"]).parameters.values()
        named = (each for each in arguments if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
        yield from (each for each in named if each.name not in _OURS)
        if all(each.kind != each.VAR_KEYWORD for each in arguments):
            return


def _kind(argument: inspect.Parameter) -> Any:
    annotation = argument.annotation
    if isinstance(annotation, str):  # postponed
        types = {part.strip() for part in annotation.split("|")}
    else:
        parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
        types = {getattr(part, "__name__", "") for part in parts}
    for name, kind in {"int": Integer, "float": Real, "bool": bool}.items():
        if types == {name}:
            return kind
    return Annotated[Any, AfterValidator(_count_or_other)] if "int" in types and "float" not in types else Any
