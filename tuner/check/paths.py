"""Refusing a path that every run would write to, over each other's files and perhaps the user's."""

import re
from collections.abc import Iterator
from typing import Any

from tuner.algorithms import extras_among
from tuner.errors import BadKey, Key
from tuner.study_file.model import Study, key_of
from tuner.study_file.tasks import within_task
from tuner.usercode.run_folder import PLACEHOLDER

# As in SB3's callbacks and Monitor, and Gymnasium's RecordVideo.
_WRITTEN_TO = re.compile(r"(\w+_)?(save|log|checkpoint|output|video)_?(path|dir|folder)")


def refuse_shared_paths(study: Study) -> None:
    for task in study.task_names():
        with within_task(study, task):
            _refuse_shared_paths(study.for_task(task))


def _refuse_shared_paths(study: Study) -> None:
    places: dict[Key, Any] = {}
    for name, arm in study.arms.items():
        extras = extras_among(arm.params, arm.algorithm)
        for param in ("callback", "env_wrapper"):
            places[*key_of(name), "params", param] = extras.get(param)
    places["env", "wrappers"] = study.env and study.env.wrappers
    for section, overlay in (("evaluation", study.evaluation.env), ("test", study.test.env)):
        places[section, "env", "wrappers"] = overlay and overlay.wrappers

    for key, value in places.items():
        for name, path in _outputs(value, owner=""):
            if PLACEHOLDER not in path:
                reason = f"every run would write to {name}, which is '{path}'. To give each its own folder, write"
                raise BadKey(key, f'{reason} {name}: "{PLACEHOLDER}"')


def _outputs(value: Any, owner: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each argument that is a place to write to. `owner` is the key above it."""
    if isinstance(value, list):
        for inner in value:
            yield from _outputs(inner, owner)
    elif isinstance(value, dict):
        for name, inner in value.items():
            is_output = _WRITTEN_TO.fullmatch(name) or (name == "filename" and owner.endswith("Monitor"))
            if is_output and isinstance(inner, str):
                yield name, inner
            yield from _outputs(inner, name)
