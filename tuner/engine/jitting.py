"""This module compiles a user's function together with the helpers that it calls.

Each is copied first, so the user's module is left as it is. Nothing is cached on disk, so no edit
can be missed.
"""

import dis
import linecache
import random
import re
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from tuner.envs.own_generators import names_in

# Numba knows the functions of these itself.
_LIBRARIES = ("numpy", "math", "cmath", "random", "operator", "numba", "builtins")
_REMEDY = "Use only numbers, arrays, math and NumPy in it and its helpers, and pass all else in `constants`"


class CannotCompile(Exception):
    """An environment's own dynamics cannot be compiled. The message says why."""


def jitted(function: Any) -> Any:
    """Give a copy of a function that numba compiles, and that calls such copies of its helpers."""
    return _Jitter().convert(function)


def in_python(value: Any) -> Any:
    """Give the Python function behind a jitted one, and any other value as it is."""
    return getattr(value, "py_func", value)


def fingerprint(value: Any, names: tuple[str, ...] = (), seen: frozenset[int] = frozenset()) -> Any:
    """Give a key for all that compiling freezes: the code, and the values of the globals it reads.

    That includes the helpers' code and globals. `names` are those that the calling code uses, which
    pick a module's members. `seen` has the ids of the values on the way here.
    """
    value = in_python(value)
    if id(value) in seen:
        return None
    if _is_users(value) and isinstance(value, ModuleType):
        members = _named_in(vars(value), names)
    elif _is_users(value):
        names = names_in(value.__code__)
        members = _named_in(value.__globals__, names)
        members["closure"] = tuple(cell.cell_contents for cell in value.__closure__ or ())
        members["defaults"] = value.__defaults__
    elif isinstance(value, tuple):
        members = dict(enumerate(value))
    elif isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    else:
        return repr(value)
    seen = seen | {id(value)}
    code = getattr(value, "__code__", None)
    of_members = [fingerprint(member, names, seen) for member in members.values()]
    return code, *of_members


def _named_in(scope: dict[str, Any], names: tuple[str, ...]) -> dict[Any, Any]:
    """Give the entries of a scope that have one of the names."""
    return {name: scope[name] for name in names if name in scope}


def explained(error: Exception) -> str:
    """Put numba's complaint into a sentence, with the user's line."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # without the terminal's colours
    complaint = _complaint(text) or type(error).__name__
    return f"numba cannot compile it{_users_line(text)} ({complaint[:200]}). {_REMEDY}"


def _complaint(text: str) -> str:
    """Pick the lines of numba's message that say what is wrong."""
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and "Failed in " not in line]
    if not lines:
        return ""
    if lines[0].endswith(":"):
        return " ".join(lines[:3])
    return lines[0]


def _users_line(text: str) -> str:
    """Quote the first line of the user's code that numba's message names, if there is one."""
    places = re.findall(r'File "([^"]+)", line (\d+)', text)
    places += re.findall(r"at (\S+\.py) \((\d+)\)", text)
    for path, number in places:
        is_library = re.search(r"(^|[/\\])(numba|tuner)[/\\]", path)
        if not is_library:
            source = linecache.getline(path, int(number)).strip()
            return f' in {path}, line {number}: "{source}"'
    return ""


class _Jitter:
    """A jitter copies the user's functions and modules, each once, with every function jitted.

    A copy is noted before its members are converted, since they may lead back to it.
    """

    def __init__(self) -> None:
        self._copies: dict[Any, Any] = {}

    def convert(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """Give what compiled code uses in place of a value. `names` pick a module's members."""
        # A jitted function is compiled again, since it checks no index and may have a stale cache.
        value = in_python(value)
        if not _is_users(value):
            return value
        if isinstance(value, ModuleType):
            return self._convert_module(value, names)
        return self._convert_function(value)

    def _convert_module(self, module: ModuleType, names: tuple[str, ...]) -> ModuleType:
        key = module, names
        if key in self._copies:
            return self._copies[key]
        copy = ModuleType(f"{module.__name__}_{len(self._copies)}")
        self._copies[key] = copy
        vars(copy).update(self._convert_members(vars(module), names))
        return copy

    def _convert_function(self, function: FunctionType) -> Any:
        if function in self._copies:
            return self._copies[function]
        names = names_in(function.__code__)
        _refuse_unseeded_draws(function)
        cells = function.__closure__ or ()
        new_cells = tuple(CellType() for _ in cells)
        scope = dict(function.__globals__)
        copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, new_cells)
        self._copies[function] = numba.njit(boundscheck=True, error_model="numpy")(copy)
        for new_cell, cell in zip(new_cells, cells, strict=True):
            new_cell.cell_contents = self.convert(cell.cell_contents, names)
        scope.update(self._convert_members(function.__globals__, names))
        return self._copies[function]

    def _convert_members(self, scope: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        members = _named_in(scope, names)
        return {name: self.convert(member, names) for name, member in members.items()}


def _refuse_unseeded_draws(function: FunctionType) -> None:
    """Refuse a function that draws from np.random or random.

    Once compiled, those are numba's own generators, which no episode's seed reaches.
    """
    code = function.__code__
    scope = dict(function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        scope[name] = cell.cell_contents
    loaded = None
    for instruction in _instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            loaded = scope.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(loaded, ModuleType):
            loaded = getattr(loaded, instruction.argval, None)
        else:
            loaded = None
        owner = getattr(loaded, "__self__", None)
        if isinstance(owner, np.random.RandomState | random.Random):
            line = instruction.positions and instruction.positions.lineno
            raise CannotCompile(
                f"{function.__name__} draws from a global generator in {code.co_filename}, "
                f"line {line}, which no seed reaches once it is compiled. Draw from its `rng`"
            )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of some code, and of the functions that are defined in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_users(value: Any) -> bool:
    """Say whether a value is a function or a module that numba does not know itself."""
    if isinstance(value, ModuleType):
        module_name = value.__name__
    elif isinstance(value, FunctionType):
        module_name = str(value.__module__)
    else:
        return False
    package = module_name.partition(".")[0]
    return package not in _LIBRARIES
