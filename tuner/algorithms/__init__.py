"""One definition for each algorithm. A new one is an entry in `BUILT_IN`.

The built-in ones are written out, so that a study file can be checked without importing torch.
A test holds them to SB3's signatures.
"""

import inspect
import re
from collections.abc import Collection
from dataclasses import replace

from tuner.algorithms.ars import ARS
from tuner.algorithms.definition import Algorithm, no_ranges
from tuner.algorithms.off_policy import OFF_POLICY
from tuner.algorithms.on_policy import A2C, MASKABLE_PPO, PPO_LSTM, TRPO
from tuner.algorithms.parameters import EXTRAS, NOISE, SHARED, SHARED_ENDS, Parameter, Rate
from tuner.algorithms.ppo import PPO
from tuner.algorithms.signatures import class_parameters, own_arguments
from tuner.errors import InputError, suggest
from tuner.tools.values import Params
from tuner.usercode import modules

__all__ = ["BUILT_IN", "Algorithm", "are_kin", "definition_of", "extras_among", "find_algorithm"]

BUILT_IN = {algorithm.name: algorithm for algorithm in (ARS, PPO, A2C, MASKABLE_PPO, PPO_LSTM, TRPO, *OFF_POLICY)}

_OTHER = Algorithm(
    "other",
    "other",
    parameters=SHARED | {"learning_rate": Parameter(Rate)},
    natural_ends=SHARED_ENDS,
)
_FUNCTION = Algorithm("function", "function")
_OBJECTIVE = Algorithm("objective", "objective")  # of an Optuna study that is rechecked
_BY_CLASS = {modules.split(algorithm.code)[1]: algorithm for algorithm in BUILT_IN.values()}
_FAMILIES = BUILT_IN | {"other": _OTHER, "function": _FUNCTION, "objective": _OBJECTIVE}


def definition_of(name: str, family: str) -> Algorithm:
    """Return the definition behind an arm.

    This imports nothing, so a class has only its family's parameters here.
    """
    if name in BUILT_IN:
        return BUILT_IN[name]
    return replace(
        _FAMILIES[family],
        name=name,
        code=name,
        title=name,
        ranges=no_ranges,
        for_images=dict,
        fast_learner=None,
        zoo_name=_zoo_name(name),
    )


def find_algorithm(name: str, families: Collection[str] = BUILT_IN.keys()) -> Algorithm:
    """Look up a short name, `module:Class` or `module:function`. The last two import the module.

    A class builds on the definition of its stock base class, if that is among `families`.
    """
    short = name.strip().lower()
    if short in BUILT_IN:
        return BUILT_IN[short]
    if ":" not in name:
        raise InputError(f"'{name}' is no short name, module:Class or module:function. {suggest(name, BUILT_IN)}")
    found = modules.load(name)
    if inspect.isclass(found):
        family = _family_of(name, found, families)
        definition = definition_of(name, family.name)
        return replace(definition, parameters=class_parameters(found, family))
    try:
        inspect.signature(found).bind("params", "seed", "episode_seeds")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a function that takes (params, seed, episode_seeds)") from None
    return definition_of(name, "function")


def are_kin(one: Algorithm, other: Algorithm) -> bool:
    """Whether two algorithms are the same or build on the same stock one, so that they can share params."""
    return one.name == other.name or (one.family == other.family and one.family in BUILT_IN)


def extras_among(params: Params, algorithm: str) -> Params:
    """Pick out the params that are for tuner and not for the algorithm, such as `callback`.

    A class that has an argument of such a name keeps it, and a function keeps all its params.
    """
    extras = {name: value for name, value in params.items() if name in EXTRAS or name in NOISE}
    if algorithm in BUILT_IN or not extras:
        return extras
    found = modules.load(algorithm)
    if not inspect.isclass(found):
        return {}
    kept = own_arguments(found)
    return {name: value for name, value in extras.items() if name not in kept}


def _family_of(name: str, cls: type, families: Collection[str]) -> Algorithm:
    """Return the definition that a class builds on. The nearest stock base decides, since SB3's DDPG is a TD3."""
    stock_bases = []
    for base in cls.__mro__:
        if base.__module__.startswith(("stable_baselines3", "sb3_")):
            stock_bases.append(base.__name__)
    if "BaseAlgorithm" not in stock_bases:
        raise InputError(f"{name} is a class, but no Stable-Baselines3 algorithm")
    for base_name in stock_bases:
        if base_name in _BY_CLASS and _BY_CLASS[base_name].name in families:
            return _BY_CLASS[base_name]
    return _OTHER  # such a class has only what its constructor says


def _zoo_name(name: str) -> str | None:
    """Return RL Zoo's name for a stock class that is given as module:Class, or else None."""
    stock = re.fullmatch(r"(?:stable_baselines3|sb3_contrib)[\w.]*:(\w+)", name)
    if not stock or stock[1] not in _BY_CLASS:
        return None
    return _BY_CLASS[stock[1]].zoo_name
