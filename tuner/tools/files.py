"""Writing files so that a kill leaves the old one or the new one, and never a part."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEFINITIONS = "definitions.pkl"  # in a study's folder: what its notebook or script defined


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Gives another path to write to, which takes the place of `path` at the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with written_whole(path) as partial, partial.open("wb") as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def file_name(text: str, most_bytes: int = 255) -> str:
    """`text` as one part of a path. A text that has to change gets a hash, so that two stay apart."""
    safe = re.sub(r"[^\w .,=+%-]", "_", text).strip(". ")
    if safe == text and len(safe.encode()) <= most_bytes:
        return text
    return hashed(safe.encode()[: most_bytes - 7].decode(errors="ignore"), text)


def hashed(name: str, text: str) -> str:
    return f"{name}-{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:6]}"
