"""The kernels are the code that numba compiles.

Sizes and settings are arguments, so no trial compiles anything again. Kernels allocate nothing and
call no library, since that is most of what takes numba long to compile. Their arrays come from
Python.
"""

import contextlib
import gc
import hashlib
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
from filelock import FileLock
from platformdirs import user_cache_path

from tuner.engine.kernels import native

Function = TypeVar("Function", bound=Callable[..., Any])


def _cache_folder() -> Path | None:
    """Make the folder for compiled kernels, or give None if that is impossible.

    Each version of the source has its own, since numba misses a change in a function's callees.
    So does each kind of processor.
    """
    files = sorted(Path(__file__).parent.glob("*.py"))
    source = b"".join(path.read_bytes() for path in files)
    digest = hashlib.sha256(source + native.processor().encode()).hexdigest()
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("tuner"))
    folder = root / f"kernels-{digest[:12]}"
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
    """Mark a function as a kernel: compiled code that Python calls, through `bound` or `run`."""
    if _CACHE:
        return native.cached_in(_CACHE, function, _OPTIONS)
    return numba.njit(**_OPTIONS)(function)


# A part is called only by compiled code. It is compiled and cached with the kernels that call it.
part = numba.njit(**_OPTIONS, **native.INNER)
# A hot part runs for each sample. LLVM inlines it, since passing its arrays would cost more than its work.
hot_part = numba.njit(**_OPTIONS, **native.INNER, forceinline=True)
# A section is inlined into its one caller, since compiling it apart would take longer.
section = numba.njit(**_OPTIONS, inline="always")

_bound: dict[Any, Callable[..., Any]] = {}  # by kernel, since each has one set of types


def bound(function: Any, *examples: Any) -> Callable[..., Any]:
    """Give a kernel's compiled code for arguments of the same types as `examples`.

    Calling that skips numba's look at the types, which costs more than a step. A kernel is compiled
    once per machine: the first process holds a lock, and the others then load its result.
    """
    if function not in _bound:
        lock = FileLock(_CACHE / "lock") if _CACHE else contextlib.nullcontext()
        with lock, _without_collections():
            _bound[function] = native.specialised(function, examples)
    return _bound[function]


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector, which would take a tenth of the time of compiling."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def bound_address(function: Any, *examples: Any) -> int:
    """Give the address at which another kernel calls this one, with `native.call_kernel`."""
    bound(function, *examples)
    return native.address_of(function)


def run(function: Any, *arguments: Any) -> Any:
    """Call a kernel once."""
    compiled = bound(function, *arguments)
    return compiled(*arguments)
