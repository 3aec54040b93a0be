"""Laying one part of a study over another: an arm over the top level, or `--set` over the file."""

from typing import Any

from tuner.algorithms import BUILT_IN
from tuner.study_file.space import is_searched
from tuner.tools.values import Params
from tuner.usercode.references import can_merge


def merge(base: Params, override: Params, in_params: bool = True) -> Params:
    """Merge deeply, except that in `params`, ranges and choices replace, and are replaced, whole."""
    replaced = _alternatives_to(override)
    merged = {name: value for name, value in base.items() if name not in replaced}
    for name, new in override.items():
        old = merged.get(name)
        if can_merge(old, new) and not (in_params and (is_searched(old) or is_searched(new))):
            new = merge(old, new, in_params or name == "params")
        merged[name] = new
    return merged


def overridden(content: dict[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """A file's contents with one key set. Setting an arm to null removes it."""
    section, _, arm = dotted_key.partition(".")
    arms = content.get("compare")
    if section == "compare" and value is None and isinstance(arms, dict) and arm in arms:
        return content | {"compare": {name: each for name, each in arms.items() if name != arm}}
    return _set(content, dotted_key.split("."), value, in_params=False)


def _alternatives_to(names: Params) -> set[str]:
    groups = (algorithm.alternatives for algorithm in BUILT_IN.values())
    return {name for group in groups if not names.keys().isdisjoint(group) for name in group}


def _set(content: Any, way: list[str], value: Any, in_params: bool) -> Any:
    name, *rest = way
    if isinstance(content, list) and name.isdigit() and (index := int(name)) < len(content):
        new = _set(content[index], rest, value, in_params) if rest else value
        return [*content[:index], new, *content[index + 1 :]]
    content = content if isinstance(content, dict) else {}
    if not rest:
        return merge(content, {name: value}, in_params)
    inner: Any = content.get(name)
    if name == "env" and isinstance(inner, str):
        inner = {"id": inner}
    if in_params and is_searched(inner) and (rest[0] == "choices") != ("choices" in inner):
        inner = {}  # a range becomes a choice, or the other way round
    return content | {name: _set(inner, rest, value, in_params or name == "params")}
