"""These lanes play the compiled dynamics that an environment offers.

Python resets the environment, and compiled code steps it.
"""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import gymnasium as gym
import numba
import numpy as np
from numpy.typing import NDArray

from tuner.engine import jitting
from tuner.engine.jitting import CannotCompile
from tuner.engine.kernels.board import Board
from tuner.engine.kernels.dynamics import context_of, own_function
from tuner.engine.kernels.native import SlotLayout
from tuner.engine.lanes import Lanes
from tuner.envs.building import episode_cap, time_limit
from tuner.envs.instances import Instances

SIDE_BY_SIDE = 32
# An array of constants with more numbers than this is taken not to change. The check makes sure.
LARGE = 4096
# The flags of an array that are part of its type: contiguous by rows or by columns, and writable.
_TYPE_FLAGS = 0x403
_PLAIN_CONSTANT = int | float | complex | tuple | np.generic | np.ndarray
_WHAT_TO_RETURN = (
    "compiled_dynamics() must return a function, a 1-D array for the state, and a tuple of numbers and arrays"
)


class EpisodeStart(NamedTuple):
    """An episode's start is what a reset and `compiled_dynamics()` give."""

    observation: Any
    function: Any
    state: NDArray
    constants: tuple
    rng: np.random.Generator


class _Slot(NamedTuple):
    """A slot holds all that the compiled step needs for one lane."""

    constants: tuple  # first, so that they can be written alone
    state: NDArray
    before: NDArray  # the state before the latest step
    action: NDArray
    rng: np.random.Generator
    observation: NDArray

    def arguments(self, state: NDArray) -> tuple:
        """Give the arguments with which the user's function steps from `state`."""
        return state, self.action, self.constants, self.rng, self.observation


def begin(env: gym.Env, seed: int) -> EpisodeStart:
    """Reset an environment, and ask it for the episode's compiled dynamics."""
    observation = env.reset(seed=seed)[0]
    inner = env.unwrapped
    match inner.compiled_dynamics():  # type: ignore[attr-defined]
        case (function, state, tuple() as constants) if callable(function) and np.ndim(state) == 1:
            state = np.asarray(state, float)
            constants = _copy_constants(constants)
            return EpisodeStart(observation, function, state, constants, inner.np_random)
    raise CannotCompile(_WHAT_TO_RETURN)


def _copy_constants(constants: tuple) -> tuple:
    """Give the constants with their small arrays copied, and refuse any that numba cannot take.

    The next reset may write to a small array again, while this episode still goes on.
    """
    if all(type(constant) is float for constant in constants):
        return constants
    copies: list[Any] = []
    for constant in constants:
        if isinstance(constant, tuple):
            copies.append(_copy_constants(constant))
        elif isinstance(constant, np.ndarray) and constant.size <= LARGE:
            copies.append(constant.copy())
        else:
            copies.append(constant)
    for constant in copies:
        if not isinstance(constant, _PLAIN_CONSTANT):
            raise CannotCompile(f"its constants hold a {type(constant).__name__}. {_WHAT_TO_RETURN}")
    make_tuple = getattr(type(constants), "_make", tuple)  # a named tuple keeps its class
    return make_tuple(copies)


def _types_of(value: Any) -> Any:
    """Describe the types of the constants, more quickly than `numba.typeof` does."""
    if isinstance(value, tuple):
        return [_types_of(member) for member in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & _TYPE_FLAGS
    return np.dtype(type(value))


# The key has the function's fingerprint and the types of its arguments.
_compiled: dict[tuple, tuple[SlotLayout, Any]] = {}


def _compile(function: Any, slot: _Slot, is_float32: bool) -> tuple[SlotLayout, Any]:
    """Give the layout of slots like this one, and a C function that steps the lanes in them."""
    key = jitting.fingerprint(function), numba.typeof(slot), is_float32
    if key in _compiled:
        return _compiled[key]
    step = jitting.jitted(function)
    layout = SlotLayout(slot)
    if not hasattr(step, "compile"):
        raise CannotCompile("it must be a plain function, and no method")
    try:
        argument_types = tuple(map(numba.typeof, slot.arguments(slot.state)))
        step.compile(argument_types)
    except Exception as error:
        raise CannotCompile(jitting.explained(error)) from None
    try:
        step_all = own_function(step, layout, is_float32)
    except Exception:
        raise CannotCompile("it must return three values: reward, terminated and truncated") from None
    _compiled[key] = layout, step_all
    return layout, step_all


class OwnLanes(Lanes):
    """Own lanes step an environment's compiled dynamics. One instance serves all of their resets."""

    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self._env = instances.first()
        super().__init__(self._env, SIDE_BY_SIDE)
        self._is_float32 = self._env.observation_space.dtype == np.float32
        self._example = begin(self._env, 0)  # the step is compiled for episodes like this one
        self._constant_types = _types_of(self._example.constants)

    def attach(self, board: Board, count: int) -> Board:
        self.slots = [self._new_slot(len(board.actions)) for _ in range(count)]
        self._layout, self._step = _compile(self._example.function, self.slots[0], self._is_float32)
        self._memory = np.zeros((count, self._layout.size), np.uint8)
        self._addresses = [row.ctypes.data for row in self._memory]
        for address, slot in zip(self._addresses, self.slots, strict=True):
            self._layout.write(address, slot)
        self._context = context_of(board, self._memory)
        limit = time_limit(self._env, shortest=True)
        if not limit:
            limit = episode_cap(self._env) + 1  # so that an endless episode stops, and shows
        return board._replace(
            step=self._step.address,
            context=self._context.ctypes.data,
            time_limit=float(limit),
        )

    def reset(self, first: int, seeds: NDArray) -> None:
        """Begin an episode in each lane from `first`. Lanes with the same seed share one reset."""
        lanes_by_seed: dict[int, list[int]] = {}
        for lane, seed in enumerate(seeds.tolist(), first):
            lanes_by_seed.setdefault(seed, []).append(lane)
        for seed, lanes in lanes_by_seed.items():
            start = begin(self._env, seed)
            self._require_like_example(start)
            random_state = start.rng.bit_generator.state
            observation = np.asarray(start.observation, float).ravel()
            for lane in lanes:
                slot = self.slots[lane]
                slot.state[:] = start.state
                slot.observation[:] = observation
                self.board.raw[:, lane] = observation
                slot.rng.bit_generator.state = random_state
                # The memory only borrows the constants' arrays, so the slot keeps them alive.
                self.slots[lane] = _Slot(start.constants, *slot[1:])
                self._layout.write_first(self._addresses[lane], start.constants)

    def step_once(self) -> None:
        """Step the lanes that play with the actions that are on the board, without a policy."""
        error = self._step.ctypes(self.board.context)
        if error:
            self.fail(error - 1)

    def fail(self, lane: int) -> None:
        """Raise a lane's error by making its step again.

        The step runs first in Python, whose error has the line, and then compiled.
        """
        slot = self.slots[lane]
        function = self._example.function
        for step in (jitting.in_python(function), jitting.jitted(function)):
            step(*slot.arguments(slot.before.copy()))
        raise RuntimeError(f"{function.__name__} raised an error when it ran compiled")

    def watched(self) -> AbstractContextManager:
        return self._instances.watched()

    def _new_slot(self, action_size: int) -> _Slot:
        example = self._example
        if not isinstance(example.rng, np.random.Generator):
            raise CannotCompile(f"its np_random is a {type(example.rng).__name__}, and no Generator")
        bit_generator_class = type(example.rng.bit_generator)
        return _Slot(
            constants=example.constants,
            state=np.zeros(len(example.state)),
            before=np.zeros(len(example.state)),
            action=np.zeros(action_size, np.float32),
            rng=np.random.Generator(bit_generator_class(0)),
            observation=np.zeros(self.features),
        )

    def _require_like_example(self, start: EpisodeStart) -> None:
        """Refuse an episode that the compiled step does not fit."""
        example = self._example
        is_same_function = start.function is example.function
        if not is_same_function:
            is_same_function = jitting.fingerprint(start.function) == jitting.fingerprint(example.function)
        if not is_same_function or len(start.state) != len(example.state):
            raise CannotCompile("its function and the size of its state must be the same in every episode")
        if _types_of(start.constants) != self._constant_types:
            raise CannotCompile("its constants must have the same types in every episode; write 0.0 and not 0")
