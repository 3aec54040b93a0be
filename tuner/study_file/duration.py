"""A length of time, which is written with its unit and held in seconds."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from tuner.tools.values import Positive

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}
_PART = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+)\s*([a-z]+)\s*"  # a number and its unit


def _seconds(value: Any) -> float | None:
    """Read a time such as 90m or 1h 30m. A bare number could mean seconds or hours, so it is refused."""
    if value is None:
        return None
    text = str(value).strip().lower()
    parts = []
    if len(text) < 40 and re.fullmatch(f"(?:{_PART})+", text):
        parts = re.findall(_PART, text)
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError("expected a time with its unit, such as 45s, 90m, 8h or 2d")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def _with_unit(seconds: float | None) -> str | None:
    """Write a time in the largest unit that divides it."""
    if seconds is None:
        return None
    for unit in ("d", "h", "m"):
        if seconds % _UNITS[unit] == 0:
            return f"{seconds / _UNITS[unit]:.15g}{unit}"
    return f"{seconds:.15g}s"


Duration = Annotated[Positive | None, BeforeValidator(_seconds), PlainSerializer(_with_unit)]
