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
Found = Iterator[tuple[str, Any]]


def own_generators(env: gym.Env) -> dict[str, Any]:
    """By the shortest way to each, such as `sim.rng`. Spaces and inner environments count, since they hold one."""
    *wrappers, innermost = outer = layers(env)
    packages = packages_of(env)
    seen = {id(each): each for each in (*outer, *global_generators().values())}  # kept alive, so no id is reused
    waiting = deque([("", innermost), *((f".{type(each).__name__}", each) for each in reversed(wrappers))])
    found = {}
    while waiting and len(seen) < MOST_OBJECTS:
        way, owner = waiting.popleft()
        parts: list[tuple[str, Any]] = []
        with suppress(Exception):  # an odd object may raise at a look. A generator that it hides shows in the check
            parts += _parts(owner, packages)
        for label, value in parts:
            if issubclass(type(value), _PLAIN) or id(value) in seen or (label == f".{HELD_IN}" and _holds_one(owner)):
                continue
            seen[id(value)] = value
            if is_generator(value) or _holds_one(value):
                found[(way + label).lstrip(".")] = value
            if not is_generator(value):
                waiting.append((way + label, value))
    return found


def packages_of(env: gym.Env) -> set[str]:
    """The packages that define the environment and its wrappers, apart from the common libraries."""
    return {_package(type(layer).__module__) for layer in layers(env)} - _LIBRARIES


def _holds_one(value: Any) -> bool:
    """Whether it is a space or an environment, of Gymnasium or of the old gym."""
    bases = {(_package(getattr(base, "__module__", "")), base.__name__) for base in type(value).__mro__}
    kinds = {name for package, name in bases if package in ("gym", "gymnasium")}
    return bool(kinds & {"Space", "Env"}) and "Wrapper" not in kinds


def _parts(owner: Any, packages: set[str]) -> Found:
    kind = type(owner)
    if kind is FunctionType:
        yield from _of_function(owner, packages)
    elif kind is MethodType:
        yield from [("", owner.__self__), ("", owner.__func__)]
    elif kind is partial:
        yield from [("", owner.func), (".args", owner.args), (".keywords", owner.keywords)]
    elif kind in (staticmethod, classmethod, property):
        yield "", owner.fget if kind is property else owner.__func__
    elif kind is GeneratorType:
        yield from _named(owner.gi_frame.f_locals if owner.gi_frame else {})
    elif issubclass(kind, ModuleType):
        yield from _named(vars(owner) if is_the_users(owner.__name__, packages) else {})
    elif issubclass(kind, type):
        for base in owner.__mro__:
            yield from _named(vars(base) if is_the_users(base.__module__, packages) else {})
    elif kind.__name__ in ("builtin_function_or_method", "cython_function_or_method"):  # such as rng.normal
        yield "", getattr(owner, "__self__", None)
    elif _package(kind.__module__) not in _OPAQUE:
        yield from _of_instance(owner)


def _of_instance(owner: Any) -> Found:
    kind = type(owner)
    if issubclass(kind, dict):
        yield from ((f"[{key}]", value) for key, value in islice(dict.items(owner), MOST_ITEMS))
    elif issubclass(kind, list | tuple | deque) or (kind is np.ndarray and owner.dtype == object):
        items = owner.flat if kind is np.ndarray else owner
        yield from ((f"[{index}]", value) for index, value in enumerate(islice(items, MOST_ITEMS)))
    if kind.__dictoffset__:
        yield from _named(vars(owner))
    for base in kind.__mro__:
        if "__slots__" not in vars(base):
            continue
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType):
                yield f".{name}", getattr(owner, name, None)
    yield "", kind


def _of_function(function: FunctionType, packages: set[str]) -> Found:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f".{name}", cell.cell_contents
        except ValueError:  # not set yet
            continue
    if is_the_users(function.__module__, packages):
        yield ".defaults", (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        used = names_in(function.__code__)
        yield from _named({name: function.__globals__[name] for name in used if name in function.__globals__})


def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that it mentions, also in the functions that it defines."""
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in names_in(each))
    return (*code.co_names, *inner)


def _named(values: Mapping[str, Any]) -> Found:
    return ((f".{name}", value) for name, value in list(values.items()) if name != "__builtins__")


def is_the_users(module: Any, packages: set[str]) -> bool:
    """Code that is not installed, or whose package defines the environment."""
    package = _package(module)
    if package in packages or package == "__main__":
        return True
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return package not in _LIBRARIES and bool(file) and not str(file).startswith(_INSTALLED)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]
