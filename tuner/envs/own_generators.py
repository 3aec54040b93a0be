"""Finding the generators that an environment made for itself, wherever its code can reach them."""

import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, GeneratorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.envs.generators import HELD_IN, global_generators, is_generator
from tuner.envs.old_gym import layers

MOST_OBJECTS = 200_000
MOST_ITEMS = 10_000  # of one container
_PLAIN = (str, bytes, int, float, complex, type(None), np.generic)
_LIBRARIES = {"numpy", "pandas", "torch", "gym", "gymnasium", "shimmy", "tuner", "stable_baselines3", "sb3_contrib"}
_OPAQUE = {"pandas", "logging", "threading", "matplotlib", "IPython", "ipykernel"}  # large, and they draw nothing
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
Parts = Iterator[tuple[str, Any]]  # what an object refers to, each with a label such as `.rng` or `[0]`


def own_generators(env: gym.Env) -> dict[str, Any]:
    """Find an environment's own generators, and name each by the shortest way to it, such as `sim.rng`.

    Spaces and inner environments count as generators, since each holds one.
    """
    *wrappers, innermost = layers(env)
    packages = packages_of(env)
    known = (*wrappers, innermost, *global_generators().values())
    seen = {id(value): value for value in known}  # the values are kept alive, so that no id is reused
    waiting = deque([("", innermost)])
    for wrapper in reversed(wrappers):
        waiting.append((f".{type(wrapper).__name__}", wrapper))

    generators = {}
    while waiting and len(seen) < MOST_OBJECTS:
        way, owner = waiting.popleft()
        for label, value in _readable_parts(owner, packages):
            if issubclass(type(value), _PLAIN) or id(value) in seen:
                continue
            if label == f".{HELD_IN}" and _holds_one(owner):  # its holder stands for it
                continue
            seen[id(value)] = value
            if is_generator(value) or _holds_one(value):
                generators[(way + label).lstrip(".")] = value
            if not is_generator(value):
                waiting.append((way + label, value))
    return generators


def packages_of(env: gym.Env) -> set[str]:
    """The packages that define the environment and its wrappers, apart from the common libraries."""
    return {_package(type(layer).__module__) for layer in layers(env)} - _LIBRARIES


def _holds_one(value: Any) -> bool:
    """Whether a value holds an `np_random`, as a space or an environment of either gym does."""
    kinds = set()
    for base in type(value).__mro__:
        if _package(getattr(base, "__module__", "")) in ("gym", "gymnasium"):
            kinds.add(base.__name__)
    return bool(kinds & {"Space", "Env"}) and "Wrapper" not in kinds


def _readable_parts(owner: Any, packages: set[str]) -> list[tuple[str, Any]]:
    parts = []
    # An odd object may raise at a look. A generator that it hides then shows in the check.
    with suppress(Exception):
        for part in _parts(owner, packages):
            parts.append(part)
    return parts


def _parts(owner: Any, packages: set[str]) -> Parts:
    """Yield all that the code of an object can reach in one step."""
    kind = type(owner)
    if kind is FunctionType:
        yield from _of_function(owner, packages)
    elif kind is MethodType:
        yield "", owner.__self__
        yield "", owner.__func__
    elif kind is partial:
        yield "", owner.func
        yield ".args", owner.args
        yield ".keywords", owner.keywords
    elif kind is property:
        yield "", owner.fget
    elif kind in (staticmethod, classmethod):
        yield "", owner.__func__
    elif kind is GeneratorType:
        if owner.gi_frame:
            yield from _named(owner.gi_frame.f_locals)
    elif issubclass(kind, ModuleType):
        if is_the_users(owner.__name__, packages):
            yield from _named(vars(owner))
    elif issubclass(kind, type):
        for base in owner.__mro__:
            if is_the_users(base.__module__, packages):
                yield from _named(vars(base))
    elif kind.__name__ in ("builtin_function_or_method", "cython_function_or_method"):
        yield "", getattr(owner, "__self__", None)  # such as the generator of `rng.normal`
    elif _package(kind.__module__) not in _OPAQUE:
        yield from _of_instance(owner)


def _of_instance(owner: Any) -> Parts:
    kind = type(owner)
    if issubclass(kind, dict):
        for key, value in islice(dict.items(owner), MOST_ITEMS):
            yield f"[{key}]", value
    elif issubclass(kind, list | tuple | deque) or (kind is np.ndarray and owner.dtype == object):
        items = owner.flat if kind is np.ndarray else owner
        for index, value in enumerate(islice(items, MOST_ITEMS)):
            yield f"[{index}]", value
    if kind.__dictoffset__:
        yield from _named(vars(owner))
    for base in kind.__mro__:
        if "__slots__" not in vars(base):
            continue
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType):
                yield f".{name}", getattr(owner, name, None)
    yield "", kind


def _of_function(function: FunctionType, packages: set[str]) -> Parts:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f".{name}", cell.cell_contents
        except ValueError:  # not set yet
            continue
    if not is_the_users(function.__module__, packages):
        return
    defaults = function.__defaults__ or ()
    keyword_defaults = function.__kwdefaults__ or {}
    yield ".defaults", (*defaults, *keyword_defaults.values())
    namespace = function.__globals__
    yield from _named({name: namespace[name] for name in names_in(code) if name in namespace})


def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that some code mentions, also in the functions that it defines."""
    names = code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += names_in(constant)
    return names


def _named(values: Mapping[str, Any]) -> Parts:
    for name, value in list(values.items()):
        if name != "__builtins__":
            yield f".{name}", value


def is_the_users(module: Any, packages: set[str]) -> bool:
    """Whether a module is the user's: it is not installed, or its package is one of `packages`."""
    package = _package(module)
    if package in packages or package == "__main__":
        return True
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return package not in _LIBRARIES and bool(file) and not str(file).startswith(_INSTALLED)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]
