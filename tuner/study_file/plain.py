"""From Python's values to those that a file could hold, since a study is stored and sent to workers."""

import json
import os
from collections.abc import Mapping
from typing import Any

from tuner.errors import InputError


def plain(content: Any) -> Any:
    """A copy, in which a class or a function has become its name."""

    def refuse_nan(constant: str) -> float:
        if constant == "NaN":
            raise ValueError("NaN is no value for a study")
        return float(constant)

    try:
        return json.loads(json.dumps(content, default=_converted), parse_constant=refuse_nan)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the study cannot be stored: {error}") from None


def name_of(value: Any) -> str | None:
    """module:name, unless it is a lambda, is local to a function, or has no name."""
    if callable(value) and "<" not in getattr(value, "__qualname__", "<") and not hasattr(value, "__self__"):
        return f"{value.__module__}:{value.__qualname__}"
    return None


def _converted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if callable(value) and "<" not in getattr(value, "__qualname__", "<"):
        return f"{value.__module__}:{value.__qualname__}"
    raise TypeError(f"{value!r:.80} is not a plain value; name code as 'module:name'")
