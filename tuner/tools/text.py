"""Numbers, times and lists as they read in a sentence. This is plain text, so whoever shows it escapes it."""

import math
import re
from collections.abc import Sequence


def figure(value: float | None, signed: bool = False, among: Sequence[float] | None = None) -> str:
    """About three significant digits, or as many as it takes to tell the ends of the interval `among` apart."""
    if value is None or math.isnan(value):
        return "-"
    sign, digits = "+" if signed else "", 3
    if among and value and (width := abs(among[1] - among[0])) > 1e-9 * abs(value):
        digits = max(digits, math.floor(math.log10(abs(value))) - math.floor(math.log10(width)) + 1)
    if value == 0 or not 1e-3 <= abs(value) < 1e9:
        return f"{value + 0.0:{sign}.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:{sign},.{decimals}f}"


def span(interval: Sequence[float] | None) -> str:
    return " to ".join(figure(end, among=interval) for end in interval) if interval else "-"


def rounded(count: int) -> int:
    """To two significant digits, for an estimate."""
    return int(float(f"{count:.2g}"))


def in_words(number: int) -> str:
    words = "zero one two three four five six seven eight nine ten eleven twelve"
    return dict(enumerate(words.split())).get(number, f"{rounded(number):,}")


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
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", encodable(str(text)))


def encodable(text: str) -> str:
    """A file name that is no UTF-8 holds lone surrogates, which cannot be written anywhere. They become escapes."""
    return text.encode(errors="backslashreplace").decode()
