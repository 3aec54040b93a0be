"""Reading a study of format 1 or 2 from a database, with a clear error if a part is missing."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from tuner.errors import InputError
from tuner.storage import rows
from tuner.storage.earlier import rebuilding
from tuner.storage.earlier.catalog import HEADER, Catalog
from tuner.storage.location import Location
from tuner.storage.record import Contents, refuse_newer
from tuner.storage.rows import TrialRow
from tuner.storage.view import search_name
from tuner.study_file.space import searched
from tuner.tools.text import joined

# These are keys of system attributes, which the dashboard's tables leave out.
RUN = "tuner:run:"  # followed by the replicate
SECONDS = "tuner:seconds"


class Part(NamedTuple):
    """One of the Optuna studies that make up a study of ours."""

    id: int
    trials: list[TrialRow]


def read_contents(
    connection: Connection, name: str, location: Location, folder: Path
) -> tuple[Contents, dict[str, Part]] | None:
    """Return a study's contents and its parts by their original names, or None if it is not there."""
    catalog = Catalog(connection)
    header = catalog.header(name)
    if header:
        refuse_newer(name, header)

    parts: dict[str, Part] = {}
    if not header or header["format"] == 1:
        parts = _strays(connection, catalog, name, location.is_in(folder))
    if header:
        parts = _parts_of(connection, catalog, name, header, strays=parts)
    elif not parts:
        if name in catalog.ids:
            raise InputError(f"{location} has a study '{name}' that tuner did not make")
        return None

    trials = []
    for part_name, part in parts.items():
        trials += [_stored_trial(row, part_name) for row in part.trials]

    head = parts.get(name)
    if not header:
        resolved = rebuilding.resolved_file(folder)
        if resolved is None:
            raise rebuilding.lost_header_error(location)
        tests = head.trials if head else []
        header = rebuilding.rebuilt_header(resolved, trials, tests)
    _require_parts(header, parts, name, location)

    seconds = max(_seconds_of(connection, head), header.pop("seconds", 0.0))
    return Contents(header, trials, seconds), parts


def _seconds_of(connection: Connection, head: Part | None) -> float:
    """Return the time that the study has run for, as far as its head knows."""
    if head is None:
        return 0.0
    seconds_by_id = rows.study_attributes(connection, "system", SECONDS)
    return seconds_by_id.get(head.id) or 0.0


def _search_names(name: str, arms: Iterable[str], repeats: int) -> list[str]:
    """Return the names of the parts that would hold the searches of these arms."""
    names = []
    for arm in arms:
        names += [search_name(name, arm, repeat) for repeat in range(repeats)]
    return names


def _parts_of(
    connection: Connection, catalog: Catalog, name: str, header: dict[str, Any], strays: dict[str, Part]
) -> dict[str, Part]:
    """Read the parts that a header calls for. A stray stands in for one that the catalog lacks."""
    study = header["study"]
    arms = [*study["arms"], *header.get("removed", ())]
    part_names = [name, *_search_names(name, arms, study["search"]["repeats"])]
    parts = {part_name: part for part_name, part in strays.items() if part_name in part_names}
    for part_name in part_names:
        study_id = catalog.find(part_name)
        if study_id:
            parts[part_name] = Part(study_id, rows.read_trials(connection, study_id))
    return parts


def _require_parts(header: dict[str, Any], parts: dict[str, Part], name: str, location: Location) -> None:
    """Refuse a study that lacks a part, since in these formats a deleted part took its runs along.

    The part of each search was made when the study began, so none can be yet to come.
    """
    study = header["study"]
    tuned_arms = [arm_name for arm_name, arm in study["arms"].items() if _is_tuned(arm)]
    arms = ["main"] if study.get("recheck") else tuned_arms
    expected = _search_names(name, arms, study["search"]["repeats"])
    # Once its header is lost, a head with no trials cannot be recognised.
    if rebuilding.LOST not in header["warnings"]:
        expected.insert(0, name)
    missing = [f"'{part_name}'" for part_name in expected if part_name not in parts]
    if missing:
        raise InputError(
            f"{location} lacks {joined(missing)}, which held runs of the study '{name}' and must "
            "have been deleted, perhaps in optuna-dashboard. The rest was left as it is. "
            "Restore a copy, or start anew with another --out"
        )


def _is_tuned(arm: dict[str, Any]) -> bool:
    """Whether a stored arm has something to search."""
    return bool(arm.get("suggest")) or any(searched(arm["params"]))


def _strays(connection: Connection, catalog: Catalog, name: str, owns_database: bool) -> dict[str, Part]:
    """Find the parts of format 1 that have lost their header or their name, by original name."""
    candidates: dict[str, list[Part]] = {}
    not_renamed: dict[str, Part] = {}
    for present_name, study_id in catalog.unclaimed().items():
        part = Part(study_id, rows.read_trials(connection, study_id))
        original_name = _original_name(part, name)
        if original_name is None:
            continue
        candidates.setdefault(original_name, []).append(part)
        if present_name == original_name:
            not_renamed[original_name] = part

    # In a shared database, a renamed part may be another study's, unless ours is known to be there.
    is_there = owns_database or not_renamed or catalog.header(name)
    if not is_there:
        return {}
    unambiguous = {part_name: parts[0] for part_name, parts in candidates.items() if len(parts) == 1}
    return unambiguous | not_renamed


def _original_name(part: Part, name: str) -> str | None:
    """Return the name that a stray would have in the study `name`. Only its trials can tell."""
    if not part.trials:
        return None
    first = part.trials[0].system_attrs.get(HEADER)
    if not first:
        return None
    if first["phase"] == "test":
        return name
    return search_name(name, first["arm"], first["repeat"])


def _stored_trial(row: TrialRow, part_name: str) -> dict[str, Any]:
    """Gather a trial and its runs, as plain values, from the attributes of Optuna's trial."""
    attributes = row.system_attrs
    if HEADER not in attributes:
        raise InputError(f"trial {row.number} of '{part_name}' is not tuner's, which must be the only writer")
    runs = {}
    for key, run in attributes.items():
        if key.startswith(RUN):
            replicate = int(key.removeprefix(RUN))
            runs[replicate] = run
    return attributes[HEADER] | {"runs": runs, "closed": row.is_finished}
