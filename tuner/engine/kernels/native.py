"""This module handles addresses, and all else that rests on numba's insides.

Outside this file, only the intrinsics of `vectors`, `product` and `dynamics` know those insides.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LEAN = {"_nrt": False, "no_cfunc_wrapper": True}  # no counting of references, and so no allocating
INNER = {"no_cpython_wrapper": True}  # for a function that Python never calls
INTEGER = ir.IntType(64)


def processor() -> str:
    """Give the name and the features of the processor that numba compiles for."""
    name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return f"{name} {features}"


def cached_in(folder: Path, function: Any, options: dict[str, Any]) -> Any:
    """Apply `numba.njit` to a function, with its cache in `folder`."""
    usual_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        return numba.njit(cache=True, **options)(function)
    finally:
        numba.config.CACHE_DIR = usual_folder


def specialised(function: Any, examples: tuple) -> Callable[..., Any]:
    """Compile a jitted function for the types of `examples`, and give the compiled code.

    That code does not check the types of its arguments, so other ones would crash it.
    """
    argument_types = tuple(map(numba.typeof, examples))
    return function.compile(argument_types)


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Give the address of an array's first element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = context.make_array(array)(context, builder, args[0])
        return builder.ptrtoint(fields.data, INTEGER)

    return types.int64(array), emit


@intrinsic
def pointer(_: Any, location: Any) -> Any:
    """Turn an address into the pointer that `carray` takes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@intrinsic
def call(_: Any, function: Any, argument: Any) -> Any:
    """Call the C function at an address. It takes one integer and gives another."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(INTEGER, [INTEGER])
        callee = builder.inttoptr(args[0], function_type.as_pointer())
        return builder.call(callee, [args[1]])

    return types.int64(types.int64, types.int64), emit


def address_of(function: Any) -> int:
    """Give the address of a jitted function that has been compiled for one set of types."""
    (compiled,) = function.overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def call_kernel(_: Any, function: Any, arguments: Any) -> Any:
    """Call the jitted function at an address with a tuple of arguments, and drop its integer or None.

    A call by name would compile the function again inside its caller. This one does not check the
    types of the arguments, so other ones than the function was compiled for would crash it.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention = context.call_conv
        function_type = convention.get_function_type(types.int64, arguments.types)
        callee = builder.inttoptr(args[0], function_type.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        convention.call_function(builder, callee, types.int64, arguments.types, values)

    return types.none(types.int64, arguments), emit


class SlotLayout:
    """A slot layout reads and writes tuples of one numba type in raw memory.

    That is how arrays reach a C function, which cannot be passed them. A slot borrows its arrays
    and generators, so whoever fills it must keep them alive.
    """

    def __init__(self, example: tuple) -> None:
        slot_type = numba.typeof(example)
        self.size = _size_of(slot_type)  # in bytes

        @intrinsic
        def read(_: Any, location: Any) -> Any:
            def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                pointer_type = context.get_value_type(slot_type).as_pointer()
                return builder.load(builder.inttoptr(args[0], pointer_type), align=1)

            return slot_type(types.int64), emit

        self.read = read  # in compiled code, by the slot's address
        write = numba.njit(lambda location, value: _write(location, value))
        self.write = specialised(write, (0, example))
        self.write_first = specialised(write, (0, example[0]))  # the tuple's first member alone


def _size_of(numba_type: Any) -> int:
    context = numba.core.registry.cpu_target.target_context
    context.refresh()  # numba knows a generator's layout only once it has loaded its registries
    return context.get_abi_sizeof(context.get_value_type(numba_type))


@intrinsic
def _write(_: Any, location: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        borrowed = _borrowed(context, builder, value, args[1])
        target = builder.inttoptr(args[0], borrowed.type.as_pointer())
        builder.store(borrowed, target, align=1)

    return types.none(types.int64, value), emit


def _borrowed(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Give a value without the means to count its references."""
    if isinstance(numba_type, types.BaseTuple):
        members = cgutils.unpack_tuple(builder, value, len(numba_type))
        borrowed = []
        for member_type, member in zip(numba_type, members, strict=True):
            borrowed.append(_borrowed(context, builder, member_type, member))
        return context.make_tuple(builder, numba_type, borrowed)
    if not isinstance(numba_type, types.Array | types.NumPyRandomGeneratorType):
        return value
    fields = cgutils.create_struct_proxy(numba_type)(context, builder, value=value)
    fields.meminfo = fields.meminfo.type(None)
    return fields._getvalue()
