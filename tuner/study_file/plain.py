"""From Python's values to those that a file could hold, since a study is stored and sent to workers."""

import json
import os
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from tuner.errors import InputError, Key, dotted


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


def altered_arguments(value: Any, way: Key = ()) -> Iterator[str]:
    """Warnings of an environment's arguments that JSON cannot hold as they were meant."""
    is_argument = any(str(part).split(".")[0] == "env" or "env_kwargs" in str(part) for part in way)
    remedy = 'To pass the very object, put it in a module and write {import: "module:name"}.'
    if is_argument and isinstance(value, tuple) and way[-1] not in ("choices", "wrappers"):
        yield f"{dotted(way)} is a tuple, and reaches the environment as a list. {remedy}"
    elif isinstance(value, Mapping):
        if is_argument and way[-1] != "choices" and any(str(name).lstrip("-").isdigit() for name in value):
            yield f"{dotted(way)} has numbers as keys, which reach the environment as text. {remedy}"
        for name, inner in value.items():
            yield from altered_arguments(inner, (*way, str(name)))


def name_of(value: Any) -> str | None:
    """module:name, unless it is a lambda, is local to a function, or has no name."""
    if callable(value) and "<" not in getattr(value, "__qualname__", "<") and not _is_bound(value):
        return f"{value.__module__}:{value.__qualname__}"
    return None


def _is_bound(function: Any) -> bool:
    """To an object, which its name would lose. A class or a module is part of the name."""
    return not isinstance(getattr(function, "__self__", None), type | ModuleType | None)


def _converted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if name := name_of(value):
        return name
    raise TypeError(f"{value!r:.80} is not a plain value; name code as 'module:name'")
