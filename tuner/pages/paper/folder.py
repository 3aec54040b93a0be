"""Writing into a folder that may hold the user's own files, or their edits of ours."""

import hashlib
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tuner.errors import InputError
from tuner.tools.files import write_whole
from tuner.tools.text import joined

MANIFEST = ".tuner-report.json"
_HASHES = TypeAdapter(dict[str, str])  # by file name


def replace_own_files(folder: Path, files: dict[str, bytes]) -> list[Path]:
    """Writes all files or none. Only one that is still as an earlier call left it is replaced, or removed if stale."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and --to takes a folder")
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _read_manifest(folder / MANIFEST)
    hashes = {name: _hash(content) for name, content in files.items()}
    untouched = []
    in_the_way = []
    for path in sorted(folder.iterdir()):
        known = {earlier.get(path.name), hashes.get(path.name)} - {None}
        if known and path.is_file() and _hash(path.read_bytes()) in known:
            untouched.append(path)
        elif path.name in files:
            in_the_way.append(path.name)
    if in_the_way:
        raise InputError(
            f"{folder} has {joined(in_the_way)}, which tuner did not write or which was edited since; "
            "move that away, or choose another --to"
        )

    for name, content in files.items():
        write_whole(folder / name, content)
    for path in untouched:
        if path.name not in files:
            path.unlink()
    write_whole(folder / MANIFEST, _HASHES.dump_json(hashes, indent=1))
    return [folder / name for name in files]


def _read_manifest(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    try:
        return _HASHES.validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged; remove it, or choose another --to") from None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
