"""Checking `params` as they are written."""

from collections.abc import Collection
from typing import Any

from tuner.algorithms import Algorithm, extras_among
from tuner.algorithms.parameters import EXTRAS, NOISE, POLICY_KWARGS, Normalize, Rate
from tuner.errors import BadKey, Key, suggest
from tuner.study_file.model import Arm
from tuner.study_file.space import Choices, Range, Space, is_searched
from tuner.tools.values import Named, Params, validate
from tuner.usercode.references import is_reference

_TAKES_SCHEDULE = (Any, Rate, Rate | None)  # kinds of parameter
_READ_AS_TEXT = ("policy", "device", "tensorboard_log", "pretrained")


def clean(params: Params, algorithm: Algorithm, key: Key) -> Params:
    """Check `params`, and give every value, bound and choice the type of its parameter."""
    given = [name for name in algorithm.alternatives if name in params]
    if len(given) > 1:
        raise BadKey((*key, given[1]), f"{given[1]} stands for {given[0]}; give one of the two")
    if is_searched(params):
        raise BadKey(key, "a range or choice needs a parameter's name above it")
    return _clean_mapping(params, (), algorithm, key)


def check_together(arm: Arm) -> None:
    """Refuse values that are fine alone and wrong together. The error's key is a name in `params`."""
    space = Space(arm.params)
    for point in space.corners():
        check_setting(arm, space.params(point), space.dimensions.keys())


def check_setting(arm: Arm, params: Params, searched: Collection[str]) -> None:
    """Refuse one setting if its values do not go together. `searched` names those that were drawn."""
    arm.definition.check(params, searched)
    extras = extras_among(params, arm.algorithm)
    for name in ("env_wrapper", "callback"):
        validate(Named, extras.get(name) or [], (name,))
    for name in NOISE:
        if params.get("action_noise") and extras.get(name):
            raise BadKey((name,), "this makes an action_noise; give one of the two")


def _clean(value: Any, place: Key, algorithm: Algorithm, key: Key) -> Any:
    """Clean one value. `place` is the way to it inside `params`, and `key` the way to it in the file."""
    kind = _kind(place, algorithm, key)
    if isinstance(value, dict) and "choices" in value:
        return _clean_choices(value, place, algorithm, key)
    if is_reference(value) and _takes_objects(place, kind, algorithm):
        return _clean_reference(value, place, algorithm, key)
    if place[-1] == "net_arch" and not algorithm.is_function and _is_old_net_arch(value):
        return _clean(value[0], place, algorithm, (*key, 0))
    if is_searched(value) or _is_misspelt_range(value, place, kind):
        if "schedule" in value and _is_extra(place, algorithm):
            raise BadKey((*key, "schedule"), "only the algorithm's own parameters take a schedule")
        return _clean_range(value, kind, key)
    if isinstance(value, dict) and _is_nested(place, kind):
        return _clean_mapping(value, place, algorithm, key)
    if isinstance(value, list) and (kind is Any or _in_net_arch(place)):
        return _clean_list(value, place, algorithm, key)
    if _in_net_arch(place) and kind is Any and not algorithm.is_function and value is not None:
        raise BadKey(key, f"expected a list of layer widths, such as [{value}]")
    return _clean_fixed(value, place, kind, key)


def _clean_mapping(mapping: Params, place: Key, algorithm: Algorithm, key: Key) -> Params:
    cleaned = {}
    for name, value in mapping.items():
        cleaned[name] = _clean(value, (*place, name), algorithm, (*key, name))
    return cleaned


def _clean_list(items: list[Any], place: Key, algorithm: Algorithm, key: Key) -> list[Any]:
    cleaned = []
    for index, item in enumerate(items):
        cleaned.append(_clean(item, (*place, index), algorithm, (*key, index)))
    return cleaned


def _clean_fixed(value: Any, place: Key, kind: Any, key: Key) -> Any:
    """Clean a value in which nothing is searched. A list that does not fit was probably meant as choices."""
    try:
        return validate(kind, value, key)
    except BadKey:
        if isinstance(value, list) and place != ("normalize", "norm_obs_keys"):
            reason = f"a plain list is one value; to search, write {{choices: {value}}}"
            raise BadKey(key, reason) from None
        raise


def _clean_reference(value: dict[str, Any], place: Key, algorithm: Algorithm, key: Key) -> Any:
    if len(place) == 1 and place[0] in _READ_AS_TEXT:
        text = value.get("import") if place == ("policy",) else value
        return validate(str, text, key)
    if not value.get("kwargs"):
        return value
    kwargs = _clean(value["kwargs"], (*place, "kwargs"), algorithm, (*key, "kwargs"))
    return value | {"kwargs": kwargs}


def _clean_choices(value: dict[str, Any], place: Key, algorithm: Algorithm, key: Key) -> dict[str, Any]:
    choices = validate(Choices, value, key).choices
    labels = choices if isinstance(choices, dict) else range(len(choices))
    by_label = {}
    for label in labels:
        by_label[label] = _clean(choices[label], place, algorithm, (*key, "choices", label))
    cleaned = by_label if isinstance(choices, dict) else list(by_label.values())
    # They are validated again, since two spellings may have become one value.
    return validate(Choices, {"choices": cleaned}, key).model_dump()


def _clean_range(value: dict[str, Any], kind: Any, key: Key) -> dict[str, Any]:
    if value.keys() & {"choice", "values", "options"}:
        raise BadKey(key, "unknown key. Did you mean 'choices'?")
    given = validate(Range, value, key)
    low = validate(kind, given.low, (*key, "low"))
    high = validate(kind, given.high, (*key, "high"))
    if isinstance(low, bool):
        raise BadKey(key, "this is true or false; to search it, write {choices: [false, true]}")
    if given.schedule and kind not in _TAKES_SCHEDULE:
        raise BadKey((*key, "schedule"), "this parameter takes no schedule")
    if isinstance(low, int) and isinstance(high, int):
        if "type" in value and given.type == "float":
            raise BadKey((*key, "type"), "this parameter is an integer")
        value = value | {"type": "int"}
    cleaned = validate(Range, value, key)
    if cleaned.type == "int" and cleaned.log == "near_one":
        raise BadKey((*key, "log"), "near_one is for real numbers")
    return cleaned.model_dump(exclude_defaults=True)


def _kind(place: Key, algorithm: Algorithm, key: Key) -> Any:
    """The type that the value at `place` must have. An unknown parameter is refused."""
    name = str(place[-1])
    if algorithm.is_function:
        return Any
    if len(place) == 1:
        if name == "seed":
            raise BadKey(key, "each run gets its seed from the study's top-level `seed`")
        if name not in algorithm.parameters:
            hint = suggest(name, algorithm.parameters)
            raise BadKey(key, f"{algorithm.name} has no such parameter. {hint}")
        return algorithm.parameters[name].kind
    if place[:-1] == ("normalize",):
        if name not in Normalize.model_fields:
            raise BadKey(key, f"unknown key. {suggest(name, Normalize.model_fields)}")
        return Normalize.model_fields[name].rebuild_annotation()
    if _in_net_arch(place):
        is_layer_width = isinstance(place[-1], int)
        return POLICY_KWARGS["net_arch"] if is_layer_width else Any
    if place[:-1] == ("policy_kwargs",):
        return POLICY_KWARGS.get(name, Any)
    return Any


def _in_net_arch(place: Key) -> bool:
    """Whether the place lies in the policy's `net_arch`, and not in another object's argument of that name."""
    return "net_arch" in place and place[0] not in EXTRAS and "kwargs" not in place


def _is_old_net_arch(value: Any) -> bool:
    """Whether the value is like [{pi: ..., vf: ...}], which SB3 still reads as the mapping inside it."""
    if not isinstance(value, list) or len(value) != 1:
        return False
    return isinstance(value[0], dict) and not is_searched(value[0])


def _is_extra(place: Key, algorithm: Algorithm) -> bool:
    """Whether the place lies in a parameter that tuner reads itself, and does not pass to the algorithm."""
    if algorithm.is_function:
        return False
    return place[0] in EXTRAS and bool(extras_among({str(place[0]): None}, algorithm.name))


def _takes_objects(place: Key, kind: Any, algorithm: Algorithm) -> bool:
    """Whether {import: ...} and {call: ...} stand for objects at this place."""
    if algorithm.is_function:
        return False
    return kind in (*_TAKES_SCHEDULE, str, str | None) or len(place) > 1


def _is_nested(place: Key, kind: Any) -> bool:
    """Whether a mapping at this place holds further parameters."""
    return kind is Any or place == ("normalize",) or str(place[-1]).endswith("_kwargs")


def _is_misspelt_range(value: Any, place: Key, kind: Any) -> bool:
    """Whether the value is a mapping, such as {min: 0, max: 1}, for a parameter that takes none."""
    return isinstance(value, dict) and not _is_nested(place, kind)
