"""Objects that are known by name. Training builds them, and an export writes them as Python.

A study file writes them as {import: "module:name"} and {call: "module:name", kwargs: {...}}, and they are stored so.
"""

import re
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from tuner.usercode import modules


@dataclass(frozen=True)
class Import:
    name: str  # module:name


@dataclass(frozen=True)
class Call:
    """What a call returns, made anew for each use."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)


def as_reference(value: Any) -> Any:
    """The Import or Call that a mapping stands for. Any other value, such as {import: 0.3}, stays as it is."""
    if not isinstance(value, dict):
        return value
    name, kwargs = value.get("import", value.get("call")), value.get("kwargs") or {}
    if not (isinstance(name, str) and re.fullmatch(r"[\w.]+:[\w.]+", name)):
        return value
    if value.keys() == {"import"}:
        return Import(name)
    return Call(name, kwargs) if value.keys() <= {"call", "kwargs"} and isinstance(kwargs, dict) else value


def is_reference(value: Any) -> bool:
    return isinstance(as_reference(value), Import | Call)


def can_merge(old: Any, new: Any) -> TypeGuard[dict[str, Any]]:
    """Two mappings can, unless the new one names another object. The old one's arguments are not for that."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    before, after = as_reference(old), as_reference(new)
    return not is_reference(new) or (type(before) is type(after) and before.name == after.name)


def holds_reference(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return is_reference(value) or any(map(holds_reference, inner))


def build(value: Any) -> Any:
    """A copy of `value`, with each reference replaced by its object."""
    match as_reference(value):
        case Import(name):
            return modules.load(name)
        case Call(name, kwargs):
            return modules.load(name)(**build(kwargs))
        case dict():
            return {key: build(inner) for key, inner in value.items()}
        case list():
            return [build(inner) for inner in value]
    return value
