"""Loading a study as the user gave it: a name, a path or a dict, with overrides."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tuner.errors import BadKey, InputError, Key, dotted, suggest
from tuner.study_file.kinship import unshared_params
from tuner.study_file.merging import overridden
from tuner.study_file.model import BASELINE, Defaults, Study, Written
from tuner.study_file.plain import altered_arguments, plain
from tuner.study_file.pretrained import find_model, read_pretrained
from tuner.study_file.resolving import resolve
from tuner.study_file.space import searched
from tuner.study_file.yaml_text import Document
from tuner.tools.files import ModelFiles
from tuner.tools.values import Text, validate
from tuner.usercode import modules

GivenStudy = str | os.PathLike[str] | Mapping[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = _PACKAGE / "studies" if (_PACKAGE / "studies").is_dir() else _PACKAGE.parent / "studies"
_ENDINGS = (".yaml", ".yml", ".json")


class StudyFile:
    """A study as it was written. It can be loaded as a Study, and can say where a bad key stands."""

    def __init__(self, given: GivenStudy, overrides: Mapping[str, Any] | None = None) -> None:
        self._overrides = plain(overrides or {})
        self._path: Path | None = None
        self._document: Document | None = None
        self._from_python = [overrides or {}]  # as given, with any tuples
        if isinstance(given, Mapping):
            self._original = plain(given)
            self._from_python.insert(0, given)
        else:
            self._path = find_study(given)
            self._document = Document.open(self._path)
            self._original = self._document.content

        self._content = self._original  # with the overrides, once they are applied
        with self.locating():
            self._apply_overrides()
            self.written = validate(Written, self._content, ())

        self.name = self.written.name
        if self._path and "name" not in self.written.model_fields_set:
            self.name = validate(Text, self._path.stem, ("name",))

    def load(self, earlier: Defaults | None = None, kept: dict[str, ModelFiles] | None = None) -> Study:
        """Resolve the file to a study. This imports an algorithm that the file names.

        `earlier` has the defaults of the stored study that this one goes on with. `kept` has its copies of pretrained
        models, which serve for files that are gone.
        """
        paths = self._module_paths()
        modules.add_paths(paths)

        def read_model(written: str) -> ModelFiles:
            if path := find_model(written, paths):
                return read_pretrained(path)
            if kept and kept.get(written):
                return kept[written]
            raise InputError(f"there is no file {written}, beside the study file or in the current folder")

        with self.locating():
            study = resolve(self.written, earlier or Defaults(), self._gives_no_params(earlier), read_model)
        start_from = study.search.start_from
        if start_from:
            start_from = str(Path(start_from).resolve())
        return study.model_copy(update={"name": self.name}).with_paths(paths, start_from)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turn a BadKey inside the block into an error that says where the key was written."""
        try:
            yield
        except BadKey as error:
            raise self._locate(self._where_written(error)) from None

    def remarks(self, study: Study) -> list[str]:
        """Return warnings of what is valid, but probably not what was meant."""
        remarks = [*_ranges_in_vain(study), *unshared_params(self.written, study)]

        altered: list[str] = []
        for source in (*self._from_python, self._content):
            altered.extend(altered_arguments(source))
        remarks.extend(dict.fromkeys(altered))

        if not study.tuned_arms():
            cause = self._why_nothing_is_searched(study)
            if cause:
                remarks.append(f"Nothing is searched, so the settings are only tested: {cause}.")
        return remarks

    def _apply_overrides(self) -> None:
        if not isinstance(self._original, dict):
            fault = "the file is empty" if self._original is None else "expected keys and values"
            raise BadKey((), f"{fault}; a study needs at least algorithm, env and timesteps")
        for dotted_key, value in self._overrides.items():
            self._content = overridden(self._content, dotted_key, value)

    def _module_paths(self) -> list[str]:
        """The folders in which the user's modules are looked for, in order."""
        folder = self._path.resolve().parent if self._path else Path.cwd()
        places = (*self.written.module_paths, ".", Path.cwd())
        paths = [str((folder / place).resolve()) for place in places]
        return list(dict.fromkeys(paths))

    def _why_nothing_is_searched(self, study: Study) -> str | None:
        """The likely mistake in a study that searches nothing, or None if the file seems to mean it."""
        has_default_ranges = any(arm.definition.ranges(1) for arm in study.arms.values())
        if has_default_ranges and self.written.params is None:
            return "an arm has params, which turns the default ranges off for all. `tuner init` prints those ranges"
        if self.written.search.model_fields_set:
            return "no param is a range or a choice, such as {low: 0.1, high: 1}, and there is no `suggest`"
        return None

    def _gives_no_params(self, earlier: Defaults | None) -> bool:
        """Whether the file has neither `params` nor `suggest`, so that the default ranges apply.

        An override does not count: it adjusts the default ranges, and does not turn them off.
        Nor does an arm that was added after the study began.
        """
        if self.written.suggest or _has_params(self._original):
            return False
        arms = self._original.get("compare")
        if not isinstance(arms, dict):
            return True
        if earlier and earlier.arms:
            arms = {name: arm for name, arm in arms.items() if name in earlier.arms}
        return not any(_has_params(arm) for arm in arms.values())

    def _where_written(self, error: BadKey) -> BadKey:
        """Move an arm's error to the top level, if the arm inherited the bad key from there."""
        if error.key[:1] not in ((BASELINE,), ("compare",)):
            return error
        arm_depth = 1 if error.key[0] == BASELINE else 2
        inner_key = error.key[arm_depth:]
        depth_at_top = _depth(self._content, inner_key)
        depth_in_arm = _depth(self._content, error.key) - arm_depth
        if inner_key and depth_at_top > depth_in_arm:
            return BadKey(inner_key, error.reason)
        return error

    def _locate(self, error: BadKey) -> InputError:
        """Add to an error the override, or the file and line, that its key came from."""
        name = f"{dotted(error.key)}."
        for override in self._overrides:
            is_within_override = name.startswith(f"{override}.")
            holds_override = len(error.key) > 1 and override.startswith(name)
            if is_within_override or holds_override:
                return InputError(f"in the override of {override}: {error}")
        if self._document:
            return self._document.locate(error)
        return InputError(str(error))


def find_study(given: str | os.PathLike[str]) -> Path:
    """Find a study file by its path, or by its name in studies/ or among the bundled studies."""
    folders = (Path("studies"), BUNDLED)
    candidates = [Path(given)]
    for folder in folders:
        candidates.extend(folder / f"{given}{ending}" for ending in _ENDINGS)
    for path in candidates:
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            return path

    known: set[str] = set()
    for folder in folders:
        known.update(path.stem for path in folder.glob("*.y*ml"))
    hint = suggest(given, sorted(known))
    raise InputError(f"no study file '{given}', nor studies/{given}.yaml. {hint}")


def _has_params(section: Any) -> bool:
    """Whether the top level of a file, or one of its arms, gives `params` or `suggest`."""
    if not isinstance(section, dict):
        return False
    return section.get("params") is not None or section.get("suggest") is not None


def _ranges_in_vain(study: Study) -> Iterator[str]:
    """Yield a warning for each range or choice in an environment's section, where nothing is searched."""
    envs = {"env": study.env, "evaluation.env": study.evaluation.env, "test.env": study.test.env}
    params_by_key = {"kwargs": "env_kwargs", "wrappers": "env_wrapper"}
    for section, env in envs.items():
        for key, param in params_by_key.items():
            for place, _ in searched(getattr(env, key, None)):
                yield (
                    f"{section}.{key}.{dotted(place)} looks like a range or a choice, but is passed to the "
                    f"environment as it is. To search it, move it to params.{param}."
                )


def _depth(content: Any, key: Key) -> int:
    """How many parts of `key` exist in `content`."""
    if key and isinstance(content, dict) and key[0] in content:
        return 1 + _depth(content[key[0]], key[1:])
    return 0
