"""Code that numba compiles. Sizes and settings are arguments, so no trial compiles anything again.

Kernels allocate nothing and call no library, since that is most of what takes numba long to compile. Their arrays
come from Python.
"""

import contextlib
import hashlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from filelock import FileLock
from platformdirs import user_cache_path

from tuner.engine.kernels import native

Function = TypeVar("Function", bound=Callable[..., Any])


def _cache_folder() -> Path | None:
    """One for each version of the kernels and each kind of processor. Numba misses a change in a function's callees."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("tuner"))
    folder = root / f"kernels-{hashlib.sha256(source + native.processor().encode()).hexdigest()[:12]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "lock").touch()
    except OSError as error:
        warnings.warn(f"each process compiles again; set NUMBA_CACHE_DIR ({error})", stacklevel=1)
        return None
    return folder


_CACHE = _cache_folder()
# Fused multiply-adds are allowed. Assuming that there is no NaN is not: divergence has to show.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, **native.LEAN}


def kernel(function: Function) -> Function:
    """Python calls it, through `bound`."""
    return native.cached_in(_CACHE, function, _OPTIONS) if _CACHE else numba.njit(**_OPTIONS)(function)


part = numba.njit(**_OPTIONS, **native.INNER)  # it is compiled and cached with the kernels that call it
section = numba.njit(**_OPTIONS, inline="always")  # has one caller; compiling it apart would take longer


def bound(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel for arguments like these. It skips numba's look at their types, which costs more than a step.

    It is compiled once per machine: the first process holds a lock, and the others then load its result.
    """
    if function not in _bound:
        with FileLock(_CACHE / "lock") if _CACHE else contextlib.nullcontext():
            _bound[function] = native.specialised(function, examples)
    return _bound[function]


_bound: dict[Any, Callable[..., Any]] = {}  # each kernel has one set of types


def run(function: Any, *arguments: Any) -> Any:
    """One call of a kernel."""
    return bound(function, *arguments)(*arguments)
