"""Numbers, times and lists as they read in a sentence. This is plain text, so whoever shows it escapes it."""

import math
import re
from collections.abc import Sequence

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def figure(value: float | None, signed: bool = False, among: Sequence[float] | None = None) -> str:
    """Write a number with about three significant digits.

    It gets more if that is what it takes to tell the ends of the interval `among` apart.
    """
    if value is None or math.isnan(value):
        return "-"
    sign = "+" if signed else ""
    digits = 3
    if among and value:
        width = abs(among[1] - among[0])
        if width > 1e-9 * abs(value):
            digits = max(digits, _exponent(value) - _exponent(width) + 1)
    if value == 0 or not 1e-3 <= abs(value) < 1e9:
        return f"{value + 0.0:{sign}.{digits}g}"  # adding 0.0 turns -0.0 into 0.0
    decimals = max(0, digits - 1 - _exponent(value))
    return f"{value:{sign},.{decimals}f}"


def _exponent(value: float) -> int:
    """The power of ten of a number's first digit."""
    return math.floor(math.log10(abs(value)))


def span(interval: Sequence[float] | None) -> str:
    """Write an interval, as in "1.50 to 2.25"."""
    if not interval:
        return "-"
    return " to ".join(figure(end, among=interval) for end in interval)


def rounded(count: int) -> int:
    """Round an estimated count to two significant digits."""
    return int(float(f"{count:.2g}"))


def in_words(number: int) -> str:
    """Spell out a number up to twelve, and write a larger one as a rounded figure."""
    words = dict(enumerate(_NUMBER_WORDS.split()))
    return words.get(number, f"{rounded(number):,}")


def duration(seconds: float) -> str:
    """Write a length of time in seconds, minutes or hours."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun, as in "1 seed" or "30 seeds"."""
    if number == 1:
        return f"1 {noun}"
    plural = plural or f"{noun}s"
    return f"{number:,} {plural}"


def joined(parts: Sequence[str]) -> str:
    """Write a list, as in "a, b and c"."""
    *others, last = parts
    if not others:
        return last
    return f"{', '.join(others)} and {last}"


def printable(text: object) -> str:
    """Escape the control characters by which a name or an error message could steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", encodable(str(text)))


def encodable(text: str) -> str:
    """Escape lone surrogates, which cannot be written anywhere. A file name that is no UTF-8 holds them."""
    return text.encode(errors="backslashreplace").decode()
