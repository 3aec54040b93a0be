"""Writing files so that a kill leaves the old one or the new one, and never a part."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEFINITIONS = "definitions.pkl"  # in a study's folder: what its notebook or script defined
MODEL = "model.zip"
NORMALIZER = "vecnormalize.pkl"
_HASH_DIGITS = 6

ModelFiles = dict[str, bytes]  # by those two names. A model that has no normaliser has only the first


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give the block another path to write to, which takes the place of `path` at the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file in one step, and flush it to the disk."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with written_whole(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def file_name(text: str, most_bytes: int = 255) -> str:
    """Make a text safe as one part of a path. One that has to change gets a hash, so that two stay apart."""
    safe = re.sub(r"[^\w .,=+%-]", "_", text).strip(". ")
    if safe == text and len(safe.encode()) <= most_bytes:
        return text
    room = most_bytes - len("-") - _HASH_DIGITS
    shortened = safe.encode()[:room].decode(errors="ignore")
    return hashed(shortened, text)


def hashed(name: str, text: str) -> str:
    """Add a short hash of `text` to `name`."""
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return f"{name}-{digest[:_HASH_DIGITS]}"


def read_model(folder: Path) -> ModelFiles:
    """Read the files of a saved model. There are none if its weights are gone."""
    if not (folder / MODEL).is_file():
        return {}
    return {name: (folder / name).read_bytes() for name in (MODEL, NORMALIZER) if (folder / name).is_file()}


def write_model(folder: Path, files: ModelFiles) -> None:
    """Write the weights last, so that whoever finds them finds the normaliser too."""
    for name in sorted(files, key=lambda name: name == MODEL):
        write_whole(folder / name, files[name])
