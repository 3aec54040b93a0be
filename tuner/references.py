"""Objects that are known by name. Training builds them, and an export writes them as Python."""

from dataclasses import dataclass, field
from typing import Any

from tuner import modules


@dataclass(frozen=True)
class Import:
    name: str  # module:name


@dataclass(frozen=True)
class Call:
    """What a call returns, made anew for each use."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)


def build(value: Any) -> Any:
    """A copy of `value`, with each reference replaced by its object."""
    match value:
        case Import(name):
            return modules.load(name)
        case Call(name, kwargs):
            return modules.load(name)(**build(kwargs))
        case dict():
            return {key: build(inner) for key, inner in value.items()}
        case list():
            return [build(inner) for inner in value]
    return value
