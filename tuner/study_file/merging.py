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
        replaces_whole = in_params and (is_searched(old) or is_searched(new))
        if can_merge(old, new) and not replaces_whole:
            merged[name] = merge(old, new, in_params or name == "params")
        else:
            merged[name] = new
    return merged


def overridden(content: dict[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """Return a file's contents with one key set. Setting an arm to null removes it."""
    section, _, arm_name = dotted_key.partition(".")
    arms = content.get("compare")
    if section == "compare" and value is None and isinstance(arms, dict) and arm_name in arms:
        other_arms = {name: arm for name, arm in arms.items() if name != arm_name}
        return content | {"compare": other_arms}
    return _with_value(content, dotted_key.split("."), value, in_params=False)


def _alternatives_to(params: Params) -> set[str]:
    """The parameters that `params` replaces because it gives the same thing under another name."""
    replaced: set[str] = set()
    for algorithm in BUILT_IN.values():
        if any(name in params for name in algorithm.alternatives):
            replaced.update(algorithm.alternatives)
    return replaced


def _with_value(content: Any, key: list[str], value: Any, in_params: bool) -> Any:
    """Return a copy of `content` that has `value` at `key`."""
    name, *rest = key
    if isinstance(content, list) and name.isdigit() and int(name) < len(content):
        index = int(name)
        items = list(content)
        items[index] = _with_value(items[index], rest, value, in_params) if rest else value
        return items

    if not isinstance(content, dict):
        content = {}
    if not rest:
        return merge(content, {name: value}, in_params)

    inner: Any = content.get(name)
    if name == "env" and isinstance(inner, str):
        inner = {"id": inner}
    if in_params and is_searched(inner):
        was_choice = "choices" in inner
        becomes_choice = rest[0] == "choices"
        if was_choice != becomes_choice:  # a range and a choice share no keys
            inner = {}
    return content | {name: _with_value(inner, rest, value, in_params or name == "params")}
