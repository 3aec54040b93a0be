"""Lanes on the compiled dynamics that an environment offers. Python resets it, and compiled code steps it."""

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
from tuner.engine.kernels.native import Slots
from tuner.engine.lanes import Lanes
from tuner.envs.building import episode_cap, time_limit
from tuner.envs.instances import Instances

SIDE_BY_SIDE = 32
LARGE = 4096  # numbers. An array of constants above this is taken not to change, which the check makes sure of
_LAYOUT = 0x403  # the flags of an array that are part of its type: contiguous by rows or by columns, and writable
_SHAPE = "compiled_dynamics() must return a function, a 1-D array for the state, and a tuple of numbers and arrays"


class Episode(NamedTuple):
    """How one begins."""

    observation: Any
    function: Any
    state: NDArray
    constants: tuple
    rng: np.random.Generator


class _Slot(NamedTuple):
    constants: tuple  # first, so that they can be written alone
    state: NDArray
    before: NDArray  # the state before the latest step
    action: NDArray
    rng: np.random.Generator
    observation: NDArray

    def arguments(self, state: NDArray) -> tuple:
        return state, self.action, self.constants, self.rng, self.observation


def begin(env: gym.Env, seed: int) -> Episode:
    observation, inner = env.reset(seed=seed)[0], env.unwrapped
    match inner.compiled_dynamics():  # type: ignore[attr-defined]
        case (function, state, tuple() as constants) if callable(function) and np.ndim(state) == 1:
            return Episode(observation, function, np.asarray(state, float), _kept(constants), inner.np_random)
    raise CannotCompile(_SHAPE)


def _kept(constants: tuple) -> tuple:
    """The next reset may write to a small array again, while this episode still goes on."""
    if all(type(each) is float for each in constants):
        return constants
    values = [_kept(each) if isinstance(each, tuple) else each for each in constants]
    values = [each.copy() if isinstance(each, np.ndarray) and each.size <= LARGE else each for each in values]
    if odd := [
        each for each in values if not isinstance(each, int | float | complex | tuple | np.generic | np.ndarray)
    ]:
        raise CannotCompile(f"its constants hold a {type(odd[0]).__name__}. {_SHAPE}")
    return getattr(type(constants), "_make", tuple)(values)


_compiled: dict[tuple, tuple[Slots, Any]] = {}  # by the function's fingerprint and the types of its arguments


def _compile(function: Any, slot: _Slot, rounds: bool) -> tuple[Slots, Any]:
    key = jitting.fingerprint(function), numba.typeof(slot), rounds
    if key not in _compiled:
        step, slots = jitting.jitted(function), Slots(slot)
        try:
            if not hasattr(step, "compile"):
                raise CannotCompile("it must be a plain function, and no method")
            step.compile(tuple(map(numba.typeof, slot.arguments(slot.state))))
        except CannotCompile:
            raise
        except Exception as error:
            raise CannotCompile(jitting.explained(error)) from None
        try:
            _compiled[key] = slots, own_function(step, slots, rounds)
        except Exception:
            raise CannotCompile("it must return three values: reward, terminated and truncated") from None
    return _compiled[key]


class OwnLanes(Lanes):
    """One instance serves the resets of all lanes."""

    def __init__(self, instances: Instances) -> None:
        self._instances, self._env = instances, instances.first()
        super().__init__(self._env, SIDE_BY_SIDE)
        self._rounds = self._env.observation_space.dtype == np.float32
        self._example = begin(self._env, 0)
        self._kinds = _kinds(self._example.constants)

    def attach(self, board: Board, count: int) -> Board:
        self.slots = [self._new_slot(len(board.actions)) for _ in range(count)]
        self._places, self._step = _compile(self._example.function, self.slots[0], self._rounds)
        self._memory = np.zeros((count, self._places.size), np.uint8)
        self._addresses = [row.ctypes.data for row in self._memory]
        for address, slot in zip(self._addresses, self.slots, strict=True):
            self._places.write(address, slot)
        self._context = context_of(board, self._memory)
        limit = time_limit(self._env, shortest=True) or episode_cap(self._env) + 1
        return board._replace(step=self._step.address, context=self._context.ctypes.data, time_limit=float(limit))

    def reset(self, first: int, seeds: NDArray) -> None:
        """Lanes that have the same seed share one reset."""
        lanes: dict[int, list[int]] = {}
        for lane, seed in enumerate(seeds.tolist(), first):
            lanes.setdefault(seed, []).append(lane)
        for seed, alike in lanes.items():
            episode = begin(self._env, seed)
            self._require_like_example(episode)
            random_state = episode.rng.bit_generator.state
            self.board.raw[:, alike] = observation = np.reshape(episode.observation, (-1, 1))
            for lane in alike:
                slot = self.slots[lane]
                slot.state[:], slot.observation[:] = episode.state, observation[:, 0]
                slot.rng.bit_generator.state = random_state
                self.slots[lane] = _Slot(episode.constants, *slot[1:])  # which keeps their arrays alive
                self._places.write_first(self._addresses[lane], episode.constants)

    def step_once(self) -> None:
        """Without a policy."""
        if error := self._step.ctypes(self.board.context):
            self.fail(error - 1)

    def fail(self, lane: int) -> None:
        """The step is made again: first in Python, whose error has the line, and then compiled."""
        slot, function = self.slots[lane], self._example.function
        for step in (getattr(function, "py_func", function), jitting.jitted(function)):
            step(*slot.arguments(slot.before.copy()))
        raise RuntimeError(f"{function.__name__} raised an error when it ran compiled")

    def watched(self) -> AbstractContextManager:
        return self._instances.watched()

    def _new_slot(self, outputs: int) -> _Slot:
        example = self._example
        if not isinstance(example.rng, np.random.Generator):
            raise CannotCompile(f"its np_random is a {type(example.rng).__name__}, and no Generator")
        rng = np.random.Generator(type(example.rng.bit_generator)(0))
        state, action = np.zeros(len(example.state)), np.zeros(outputs, np.float32)
        return _Slot(example.constants, state, state.copy(), action, rng, np.zeros(self.features))

    def _require_like_example(self, episode: Episode) -> None:
        function, example = episode.function, self._example
        is_same = function is example.function or jitting.fingerprint(function) == jitting.fingerprint(example.function)
        if not is_same or len(episode.state) != len(example.state):
            raise CannotCompile("its function and the size of its state must be the same in every episode")
        if _kinds(episode.constants) != self._kinds:
            raise CannotCompile("its constants must have the same types in every episode; write 0.0 and not 0")


def _kinds(value: Any) -> Any:
    """Quicker than numba's look at it."""
    if isinstance(value, tuple):
        return [_kinds(each) for each in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & _LAYOUT
    return np.dtype(type(value))
