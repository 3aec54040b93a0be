"""Numbers, times and lists as they read in a sentence. This is plain text, so whoever shows it escapes it."""

import math
import re
from collections.abc import Sequence


def figure(value: float | None, signed: bool = False) -> str:
    """About three significant digits, with no exponent for the sizes that returns have."""
    if value is None:
        return "-"
    sign = "+" if signed else ""
    if value == 0 or not 1e-3 <= abs(value) < 1e9:
        return f"{value:{sign}.3g}"
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{value:{sign},.{decimals}f}"


def span(interval: Sequence[float] | None) -> str:
    return f"{figure(interval[0])} to {figure(interval[1])}" if interval else "-"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 seed" or "30 seeds"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def joined(parts: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def printable(text: object) -> str:
    """Without the control characters by which a name or an error message could steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", str(text))
