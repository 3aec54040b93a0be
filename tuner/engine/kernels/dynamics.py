"""Compiled dynamics as C functions, which the kernels call by address. So new dynamics compile no kernel again.

Each function takes the address of a *context*: integers that give the sizes and addresses of its arrays.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from tuner.engine.kernels.board import PLAYING, REWARDS, TERMINATED, TRUNCATED, Board
from tuner.engine.kernels.classic import Physics
from tuner.engine.kernels.native import Slots, pointer
from tuner.engine.kernels.vectors import DOUBLE, LANES, SINGLE, Vector, read, where, write

RAW, ACTIONS, FACTS, STATE, WIDTH, FEATURES, OUTPUTS = range(7)  # the context
DRAWN, FRESH, OPTION, STATE_ROWS = 4, 8, 9, 10  # rows of a classic state, after those of its physics
_INTEGER = ir.IntType(64)


def context_of(board: Board, state: NDArray) -> NDArray:
    addresses = [each.ctypes.data for each in (board.raw, board.actions, board.facts, state)]
    return np.array([*addresses, board.raw.shape[1], len(board.raw), len(board.actions)], np.int64)


@cache
def classic_functions(physics: Physics) -> tuple[Any, Any]:
    """One that starts the lanes that are marked as fresh, and one that steps all lanes."""

    def start(lanes: _Lanes) -> None:
        fresh, drawn = lanes.read(STATE, FRESH) > 0, [lanes.read(STATE, DRAWN + k) for k in range(4)]
        lanes.show(physics, [where(fresh, new, lanes.read(STATE, k)) for k, new in enumerate(physics.start(drawn))])
        lanes.write(STATE, FRESH, where(fresh, 0, 0))  # none is fresh any more

    def step(lanes: _Lanes) -> None:
        state = [lanes.read(STATE, row) for row in range(physics.rows)]
        state, reward, terminated = physics.step(state, lanes.read(ACTIONS, 0), lanes.read(STATE, OPTION))
        lanes.show(physics, state)
        lanes.write(FACTS, REWARDS, reward)
        lanes.write(FACTS, TERMINATED, terminated)

    return _for_all_lanes(start), _for_all_lanes(step)


class _Lanes:
    """One group of lanes, in the arrays of a context."""

    def __init__(self, builder: ir.IRBuilder, context: list[ir.Value], first: ir.Value) -> None:
        self._builder, self._context, self._first = builder, context, first

    def read(self, array: int, row: int) -> Vector:
        return read(self._builder, self._pointer(array, row), SINGLE if array == ACTIONS else DOUBLE, LANES)

    def write(self, array: int, row: int, vector: Vector) -> None:
        write(self._pointer(array, row), vector.to(DOUBLE))

    def show(self, physics: Physics, state: list[Vector]) -> None:
        for row, value in enumerate(state):
            self.write(STATE, row, value)
        for row, value in enumerate(physics.observe(state)):
            self.write(RAW, row, value.to(SINGLE))

    def _pointer(self, array: int, row: int) -> ir.Value:
        builder, element = self._builder, SINGLE if array == ACTIONS else DOUBLE
        index = builder.add(builder.mul(self._context[WIDTH], _INTEGER(row)), self._first)
        return builder.gep(builder.inttoptr(self._context[array], element.as_pointer()), [index])


def _for_all_lanes(body: Callable[[_Lanes], None]) -> Any:
    @intrinsic
    def whole(_: Any, address: Any) -> Any:
        def emit(_: Any, builder: Any, signature: Any, args: Any) -> Any:
            table = builder.inttoptr(args[0], _INTEGER.as_pointer())
            context = [builder.load(builder.gep(table, [_INTEGER(k)])) for k in range(WIDTH + 1)]
            with cgutils.for_range_slice(builder, _INTEGER(0), context[WIDTH], _INTEGER(LANES)) as (first, _):
                body(_Lanes(builder, context, first))
            return _INTEGER(0)

        return types.int64(types.int64), emit

    return numba.cfunc("int64(int64)")(lambda address: whole(address))


def own_function(step: Any, slots: Slots, rounds: bool) -> Any:
    """One that calls the user's `step` for each lane that plays. If that raises, it gives the lane's number plus 1.

    A lane's slot has its constants, its state, a copy of that, its action, its generator and its observation.
    `rounds` is for observations that are float32.
    """
    read_slot, size = slots.read, slots.size

    def step_all(address: int) -> int:
        context = carray(pointer(address), OUTPUTS + 1, np.int64)
        width = context[WIDTH]
        raw = carray(pointer(context[RAW]), (context[FEATURES], width), np.float64)
        actions = carray(pointer(context[ACTIONS]), (context[OUTPUTS], width), np.float32)
        facts = carray(pointer(context[FACTS]), (PLAYING + 1, width), np.float64)
        for lane in range(width):
            if not facts[PLAYING, lane]:
                continue
            constants, state, before, action, rng, observation = read_slot(context[STATE] + lane * size)
            for i in range(len(state)):
                before[i] = state[i]
            for j in range(len(action)):
                action[j] = actions[j, lane]
            try:
                reward, terminated, truncated = step(state, action, constants, rng, observation)
            except Exception:
                return lane + 1
            facts[REWARDS, lane] = reward
            facts[TERMINATED, lane], facts[TRUNCATED, lane] = bool(terminated), bool(truncated)
            for i in range(len(observation)):
                raw[i, lane] = np.float32(observation[i]) if rounds else observation[i]
        return 0

    return numba.cfunc("int64(int64)")(step_all)
