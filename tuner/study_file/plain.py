"""Turning Python's values into those that a file could hold, since a study is stored and sent to workers."""

import json
import os
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from tuner.errors import InputError, Key, dotted

_REMEDY = 'To pass the very object, put it in a module and write {import: "module:name"}.'


def plain(content: Any) -> Any:
    """Return a copy that JSON can hold, in which a class or a function has become its name."""
    try:
        text = json.dumps(content, default=_converted)
        return json.loads(text, parse_constant=_refuse_nan)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the study cannot be stored: {error}") from None


def altered_arguments(value: Any, way: Key = ()) -> Iterator[str]:
    """Yield a warning for each argument of an environment that JSON cannot hold as it was meant."""
    is_argument = _leads_to_env(way)
    if is_argument and isinstance(value, tuple) and way[-1] not in ("choices", "wrappers"):
        yield f"{dotted(way)} is a tuple, and reaches the environment as a list. {_REMEDY}"
    elif isinstance(value, Mapping):
        if is_argument and way[-1] != "choices" and _has_numbers_as_keys(value):
            yield f"{dotted(way)} has numbers as keys, which reach the environment as text. {_REMEDY}"
        for name, inner in value.items():
            yield from altered_arguments(inner, (*way, str(name)))


def name_of(value: Any) -> str | None:
    """Return the `module:name` by which a class or a function can be imported.

    Returns None for a lambda, for what is local to a function, and for what has no name.
    """
    if not callable(value):
        return None
    name = getattr(value, "__qualname__", None)
    if name is None or "<" in name or _is_bound(value):  # as in <lambda> and <locals>
        return None
    return f"{value.__module__}:{name}"


def _is_bound(function: Any) -> bool:
    """Whether a function is bound to an object, which its name would lose.

    A class or a module does not count, since it is part of the name.
    """
    owner = getattr(function, "__self__", None)
    return not isinstance(owner, type | ModuleType | None)


def _leads_to_env(way: Key) -> bool:
    """Whether a key lies in `env` or `env_kwargs`. A part of it may be an override's dotted key."""
    parts = [str(part) for part in way]
    return any(part.split(".")[0] == "env" or "env_kwargs" in part for part in parts)


def _has_numbers_as_keys(mapping: Mapping[Any, Any]) -> bool:
    return any(str(name).lstrip("-").isdigit() for name in mapping)


def _refuse_nan(constant: str) -> float:
    if constant == "NaN":
        raise ValueError("NaN is no value for a study")
    return float(constant)


def _converted(value: Any) -> Any:
    """The plain form of a value that `json` does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    name = name_of(value)
    if name:
        return name
    raise TypeError(f"{value!r:.80} is not a plain value; name code as 'module:name'")
