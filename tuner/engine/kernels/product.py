"""Products and transposes of small float32 matrices. At these sizes BLAS spends a third of its time repacking them."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tuner.engine.kernels import part
from tuner.engine.kernels.vectors import INDEX, SINGLE, WIDE, Vector, read, repeat, where, write

_VECTORS = 4 if WIDE == 16 else 2  # across a tile. With its rows, they fill most of the registers
_ROWS = 4 if WIDE == 16 else 6
_INTEGER = ir.IntType(64)


class Matrix(NamedTuple):
    """An address, and the steps between rows and between columns, in numbers. A step of 0 repeats one."""

    address: int
    row: int
    column: int


@part
def multiply(result: Matrix, a: Matrix, b: Matrix, start: Matrix, rows: int, inner: int, columns: int) -> None:
    """result = start + a @ b. All but `a` have contiguous rows, which are read up to a whole vector."""
    whole = columns - columns % (_VECTORS * WIDE)
    for column in range(0, whole, _VECTORS * WIDE):
        for row in range(0, rows, _ROWS):
            _wide_tile(result, a, b, start, (row, rows, inner, column, columns))
    for column in range(whole, columns, WIDE):
        for row in range(0, rows, 8):
            _narrow_tile(result, a, b, start, (row, rows, inner, column, columns))


def _tile(height: int, vectors: int) -> Any:
    """A block of the result, summed in registers. Past the last row, that row is done again."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        result, a, b, start, (first_row, rows, inner, first_column, columns) = (
            cgutils.unpack_tuple(builder, each) for each in args
        )

        def at(matrix: list[ir.Value], row: ir.Value, column: ir.Value) -> ir.Value:
            along = builder.mul(column, matrix[2]) if matrix is a else column
            index = builder.add(builder.mul(row, matrix[1]), along)
            return builder.gep(builder.inttoptr(matrix[0], SINGLE.as_pointer()), [index])

        last = builder.sub(rows, _INTEGER(1))
        wanted = [builder.add(first_row, _INTEGER(k)) for k in range(height)]
        own_rows = [builder.select(builder.icmp_signed("<", row, rows), row, last) for row in wanted]
        own_columns = [builder.add(first_column, _INTEGER(k * WIDE)) for k in range(vectors)]
        sums = [
            [
                cgutils.alloca_once_value(builder, read(builder, at(start, row, c), SINGLE, WIDE).value)
                for c in own_columns
            ]
            for row in own_rows
        ]
        with cgutils.for_range(builder, inner) as loop:
            of_b = [read(builder, at(b, loop.index, column), SINGLE, WIDE) for column in own_columns]
            for row, cells in zip(own_rows, sums, strict=True):
                of_a = repeat(builder, builder.load(at(a, row, loop.index)), SINGLE, WIDE)
                for cell, vector in zip(cells, of_b, strict=True):
                    builder.store((of_a * vector + Vector(builder, builder.load(cell))).value, cell)
        for row, cells in zip(own_rows, sums, strict=True):
            for column, cell in zip(own_columns, cells, strict=True):
                vector = Vector(builder, builder.load(cell))
                if vectors == 1:
                    _write_first(at(result, row, column), vector, builder.sub(columns, column))
                else:
                    write(at(result, row, column), vector)

    return intrinsic(lambda _, result, a, b, start, place: (types.none(result, a, b, start, place), emit))


def _write_first(pointer: ir.Value, vector: Vector, count: ir.Value) -> None:
    """The numbers after the first `count` are left as they are in memory."""
    builder = vector.builder
    indices = ir.VectorType(INDEX, WIDE)([*range(WIDE)])
    mask = builder.icmp_signed("<", indices, repeat(builder, builder.trunc(count, INDEX), INDEX, WIDE).value)
    write(pointer, where(Vector(builder, mask), vector, read(builder, pointer, SINGLE, WIDE)))


_wide_tile, _narrow_tile = _tile(_ROWS, _VECTORS), _tile(8, 1)


@intrinsic
def transpose_square(_: Any, result: Any, given: Any) -> Any:
    """The first WIDE rows and columns. Shuffling the rows like two halves of a deck, log₂ WIDE times, does that."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        def rows_of(matrix: ir.Value) -> list[ir.Value]:
            address, step, _ = cgutils.unpack_tuple(builder, matrix)
            first = builder.inttoptr(address, SINGLE.as_pointer())
            return [builder.gep(first, [builder.mul(step, _INTEGER(row))]) for row in range(WIDE)]

        half, in_turns = WIDE // 2, [k // 2 + k % 2 * WIDE for k in range(2 * WIDE)]
        masks = [ir.VectorType(INDEX, WIDE)(each) for each in (in_turns[:WIDE], in_turns[WIDE:])]
        rows = [read(builder, row, SINGLE, WIDE).value for row in rows_of(args[1])]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[k], rows[k + half], mask) for k in range(half) for mask in masks]
        for place, row in zip(rows_of(args[0]), rows, strict=True):
            write(place, Vector(builder, row))

    return types.none(result, given), emit
