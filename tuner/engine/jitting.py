"""Compiling a user's function together with the helpers that it calls.

Each is copied first, so the user's module is left as it is. Nothing is cached on disk, so no edit can be missed.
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

_LIBRARIES = ("numpy", "math", "cmath", "random", "operator", "numba", "builtins")  # whose functions numba knows itself
REMEDY = "Use only numbers, arrays, math and NumPy in it and its helpers, and pass all else in `constants`"


class CannotCompile(Exception):
    pass


def jitted(function: Any) -> Any:
    return _Jitter().converted(function)


def fingerprint(value: Any, names: tuple[str, ...] = (), seen: frozenset[int] = frozenset()) -> Any:
    """All that compiling freezes: the code, and the values of the globals that it reads, helpers' too."""
    value = getattr(value, "py_func", value)
    if id(value) in seen:
        return None
    if _is_users(value) and isinstance(value, ModuleType):
        inner = {name: vars(value)[name] for name in names if name in vars(value)}
    elif _is_users(value):
        names = names_in(value.__code__)
        inner = {name: value.__globals__[name] for name in names if name in value.__globals__}
        inner |= {
            "closure": tuple(cell.cell_contents for cell in value.__closure__ or ()),
            "defaults": value.__defaults__,
        }
    elif isinstance(value, tuple):
        inner = dict(enumerate(value))  # type: ignore[arg-type]
    else:
        return (value.shape, hash(value.tobytes())) if isinstance(value, np.ndarray) else repr(value)
    return getattr(value, "__code__", None), *(fingerprint(each, names, seen | {id(value)}) for each in inner.values())


def explained(error: Exception) -> str:
    """Numba's complaint in a sentence, with the user's line."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and "Failed in " not in line]
    complaint = " ".join(lines[:3]) if lines and lines[0].endswith(":") else next(iter(lines), type(error).__name__)
    places = re.findall(r'File "([^"]+)", line (\d+)', text) + re.findall(r"at (\S+\.py) \((\d+)\)", text)
    own = [(path, line) for path, line in places if not re.search(r"(^|[/\\])(numba|tuner)[/\\]", path)]
    where = (
        f' in {own[0][0]}, line {own[0][1]}: "{linecache.getline(own[0][0], int(own[0][1])).strip()}"' if own else ""
    )
    return f"numba cannot compile it{where} ({complaint[:200]}). {REMEDY}"


class _Jitter:
    def __init__(self) -> None:
        self._done: dict[Any, Any] = {}

    def converted(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """One that is compiled already is compiled again, since it checks no index and may have a stale cache."""
        value = getattr(value, "py_func", value)
        if not _is_users(value):
            return value
        key = (value, names) if isinstance(value, ModuleType) else value
        if key in self._done:
            return self._done[key]
        if isinstance(value, ModuleType):
            self._done[key] = ModuleType(f"{value.__name__}_{len(self._done)}")
            scope, source = vars(self._done[key]), vars(value)
        else:
            names, source, cells = names_in(value.__code__), value.__globals__, value.__closure__ or ()
            _refuse_unseeded_draws(value)
            scope, closure = dict(source), tuple(CellType() for _ in cells)
            copy = FunctionType(value.__code__, scope, value.__name__, value.__defaults__, closure)
            self._done[key] = numba.njit(boundscheck=True, error_model="numpy")(copy)
            for own, cell in zip(closure, cells, strict=True):
                own.cell_contents = self.converted(cell.cell_contents, names)
        scope |= {name: self.converted(source[name], names) for name in names if name in source}
        return self._done[key]


def _refuse_unseeded_draws(function: FunctionType) -> None:
    """Compiled, np.random and random are numba's own generators, which no episode's seed reaches."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
    loaded = None
    for instruction in _instructions(function.__code__):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            loaded = scope.get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(loaded, ModuleType):
            loaded = getattr(loaded, instruction.argval, None)
        else:
            loaded = None
        if isinstance(getattr(loaded, "__self__", None), np.random.RandomState | random.Random):
            line = instruction.positions and instruction.positions.lineno
            raise CannotCompile(
                f"{function.__name__} draws from a global generator in {function.__code__.co_filename}, line {line}, "
                "which no seed reaches once it is compiled. Draw from its `rng`"
            )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_users(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(value, FunctionType | ModuleType) and str(home).partition(".")[0] not in _LIBRARIES
