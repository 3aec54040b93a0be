"""Environments of OpenAI's old `gym` package, which run through shimmy as they do in SB3."""

import inspect
import sys
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

from tuner.errors import InputError

INSTALL = "In tuner's checkout, run: pip install '.[gym]'"


def is_old(env: Any) -> bool:
    return "gym" in sys.modules and isinstance(env, sys.modules["gym"].Env)


def old_registration(env_id: str) -> Any:
    """Return an id's entry in the old registry. It is None if Gymnasium has that id too."""
    if env_id in gym.registry or "gym" not in sys.modules:
        return None
    return sys.modules["gym"].envs.registry.get(env_id)


def shim_for(env: Any) -> str:
    """The name of shimmy's class for an old environment. From gym 0.26 on, `reset` takes a seed."""
    takes_seed = "seed" in inspect.signature(env.unwrapped.reset).parameters
    return "GymV26CompatibilityV0" if takes_seed else "GymV21CompatibilityV0"


def lacks_seed_method(env: Any) -> bool:
    """Whether shimmy would call a `seed(seed)` that the environment lacks.

    Shimmy calls it on the older kind of environment, and gym 0.26 has none to inherit.
    """
    try:
        inspect.signature(env.seed).bind(0)
    except (AttributeError, TypeError):
        return "V21" in shim_for(env)
    return False


def converted(env: Any) -> gym.Env:
    """Give an environment of the old gym the API of Gymnasium. Any other stays as it is."""
    if not is_old(env):
        return env
    if not find_spec("shimmy"):
        raise InputError(f"it has the old gym API, which needs shimmy. {INSTALL}")
    import shimmy

    shim = getattr(shimmy, shim_for(env))
    if lacks_seed_method(env):
        env = sys.modules["gym"].Wrapper(env)
        env.seed = lambda seed: None
    return shim(env=env)


def layers(env: Any) -> list[Any]:
    """List the wrappers from the outermost, and then the environment itself, even behind shimmy."""
    found = [env]
    while (inner := _layer_inside(found[-1])) is not None:
        found.append(inner)
    return found


def _layer_inside(layer: Any) -> Any:
    kind = type(layer)
    if any(base.__name__ == "Wrapper" for base in kind.__mro__):
        return vars(layer).get("env")
    if kind.__module__.startswith("shimmy"):
        return vars(layer).get("gym_env")
    return None
