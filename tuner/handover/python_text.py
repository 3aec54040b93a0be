"""Values as Python source, for a script and for the expressions in a Zoo entry."""

import keyword
import math
from typing import Any

from tuner.usercode import modules
from tuner.usercode.references import Call, Import, as_reference


class Python:
    """Writes the source of what `references.build` would make, and collects the modules that it needs."""

    def __init__(self) -> None:
        self.imports: set[str] = set()

    def name(self, name: str) -> str:
        """Writes a `module:name` as a dotted name, and notes its import."""
        module, attribute = modules.split(name)
        self.imports.add(module)
        return f"{module}.{attribute}"

    def value(self, value: Any) -> str:
        match as_reference(value):
            case float() if math.isinf(value):
                return f'float("{value}")'
            case Import(name):
                return self.name(name)
            case Call(name, kwargs):
                return self.call(name, kwargs)
            case dict() if all(map(_is_argument_name, value)):
                return f"dict({', '.join(self.arguments(value))})"
            case dict():
                items = [f"{key!r}: {self.value(inner)}" for key, inner in value.items()]
                return "{" + ", ".join(items) + "}"
            case list():
                return f"[{', '.join(map(self.value, value))}]"
        return repr(value)

    def call(self, name: str, kwargs: dict[str, Any], *positional: str) -> str:
        """Writes a call. The positional arguments are given as source."""
        function = self.name(name)
        arguments = [*positional, *self.arguments(kwargs)]
        return f"{function}({', '.join(arguments)})"

    def arguments(self, kwargs: dict[str, Any]) -> list[str]:
        """Writes keyword arguments. A name such as `lambda` or `max-speed` can only be passed in a dict."""
        named = [f"{name}={self.value(value)}" for name, value in kwargs.items() if _is_argument_name(name)]
        others = {name: value for name, value in kwargs.items() if not _is_argument_name(name)}
        return [*named, f"**{self.value(others)}"] if others else named


def _is_argument_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)
