"""This kernel gives the first draws of `numpy.random.default_rng(seed)`, as Gymnasium's resets do.

NumPy takes as long to make a generator as a compiled episode takes to play. So this follows its two
published algorithms: SeedSequence's hash, and the PCG64 generator of Melissa O'Neill. A 128-bit
number is kept as its high and low 64 bits.
"""

from numpy import int64, uint64
from numpy.typing import NDArray

from tuner.engine.kernels import kernel, part

UNIFORMS = 4  # that are drawn for each seed
POOL_SIZE = 8

# SeedSequence's constants.
_MIXING_START = int64(0x43B0D7E5)
_MIXING_FACTOR = int64(0x931E8875)
_OUTPUT_START = int64(0x8B51F9DD)
_OUTPUT_FACTOR = int64(0x58F38DED)
_TARGET_FACTOR = 0xCA01F9DD
_SOURCE_FACTOR = 0x4973F715

# PCG64's factor.
_FACTOR_HIGH = uint64(0x2360ED051FC65DA4)
_FACTOR_LOW = uint64(0x4385DF649FCCF645)

_LOW32 = uint64(0xFFFFFFFF)
_32 = uint64(32)


@kernel
def first_uniforms(seeds: NDArray, drawn: NDArray, first_lane: int, pool: NDArray) -> None:
    """Fill a column of `drawn` for each seed, from `first_lane` on.

    A column gets four numbers in [0, 1), and then a 1 that marks it as fresh. Seeds are below
    2**32. `pool` is int64 scratch of POOL_SIZE.
    """
    for index in range(len(seeds)):
        lane = first_lane + index
        if index == 0 or seeds[index] != seeds[index - 1]:
            _expand(seeds[index], pool)
        stream_high = uint64(pool[6])
        stream_low = uint64(pool[7])
        increment_high = (stream_high << uint64(1)) | (stream_low >> uint64(63))
        increment_low = (stream_low << uint64(1)) | uint64(1)
        high, low = _add(increment_high, increment_low, uint64(pool[4]), uint64(pool[5]))
        # Seeding ends with one step that gives no number. The mark overwrites its row, -1.
        for draw in range(-1, UNIFORMS):
            high, low = _times_factor(high, low)
            high, low = _add(high, low, increment_high, increment_low)
            folded = high ^ low
            right = high >> uint64(58)
            left = (uint64(64) - right) & uint64(63)
            rotated = (folded >> right) | (folded << left)
            drawn[draw, lane] = (rotated >> uint64(11)) * 2.0**-53
        drawn[UNIFORMS, lane] = 1


@part
def _expand(seed: int, pool: NDArray) -> None:
    """Put SeedSequence(seed).generate_state(4, uint64) into the second half of `pool`."""
    constant = _MIXING_START
    for i in range(4):
        entropy = seed if i == 0 else 0
        pool[i], constant = _hash(entropy, constant, _MIXING_FACTOR)
        pool[4 + i] = 0
    for source in range(4):
        for target in range(4):
            if source != target:
                hashed, constant = _hash(pool[source], constant, _MIXING_FACTOR)
                mixed = (_TARGET_FACTOR * pool[target] - _SOURCE_FACTOR * hashed) & 0xFFFFFFFF
                pool[target] = mixed ^ (mixed >> 16)
    constant = _OUTPUT_START
    for i in range(8):
        half, constant = _hash(pool[i % 4], constant, _OUTPUT_FACTOR)
        shift = 32 * (i % 2)
        pool[4 + i // 2] |= half << shift


@part
def _hash(value: int, constant: int, factor: int) -> tuple[int, int]:
    """Give a 32-bit value's hash, and the constant for the next one."""
    next_constant = (constant * factor) & 0xFFFFFFFF
    value = ((value ^ constant) * next_constant) & 0xFFFFFFFF
    return value ^ (value >> 16), next_constant


@part
def _add(a_high: uint64, a_low: uint64, b_high: uint64, b_low: uint64) -> tuple[uint64, uint64]:
    """Add two 128-bit numbers."""
    low = a_low + b_low
    carry = uint64(low < a_low)
    return a_high + b_high + carry, low


@part
def _times_factor(high: uint64, low: uint64) -> tuple[uint64, uint64]:
    """Multiply a 128-bit number by PCG's factor."""
    # The carry is the high half of low × _FACTOR_LOW, from their 32-bit digits.
    a0 = low & _LOW32
    a1 = low >> _32
    b0 = _FACTOR_LOW & _LOW32
    b1 = _FACTOR_LOW >> _32
    first_middle = a1 * b0 + ((a0 * b0) >> _32)
    second_middle = (first_middle & _LOW32) + a0 * b1
    carry = a1 * b1 + (first_middle >> _32) + (second_middle >> _32)
    return carry + high * _FACTOR_LOW + low * _FACTOR_HIGH, low * _FACTOR_LOW
