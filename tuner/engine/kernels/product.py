"""This module multiplies and transposes small float32 matrices.

At these sizes BLAS spends a third of its time repacking them.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tuner.engine.kernels import part
from tuner.engine.kernels.native import INTEGER
from tuner.engine.kernels.vectors import INDEX, SINGLE, WIDE, Vector, read, repeat, where, write

BYTES = 4  # of a float32

# A wide tile fills most of the registers. A narrow tile is one vector across.
_WIDE_TILE_VECTORS = 4 if WIDE == 16 else 2
_WIDE_TILE_ROWS = 4 if WIDE == 16 else 6
_WIDE_TILE_COLUMNS = _WIDE_TILE_VECTORS * WIDE
_NARROW_TILE_ROWS = 8
_ROW_TILE_COLUMNS = 64  # of a product that has a single row, such as a bias's gradient


class Matrix(NamedTuple):
    """A matrix is an address, with the steps between its rows and between its columns.

    The steps count numbers, not bytes. A step of 0 repeats one row or column.
    """

    address: int
    row_step: int
    column_step: int


@part
def multiply(
    result: Matrix,
    a: Matrix,
    b: Matrix,
    start: Matrix,
    rows: int,
    inner: int,
    columns: int,
) -> None:
    """Compute result = start + a @ b, where `a` is [rows, inner] and `b` is [inner, columns].

    All but `a` have contiguous rows, which are read up to a whole vector.
    """
    row_columns = columns - columns % _ROW_TILE_COLUMNS if rows == 1 else 0
    wide_columns = columns - columns % _WIDE_TILE_COLUMNS
    for column in range(0, row_columns, _ROW_TILE_COLUMNS):
        _row_tile(result, a, b, start, (0, rows, inner, column, columns))
    for column in range(row_columns, wide_columns, _WIDE_TILE_COLUMNS):
        for row in range(0, rows, _WIDE_TILE_ROWS):
            _wide_tile(result, a, b, start, (row, rows, inner, column, columns))
    for column in range(wide_columns, columns, WIDE):
        for row in range(0, rows, _NARROW_TILE_ROWS):
            _narrow_tile(result, a, b, start, (row, rows, inner, column, columns))


def _tile(height: int, vectors: int) -> Any:
    """Make the intrinsic that computes a tile: a block of the result that is summed in registers.

    Where a tile reaches past the last row, that row is done again.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        result, a, b, start, place = (cgutils.unpack_tuple(builder, arg) for arg in args)
        first_row, rows, inner, first_column, columns = place

        def at(matrix: list[ir.Value], row: ir.Value, column: ir.Value) -> ir.Value:
            """Point to matrix[row, column]."""
            address, row_step, column_step = matrix
            along_row = builder.mul(column, column_step) if matrix is a else column
            index = builder.add(builder.mul(row, row_step), along_row)
            return builder.gep(builder.inttoptr(address, SINGLE.as_pointer()), [index])

        last_row = builder.sub(rows, INTEGER(1))
        wanted_rows = [builder.add(first_row, INTEGER(k)) for k in range(height)]
        tile_rows = []
        for row in wanted_rows:
            exists = builder.icmp_signed("<", row, rows)
            tile_rows.append(builder.select(exists, row, last_row))
        tile_columns = [builder.add(first_column, INTEGER(k * WIDE)) for k in range(vectors)]

        # A cell holds the running sum of one vector of the tile.
        cells_by_row = []
        for row in tile_rows:
            cells = []
            for column in tile_columns:
                initial = read(builder, at(start, row, column), SINGLE, WIDE)
                cells.append(cgutils.alloca_once_value(builder, initial.value))
            cells_by_row.append(cells)

        with cgutils.for_range(builder, inner) as loop:
            b_vectors = []
            for column in tile_columns:
                b_vectors.append(read(builder, at(b, loop.index, column), SINGLE, WIDE))
            for row, cells in zip(tile_rows, cells_by_row, strict=True):
                a_number = builder.load(at(a, row, loop.index))
                a_vector = repeat(builder, a_number, SINGLE, WIDE)
                for cell, b_vector in zip(cells, b_vectors, strict=True):
                    running_sum = a_vector * b_vector + Vector(builder, builder.load(cell))
                    builder.store(running_sum.value, cell)

        for row, cells in zip(tile_rows, cells_by_row, strict=True):
            for column, cell in zip(tile_columns, cells, strict=True):
                vector = Vector(builder, builder.load(cell))
                target = at(result, row, column)
                if vectors == 1:  # only a narrow tile can reach past the last column
                    _write_first(target, vector, builder.sub(columns, column))
                else:
                    write(target, vector)

    @intrinsic
    def tile(_: Any, result: Any, a: Any, b: Any, start: Any, place: Any) -> Any:
        return types.none(result, a, b, start, place), emit

    return tile


def _write_first(pointer: ir.Value, vector: Vector, count: ir.Value) -> None:
    """Write a vector's first `count` numbers, and leave the rest as they are in memory."""
    builder = vector.builder
    indices = ir.VectorType(INDEX, WIDE)(list(range(WIDE)))
    counts = repeat(builder, builder.trunc(count, INDEX), INDEX, WIDE)
    is_written = Vector(builder, builder.icmp_signed("<", indices, counts.value))
    in_memory = read(builder, pointer, SINGLE, WIDE)
    write(pointer, where(is_written, vector, in_memory))


_wide_tile = _tile(_WIDE_TILE_ROWS, _WIDE_TILE_VECTORS)
_row_tile = _tile(1, _ROW_TILE_COLUMNS // WIDE)
_narrow_tile = _tile(_NARROW_TILE_ROWS, 1)


@part
def transpose(result: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Turn source[rows, columns] into result[columns, rows]. Both have contiguous rows."""
    # Whole squares are turned at once.
    whole_rows = rows - rows % WIDE
    whole_columns = columns - columns % WIDE
    for row in range(0, whole_rows, WIDE):
        for column in range(0, whole_columns, WIDE):
            square = Matrix(source.address + BYTES * (row * source.row_step + column), source.row_step, 1)
            turned = Matrix(result.address + BYTES * (column * result.row_step + row), result.row_step, 1)
            _transpose_square(turned, square)

    # The rest goes number by number.
    for column in range(columns):
        first_left_over = whole_rows if column < whole_columns else 0
        for row in range(first_left_over, rows):
            number = source.address + BYTES * (row * source.row_step + column)
            _copy_number(result.address + BYTES * (column * result.row_step + row), number)


@intrinsic
def _copy_number(_: Any, target: Any, source: Any) -> Any:
    """Copy a float32 from one address to another."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, SINGLE.as_pointer()) for address in args)
        builder.store(builder.load(source), target)

    return types.none(types.int64, types.int64), emit


@intrinsic
def _transpose_square(_: Any, result: Any, source: Any) -> Any:
    """Transpose the first WIDE rows and columns of `source` into `result`.

    Shuffling the rows like two halves of a deck, log₂ WIDE times, does that.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        def row_pointers(matrix: ir.Value) -> list[ir.Value]:
            address, row_step, _ = cgutils.unpack_tuple(builder, matrix)
            first = builder.inttoptr(address, SINGLE.as_pointer())
            pointers = []
            for row in range(WIDE):
                offset = builder.mul(row_step, INTEGER(row))
                pointers.append(builder.gep(first, [offset]))
            return pointers

        in_turns = []  # the indices that take a number from each of two rows in turn
        for k in range(WIDE):
            in_turns += [k, WIDE + k]
        first_mask = ir.VectorType(INDEX, WIDE)(in_turns[:WIDE])
        second_mask = ir.VectorType(INDEX, WIDE)(in_turns[WIDE:])

        half = WIDE // 2
        rows = [read(builder, pointer, SINGLE, WIDE).value for pointer in row_pointers(args[1])]
        for _ in range(half.bit_length()):
            shuffled = []
            for upper, lower in zip(rows[:half], rows[half:], strict=True):
                shuffled.append(builder.shuffle_vector(upper, lower, first_mask))
                shuffled.append(builder.shuffle_vector(upper, lower, second_mask))
            rows = shuffled
        for pointer, row in zip(row_pointers(args[0]), rows, strict=True):
            write(pointer, Vector(builder, row))

    return types.none(result, source), emit
