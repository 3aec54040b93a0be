"""A study as the user gave it: a name, a path or a dict, with overrides."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner import modules
from tuner.errors import BadKey, InputError, Key, dotted, suggest
from tuner.study_file.merging import overridden
from tuner.study_file.model import BASELINE, Defaults, Study, Written
from tuner.study_file.resolving import resolve
from tuner.study_file.yaml_text import Document
from tuner.values import validate

GivenStudy = str | os.PathLike[str] | Mapping[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = _PACKAGE / "studies" if (_PACKAGE / "studies").is_dir() else _PACKAGE.parent / "studies"
_ENDINGS = (".yaml", ".yml", ".json")


class StudyFile:
    """It can be loaded as a Study, and can say where a bad key was written."""

    def __init__(self, given: GivenStudy, overrides: Mapping[str, Any] | None = None) -> None:
        self._overrides = _plain(overrides or {})
        self._path = None if isinstance(given, Mapping) else find_study(given)
        self._document = Document.open(self._path) if self._path else None
        self._original = self._document.content if self._document else _plain(given)
        self._content = self._original
        with self.locating():
            if not isinstance(self._original, dict):
                found = "the file is empty" if self._original is None else "expected keys and values"
                raise BadKey((), f"{found}; a study needs at least algorithm, env and timesteps")
            for key, value in self._overrides.items():
                self._content = overridden(self._content, key, value)
            self._written = validate(Written, self._content, ())
        named = "name" in self._written.model_fields_set
        self.name = self._path.stem if self._path and not named else self._written.name

    def load(self, earlier: Defaults | None = None) -> Study:
        """`earlier` has the defaults of the stored study that this goes on with. It imports a named algorithm."""
        folder = self._path.resolve().parent if self._path else Path.cwd()
        places = (*self._written.module_paths, ".", Path.cwd())
        paths = list(dict.fromkeys(str((folder / place).resolve()) for place in places))
        modules.add_paths(paths)
        with self.locating():
            study = resolve(self._written, earlier or Defaults(), default_ranges=self._gives_no_params())
        start_from = study.search.start_from and str(Path(study.search.start_from).resolve())
        return study.model_copy(update={"name": self.name}).with_paths(paths, start_from)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """A BadKey inside the block becomes an error that says where the key was written."""
        try:
            yield
        except BadKey as error:
            raise self._locate(self._where_written(error)) from None

    def _gives_no_params(self) -> bool:
        """An override does not count: it adjusts the default ranges, and does not turn them off."""
        arms = self._original.get("compare")
        layers = [self._original, *(arms.values() if isinstance(arms, dict) else ())]
        return all(layer.get("params") is None for layer in layers if isinstance(layer, dict))

    def _where_written(self, error: BadKey) -> BadKey:
        """An arm may have inherited its bad key from the top level."""
        if error.key[:1] not in ((BASELINE,), ("compare",)):
            return error
        arm_depth = 1 if error.key[0] == BASELINE else 2
        inner = error.key[arm_depth:]
        if inner and _depth(self._content, inner) > _depth(self._content, error.key) - arm_depth:
            return BadKey(inner, error.reason)
        return error

    def _locate(self, error: BadKey) -> InputError:
        name = f"{dotted(error.key)}."
        for override in self._overrides:
            if name.startswith(f"{override}.") or (len(error.key) > 1 and override.startswith(name)):
                return InputError(f"in the override of {override}: {error}")
        return self._document.locate(error) if self._document else InputError(str(error))


def find_study(given: str | os.PathLike[str]) -> Path:
    named = [folder / f"{given}{ending}" for folder in (Path("studies"), BUNDLED) for ending in _ENDINGS]
    for path in (Path(given), *named):
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            return path
    known = {path.stem for folder in (Path("studies"), BUNDLED) for path in folder.glob("*.y*ml")}
    raise InputError(f"no study file '{given}', nor studies/{given}.yaml. {suggest(given, sorted(known))}")


def _depth(content: Any, key: Key) -> int:
    """How many parts of `key` exist in `content`."""
    if key and isinstance(content, dict) and key[0] in content:
        return 1 + _depth(content[key[0]], key[1:])
    return 0


def _plain(content: Any) -> Any:
    """A copy made of what a file could hold, since it will be stored and sent to workers."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist") and not isinstance(value, type):
            return value.tolist()
        if callable(value) and "<" not in getattr(value, "__qualname__", "<"):  # as in <lambda> and <locals>
            return f"{value.__module__}:{value.__qualname__}"
        raise TypeError(f"{value!r:.80} is not a plain value; name code as 'module:name'")

    try:
        return json.loads(json.dumps(content, default=convert, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the study cannot be stored: {error}") from None
