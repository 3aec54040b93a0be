"""The first draws of `numpy.random.default_rng(seed)`, which is what Gymnasium resets with.

NumPy takes as long to make a generator as a compiled episode takes to play. So this follows its two
published algorithms: SeedSequence's hash, and the PCG64 generator of Melissa O'Neill.
"""

from numpy import int64, uint64
from numpy.typing import NDArray

from tuner.engine.kernels import kernel, part

_LOW32, _32 = uint64(0xFFFFFFFF), uint64(32)
_FACTOR_HIGH, _FACTOR_LOW = uint64(0x2360ED051FC65DA4), uint64(0x4385DF649FCCF645)


@kernel
def first_uniforms(seeds: NDArray, drawn: NDArray, first_lane: int, pool: NDArray) -> None:
    """Four numbers in [0, 1) as drawn[:, lane], and then a 1. Seeds are below 2**32. `pool` is int64 scratch of 8."""
    for index in range(len(seeds)):
        if index == 0 or seeds[index] != seeds[index - 1]:
            _expand(seeds[index], pool)
        first, second = uint64(pool[6]), uint64(pool[7])
        step_high, step_low = first << uint64(1) | second >> uint64(63), second << uint64(1) | uint64(1)
        high, low = _add(step_high, step_low, uint64(pool[4]), uint64(pool[5]))
        for draw in range(-1, 4):  # seeding ends with one step that gives no number
            high, low = _multiply(high, low)
            high, low = _add(high, low, step_high, step_low)
            folded, turn = high ^ low, high >> uint64(58)
            bits = folded >> turn | folded << (uint64(64) - turn & uint64(63))
            drawn[draw, first_lane + index] = (bits >> uint64(11)) * 2.0**-53
        drawn[4, first_lane + index] = 1


@part
def _expand(seed: int, pool: NDArray) -> None:
    """SeedSequence(seed).generate_state(4, uint64), into the second half of `pool`."""
    constant = int64(0x43B0D7E5)
    for i in range(4):
        pool[i], constant = _hash(seed if i == 0 else 0, constant, int64(0x931E8875))
        pool[4 + i] = 0
    for source in range(4):
        for target in range(4):
            if source != target:
                hashed, constant = _hash(pool[source], constant, int64(0x931E8875))
                mixed = (0xCA01F9DD * pool[target] - 0x4973F715 * hashed) & 0xFFFFFFFF
                pool[target] = mixed ^ mixed >> 16
    constant = int64(0x8B51F9DD)
    for i in range(8):
        half, constant = _hash(pool[i % 4], constant, int64(0x58F38DED))
        pool[4 + i // 2] |= half << 32 * (i % 2)


@part
def _hash(value: int, constant: int, factor: int) -> tuple[int, int]:
    following = constant * factor & 0xFFFFFFFF
    value = (value ^ constant) * following & 0xFFFFFFFF
    return value ^ value >> 16, following


@part
def _add(a_high: uint64, a_low: uint64, b_high: uint64, b_low: uint64) -> tuple[uint64, uint64]:
    low = a_low + b_low
    return a_high + b_high + uint64(low < a_low), low


@part
def _multiply(high: uint64, low: uint64) -> tuple[uint64, uint64]:
    """A 128-bit number times PCG's factor."""
    a0, a1, b0, b1 = low & _LOW32, low >> _32, _FACTOR_LOW & _LOW32, _FACTOR_LOW >> _32
    middle = a1 * b0 + (a0 * b0 >> _32)
    carry = a1 * b1 + (middle >> _32) + ((middle & _LOW32) + a0 * b1 >> _32)
    return carry + high * _FACTOR_LOW + low * _FACTOR_HIGH, low * _FACTOR_LOW
