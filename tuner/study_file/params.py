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


def clean(params: Params, algorithm: Algorithm, key: Key) -> Params:
    """`params` with every value, bound and choice in the type of its parameter."""
    given = [name for name in algorithm.alternatives if name in params]
    if len(given) > 1:
        raise BadKey((*key, given[1]), f"{given[1]} stands for {given[0]}; give one of the two")
    if is_searched(params):
        raise BadKey(key, "a range or choice needs a parameter's name above it")
    return {name: _clean(value, (name,), algorithm, (*key, name)) for name, value in params.items()}


def _clean(value: Any, place: Key, algorithm: Algorithm, key: Key) -> Any:
    """`place` is the way to the value inside `params`, and `key` the way to it in the file."""
    kind = _kind(place, algorithm, key)
    if isinstance(value, dict) and "choices" in value:
        return _clean_choices(value, place, algorithm, key)
    if is_reference(value) and _takes_objects(place, kind, algorithm):
        return _clean_reference(value, place, algorithm, key)
    if place[-1] == "net_arch" and not algorithm.is_function and _is_old_net_arch(value):
        return _clean(value[0], place, algorithm, (*key, 0))
    if is_searched(value) or _is_misspelt_range(value, place, kind):
        if "schedule" in value and place[0] in EXTRAS and extras_among({str(place[0]): value}, algorithm.name):
            raise BadKey((*key, "schedule"), "only the algorithm's own parameters take a schedule")
        return _clean_range(value, kind, key)
    if isinstance(value, dict) and _is_nested(place, kind):
        return {name: _clean(inner, (*place, name), algorithm, (*key, name)) for name, inner in value.items()}
    if isinstance(value, list) and (kind is Any or _in_net_arch(place)):
        return [_clean(inner, (*place, i), algorithm, (*key, i)) for i, inner in enumerate(value)]
    if _in_net_arch(place) and kind is Any and not algorithm.is_function and value is not None:
        raise BadKey(key, f"expected a list of layer widths, such as [{value}]")
    if isinstance(value, list) and place != ("normalize", "norm_obs_keys"):
        try:
            return validate(kind, value, key)
        except BadKey:
            raise BadKey(key, f"a plain list is one value; to search, write {{choices: {value}}}") from None
    return validate(kind, value, key)


def _kind(place: Key, algorithm: Algorithm, key: Key) -> Any:
    name = str(place[-1])
    if algorithm.is_function:
        return Any
    if len(place) == 1:
        if name == "seed":
            raise BadKey(key, "each run gets its seed from the study's top-level `seed`")
        if name not in algorithm.parameters:
            raise BadKey(key, f"{algorithm.name} has no such parameter. {suggest(name, algorithm.parameters)}")
        return algorithm.parameters[name].kind
    if place[0] == "normalize" and len(place) == 2:
        if name not in Normalize.model_fields:
            raise BadKey(key, f"unknown key. {suggest(name, Normalize.model_fields)}")
        return Normalize.model_fields[name].rebuild_annotation()
    if _in_net_arch(place):
        return POLICY_KWARGS["net_arch"] if isinstance(place[-1], int) else Any
    return POLICY_KWARGS.get(name, Any) if place[:-1] == ("policy_kwargs",) else Any


def _in_net_arch(place: Key) -> bool:
    return "net_arch" in place and place[0] not in EXTRAS and "kwargs" not in place


def _is_old_net_arch(value: Any) -> bool:
    """[{pi: ..., vf: ...}], which SB3 still reads as the mapping inside it."""
    return isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and not is_searched(value[0])


def _takes_objects(place: Key, kind: Any, algorithm: Algorithm) -> bool:
    return not algorithm.is_function and (kind in (Any, Rate, Rate | None, str, str | None) or len(place) > 1)


def _clean_reference(value: dict[str, Any], place: Key, algorithm: Algorithm, key: Key) -> Any:
    if len(place) == 1 and place[0] in ("policy", "device", "tensorboard_log"):  # these are read as text
        return validate(str, value.get("import") if place == ("policy",) else value, key)
    if not value.get("kwargs"):
        return value
    return value | {"kwargs": _clean(value["kwargs"], (*place, "kwargs"), algorithm, (*key, "kwargs"))}


def _is_nested(place: Key, kind: Any) -> bool:
    return kind is Any or place == ("normalize",) or str(place[-1]).endswith("_kwargs")


def _is_misspelt_range(value: Any, place: Key, kind: Any) -> bool:
    """Such as {min: 0, max: 1} for a parameter that takes a number."""
    return isinstance(value, dict) and not _is_nested(place, kind)


def _clean_choices(value: dict[str, Any], place: Key, algorithm: Algorithm, key: Key) -> dict[str, Any]:
    choices = validate(Choices, value, key).choices
    labels = choices if isinstance(choices, dict) else range(len(choices))
    cleaned = {label: _clean(choices[label], place, algorithm, (*key, "choices", label)) for label in labels}
    value = {"choices": cleaned if isinstance(choices, dict) else list(cleaned.values())}
    return validate(Choices, value, key).model_dump()  # again, since two spellings may have become one value


def _clean_range(value: dict[str, Any], kind: Any, key: Key) -> dict[str, Any]:
    if value.keys() & {"choice", "values", "options"}:
        raise BadKey(key, "unknown key. Did you mean 'choices'?")
    given = validate(Range, value, key)
    ends = [validate(kind, getattr(given, end), (*key, end)) for end in ("low", "high")]
    if isinstance(ends[0], bool):
        raise BadKey(key, "this is true or false; to search it, write {choices: [false, true]}")
    if given.schedule and kind not in (Any, Rate, Rate | None):
        raise BadKey((*key, "schedule"), "this parameter takes no schedule")
    if all(isinstance(end, int) for end in ends):
        if "type" in value and given.type == "float":
            raise BadKey((*key, "type"), "this parameter is an integer")
        value = value | {"type": "int"}
    cleaned = validate(Range, value, key)
    if cleaned.type == "int" and cleaned.log == "near_one":
        raise BadKey((*key, "log"), "near_one is for real numbers")
    return cleaned.model_dump(exclude_defaults=True)


def check_together(arm: Arm) -> None:
    """Refuse values that are fine alone and wrong together. The error's key is a name in `params`."""
    space = Space(arm.params)
    for point in space.corners():
        check_setting(arm, space.params(point), space.dimensions.keys())


def check_setting(arm: Arm, params: Params, searched: Collection[str]) -> None:
    arm.definition.check(params, searched)
    extras = extras_among(params, arm.algorithm)
    for name in ("env_wrapper", "callback"):
        validate(Named, extras.get(name) or [], (name,))
    for name in NOISE:
        if params.get("action_noise") and extras.get(name):
            raise BadKey((name,), "this makes an action_noise; give one of the two")
