"""Elementary functions of vectors, with no branch and no call of a library."""

from math import factorial, pi
from typing import Any

from tuner.engine.kernels.vectors import Vector, where

# The rational tanh of the Eigen library: odd powers above, even powers below, lowest first.
_ABOVE = (
    4.89352455891786e-03, 6.37261928875436e-04, 1.48572235717979e-05, 5.12229709037114e-08,
    -8.60467152213735e-11, 2.00018790482477e-13, -2.76076847742355e-16,
)  # fmt: skip
_BELOW = (4.89352518554385e-03, 2.268434632439e-03, 1.18534705686654e-04, 1.19825839466702e-06)
_SATURATED = 7.9053111
_SINE = tuple((-1) ** k / factorial(2 * k + 1) for k in range(9))
_COSINE = tuple((-1) ** k / factorial(2 * k) for k in range(9))


def clip(x: Vector, low: Any, high: Any) -> Vector:
    """NaN stays NaN."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def relu(x: Vector) -> Vector:
    return where(x < 0, 0, x)


def tanh(x: Vector) -> Vector:
    """For float32. The error is below 5e-7 everywhere."""
    x = clip(x, -_SATURATED, _SATURATED)
    return x * _horner(_ABOVE, x * x) / _horner(_BELOW, x * x)


def wrap(angle: Vector) -> Vector:
    """Into [-pi, pi]."""
    return angle - 2 * pi * (angle * (0.5 / pi) + 0.5).function("floor")


def sin_cos(angle: Vector) -> tuple[Vector, Vector]:
    """From the Taylor series of half the angle. The error is below 1e-11 for angles up to 40,000."""
    half = 0.5 * wrap(angle)
    sine, cosine = half * _estrin(_SINE, half * half), _estrin(_COSINE, half * half)
    return 2 * sine * cosine, 1 - 2 * sine * sine


def _horner(coefficients: tuple, x: Vector) -> Any:
    return coefficients[0] if len(coefficients) == 1 else _horner(coefficients[1:], x) * x + coefficients[0]


def _estrin(coefficients: tuple, x: Vector) -> Any:
    """Its terms do not wait for each other, as Horner's do. A step of an episode is one long chain of waits."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
    return _estrin(tuple(_horner(pair, x) for pair in pairs), x * x)
