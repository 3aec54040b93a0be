"""What a value means as people type it, and the spellings that YAML would read as something else than was meant."""

import math
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from tuner.algorithms import BUILT_IN
from tuner.errors import BadKey, Key

CORE = "tag:yaml.org,2002:"
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PYTHONS_NULL = "None"
_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)+(e-?\d+)?")
_WHOLE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})*\.000")
_TUPLE = re.compile(r"\([^()]*,[^()]*\)|\(+[^()]*")  # or the first item of one, if YAML has split it at the comma
_PACKED_RANGE = re.compile(r"(low|high|choices):\S.*")
_DECIMAL_COMMA = "write numbers with a decimal point and no comma, as in 0.02 or 100000"
_SPACE_AFTER_COLON = "put a space after each colon, as in {low: 1, high: 2}"
# Under these keys, 1.000 cannot mean a thousand.
_REAL_KEYS = {"score_range", "failure_reward"} | {
    name
    for algorithm in BUILT_IN.values()
    for name, parameter in algorithm.parameters.items()
    if isinstance(parameter.default, float)
}


def scalar(node: ScalarNode, key: Key) -> Any:
    """The value of one word or number."""
    text = node.value
    tag = str(node.tag).removeprefix(CORE)
    if node.style and tag == "str":  # it is quoted
        return text
    if tag == "null" or text == _PYTHONS_NULL:
        return None
    if _WHOLE_THOUSANDS.fullmatch(text) and _REAL_KEYS.isdisjoint(key):
        raise BadKey(key, f"{text} is ambiguous; write thousands without a point, and a real number as in 1.0")
    if tag in ("int", "float"):
        return _number(text, tag, key)
    if _COMMA_NUMBER.fullmatch(text):
        raise BadKey(key, f"{text} has a comma; {_DECIMAL_COMMA}")
    if _TUPLE.fullmatch(text) and key != ("description",):
        raise BadKey(key, "YAML has no tuples; write a list such as [64, 64], or put quotes around a text")
    if _PACKED_RANGE.fullmatch(text):
        raise BadKey(key, _SPACE_AFTER_COLON)
    return _WORDS.get(text.lower(), text)


def _number(text: str, tag: str, key: Key) -> int | float:
    if re.fullmatch(r"[-+]?0\d+(e-?\d+)?", text):  # the second half of [0,02], or an octal of old
        raise BadKey(key, f"{text} has a leading zero; {_DECIMAL_COMMA}")
    if text.lower().lstrip("+-") == ".inf":
        return float(text.replace(".", ""))
    with suppress(ValueError, OverflowError):
        value = int(text, 0) if tag == "int" else float(text)
        if math.isfinite(value):
            return value
    raise BadKey(key, f"{text:.40} is not a finite number")


def check_entry(mapping: MappingNode, name: ScalarNode, value: Node, key: Key) -> None:
    """Refuse a key without a value between braces, which is a piece of something else."""
    if not (mapping.flow_style and is_left_empty(value)):
        return
    if name.value[:1].isdigit():  # YAML reads {low: 0,02} as two keys, of which the second is 02
        raise BadKey(key, _DECIMAL_COMMA)
    if ":" in name.value:
        raise BadKey(key, _SPACE_AFTER_COLON)


def check_items(items: list[Node], key: Key) -> None:
    """Refuse a list such as [0,25, 1,5], in which some commas seem to be decimal ones."""
    gaps = []
    for left, right in pairwise(items):
        is_tight = right.start_mark.index - left.end_mark.index == 1
        is_in_line = right.start_mark.line == left.end_mark.line
        if is_tight and re.fullmatch(r"[-+]?\d+,\d+(e-?\d+)?", f"{_text_of(left)},{_text_of(right)}"):
            gaps.append("tight")
        elif is_in_line and not is_tight:
            gaps.append("spaced")
    if set(gaps) == {"tight", "spaced"}:
        raise BadKey(key, f"only some commas have a space after them, which is ambiguous; {_DECIMAL_COMMA}")


def _text_of(node: Node) -> str:
    return node.value if isinstance(node, ScalarNode) and not node.style else ""


def is_left_empty(node: Node) -> bool:
    """Whether nothing was written, not even `null`."""
    return isinstance(node, ScalarNode) and not node.style and node.value == ""


def needs_quotes(text: str) -> bool:
    """Whether a text would be read as something else, here or by PyYAML."""
    if text.lower() in _WORDS or text == _PYTHONS_NULL:
        return True
    if any(pattern.fullmatch(text) for pattern in (_COMMA_NUMBER, _TUPLE, _PACKED_RANGE)):
        return True
    return re.fullmatch(r"[-+]?[\d.][\w.+-]*", text) is not None
