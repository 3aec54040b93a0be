"""The paths of a study that lies in its results folder, and the way back to the user's code from there."""

import os
from collections.abc import Callable
from pathlib import Path

from tuner.study_file.loading import BUNDLED
from tuner.study_file.model import Study
from tuner.tools.files import DEFINITIONS, read_model, write_model
from tuner.usercode.workplace import Definitions, Workplace


def as_stored(study: Study, out: Path) -> Study:
    """Make a study's paths relative to its results folder, so that the two can move together."""
    stored = _with_converted_paths(study, lambda path: os.path.relpath(path, out.resolve()))
    return stored.model_copy(update={"pretrained_files": {}})


def as_found(study: Study, out: Path) -> Study:
    """Make a stored study's paths absolute, from where its results folder is now."""
    return _with_converted_paths(study, lambda path: str((out.resolve() / path).resolve()))


def keep_pretrained(study: Study, out: Path) -> None:
    """Copy a study's pretrained models into its folder, so that its runs can be repeated whatever becomes of those."""
    for path, files in study.pretrained_files.items():
        write_model(out / "pretrained" / study.pretrained[path], files)


def with_pretrained(study: Study, out: Path) -> Study:
    """Give a stored study its copies of the pretrained models, without which it cannot train."""
    files = {path: read_model(out / "pretrained" / digest) for path, digest in study.pretrained.items()}
    return study.model_copy(update={"pretrained_files": files})


def start_folders(study: Study, out: Path) -> list[str]:
    """The folders that a stored study may have been started from, the likeliest first."""
    # The last of its paths is where it was started, unless that folder came earlier too.
    paths = as_found(study, out).module_paths
    candidates = dict.fromkeys([*reversed(paths), str(Path.cwd())])
    return [path for path in candidates if Path(path).is_dir()]


def stored_workplace(study: Study, out: Path) -> Workplace:
    """The workplace in which the user's code of a stored study can run again."""
    definitions_file = out / DEFINITIONS
    pickled = definitions_file.read_bytes() if definitions_file.exists() else b""
    paths = [*as_found(study, out).module_paths, str(Path.cwd()), str(BUNDLED)]
    return Workplace(paths, start_folders(study, out)[0], Definitions(pickled))


def _with_converted_paths(study: Study, convert: Callable[[str], str]) -> Study:
    start_from = study.search.start_from
    if start_from:
        start_from = convert(start_from)
    return study.with_paths([convert(path) for path in study.module_paths], start_from)
