"""These are elementary functions of vectors, with no branch and no call of a library."""

from math import factorial, pi, sqrt
from typing import Any

from tuner.engine.kernels.vectors import Vector, where

# The rational tanh of the Eigen library: odd powers above, even powers below, lowest first.
_TANH_NUMERATOR = (
    4.89352455891786e-03,
    6.37261928875436e-04,
    1.48572235717979e-05,
    5.12229709037114e-08,
    -8.60467152213735e-11,
    2.00018790482477e-13,
    -2.76076847742355e-16,
)
_TANH_DENOMINATOR = (
    4.89352518554385e-03,
    2.268434632439e-03,
    1.18534705686654e-04,
    1.19825839466702e-06,
)
_TANH_SATURATED = 7.9053111

_EXPM1_SERIES = tuple(1 / factorial(k + 1) for k in range(8))
_EXPM1_HALVINGS = 5
_EXP_VANISHES = -20.0  # below this, exp(x) − 1 is −1 in float32

# Formula 7.1.26 of Abramowitz and Stegun, for erfc(x) / exp(−x²) in powers of 1 / (1 + scale × x).
_ERFC_SCALE = 0.3275911
_ERFC_SERIES = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)

_LEAK = 0.01  # torch's default for LeakyReLU

_SINE_SERIES = tuple((-1) ** k / factorial(2 * k + 1) for k in range(9))
_COSINE_SERIES = tuple((-1) ** k / factorial(2 * k) for k in range(9))


def clip(x: Vector, low: Any, high: Any) -> Vector:
    """Limit x to [low, high]. NaN stays NaN."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


def relu(x: Vector) -> Vector:
    return where(x < 0, 0, x)


def tanh(x: Vector) -> Vector:
    """Approximate tanh for float32. The error is below 5e-7 everywhere."""
    x = clip(x, -_TANH_SATURATED, _TANH_SATURATED)
    numerator = x * _horner(_TANH_NUMERATOR, x * x)
    denominator = _horner(_TANH_DENOMINATOR, x * x)
    return numerator / denominator


# Each of the next four activations gives its value and its derivative, with errors below 1e-6 times
# the larger of 1 and |x|.


def leaky_relu(x: Vector) -> tuple[Vector, Vector]:
    derivative = where(x > 0, 1, _LEAK).to(x.element)
    return x * derivative, derivative


def elu(x: Vector) -> tuple[Vector, Vector]:
    below_zero = _expm1(-abs(x))
    return where(x > 0, x, below_zero), where(x > 0, 1, below_zero + 1)


def silu(x: Vector) -> tuple[Vector, Vector]:
    exponential = _expm1(-abs(x)) + 1
    sigmoid = where(x > 0, 1, exponential) / (1 + exponential)
    return x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))


def gelu(x: Vector) -> tuple[Vector, Vector]:
    """Give x times the normal distribution's share below x, and the derivative of that."""
    bell = _expm1(-0.5 * x * x) + 1
    t = 1 / (1 + _ERFC_SCALE / sqrt(2) * abs(x))
    tail = 0.5 * t * _horner(_ERFC_SERIES, t) * bell
    share = where(x > 0, 1 - tail, tail)
    return x * share, share + x * bell * (1 / sqrt(2 * pi))


def _expm1(x: Vector) -> Vector:
    """Give exp(x) − 1 for x ≤ 0, from the Taylor series of a small fraction of x."""
    fraction = where(x < _EXP_VANISHES, _EXP_VANISHES, x) * 0.5**_EXPM1_HALVINGS
    result = fraction * _estrin(_EXPM1_SERIES, fraction)
    for _ in range(_EXPM1_HALVINGS):
        result = result * (result + 2)
    return where(x < _EXP_VANISHES, -1, result)


def wrap(angle: Vector) -> Vector:
    """Bring an angle into [-pi, pi]."""
    turns = (angle * (0.5 / pi) + 0.5).function("floor")
    return angle - 2 * pi * turns


def sin_cos(angle: Vector) -> tuple[Vector, Vector]:
    """Give the sine and the cosine, from the Taylor series of half the angle.

    The error is below 1e-11 for angles up to 40,000.
    """
    half = 0.5 * wrap(angle)
    half_sine = half * _estrin(_SINE_SERIES, half * half)
    half_cosine = _estrin(_COSINE_SERIES, half * half)
    sine = 2 * half_sine * half_cosine
    cosine = 1 - 2 * half_sine * half_sine
    return sine, cosine


def _horner(coefficients: tuple, x: Vector) -> Any:
    """Evaluate a polynomial by Horner's scheme. The lowest power comes first."""
    if len(coefficients) == 1:
        return coefficients[0]
    return _horner(coefficients[1:], x) * x + coefficients[0]


def _estrin(coefficients: tuple, x: Vector) -> Any:
    """Evaluate a polynomial by Estrin's scheme. The lowest power comes first.

    Its terms do not wait for each other, as Horner's do. That matters because a step of an episode
    is one long chain of waits.
    """
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
    terms = tuple(_horner(pair, x) for pair in pairs)
    return _estrin(terms, x * x)
