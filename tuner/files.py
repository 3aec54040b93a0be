"""Writing files so that a kill leaves the old one or the new one, and never a part."""

import hashlib
import os
import re
from pathlib import Path

DEFINITIONS = "definitions.pkl"  # in a study's folder: what its notebook or script defined


def write_whole(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_name(text: str, most_bytes: int = 255) -> str:
    """`text` as one part of a path. A text that has to change gets a hash, so that two stay apart."""
    safe = re.sub(r"[^\w .,=+%-]", "_", text).strip(". ")
    if safe == text and len(safe.encode()) <= most_bytes:
        return text
    return hashed(safe.encode()[: most_bytes - 7].decode(errors="ignore"), text)


def hashed(name: str, text: str) -> str:
    return f"{name}-{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:6]}"
