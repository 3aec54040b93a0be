"""Objects that are known by name. Training builds them, and an export writes them as Python.

A study file writes them as {import: "module:name"} and {call: "module:name", kwargs: {...}}, and they are stored so.
"""

import re
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from tuner.usercode import modules
from tuner.usercode.run_folder import in_folder


@dataclass(frozen=True)
class Import:
    """An object that is imported by its name."""

    name: str  # module:name


@dataclass(frozen=True)
class Call:
    """An object that a call returns. It is made anew for each use."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)


def as_reference(value: Any) -> Any:
    """The Import or Call that a mapping stands for. Any other value, such as {import: 0.3}, stays as it is."""
    if not isinstance(value, dict):
        return value
    name = value.get("import", value.get("call"))
    if not (isinstance(name, str) and re.fullmatch(r"[\w.]+:[\w.]+", name)):
        return value
    if value.keys() == {"import"}:
        return Import(name)
    kwargs = value.get("kwargs") or {}
    if value.keys() <= {"call", "kwargs"} and isinstance(kwargs, dict):
        return Call(name, kwargs)
    return value


def is_reference(value: Any) -> bool:
    return isinstance(as_reference(value), Import | Call)


def can_merge(old: Any, new: Any) -> TypeGuard[dict[str, Any]]:
    """Whether `new` can be merged into `old`, and need not replace it.

    Two mappings can, unless the new one names another object, which the old arguments are not meant for.
    """
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    if not is_reference(new):
        return True
    old_reference = as_reference(old)
    new_reference = as_reference(new)
    return type(old_reference) is type(new_reference) and old_reference.name == new_reference.name


def holds_reference(value: Any) -> bool:
    """Whether a value is a reference, or has one anywhere inside it."""
    if is_reference(value):
        return True
    if isinstance(value, dict):
        return any(holds_reference(inner) for inner in value.values())
    if isinstance(value, list):
        return any(holds_reference(inner) for inner in value)
    return False


def build(value: Any) -> Any:
    """Return a copy of `value`, with each reference replaced by its object."""
    match as_reference(value):
        case Import(name):
            return modules.load(name)
        case Call(name, kwargs):
            return modules.load(name)(**build(kwargs))
        case dict():
            return {key: build(inner) for key, inner in value.items()}
        case list():
            return [build(inner) for inner in value]
    return in_folder(value, None)  # a run has put its own folder in already
