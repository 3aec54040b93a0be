"""The types of single values. They take what people write (1e5, "20") and refuse true as a number."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from tuner.errors import BadKey, Key, suggest

Params = dict[str, Any]


def number(value: Any) -> Any:
    if isinstance(value, str):
        for kind in (int, float):
            try:
                return kind(value)
            except ValueError:
                continue
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("expected a number")
    return value


def _text(value: Any) -> Any:
    if isinstance(value, str):  # no database takes a name with a NUL or a byte that is no UTF-8
        return value.replace("\0", r"\x00").encode(errors="backslashreplace").decode()
    return str(value) if type(value) in (int, float) else value


Integer = Annotated[int, BeforeValidator(number)]
Count = Annotated[Integer, Field(ge=1)]
Real = Annotated[float, BeforeValidator(number), Field(allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
Text = Annotated[str, BeforeValidator(_text)]
lowercase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def _as_named(value: Any) -> Any:
    """RL Zoo's way to list wrappers and callbacks: each is a dotted name, or {name: kwargs}."""
    entries = []
    for entry in value if isinstance(value, list) else [value]:
        named = {entry: {}} if isinstance(entry, str) else entry
        if not isinstance(named, dict) or len(named) != 1:
            raise ValueError("expected each entry to be a dotted name or {name: kwargs}")
        entries.append({named["import"]: {}} if "import" in named else {k: v or {} for k, v in named.items()})
    return entries


def _from_calls(value: Any) -> Any:
    entries = value if isinstance(value, list) else [value]
    return [{e["call"]: e.get("kwargs")} if isinstance(e, dict) and "call" in e else e for e in entries]


Named = Annotated[list[dict[str, dict[str, Any]]], BeforeValidator(_as_named), BeforeValidator(_from_calls)]


def strict_json(value: Any) -> Any:
    """With text in place of infinite numbers, which JSON lacks."""
    if isinstance(value, dict):
        return {key: strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [strict_json(inner) for inner in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class Section(BaseModel):
    """A mapping with fixed keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


_adapter = cache(TypeAdapter)


def validate(kind: Any, value: Any, key: Key) -> Any:
    """`value` as a `kind`, or a BadKey for its first fault."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the better thing to report.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = tuple(part for part in fault["loc"] if part != "[key]")
        raise BadKey(key + place, _explain(fault, kind)) from None


def _explain(fault: Mapping[str, Any], kind: Any) -> str:
    given = fault["input"]
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key. {suggest(fault['loc'][-1], _keys_at(kind, fault['loc'][:-1]))}"
        case "missing":
            return "this key is required"
        case "literal_error":
            valid = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"{given!r} is not valid. {suggest(given, valid)}"
        case "model_type" | "dict_type":
            return f"expected keys and values, but got {given!r:.60}"
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return reason if isinstance(given, dict) and "expected" not in reason else f"{reason}, but got {given!r:.60}"


def _keys_at(kind: Any, place: Key) -> list[str]:
    """The keys of the section that `place` leads to."""
    if not (isinstance(kind, type) and issubclass(kind, Section)):
        return [name for inner in get_args(kind) for name in _keys_at(inner, place)]
    for index, part in enumerate(place):
        if part in kind.model_fields:
            return _keys_at(kind.model_fields[str(part)].annotation, place[index + 1 :])
    return list(kind.model_fields)
