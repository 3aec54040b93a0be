"""Elementary functions without branches or library calls, so that loops over them vectorise."""

from math import factorial, pi

import numpy as np
from numpy import float32

from tuner.engine.kernels import scalar

# The rational tanh of the Eigen library: odd powers above, even powers below, highest first.
_ABOVE = tuple(map(float32, (
    -2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08,
    1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03,
)))  # fmt: skip
_BELOW = tuple(map(float32, (1.19825839466702e-06, 1.18534705686654e-04, 2.268434632439e-03, 4.89352518554385e-03)))
_SATURATED = float32(7.9053111)
_SINE = tuple((-1) ** k / factorial(2 * k + 1) for k in reversed(range(9)))
_COSINE = tuple((-1) ** k / factorial(2 * k) for k in reversed(range(9)))


@scalar
def clip(x: float, low: float, high: float) -> float:
    """NaN stays NaN."""
    x = low if x < low else x
    return high if x > high else x


@scalar
def _polynomial(coefficients: tuple, x: float) -> float:
    value = coefficients[0]
    for index in range(1, len(coefficients)):
        value = value * x + coefficients[index]
    return value


@scalar
def tanh(x: float) -> float:
    """For float32. The error is below 5e-7 everywhere."""
    x = clip(x, -_SATURATED, _SATURATED)  # type: ignore[arg-type]
    return x * _polynomial(_ABOVE, x * x) / _polynomial(_BELOW, x * x)


@scalar
def wrap(angle: float) -> float:
    """Into [-pi, pi]."""
    return angle - 2 * pi * np.floor(angle * (0.5 / pi) + 0.5)


@scalar
def sin_cos(angle: float) -> tuple[float, float]:
    """From the Taylor series of half the angle. The error is below 1e-11 for angles up to 40,000."""
    half = 0.5 * wrap(angle)
    sine, cosine = half * _polynomial(_SINE, half * half), _polynomial(_COSINE, half * half)
    return 2 * sine * cosine, 1 - 2 * sine * sine
