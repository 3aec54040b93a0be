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
# Stands in for the system's entropy, from which NumPy seeds a generator that is made without a seed.
_ENTROPY = random.Random()
# Where an environment or a space keeps the generator that it makes on first use.
HELD_IN = "_np_random"
_TWISTER_WORDS = 624  # in a Mersenne Twister's state. A new seed puts its position there
Exchange = Callable[[], None]


def global_generators() -> dict[str, Any]:
    """The global generators by their names."""
    generators = {"np.random": np.random.mtrand._rand, "random": random._inst, "entropy": _ENTROPY}
    if "torch" in sys.modules:  # or else nothing has drawn from it
        generators["torch"] = sys.modules["torch"].default_generator
    return generators


def is_generator(value: Any) -> bool:
    """Whether a value is a random generator that can be seeded."""
    if isinstance(value, random.SystemRandom):
        return False
    kinds = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
    return isinstance(value, kinds) or _is_torchs(value)


def seed_in_place(generator: Any, seed: int) -> None:
    """Seed a generator. It may also be an environment or a space, which then gets a new `np_random`."""
    bits = _bits(generator)
    is_legacy_twister = _is_legacy(generator) and isinstance(bits, np.random.MT19937)
    if _is_torchs(generator):
        generator.manual_seed(seed)
    elif isinstance(generator, random.Random) or is_legacy_twister:
        generator.seed(seed)
    elif bits:
        bits.state = type(bits)(seed).state
    else:
        fields = vars(generator)
        fields[HELD_IN] = _renewed(fields.get(HELD_IN), seed)


def exchanges(generator: Any) -> list[Exchange]:
    """Return the calls that swap a generator's state with a copy of the present one.

    Calling them again swaps it back.
    """
    if _is_torchs(generator):
        return [_exchange(generator.get_state, generator.set_state)]
    if not is_generator(generator):
        return [_exchange_attribute(generator, HELD_IN)]
    calls = [_exchange_memory(view) for view in _memory(generator)]
    if isinstance(generator, random.Random):
        calls.append(_exchange_attribute(generator, "gauss_next"))
    if generator is _ENTROPY:
        calls.append(_exchange_attribute(np.random.bit_generator, "randbits", _ENTROPY.getrandbits))
    return calls


def snapshot(generator: Any) -> bytes:
    """Return a generator's state as bytes, which change with a draw and with a new seed."""
    if _is_torchs(generator):
        return generator.get_state().numpy().tobytes()
    if is_generator(generator):
        return b"".join(_memory(generator))
    held = vars(generator).get(HELD_IN)
    return snapshot(held) if is_generator(held) else b""


def is_just_seeded(generator: Any) -> bool:
    """Whether a global generator has given no draw since it got its seed."""
    if _is_torchs(generator):
        twin = type(generator)().manual_seed(generator.initial_seed())
        return snapshot(generator) == snapshot(twin)
    if isinstance(generator, random.Random):
        *words, position = generator.getstate()[1]
        return words[0] == 2**31 and position == _TWISTER_WORDS
    _, words, position, *_ = generator.get_state()
    twin_state: Any = np.random.RandomState(words[0]).get_state()  # NumPy's first word is the seed
    return position == _TWISTER_WORDS and np.array_equal(words, twin_state[1])


def _renewed(held: Any, seed: int) -> Any:
    """Return a new generator of the kind that an environment or a space holds."""
    if held is None or isinstance(held, np.random.Generator):
        return np.random.default_rng(seed)
    if isinstance(held, np.random.RandomState | random.Random):  # as older code has
        return type(held)(seed)
    return held  # such as the module np.random itself


def _is_torchs(value: Any) -> bool:
    return type(value).__name__ == "Generator" and "torch" in repr(type(value))


def _is_legacy(generator: Any) -> bool:
    return isinstance(generator, np.random.RandomState)


def _bits(generator: Any) -> Any:
    """The BitGenerator behind one of NumPy's generators, or None for any other value."""
    if isinstance(generator, np.random.Generator | np.random.RandomState):
        return generator._bit_generator  # type: ignore[union-attr]
    return generator if isinstance(generator, np.random.BitGenerator) else None


def _memory(generator: Any) -> list[memoryview]:
    """Return views of a generator's state, which is the C fields that its class adds to its base."""
    if isinstance(generator, random.Random):
        return [_view(generator, object.__basicsize__, _random.Random.__basicsize__)]
    bits = _bits(generator)
    c_class = next(base for base in type(bits).__mro__ if base.__base__ is np.random.BitGenerator)
    views = [_view(bits, np.random.BitGenerator.__basicsize__, c_class.__basicsize__)]
    if _is_legacy(generator):  # it draws normals in pairs, and keeps the second behind a flag
        offset = _second_normal_at()
        views.append(_view(generator, offset - 8, offset + 8))
    return views


@cache
def _second_normal_at() -> int:
    """Find the offset at which a RandomState keeps its second normal, by putting a mark there."""
    generator = np.random.RandomState(0)
    mark = 0.123456789
    generator.set_state((*generator.get_state()[:3], 1, mark))  # type: ignore[arg-type,index]
    memory = bytes(_view(generator, 0, np.random.RandomState.__basicsize__))
    return memory.index(struct.pack("d", mark))


def _view(owner: Any, start: int, end: int) -> memoryview:
    memory: Any = (ctypes.c_char * (end - start)).from_address(id(owner) + start)
    memory.owner = owner  # so that it lives as long as the view
    return memoryview(memory).cast("B")


def _exchange_memory(live: memoryview) -> Exchange:
    held = live.tobytes()

    def exchange() -> None:
        nonlocal held
        present = live.tobytes()
        live[:] = held
        held = present

    return exchange


def _exchange_attribute(owner: Any, name: str, instead: Any = None) -> Exchange:
    fields = vars(owner)
    held = instead or fields.get(name)

    def exchange() -> None:
        nonlocal held
        present = fields.get(name)
        fields[name] = held
        held = present

    return exchange


def _exchange(save: Callable[[], Any], load: Callable[[Any], Any]) -> Exchange:
    held = save()

    def exchange() -> None:
        nonlocal held
        present = save()
        load(held)
        held = present

    return exchange
