"""The types of single values. They take what people write (1e5, "20") and refuse true as a number."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from tuner.errors import BadKey, Key, suggest

Params = dict[str, Any]


def number(value: Any) -> Any:
    """Read a number, which may be written as text."""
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
    """Read a text, which may be written as a number."""
    if isinstance(value, str):  # no database takes a name with a NUL or a byte that is no UTF-8
        return value.replace("\0", r"\x00").encode(errors="backslashreplace").decode()
    if type(value) in (int, float):
        return str(value)
    return value


def _lowercase(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().lower()
    return value


Integer = Annotated[int, BeforeValidator(number)]
Count = Annotated[Integer, Field(ge=1)]
Real = Annotated[float, BeforeValidator(number), Field(allow_inf_nan=False)]
Positive = Annotated[Real, Field(gt=0)]
Text = Annotated[str, BeforeValidator(_text)]
lowercase = BeforeValidator(_lowercase)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_named(value: Any) -> Any:
    """Read wrappers or callbacks as RL Zoo lists them: each is a dotted name, or {name: kwargs}."""
    entries: list[dict[Any, Any]] = []
    for entry in _as_list(value):
        if isinstance(entry, str):
            entry = {entry: {}}
        if not isinstance(entry, dict) or len(entry) != 1:
            raise ValueError("expected each entry to be a dotted name or {name: kwargs}")
        if "import" in entry:
            entries.append({entry["import"]: {}})
        else:
            entries.append({name: kwargs or {} for name, kwargs in entry.items()})
    return entries


def _from_calls(value: Any) -> Any:
    """Rewrite each entry like {call: name, kwargs: ...} as {name: kwargs}."""
    entries = []
    for entry in _as_list(value):
        if isinstance(entry, dict) and "call" in entry:
            entry = {entry["call"]: entry.get("kwargs")}
        entries.append(entry)
    return entries


# A list of {name: kwargs}. Pydantic runs the last of these validators first.
Named = Annotated[list[dict[str, dict[str, Any]]], BeforeValidator(_as_named), BeforeValidator(_from_calls)]


def strict_json(value: Any) -> Any:
    """Return a copy with text in place of the numbers that are not finite, which JSON lacks."""
    if isinstance(value, dict):
        return {key: strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [strict_json(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


class Section(BaseModel):
    """A mapping with fixed keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


_adapter = cache(TypeAdapter)


def validate(kind: Any, value: Any, key: Key) -> Any:
    """Return `value` as a `kind`, or raise a BadKey for its first fault."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        faults = error.errors()
        # A misspelt key also leaves the right one missing, and is the better thing to report.
        unknown_keys = [fault for fault in faults if fault["type"] == "extra_forbidden"]
        fault = (unknown_keys or faults)[0]
        place = tuple(part for part in fault["loc"] if part != "[key]")
        raise BadKey(key + place, _explain(fault, kind)) from None


def _explain(fault: Mapping[str, Any], kind: Any) -> str:
    """Put one of pydantic's faults into words for the user."""
    given = fault["input"]
    match fault["type"]:
        case "extra_forbidden":
            place = fault["loc"]
            valid = _keys_at(kind, place[:-1])
            return f"unknown key. {suggest(place[-1], valid)}"
        case "missing":
            return "this key is required"
        case "literal_error":
            expected = fault["ctx"]["expected"]  # such as: 'a', 'b' or 'c'
            valid = expected.replace(" or ", ", ").replace("'", "").split(", ")
            return f"{given!r} is not valid. {suggest(given, valid)}"
        case "model_type" | "dict_type":
            return f"expected keys and values, but got {given!r:.60}"
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if isinstance(given, dict) and "expected" not in reason:
        return reason
    return f"{reason}, but got {given!r:.60}"


def _keys_at(kind: Any, place: Key) -> list[str]:
    """The keys of the section that `place` leads to."""
    is_section = isinstance(kind, type) and issubclass(kind, Section)
    if not is_section:  # a union or a mapping may hold sections
        keys = []
        for inner in get_args(kind):
            keys.extend(_keys_at(inner, place))
        return keys
    for index, part in enumerate(place):
        if part in kind.model_fields:
            return _keys_at(kind.model_fields[str(part)].annotation, place[index + 1 :])
    return list(kind.model_fields)
