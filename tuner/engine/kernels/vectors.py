"""Arithmetic on a whole register of numbers at once.

The compiler vectorises a plain loop only if it is long, and prefers narrow registers. The engine's loops are short,
so they say it outright. A function under `@vectorised` reads like one of numbers. It is run once, on `Vector`s that
write down its instructions, which takes numba no time to compile.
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
SINGLE, DOUBLE, FLAG, INDEX = ir.FloatType(), ir.DoubleType(), ir.IntType(1), ir.IntType(32)
_FLAGS = ["contract"]


def aligned(*shape: int, dtype: Any = np.float32) -> NDArray:
    """Zeros that start on a cache line. A vector that is loaded at their very end is still within the memory."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 192, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def padded(count: int, multiple: int) -> int:
    return count + -count % multiple


def _operator(name: str, reverse: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: Any) -> "Vector":
        a, b = self.alike(other)[:: -1 if reverse else 1]
        if name in ("and_", "or_"):
            return Vector(self.builder, getattr(self.builder, name)(a, b))
        if name.startswith("f"):
            return Vector(self.builder, getattr(self.builder, name)(a, b, flags=_FLAGS))
        return Vector(self.builder, self.builder.fcmp_ordered(name, a, b))

    return apply


class Vector:
    """Types mix as in NumPy: float32 with float64 gives float64, and a plain number takes the vector's type."""

    __add__, __radd__, __sub__, __rsub__ = (
        _operator(name, side) for name in ("fadd", "fsub") for side in (False, True)
    )
    __mul__, __rmul__ = _operator("fmul"), _operator("fmul", True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", True)
    __lt__, __gt__, __le__, __ge__ = map(_operator, ("<", ">", "<=", ">="))
    __and__, __or__ = _operator("and_"), _operator("or_")

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value, self.element, self.width = builder, value, value.type.element, value.type.count

    def __neg__(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value))

    def __invert__(self) -> "Vector":
        return Vector(self.builder, self.builder.not_(self.value))

    def __abs__(self) -> "Vector":
        return self.function("fabs")

    def function(self, name: str) -> "Vector":
        """One of LLVM's, such as sqrt or floor."""
        kind = self.value.type
        suffix = f"v{self.width}{self.element.intrinsic_name}"
        declared = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(kind, [kind]), f"llvm.{name}.{suffix}"
        )
        return Vector(self.builder, self.builder.call(declared, [self.value]))

    def to(self, element: ir.Type) -> "Vector":
        if element == self.element:
            return self
        builder = self.builder
        convert = builder.uitofp if self.element == FLAG else builder.fpext if element == DOUBLE else builder.fptrunc
        return Vector(builder, convert(self.value, ir.VectorType(element, self.width)))

    def alike(self, other: Any) -> tuple[ir.Value, ir.Value]:
        """Both, in one type."""
        if not isinstance(other, Vector):
            own = self.to(DOUBLE) if self.element == FLAG else self
            return own.value, repeat(self.builder, other, own.element, self.width).value
        common = next(each for each in (DOUBLE, SINGLE, FLAG) if each in (self.element, other.element))
        return self.to(common).value, other.to(common).value


def repeat(builder: ir.IRBuilder, number: Any, element: ir.Type, width: int) -> Vector:
    """`number` is a constant, or a value of compiled code."""
    kind = ir.VectorType(element, width)
    if not isinstance(number, ir.Value):
        return Vector(builder, kind([float(np.float32(number)) if element == SINGLE else float(number)] * width))
    if isinstance(number.type, ir.IntType) and not isinstance(element, ir.IntType):
        number = builder.sitofp(number, element)
    first = builder.insert_element(ir.VectorType(number.type, width)(ir.Undefined), number, INDEX(0))
    return Vector(builder, builder.shuffle_vector(first, first, ir.VectorType(INDEX, width)(None))).to(element)


def where(condition: Vector, yes: Any, no: Any) -> Vector:
    if not isinstance(yes, Vector) and not isinstance(no, Vector):
        no = repeat(condition.builder, no, DOUBLE, condition.width)
    pair = yes.alike(no) if isinstance(yes, Vector) else no.alike(yes)[::-1]
    return Vector(condition.builder, condition.builder.select(condition.value, *pair))


def read(builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type, width: int) -> Vector:
    kind = ir.VectorType(element, width)
    return Vector(builder, builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1))


def write(pointer: ir.Value, vector: Vector) -> None:
    builder, value = vector.builder, vector.value
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


# What follows lets kernels hold vectors, and load and store them.


class _Type(types.Type):
    def __init__(self, element: str, width: int) -> None:
        super().__init__(f"vector({width} x {element})")
        self.element, self.width = element, width


_ELEMENTS = {"float32": SINGLE, "float64": DOUBLE, "bool": FLAG}


@register_model(_Type)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(_ELEMENTS[kind.element], kind.width))


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """To table[row, column]."""
    table = context.make_array(signature.args[0])(context, builder, args[0])
    place = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    return cgutils.get_item_pointer(context, builder, signature.args[0], table, place)


def _loader(width: int) -> Any:
    @intrinsic
    def load(_: Any, table: Any, row: Any, column: Any) -> Any:
        """table[row, column : column + width], unchecked."""

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return read(builder, _pointer(context, builder, signature, args), _ELEMENTS[str(table.dtype)], width).value

        return _Type(str(table.dtype), width)(table, row, column), emit

    return load


load, load_wide = _loader(LANES), _loader(WIDE)


@intrinsic
def store(_: Any, table: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write(_pointer(context, builder, signature, args), Vector(builder, args[3]).to(_ELEMENTS[str(table.dtype)]))

    return types.none(table, row, column, vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of its numbers, or the count of its true flags."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, width = Vector(builder, args[0]).to(DOUBLE).value, vector.width
        while (width := width // 2) > 0:
            halves = (ir.VectorType(INDEX, width)([*range(start, start + width)]) for start in (0, width))
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in halves))
        return builder.extract_element(value, INDEX(0))

    return types.float64(vector), emit


def vectorised(function: Callable[..., Any]) -> Any:
    """For kernels to call with vectors and numbers. It gives a vector, or a tuple of them."""

    def run(builder: ir.IRBuilder, values: list[ir.Value]) -> tuple[Vector, ...]:
        results = function(
            *(Vector(builder, each) if isinstance(each.type, ir.VectorType) else each for each in values)
        )
        return results if isinstance(results, tuple) else (results,)

    def typed(_: Any, *kinds: Any) -> Any:
        names = {str(element): name for name, element in _ELEMENTS.items()}
        inputs = [ir.VectorType(_ELEMENTS[k.element], k.width) if isinstance(k, _Type) else DOUBLE for k in kinds]
        rehearsal = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), inputs), "rehearsal")
        rehearsed = run(ir.IRBuilder(rehearsal.append_basic_block()), list(rehearsal.args))
        outputs = [_Type(names[str(each.element)], each.width) for each in rehearsed]

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = [each.value for each in run(builder, args)]
            return values[0] if len(values) == 1 else context.make_tuple(builder, signature.return_type, values)

        return (outputs[0] if len(outputs) == 1 else types.Tuple(outputs))(*kinds), emit

    first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typed.__signature__ = inspect.Signature([first, *inspect.signature(function).parameters.values()])  # type: ignore[attr-defined]
    typed.__name__ = function.__name__
    return intrinsic(typed)
