"""Stored values as Python source, for a script and for the Zoo's policy_kwargs."""

from typing import Any

from tuner import modules
from tuner.training.models import activation_class


def python_value(name: str, value: Any, imports: set[str]) -> str:
    """The source of what training builds from `value`. The modules that it needs are added to `imports`."""
    if isinstance(value, dict) and all(key.isidentifier() for key in value):
        return f"dict({arguments(value, imports)})"
    if name == "train_freq" and isinstance(value, list):
        return repr(tuple(value))
    if not isinstance(value, str):
        return repr(value)
    if value.startswith("lin_"):
        imports.add("stable_baselines3")
        return f"stable_baselines3.common.utils.LinearSchedule({float(value[4:])!r}, 0.0, 1.0)"
    if name == "activation_fn" and (cls := activation_class(value)).__module__.startswith("torch.nn"):
        return python_name(f"torch.nn:{cls.__name__}", imports)
    return python_name(value, imports) if name == "activation_fn" or name.endswith("_class") else repr(value)


def arguments(values: dict[str, Any], imports: set[str], between: str = ", ") -> str:
    return between.join(f"{name}={python_value(name, value, imports)}" for name, value in values.items())


def python_name(name: str, imports: set[str]) -> str:
    module, attribute = modules.split(name)
    imports.add(module)
    return f"{module}.{attribute}"
