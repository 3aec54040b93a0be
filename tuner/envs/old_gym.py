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
    """Its entry in the old registry, unless Gymnasium has that id too."""
    if env_id in gym.registry or "gym" not in sys.modules:
        return None
    return sys.modules["gym"].envs.registry.get(env_id)


def shim_for(env: Any) -> str:
    """The name of shimmy's class for it. From version 0.26 on, `reset` takes a seed."""
    takes_seed = "seed" in inspect.signature(env.unwrapped.reset).parameters
    return "GymV26CompatibilityV0" if takes_seed else "GymV21CompatibilityV0"


def lacks_seed_method(env: Any) -> bool:
    """Shimmy calls `seed(seed)` on the older kind, and gym 0.26 no longer has one to inherit."""
    try:
        inspect.signature(env.seed).bind(0)
    except (AttributeError, TypeError):
        return "V21" in shim_for(env)
    return False


def converted(env: Any) -> gym.Env:
    """Any other environment stays as it is."""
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
    """The wrappers from the outside, and then the environment itself, also if that is behind shimmy."""
    found = [env]
    while True:
        fields = vars(found[-1])
        is_wrapper = any(base.__name__ == "Wrapper" for base in type(found[-1]).__mro__)
        is_shim = type(found[-1]).__module__.startswith("shimmy")
        inner = fields.get("env") if is_wrapper else fields.get("gym_env") if is_shim else None
        if inner is None:
            return found
        found.append(inner)
