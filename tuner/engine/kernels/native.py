"""Addresses, and all else that rests on numba's insides. Only this file and `vectors` know those."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LEAN = {"_nrt": False, "no_cfunc_wrapper": True}  # no counting of references, and so no allocating
INNER = {"no_cpython_wrapper": True}
_INTEGER = ir.IntType(64)


def processor() -> str:
    """The name and the features of the one that numba compiles for."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return f"{name or binding.get_host_cpu_name()} {features}"


def cached_in(folder: Path, function: Any, options: dict[str, Any]) -> Any:
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return numba.njit(cache=True, **options)(function)
    finally:
        numba.config.CACHE_DIR = before


def specialised(function: Any, examples: tuple) -> Callable[..., Any]:
    """The compiled code for these types. It does not check them, so other ones would crash it."""
    return function.compile(tuple(map(numba.typeof, examples)))


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, _INTEGER)

    return types.int64(array), emit


@intrinsic
def pointer(_: Any, place: Any) -> Any:
    """An address, as `carray` takes it."""
    return types.voidptr(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@intrinsic
def call(_: Any, function: Any, argument: Any) -> Any:
    """The C function at an address, from one integer to another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_INTEGER, [_INTEGER])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1]])

    return types.int64(types.int64, types.int64), emit


class Slots:
    """Places in memory for tuples of one numba type, since a C function cannot be passed arrays.

    A slot borrows its arrays and generators, so whoever fills it must keep them alive.
    """

    def __init__(self, example: tuple) -> None:
        kind = numba.typeof(example)
        self.size = _size_of(kind)

        @intrinsic
        def read(_: Any, place: Any) -> Any:
            def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                return builder.load(builder.inttoptr(args[0], context.get_value_type(kind).as_pointer()), align=1)

            return kind(types.int64), emit

        self.read = read  # in compiled code, by the slot's address
        write = numba.njit(lambda place, value: _write(place, value))
        self.write = specialised(write, (0, example))
        self.write_first = specialised(write, (0, example[0]))  # the tuple's first member alone


def _size_of(kind: Any) -> int:
    context = numba.core.registry.cpu_target.target_context
    return context.get_abi_sizeof(context.get_value_type(kind))


@intrinsic
def _write(_: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        borrowed = _borrowed(context, builder, value, args[1])
        builder.store(borrowed, builder.inttoptr(args[0], borrowed.type.as_pointer()), align=1)

    return types.none(types.int64, value), emit


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Without the means to count its references."""
    if isinstance(kind, types.BaseTuple):
        inner = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *each) for each in inner])
    if not isinstance(kind, types.Array | types.NumPyRandomGeneratorType):
        return value
    fields = cgutils.create_struct_proxy(kind)(context, builder, value=value)
    fields.meminfo = fields.meminfo.type(None)
    return fields._getvalue()
