"""YAML as people write it, read into plain values with the line of each key."""

import io
import json
import math
import re
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from tuner.errors import BadKey, InputError, Key

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000  # after aliases are expanded

_CORE = "tag:yaml.org,2002:"
_TAGS = ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)+(e-?\d+)?")
_DECIMAL_COMMA = "write numbers with a decimal point and no comma, as in 0.02 or 100000"


class Document:
    """The contents of a YAML text, and where each of them stands."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._lines: dict[Key, int] = {}
        self._values = 0
        try:
            self.content = self._read(self._compose(text), ())
        except BadKey as error:
            raise self.locate(error) from None

    @classmethod
    def open(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: the file is above the limit of {MAX_BYTES // 1024} KB")
        return cls(_decode(data), str(path))

    def locate(self, error: BadKey) -> InputError:
        """The error with the file's name, and the line of its key or of the nearest one above it."""
        places = (error.key[:end] for end in range(len(error.key), -1, -1))
        line = next((self._lines[place] for place in places if place in self._lines), 1)
        return InputError(f"{self.name}, line {line}: {error}")

    def _compose(self, text: str) -> Node | None:
        try:
            if re.search(r"([\[{]\s*){100}", text):  # the parser would take seconds to give up on this
                raise RecursionError
            return YAML(typ="safe", pure=True).compose(text)
        except RecursionError:
            raise InputError(f"{self.name}, line 1: nested above the limit of {MAX_DEPTH} levels") from None
        except MarkedYAMLError as error:
            line, reason = error.problem_mark.line + 1, ", ".join(filter(None, (error.context, error.problem)))
            if "\t" in "".join(text.split("\n")[line - 1 : line]):
                reason = "YAML does not allow a tab here; use spaces"
            raise InputError(f"{self.name}, line {line}: {reason}") from None
        except (YAMLError, ValueError, AssertionError) as error:
            line = text.count("\n", 0, getattr(error, "position", 0)) + 1
            raise InputError(f"{self.name}, line {line}: {str(error).splitlines()[0]}") from None

    def _read(self, node: Node | None, key: Key) -> Any:
        if node is None:
            return None
        self._lines.setdefault(key, node.start_mark.line + 1)
        self._values += 1
        if self._values > MAX_VALUES:
            raise BadKey(key[:1], f"above the limit of {MAX_VALUES:,} values, counting what aliases repeat")
        if len(key) > MAX_DEPTH:
            raise BadKey(key[:3], f"nested above the limit of {MAX_DEPTH} levels")
        if str(node.tag).removeprefix(_CORE) not in _TAGS:
            raise BadKey(key, f"the tag {str(node.tag).replace(_CORE, '!!')} is not allowed; write a plain value")
        if isinstance(node, ScalarNode):
            return _scalar(node, key)
        if isinstance(node, MappingNode):
            return {name: self._read(value, (*key, name)) for name, value in self._entries(node, key).items()}
        return [self._read(item, (*key, index)) for index, item in enumerate(node.value)]

    def _entries(self, node: MappingNode, key: Key, depth: int = 0) -> dict[str, Node]:
        """A mapping's values by name, with those that `<<` brings in."""
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        if depth:  # what `<<` repeats counts towards the limit
            self._values += len(node.value)
        for name, value in node.value:
            if not isinstance(name, ScalarNode):
                raise BadKey(key, "a key must be a plain name")
            if str(name.tag) == f"{_CORE}merge":
                for source in [value] if isinstance(value, MappingNode | ScalarNode) else value.value:
                    if not isinstance(source, MappingNode) or depth > MAX_DEPTH or self._values > MAX_VALUES:
                        raise BadKey(key, "<< takes a few aliases of other mappings")
                    inherited = self._entries(source, key, depth + 1) | inherited
                continue
            self._lines[*key, name.value] = name.start_mark.line + 1
            if name.value in own:
                raise BadKey((*key, name.value), "duplicate key; keep one of them")
            if node.flow_style and name.value[:1].isdigit() and value.value == "":
                raise BadKey(key, _DECIMAL_COMMA)
            own[name.value] = value
        return inherited | own


def _scalar(node: ScalarNode, key: Key) -> Any:
    text, tag = node.value, str(node.tag).removeprefix(_CORE)
    if tag == "null":
        return None
    if tag in ("int", "float"):
        if re.fullmatch(r"[-+]?0\d+(e-?\d+)?", text):  # the second half of [0,02], or an octal of old
            raise BadKey(key, f"{text} has a leading zero; {_DECIMAL_COMMA}")
        if text.lower().lstrip("+-") == ".inf":
            return float(text.replace(".", ""))
        try:
            value = int(text, 0) if tag == "int" else float(text)
            if math.isfinite(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise BadKey(key, f"{text:.40} is not a finite number")
    if node.style:  # quoted
        return text
    if _COMMA_NUMBER.fullmatch(text):
        raise BadKey(key, f"{text} has a comma; {_DECIMAL_COMMA}")
    return _FLAGS.get(text.lower(), text)


def _decode(data: bytes) -> str:
    """UTF-8 or UTF-16, or else Windows-1252, which Notepad calls ANSI."""
    text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"]).unicode_markup or ""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Text from a web page has no-break spaces where YAML needs plain ones.
    return re.sub(r"(?m)(^|[:,])[ \xa0]+", lambda found: found[0].replace("\xa0", " "), text)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        ambiguous = str(tag) == f"{_CORE}str" and (
            _COMMA_NUMBER.fullmatch(value) or value.lower() in _FLAGS or re.fullmatch(r"[-+]?[\d.][\w.+-]*", value)
        )
        return super().represent_scalar(tag, value, "'" if ambiguous else style, anchor)


def to_yaml(content: Any, flow: bool | None = False) -> str:
    """YAML that reads the same here and in PyYAML, which needs a point in a float and quotes around yes."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.version, yaml.width = _Representer, (1, 1), 1000
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = flow, False  # type: ignore[assignment]
    text = io.StringIO()
    yaml.dump(content, text)
    return re.sub(r"\A%YAML 1\.1\n---\s", "", text.getvalue())
