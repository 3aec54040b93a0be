"""YAML as people write it, read into plain values with the line of each key."""

import io
import json
import re
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from tuner.errors import BadKey, InputError, Key
from tuner.study_file.spelling import CORE, check_entry, check_items, is_left_empty, needs_quotes, scalar

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 50_000  # after aliases are expanded

_TAGS = ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value")
_OFF_IF_NULL = ("baseline", "suggest")  # only a written null turns these off


class Document:
    """The contents of a YAML text, and where each of them stands."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._lines: dict[Key, int] = {}
        self._value_count = 0
        try:
            self.content = self._read(self._compose(text), ())
        except BadKey as error:
            raise self.locate(error) from None

    @classmethod
    def open(cls, path: Path) -> "Document":
        """Read a YAML file."""
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: the file is above the limit of {MAX_BYTES // 1024} KB")
        return cls(_decode(data), str(path))

    def locate(self, error: BadKey) -> InputError:
        """Add to an error the file's name, and the line of its key or of the nearest one above it."""
        key = error.key
        while key and key not in self._lines:
            key = key[:-1]
        return self._error_at(self._lines.get(key, 1), str(error))

    def _error_at(self, line: int, reason: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {reason}")

    def _compose(self, text: str) -> Node | None:
        """Parse the text into YAML's nodes. An empty text has none."""
        try:
            if re.search(r"([\[{]\s*){100}", text):  # the parser would take seconds to give up on this
                raise RecursionError
            return YAML(typ="safe", pure=True).compose(text)
        except RecursionError:
            raise self._error_at(1, f"nested above the limit of {MAX_DEPTH} levels") from None
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1
            reason = ", ".join(part for part in (error.context, error.problem) if part)
            if "\t" in _line_of(text, line):
                reason = "YAML does not allow a tab here; use spaces"
            raise self._error_at(line, reason) from None
        except (YAMLError, ValueError, AssertionError) as error:
            line = text.count("\n", 0, getattr(error, "position", 0)) + 1
            raise self._error_at(line, str(error).splitlines()[0]) from None

    def _read(self, node: Node | None, key: Key) -> Any:
        """Turn a node into plain values, and note the line of each."""
        if node is None:
            return None
        self._lines.setdefault(key, node.start_mark.line + 1)
        self._value_count += 1
        self._check_limits(key)
        _check_tag(node, key)
        if isinstance(node, ScalarNode):
            return scalar(node, key)
        if isinstance(node, MappingNode):
            entries = self._entries(node, key)
            return {name: self._read(value, (*key, name)) for name, value in entries.items()}
        items = [self._read(item, (*key, index)) for index, item in enumerate(node.value)]
        check_items(node.value, key)
        return items

    def _check_limits(self, key: Key) -> None:
        if self._value_count > MAX_VALUES:
            reason = f"above the limit of {MAX_VALUES:,} values, counting what aliases repeat"
            raise BadKey(key[:1], reason)
        if len(key) > MAX_DEPTH:
            raise BadKey(key[:3], f"nested above the limit of {MAX_DEPTH} levels")

    def _entries(self, node: MappingNode, key: Key, depth: int = 0) -> dict[str, Node]:
        """A mapping's values by name, with those that `<<` brings in."""
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        if depth:  # what `<<` repeats counts towards the limit
            self._value_count += len(node.value)
        for name, value in node.value:
            if not isinstance(name, ScalarNode):
                raise BadKey(key, "a key must be a plain name")
            if str(name.tag) == f"{CORE}merge":
                inherited = self._inherited_entries(value, key, depth) | inherited
                continue
            self._lines[*key, name.value] = name.start_mark.line + 1
            if name.value in own:
                raise BadKey((*key, name.value), "duplicate key; keep one of them")
            check_entry(node, name, value, key)
            if not (name.value in _OFF_IF_NULL and is_left_empty(value) and "params" not in key):
                own[name.value] = value
        return inherited | own

    def _inherited_entries(self, node: Node, key: Key, depth: int) -> dict[str, Node]:
        """The entries that one `<<` brings in. Among several mappings, the earlier ones win."""
        sources = [node] if isinstance(node, MappingNode | ScalarNode) else node.value
        entries: dict[str, Node] = {}
        for source in sources:
            is_over_limit = depth > MAX_DEPTH or self._value_count > MAX_VALUES
            if not isinstance(source, MappingNode) or is_over_limit:
                raise BadKey(key, "<< takes a few aliases of other mappings")
            entries = self._entries(source, key, depth + 1) | entries
        return entries


def _line_of(text: str, number: int) -> str:
    """The line with this number, counted from 1. It is empty beyond the end of the text."""
    lines = text.split("\n")
    return lines[number - 1] if number <= len(lines) else ""


def _check_tag(node: Node, key: Key) -> None:
    tag = str(node.tag)
    if tag.removeprefix(CORE) not in _TAGS:
        raise BadKey(key, f"the tag {tag.replace(CORE, '!!')} is not allowed; write a plain value")


def _decode(data: bytes) -> str:
    """Decode a file as UTF-8 or UTF-16, or else as Windows-1252, which Notepad calls ANSI."""
    encodings = [json.detect_encoding(data), "cp1252"]
    text = UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Text from a web page has no-break spaces where YAML needs plain ones.
    return re.sub(r"(?m)(^|[:,])[ \xa0]+", lambda match: match[0].replace("\xa0", " "), text)


class _Representer(SafeRepresenter):
    """Writes no aliases, and quotes any text that could be read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        if str(tag) == f"{CORE}str" and needs_quotes(value):
            style = "'"
        return super().represent_scalar(tag, value, style, anchor)


def to_yaml(content: Any, flow: bool | None = False) -> str:
    """Write YAML that reads the same here and in PyYAML, which needs a point in a float and quotes around yes."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.version = (1, 1)
    yaml.width = 1000
    yaml.default_flow_style = flow
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    text = io.StringIO()
    yaml.dump(content, text)
    return re.sub(r"\A%YAML 1\.1\n---\s", "", text.getvalue())
