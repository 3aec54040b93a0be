"""This module makes compiled dynamics into C functions, which the kernels call by address.

So new dynamics compile no kernel again. Each function takes the address of a *context*: integers
that give the sizes and addresses of its arrays.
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
from tuner.engine.kernels.generator import UNIFORMS
from tuner.engine.kernels.native import INTEGER, SlotLayout, pointer
from tuner.engine.kernels.vectors import DOUBLE, LANES, SINGLE, Vector, read, where, write

# A context has the addresses of four arrays, and then the numbers of lanes, features and actions.
CONTEXT_SIZE = 7
RAW, ACTIONS, FACTS, STATE, N_LANES, N_FEATURES, N_ACTIONS = range(CONTEXT_SIZE)

# The rows of a classic state, after those of its physics.
DRAWN = 4  # the first of the uniform numbers from which an episode starts
FRESH = DRAWN + UNIFORMS  # 1 in a lane that is yet to start from them
OPTION = FRESH + 1  # the environment's one keyword argument
STATE_ROWS = OPTION + 1


def context_of(board: Board, state: NDArray) -> NDArray:
    """Make the context for a board, and for the array in which the dynamics keep their state."""
    arrays = board.raw, board.actions, board.facts, state
    addresses = [array.ctypes.data for array in arrays]
    n_features, n_lanes = board.raw.shape
    return np.array([*addresses, n_lanes, n_features, len(board.actions)], np.int64)


@cache
def classic_functions(physics: Physics) -> tuple[Any, Any]:
    """Compile two C functions: one starts the lanes that are marked as fresh, and one steps all."""

    def start(group: _LaneGroup) -> None:
        is_fresh = group.read(STATE, FRESH) > 0
        uniforms = [group.read(STATE, DRAWN + k) for k in range(UNIFORMS)]
        state = []
        for row, initial in enumerate(physics.start(uniforms)):
            current = group.read(STATE, row)
            state.append(where(is_fresh, initial, current))
        group.set_state(physics, state)
        group.write(STATE, FRESH, where(is_fresh, 0, 0))  # none is fresh any more

    def step(group: _LaneGroup) -> None:
        state = [group.read(STATE, row) for row in range(physics.rows)]
        action = group.read(ACTIONS, 0)
        option = group.read(STATE, OPTION)
        state, reward, terminated = physics.step(state, action, option)
        group.set_state(physics, state)
        group.write(FACTS, REWARDS, reward)
        group.write(FACTS, TERMINATED, terminated)

    return _for_all_lanes(start), _for_all_lanes(step)


class _LaneGroup:
    """A lane group reads and writes one vector of lanes, in the arrays of a context."""

    def __init__(self, builder: ir.IRBuilder, context: list[ir.Value], first_lane: ir.Value) -> None:
        self._builder = builder
        self._context = context
        self._first_lane = first_lane

    def read(self, array: int, row: int) -> Vector:
        return read(self._builder, self._pointer(array, row), _element_of(array), LANES)

    def write(self, array: int, row: int, vector: Vector) -> None:
        write(self._pointer(array, row), vector.to(DOUBLE))

    def set_state(self, physics: Physics, state: list[Vector]) -> None:
        """Store a state, and put its observation on the board, rounded to float32."""
        for row, value in enumerate(state):
            self.write(STATE, row, value)
        for row, value in enumerate(physics.observe(state)):
            self.write(RAW, row, value.to(SINGLE))

    def _pointer(self, array: int, row: int) -> ir.Value:
        builder = self._builder
        row_start = builder.mul(self._context[N_LANES], INTEGER(row))
        index = builder.add(row_start, self._first_lane)
        base = builder.inttoptr(self._context[array], _element_of(array).as_pointer())
        return builder.gep(base, [index])


def _element_of(array: int) -> ir.Type:
    return SINGLE if array == ACTIONS else DOUBLE


def _for_all_lanes(body: Callable[[_LaneGroup], None]) -> Any:
    """Compile a C function that does `body` for each group of lanes."""

    @intrinsic
    def loop(_: Any, address: Any) -> Any:
        def emit(_: Any, builder: Any, signature: Any, args: Any) -> Any:
            base = builder.inttoptr(args[0], INTEGER.as_pointer())
            context = [builder.load(builder.gep(base, [INTEGER(k)])) for k in range(N_LANES + 1)]
            groups = cgutils.for_range_slice(builder, INTEGER(0), context[N_LANES], INTEGER(LANES))
            with groups as (first_lane, _):
                body(_LaneGroup(builder, context, first_lane))
            return INTEGER(0)

        return types.int64(types.int64), emit

    return numba.cfunc("int64(int64)")(lambda address: loop(address))


def own_function(step: Any, layout: SlotLayout, is_float32: bool) -> Any:
    """Compile a C function that calls the user's `step` for each lane that plays.

    If `step` raises, the function gives the lane's number plus 1. A lane's slot has its constants,
    its state, a copy of that, its action, its generator and its observation. `is_float32` says that
    the observations are float32, and so have to be rounded.
    """
    read_slot = layout.read
    slot_size = layout.size

    def step_all(address: int) -> int:
        context = carray(pointer(address), CONTEXT_SIZE, np.int64)
        n_lanes = context[N_LANES]
        raw = carray(pointer(context[RAW]), (context[N_FEATURES], n_lanes), np.float64)
        actions = carray(pointer(context[ACTIONS]), (context[N_ACTIONS], n_lanes), np.float32)
        facts = carray(pointer(context[FACTS]), (PLAYING + 1, n_lanes), np.float64)
        for lane in range(n_lanes):
            if not facts[PLAYING, lane]:
                continue
            slot_address = context[STATE] + lane * slot_size
            constants, state, before, action, rng, observation = read_slot(slot_address)
            for i in range(len(state)):
                before[i] = state[i]
            for j in range(len(action)):
                action[j] = actions[j, lane]
            try:
                reward, terminated, truncated = step(state, action, constants, rng, observation)
            except Exception:
                return lane + 1
            facts[REWARDS, lane] = reward
            facts[TERMINATED, lane] = bool(terminated)
            facts[TRUNCATED, lane] = bool(truncated)
            for i in range(len(observation)):
                raw[i, lane] = np.float32(observation[i]) if is_float32 else observation[i]
        return 0

    return numba.cfunc("int64(int64)")(step_all)
