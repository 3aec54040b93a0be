"""A study as the user gave it: a name, a path or a dict, with overrides."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.errors import BadKey, InputError, Key, dotted, suggest
from tuner.study_file.merging import overridden
from tuner.study_file.model import BASELINE, Defaults, Study, Written
from tuner.study_file.plain import altered_arguments, plain
from tuner.study_file.resolving import resolve
from tuner.study_file.space import searched
from tuner.study_file.yaml_text import Document
from tuner.tools.values import Text, validate
from tuner.usercode import modules

GivenStudy = str | os.PathLike[str] | Mapping[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = _PACKAGE / "studies" if (_PACKAGE / "studies").is_dir() else _PACKAGE.parent / "studies"
_ENDINGS = (".yaml", ".yml", ".json")


class StudyFile:
    """It can be loaded as a Study, and can say where a bad key was written."""

    def __init__(self, given: GivenStudy, overrides: Mapping[str, Any] | None = None) -> None:
        self._overrides = plain(overrides or {})
        self._path = None if isinstance(given, Mapping) else find_study(given)
        self._document = Document.open(self._path) if self._path else None
        self._original = self._document.content if self._document else plain(given)
        self._content = self._original
        self._in_python = {} if self._document else given, overrides or {}  # as given, with any tuples
        with self.locating():
            if not isinstance(self._original, dict):
                found = "the file is empty" if self._original is None else "expected keys and values"
                raise BadKey((), f"{found}; a study needs at least algorithm, env and timesteps")
            for key, value in self._overrides.items():
                self._content = overridden(self._content, key, value)
            self.written = validate(Written, self._content, ())
        named = "name" in self.written.model_fields_set
        self.name = validate(Text, self._path.stem, ("name",)) if self._path and not named else self.written.name

    def load(self, earlier: Defaults | None = None) -> Study:
        """`earlier` has the defaults of the stored study that this goes on with. It imports a named algorithm."""
        folder = self._path.resolve().parent if self._path else Path.cwd()
        places = (*self.written.module_paths, ".", Path.cwd())
        paths = list(dict.fromkeys(str((folder / place).resolve()) for place in places))
        modules.add_paths(paths)
        with self.locating():
            study = resolve(self.written, earlier or Defaults(), self._gives_no_params(earlier))
        start_from = study.search.start_from and str(Path(study.search.start_from).resolve())
        return study.model_copy(update={"name": self.name}).with_paths(paths, start_from)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """A BadKey inside the block becomes an error that says where the key was written."""
        try:
            yield
        except BadKey as error:
            raise self._locate(self._where_written(error)) from None

    def remarks(self, study: Study) -> list[str]:
        """Warnings of what is valid, and probably not what was meant."""
        found = list(_ranges_in_vain(study))
        altered = (each for part in (*self._in_python, self._content) for each in altered_arguments(part))
        found += dict.fromkeys(altered)
        if not study.tuned_arms() and (cause := self._why_nothing_is_searched(study)):
            found.append(f"Nothing is searched, so the settings are only tested: {cause}.")
        return found

    def _why_nothing_is_searched(self, study: Study) -> str | None:
        """None if the file seems to mean it."""
        has_ranges = any(arm.definition.ranges(1) for arm in study.arms.values())
        if has_ranges and self.written.params is None:
            return "an arm has params, which turns the default ranges off for all. `tuner init` prints those ranges"
        if self.written.search.model_fields_set:
            return "no param is a range or a choice, such as {low: 0.1, high: 1}, and there is no `suggest`"
        return None

    def _gives_no_params(self, earlier: Defaults | None) -> bool:
        """An override does not count: it adjusts the default ranges, and does not turn them off."""
        arms = self._original.get("compare")
        named = arms.items() if isinstance(arms, dict) else ()
        layers = [
            self._original,
            *(arm for name, arm in named if not (earlier and earlier.arms) or name in earlier.arms),
        ]
        gives = (
            layer.get(key) is not None for layer in layers if isinstance(layer, dict) for key in ("params", "suggest")
        )
        return not any(gives) and not self.written.suggest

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


def _ranges_in_vain(study: Study) -> Iterator[str]:
    envs = {"env": study.env, "evaluation.env": study.evaluation.env, "test.env": study.test.env}
    for section, env in envs.items():
        for key, param in {"kwargs": "env_kwargs", "wrappers": "env_wrapper"}.items():
            for place, _ in searched(getattr(env, key, None)):
                yield (
                    f"{section}.{key}.{dotted(place)} looks like a range or a choice, but is passed to the "
                    f"environment as it is. To search it, move it to params.{param}."
                )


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
