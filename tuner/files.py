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


def file_name(text: str) -> str:
    """`text` as one part of a path. A text that has to change gets a hash, so that two stay apart."""
    safe = re.sub(r"[^\w .,=+%-]", "_", text).strip(". ")
    return text if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def model_folder(out: Path, arm: str, seed: int) -> Path:
    return out / "models" / file_name(arm) / str(seed)
