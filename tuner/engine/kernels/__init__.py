"""Code that numba compiles. Sizes and settings are arguments, so no trial compiles anything again.

Arrays are [feature, lane], where a lane is one episode or sample. Loops over lanes are innermost, and
become vector instructions.
"""

import hashlib
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numba
from filelock import FileLock
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])


def _cache_folder() -> Path | None:
    """One for each version of the kernels, because numba does not notice a change in a function's callees."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("tuner"))
    folder = root / f"kernels-{hashlib.sha256(source).hexdigest()[:12]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "lock").touch()
    except OSError as error:
        warnings.warn(f"each process compiles again; set NUMBA_CACHE_DIR ({error})", stacklevel=1)
        return None
    return folder


_CACHE = _cache_folder()
_LOCK = FileLock(_CACHE / "lock") if _CACHE else None
# Fused multiply-adds are allowed. Assuming that there is no NaN is not: divergence has to show.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: Function, **options: Any) -> Function:
    """Compiled once per machine: the first process holds a lock, and the others then load its result."""
    if _LOCK is None:
        return numba.njit(**_OPTIONS, **options)(function)
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
    dispatcher: Any = numba.njit(cache=True, **_OPTIONS, **options)(function)
    numba.config.CACHE_DIR = before
    dispatcher.compile = _LOCK(dispatcher.compile)
    return dispatcher


def _piece(**options: Any) -> Callable[[Function], Function]:
    """Pieces are compiled and cached with the kernels that call them."""
    return numba.njit(**_OPTIONS | options, no_cpython_wrapper=True, no_cfunc_wrapper=True)


part = _piece()
section = _piece(inline="always")  # has one caller; compiling it apart would take a second longer
loop = _piece(_nrt=False)  # allocates nothing, and so skips the counting of references to its arrays
loop_kernel = partial(kernel, _nrt=False)
scalar = _piece(forceinline=True)  # of numbers; unless it is inlined, the loop around it cannot be vectorised
summing = _piece(fastmath={"contract", "reassoc"})  # its sums may be reordered, and so vectorised


def bound(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel for arguments like these. It skips numba's look at their types, which costs more than a step."""
    return function.compile(tuple(map(numba.typeof, examples)))
