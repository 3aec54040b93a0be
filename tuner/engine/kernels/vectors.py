"""Vectors do arithmetic on a whole register of numbers at once.

The compiler vectorises a plain loop only if it is long, and prefers narrow registers. The engine's
loops are short, so they say it outright. A function under `@vectorised` reads like one of numbers.
It is run once, on `Vector`s that write down its instructions, which takes numba no time to compile.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from tuner.engine.kernels.native import processor

WIDE = 16 if "+avx512f" in processor() else 8  # float32 numbers in a register
LANES = 8  # episodes are played in groups of this many

# The types of a vector's elements.
SINGLE = ir.FloatType()
DOUBLE = ir.DoubleType()
FLAG = ir.IntType(1)
INDEX = ir.IntType(32)

_FAST_MATH = ["contract"]
_CACHE_LINE = 64  # bytes


def aligned(*shape: int, dtype: Any = np.float32) -> NDArray:
    """Make an array of zeros that starts on a cache line.

    A vector that is loaded at its very end is still within the memory.
    """
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 3 * _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def padded(count: int, multiple: int) -> int:
    """Round a count up to a multiple."""
    return count + -count % multiple


def _operator(name: str, reverse: bool = False) -> Callable[["Vector", Any], "Vector"]:
    """Make a method of Vector, from the name of an LLVM instruction or the sign of a comparison."""

    def apply(self: "Vector", other: Any) -> "Vector":
        builder = self.builder
        left, right = self.in_common_type(other)
        if reverse:
            left, right = right, left
        if name in ("and_", "or_"):
            result = getattr(builder, name)(left, right)
        elif name.startswith("f"):
            result = getattr(builder, name)(left, right, flags=_FAST_MATH)
        else:
            result = builder.fcmp_ordered(name, left, right)
        return Vector(builder, result)

    return apply


class Vector:
    """A Vector stands for a register of numbers. Its operators write down LLVM instructions.

    Types mix as in NumPy: float32 with float64 gives float64, and a plain number takes the vector's
    type.
    """

    __add__ = _operator("fadd")
    __radd__ = _operator("fadd", reverse=True)
    __sub__ = _operator("fsub")
    __rsub__ = _operator("fsub", reverse=True)
    __mul__ = _operator("fmul")
    __rmul__ = _operator("fmul", reverse=True)
    __truediv__ = _operator("fdiv")
    __rtruediv__ = _operator("fdiv", reverse=True)
    __lt__ = _operator("<")
    __gt__ = _operator(">")
    __le__ = _operator("<=")
    __ge__ = _operator(">=")
    __and__ = _operator("and_")
    __or__ = _operator("or_")

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value
        self.element = value.type.element
        self.width = value.type.count

    def __neg__(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Vector":
        return self.function("fabs")

    def function(self, name: str) -> "Vector":
        """Apply one of LLVM's functions, such as sqrt or floor."""
        function_type = ir.FunctionType(self.value.type, [self.value.type])
        full_name = f"llvm.{name}.v{self.width}{self.element.intrinsic_name}"
        declared = cgutils.get_or_insert_function(self.builder.module, function_type, full_name)
        return Vector(self.builder, self.builder.call(declared, [self.value]))

    def to(self, element: ir.Type) -> "Vector":
        """Convert the numbers to SINGLE or DOUBLE."""
        if element == self.element:
            return self
        if self.element == FLAG:
            convert = self.builder.uitofp
        elif element == DOUBLE:
            convert = self.builder.fpext
        else:
            convert = self.builder.fptrunc
        return Vector(self.builder, convert(self.value, ir.VectorType(element, self.width)))

    def in_common_type(self, other: Any) -> tuple[ir.Value, ir.Value]:
        """Give this vector and another vector or a number, as two values of one type."""
        if not isinstance(other, Vector):
            numbers = self.to(DOUBLE) if self.element == FLAG else self
            repeated = repeat(self.builder, other, numbers.element, self.width)
            return numbers.value, repeated.value
        elements = self.element, other.element
        widest = next(element for element in (DOUBLE, SINGLE, FLAG) if element in elements)
        return self.to(widest).value, other.to(widest).value


def repeat(builder: ir.IRBuilder, number: Any, element: ir.Type, width: int) -> Vector:
    """Make a vector that repeats one number, which is a constant or a value of compiled code."""
    if not isinstance(number, ir.Value):
        constant = np.float32(number) if element == SINGLE else number
        return Vector(builder, ir.VectorType(element, width)([float(constant)] * width))
    if isinstance(number.type, ir.IntType) and not isinstance(element, ir.IntType):
        number = builder.sitofp(number, element)
    empty = ir.VectorType(number.type, width)(ir.Undefined)
    with_first = builder.insert_element(empty, number, INDEX(0))
    zero_indices = ir.VectorType(INDEX, width)(None)
    repeated = builder.shuffle_vector(with_first, with_first, zero_indices)
    return Vector(builder, repeated).to(element)


def where(condition: Vector, if_true: Any, if_false: Any) -> Vector:
    """Choose between two vectors or numbers, element by element, as `numpy.where` does."""
    builder = condition.builder
    if not isinstance(if_true, Vector) and not isinstance(if_false, Vector):
        if_false = repeat(builder, if_false, DOUBLE, condition.width)
    if isinstance(if_true, Vector):
        true_value, false_value = if_true.in_common_type(if_false)
    else:
        false_value, true_value = if_false.in_common_type(if_true)
    return Vector(builder, builder.select(condition.value, true_value, false_value))


def read(builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type, width: int) -> Vector:
    """Read the vector that starts at a pointer."""
    source = builder.bitcast(pointer, ir.VectorType(element, width).as_pointer())
    return Vector(builder, builder.load(source, align=1))


def write(pointer: ir.Value, vector: Vector) -> None:
    """Write a vector at a pointer."""
    target = vector.builder.bitcast(pointer, vector.value.type.as_pointer())
    vector.builder.store(vector.value, target, align=1)


# What follows lets kernels hold vectors, and load and store them.

_ELEMENTS = {"float32": SINGLE, "float64": DOUBLE, "bool": FLAG}
_ELEMENT_NAMES = {str(element): name for name, element in _ELEMENTS.items()}


class _NumbaVector(types.Type):
    """This is the type that numba knows a vector by."""

    def __init__(self, element_name: str, width: int) -> None:
        super().__init__(f"vector({width} x {element_name})")
        self.element_name = element_name
        self.width = width

    def in_llvm(self) -> ir.VectorType:
        return ir.VectorType(_ELEMENTS[self.element_name], self.width)


@register_model(_NumbaVector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _NumbaVector) -> None:
        super().__init__(manager, numba_type, numba_type.in_llvm())


def _item_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Point to table[row, column], where those are an intrinsic's first three arguments."""
    table_type, row_type, column_type = signature.args[:3]
    table = context.make_array(table_type)(context, builder, args[0])
    row = context.cast(builder, args[1], row_type, types.intp)
    column = context.cast(builder, args[2], column_type, types.intp)
    return cgutils.get_item_pointer(context, builder, table_type, table, [row, column])


def _loader(width: int) -> Any:
    @intrinsic
    def load(_: Any, table: Any, row: Any, column: Any) -> Any:
        """Give table[row, column : column + width] as a vector, with no check of the bounds."""
        element_name = str(table.dtype)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = _item_pointer(context, builder, signature, args)
            return read(builder, pointer, _ELEMENTS[element_name], width).value

        return_type = _NumbaVector(element_name, width)
        return return_type(table, row, column), emit

    return load


load = _loader(LANES)
load_wide = _loader(WIDE)


@intrinsic
def store(_: Any, table: Any, row: Any, column: Any, vector: Any) -> Any:
    """Put a vector into a table from table[row, column] on, with no check of the bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _item_pointer(context, builder, signature, args)
        converted = Vector(builder, args[3]).to(_ELEMENTS[str(table.dtype)])
        write(pointer, converted)

    return types.none(table, row, column, vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Give the sum of a vector's numbers, or the count of its true flags."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = Vector(builder, args[0]).to(DOUBLE).value
        half = vector.width // 2
        while half > 0:
            indices = ir.VectorType(INDEX, half)
            lower = builder.shuffle_vector(sums, sums, indices(list(range(half))))
            upper = builder.shuffle_vector(sums, sums, indices(list(range(half, 2 * half))))
            sums = builder.fadd(lower, upper)
            half //= 2
        return builder.extract_element(sums, INDEX(0))

    return types.float64(vector), emit


def vectorised(function: Callable[..., Any]) -> Any:
    """Let kernels call a function of `Vector`s, with vectors and numbers.

    The function gives a vector, or a tuple of them.
    """

    def write_down(builder: ir.IRBuilder, values: list[ir.Value]) -> tuple[Vector, ...]:
        arguments = []
        for value in values:
            is_vector = isinstance(value.type, ir.VectorType)
            arguments.append(Vector(builder, value) if is_vector else value)
        results = function(*arguments)
        return results if isinstance(results, tuple) else (results,)

    def typed(_: Any, *argument_types: Any) -> Any:
        # Numba needs the results' types first, so the function is rehearsed in a module of its own.
        llvm_types = []
        for numba_type in argument_types:
            is_vector = isinstance(numba_type, _NumbaVector)
            llvm_types.append(numba_type.in_llvm() if is_vector else DOUBLE)
        rehearsal_type = ir.FunctionType(ir.VoidType(), llvm_types)
        rehearsal = ir.Function(ir.Module(), rehearsal_type, "rehearsal")
        rehearsal_builder = ir.IRBuilder(rehearsal.append_basic_block())
        result_types = []
        for result in write_down(rehearsal_builder, list(rehearsal.args)):
            result_types.append(_NumbaVector(_ELEMENT_NAMES[str(result.element)], result.width))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [result.value for result in write_down(builder, args)]
            if len(values) == 1:
                return values[0]
            return context.make_tuple(builder, signature.return_type, values)

        return_type = result_types[0] if len(result_types) == 1 else types.Tuple(result_types)
        return return_type(*argument_types), emit

    # Numba reads an intrinsic's parameters from its signature.
    first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    others = inspect.signature(function).parameters.values()
    typed.__signature__ = inspect.Signature([first, *others])  # type: ignore[attr-defined]
    typed.__name__ = function.__name__
    return intrinsic(typed)
