"""From a name, a path or a dict, with overrides, to a complete and valid Study."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner import modules
from tuner.errors import BadKey, InputError, Key, dotted, suggest
from tuner.records import BASELINE, Params
from tuner.spec.algorithms import Algorithm, default_ranges, find_algorithm
from tuner.spec.model import MAX_EPISODES_PER_PHASE, Arm, Override, Shared, Study, StudyFile
from tuner.spec.params import check_together, clean
from tuner.spec.reader import Document
from tuner.spec.space import Space, is_searched, merge, searched, without_searched
from tuner.spec.values import validate

StudySource = str | os.PathLike[str] | Mapping[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
BUNDLED = _PACKAGE / "studies" if (_PACKAGE / "studies").is_dir() else _PACKAGE.parent / "studies"
_ENDINGS = (".yaml", ".yml", ".json")


class Source:
    """A study as the user gave it. It can say where a bad key was written."""

    def __init__(self, source: StudySource, overrides: Mapping[str, Any] | None = None) -> None:
        self._overrides = _plain(overrides or {})
        self._path = None if isinstance(source, Mapping) else find_study(source)
        self._document = Document.open(self._path) if self._path else None
        self._content = self._document.content if self._document else _plain(source)

    def load(self) -> Study:
        try:
            if not isinstance(self._content, dict):
                found = "the file is empty" if self._content is None else "expected keys and values"
                raise BadKey((), f"{found}; a study needs at least algorithm, env and timesteps")
            return self._resolve(validate(StudyFile, self._overridden(), ()))
        except BadKey as error:
            raise self.locate(error) from None

    def locate(self, error: BadKey) -> InputError:
        """Say where the key of `error` was written."""
        content = self._overridden() if isinstance(self._content, dict) else {}
        arm = error.key[: {BASELINE: 1, "compare": 2}.get(str(error.key[0]), 0)] if error.key else ()
        inner = error.key[len(arm) :]
        if arm and inner and _depth(content, inner) > _depth(content, error.key) - len(arm):
            error = BadKey(inner, error.reason)  # the top level has more of the key, so the arm inherited it
        name = f"{dotted(error.key)}."
        for override in self._overrides:
            if name.startswith(f"{override}.") or (len(error.key) > 1 and override.startswith(name)):
                return InputError(f"in the override of {override}: {error}")
        return self._document.locate(error) if self._document else InputError(str(error))

    def _overridden(self) -> dict[str, Any]:
        content = self._content
        for key, value in self._overrides.items():
            section, _, arm = key.partition(".")
            if section == "compare" and value is None and arm in (arms := content.get("compare") or {}):
                content = content | {"compare": {name: each for name, each in arms.items() if name != arm}}
            else:
                content = _override(content, key.split("."), value)
        return content

    def _resolve(self, file: StudyFile) -> Study:
        folder = self._path.resolve().parent if self._path else Path.cwd()
        paths = [str((folder / path).resolve()) for path in (*file.module_paths, ".", str(Path.cwd()))]
        modules.add_paths(paths := list(dict.fromkeys(paths)))
        shared = {key: getattr(file, key) for key in Shared.model_fields}
        if "name" not in file.model_fields_set and self._path:
            shared["name"] = self._path.stem
        # An override adjusts the default ranges. It does not turn them off, as params in the file do.
        layers = [self._content, *(self._content.get("compare") or {}).values()]
        by_default = all(not isinstance(layer, dict) or layer.get("params") is None for layer in layers)
        study = Study(**shared, arms=_arms(file, by_default))
        _check_budget(study)
        earlier = file.search.start_from
        return study.with_paths(paths, earlier and str(Path(earlier).resolve()))


def find_study(source: str | os.PathLike[str]) -> Path:
    named = [folder / f"{source}{ending}" for folder in (Path("studies"), BUNDLED) for ending in _ENDINGS]
    for path in (Path(source), *named):
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            return path
    known = {path.stem for folder in (Path("studies"), BUNDLED) for path in folder.glob("*.y*ml")}
    raise InputError(f"no study file '{source}', nor studies/{source}.yaml. {suggest(source, sorted(known))}")


def _arms(file: StudyFile, by_default: bool) -> dict[str, Arm]:
    if BASELINE in file.compare:
        raise BadKey(("compare", BASELINE), "this name is taken; use the top-level key `baseline`")
    top = _algorithm(file.algorithm, ("algorithm",))

    def inherited(algorithm: Algorithm, timesteps: int | None) -> Params:
        params = clean(default_ranges(algorithm.name, timesteps or 0) if by_default else {}, algorithm, ())
        return merge(params, clean(file.params or {}, top, ("params",))) if algorithm.name == top.name else params

    def arm(given: Override, key: Key) -> Arm:
        algorithm = _algorithm(given.algorithm, (*key, "algorithm")) if given.algorithm else top
        own = clean(given.params or {}, algorithm, (*key, "params"))
        base = inherited(algorithm, given.timesteps or file.timesteps)
        if key == (BASELINE,):
            base = without_searched(base)
            for place, _ in searched(own):
                raise BadKey((*key, "params", *place), "the baseline is not tuned; give it a fixed value")
        made = Arm(
            algorithm=algorithm.name,
            family=algorithm.family,
            timesteps=given.timesteps or file.timesteps,
            engine=given.engine or file.engine,
            params=merge(algorithm.defaults(), merge(base, own)),
        )
        _check_arm(made, file, key)
        return made

    arms = {name: arm(given or Override(), ("compare", name)) for name, given in file.compare.items()}
    arms = arms or {"main": arm(Override(), ())}
    implied = (
        BASELINE not in file.model_fields_set and top.family != "function" and Space(inherited(top, file.timesteps))
    )
    if file.baseline or implied:
        arms[BASELINE] = arm(file.baseline or Override(), (BASELINE,))
    return arms


def _algorithm(name: str, key: Key) -> Algorithm:
    try:
        return find_algorithm(name)
    except InputError as error:
        raise BadKey(key, str(error)) from None


def _check_arm(arm: Arm, file: StudyFile, key: Key) -> None:
    if arm.family == "function":
        inapplicable = {
            ("search", "prune"): file.search.prune,
            ("evaluation", "metric"): file.evaluation.metric != "return",
            ("evaluation", "deterministic"): not file.evaluation.deterministic,
            ("test", "variants"): file.test.variants,
            ("test", "engine"): file.test.engine != "same",
            (*key, "engine"): arm.engine != "auto",
        }
        for place, given in inapplicable.items():
            if given:
                raise BadKey(place, f"does not apply to the training function {arm.algorithm}")
        return
    for name, value in {"env": file.env, "timesteps": arm.timesteps}.items():
        if value is None:
            raise BadKey((name,), "this key is required")
    try:
        check_together(arm)
    except BadKey as error:
        whose = " in the baseline, which has the algorithm's defaults for what is searched" * (key == (BASELINE,))
        raise BadKey((*key, "params", *error.key), error.reason + whose) from None


def _check_budget(study: Study) -> None:
    search = study.search
    seeds, finalists = search.seeds_per_trial or 1, search.finalists or 0
    if seeds > search.runs:
        raise BadKey(("search", "seeds_per_trial"), f"{seeds} is above search.runs, which is {search.runs}")
    if finalists * (seeds + 1) > search.runs:
        reason = f"trying and racing {finalists} finalists needs search.runs of {finalists * (seeds + 1)} or more"
        raise BadKey(("search", "finalists"), reason)
    if max(search.runs, study.test.seeds * search.repeats) * study.evaluation.episodes > MAX_EPISODES_PER_PHASE:
        reason = f"runs times episodes is above the limit of {MAX_EPISODES_PER_PHASE:,} for one phase"
        raise BadKey(("evaluation", "episodes"), reason)


def _override(content: Any, way: list[str], value: Any, in_params: bool = False) -> Any:
    name, *rest = way
    if isinstance(content, list) and name.isdigit() and (index := int(name)) < len(content):
        new = _override(content[index], rest, value, in_params) if rest else value
        return [*content[:index], new, *content[index + 1 :]]
    content = content if isinstance(content, dict) else {}
    if not rest:
        return merge(content, {name: value}, in_params)
    inner = content.get(name)
    if name == "env" and isinstance(inner, str):
        inner = {"id": inner}
    if in_params and is_searched(inner) and (rest[0] == "choices") != ("choices" in (inner or ())):
        inner = {}
    return content | {name: _override(inner, rest, value, in_params or name == "params")}


def _depth(content: Any, key: Key) -> int:
    """How many parts of `key` exist in `content`."""
    if key and isinstance(content, dict) and key[0] in content:
        return 1 + _depth(content[key[0]], key[1:])
    return 0


def _plain(content: Any) -> Any:
    """A copy made of what a file could hold, since it will be stored and sent to workers."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping | os.PathLike):
            return dict(value) if isinstance(value, Mapping) else os.fspath(value)
        if hasattr(value, "tolist") and not isinstance(value, type):
            return value.tolist()
        if callable(value) and "<" not in getattr(value, "__qualname__", "<"):
            return f"{value.__module__}:{value.__qualname__}"
        raise TypeError(f"{value!r:.80} is not a plain value; name code as 'module:name'")

    try:
        return json.loads(json.dumps(content, default=convert, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the study cannot be stored: {error}") from None
