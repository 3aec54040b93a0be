"""`{run_dir}`, which stands for a folder of the run's own inside the texts among a study's arguments."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

PLACEHOLDER = "{run_dir}"


def in_folder(value: Any, folder: Path | None) -> Any:
    """Return a copy of a value whose texts name that folder. It is made only if some text does.

    What belongs to no run, such as the check, passes None and gets a temporary folder.
    """
    if isinstance(value, dict):
        return {key: in_folder(inner, folder) for key, inner in value.items()}
    if isinstance(value, list):
        return [in_folder(inner, folder) for inner in value]
    if not (isinstance(value, str) and PLACEHOLDER in value):
        return value
    folder = folder or _scratch()
    folder.mkdir(parents=True, exist_ok=True)
    return value.replace(PLACEHOLDER, str(folder))


@cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="tuner-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
