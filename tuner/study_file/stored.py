"""The paths of a study that lies in its results folder, and the way back to the user's code from there."""

import os
from pathlib import Path

from tuner.study_file.loading import BUNDLED
from tuner.study_file.model import Study
from tuner.tools.files import DEFINITIONS
from tuner.usercode.workplace import Definitions, Workplace


def as_stored(study: Study, out: Path) -> Study:
    """With paths that are relative to its folder, so that the two can move together."""

    def relative(path: str) -> str:
        return os.path.relpath(path, out.resolve())

    start_from = study.search.start_from and relative(study.search.start_from)
    return study.with_paths([relative(path) for path in study.module_paths], start_from)


def as_found(study: Study, out: Path) -> Study:
    """A stored study, with paths that hold from here."""

    def absolute(path: str) -> str:
        return str((out.resolve() / path).resolve())

    start_from = study.search.start_from and absolute(study.search.start_from)
    return study.with_paths([absolute(path) for path in study.module_paths], start_from)


def start_folders(study: Study, out: Path) -> list[str]:
    """Those that a stored study may have been started from, the likeliest first."""
    paths = as_found(study, out).module_paths  # the last is where it was started, unless that came earlier too
    return [path for path in dict.fromkeys([*paths[::-1], str(Path.cwd())]) if Path(path).is_dir()]


def stored_workplace(study: Study, out: Path) -> Workplace:
    pickled = out / DEFINITIONS
    definitions = Definitions(pickled.read_bytes() if pickled.exists() else b"")
    paths = [*as_found(study, out).module_paths, str(Path.cwd()), str(BUNDLED)]
    return Workplace(paths, start_folders(study, out)[0], definitions)
