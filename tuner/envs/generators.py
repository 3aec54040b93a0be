"""Seeding a random generator in place, and exchanging its state with one that is held aside.

The public ways to save and load a state take 12 µs for `random` and 120 µs for `np.random`, and an exchange happens
twice in every step. So this copies the generators' memory, which takes 0.2 µs. No other file knows their insides, and
tests/envs/test_generators.py holds the result to the public calls.
"""

import _random
import ctypes
import random
import struct
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

GLOBALS = ("np.random", "random", "torch", "entropy")
_ENTROPY = random.Random()  # stands in for the system's, from which NumPy seeds a generator that is made without a seed
HELD_IN = "_np_random"  # where an environment or a space keeps the generator that it makes on first use
Exchange = Callable[[], None]


def global_generators() -> dict[str, Any]:
    """By name. Nothing has drawn from torch's if torch was never imported."""
    found = {"np.random": np.random.mtrand._rand, "random": random._inst, "entropy": _ENTROPY}
    return found | ({"torch": sys.modules["torch"].default_generator} if "torch" in sys.modules else {})


def is_generator(value: Any) -> bool:
    kinds = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
    return (isinstance(value, kinds) and not isinstance(value, random.SystemRandom)) or _is_torchs(value)


def seed_in_place(generator: Any, seed: int) -> None:
    """`generator` may also be an environment or a space, which then gets a new `np_random`."""
    if _is_torchs(generator):
        generator.manual_seed(seed)
    elif isinstance(generator, random.Random) or (
        _is_legacy(generator) and isinstance(_bits(generator), np.random.MT19937)
    ):
        generator.seed(seed)
    elif bits := _bits(generator):
        bits.state = type(bits)(seed).state
    else:
        vars(generator)[HELD_IN] = _renewed(vars(generator).get(HELD_IN), seed)


def exchanges(generator: Any) -> list[Exchange]:
    """Calling these swaps its state with a copy of the present one. Calling them again swaps it back."""
    if _is_torchs(generator):
        return [_exchange(generator.get_state, generator.set_state)]
    if not is_generator(generator):
        return [_exchange_attribute(generator, HELD_IN)]
    found = [_exchange_memory(view) for view in _memory(generator)]
    if isinstance(generator, random.Random):
        found.append(_exchange_attribute(generator, "gauss_next"))
    if generator is _ENTROPY:
        found.append(_exchange_attribute(np.random.bit_generator, "randbits", _ENTROPY.getrandbits))
    return found


def snapshot(generator: Any) -> bytes:
    """It changes with a draw, and with a new seed."""
    if _is_torchs(generator):
        return generator.get_state().numpy().tobytes()
    if is_generator(generator):
        return b"".join(_memory(generator))
    held = vars(generator).get(HELD_IN)
    return snapshot(held) if is_generator(held) else b""


def is_just_seeded(generator: Any) -> bool:
    """Whether a global generator has given no draw since it got its seed. A Mersenne Twister's position shows that."""
    if _is_torchs(generator):
        return snapshot(generator) == snapshot(type(generator)().manual_seed(generator.initial_seed()))
    if isinstance(generator, random.Random):
        words = generator.getstate()[1]
        return words[0] == 2**31 and words[-1] == 624
    _, key, position, *_ = generator.get_state()
    seeded: Any = np.random.RandomState(key[0]).get_state()
    return position == 624 and np.array_equal(key, seeded[1])


def _renewed(held: Any, seed: int) -> Any:
    """A new generator of the same kind, since older code keeps a RandomState there, or `np.random` itself."""
    if held is None or isinstance(held, np.random.Generator):
        return np.random.default_rng(seed)
    return type(held)(seed) if isinstance(held, np.random.RandomState | random.Random) else held


def _is_torchs(value: Any) -> bool:
    return type(value).__name__ == "Generator" and "torch" in repr(type(value))


def _is_legacy(generator: Any) -> bool:
    return isinstance(generator, np.random.RandomState)


def _bits(generator: Any) -> Any:
    """The BitGenerator behind one of NumPy's, or None."""
    if isinstance(generator, np.random.Generator | np.random.RandomState):
        return generator._bit_generator  # type: ignore[union-attr]
    return generator if isinstance(generator, np.random.BitGenerator) else None


def _memory(generator: Any) -> list[memoryview]:
    """The C fields that each class adds to its base are its state."""
    if isinstance(generator, random.Random):
        return [_view(generator, object.__basicsize__, _random.Random.__basicsize__)]
    bits = _bits(generator)
    in_c = next(base for base in type(bits).__mro__ if base.__base__ is np.random.BitGenerator)
    views = [_view(bits, np.random.BitGenerator.__basicsize__, in_c.__basicsize__)]
    if _is_legacy(generator):  # it draws normals in pairs, and keeps the second behind a flag
        views.append(_view(generator, _second_normal_at() - 8, _second_normal_at() + 8))
    return views


@cache
def _second_normal_at() -> int:
    generator, mark = np.random.RandomState(0), 0.123456789
    generator.set_state((*generator.get_state()[:3], 1, mark))  # type: ignore[arg-type,index]
    return bytes(_view(generator, 0, np.random.RandomState.__basicsize__)).index(struct.pack("d", mark))


def _view(owner: Any, start: int, end: int) -> memoryview:
    memory: Any = (ctypes.c_char * (end - start)).from_address(id(owner) + start)
    memory.owner = owner  # so that it lives as long as the view
    return memoryview(memory).cast("B")


def _exchange_memory(live: memoryview) -> Exchange:
    held = live.tobytes()

    def exchange() -> None:
        nonlocal held
        held, live[:] = live.tobytes(), held

    return exchange


def _exchange_attribute(owner: Any, name: str, instead: Any = None) -> Exchange:
    fields = vars(owner)
    held = instead or fields.get(name)

    def exchange() -> None:
        nonlocal held
        held, fields[name] = fields.get(name), held

    return exchange


def _exchange(save: Callable[[], Any], load: Callable[[Any], Any]) -> Exchange:
    held = save()

    def exchange() -> None:
        nonlocal held
        held, following = save(), held
        load(following)

    return exchange
