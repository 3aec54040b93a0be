"""What a database holds of a study of format 1 or 2, with a clear word on any part that is missing."""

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

RUN, SECONDS = "tuner:run:", "tuner:seconds"  # system attributes, which the dashboard's tables leave out


class Part(NamedTuple):
    """One Optuna study of ours."""

    id: int
    trials: list[TrialRow]


def read_contents(
    connection: Connection, name: str, location: Location, folder: Path
) -> tuple[Contents, dict[str, Part]] | None:
    """With the parts by their own names."""
    catalog = Catalog(connection)
    header = catalog.header(name)
    if header:
        refuse_newer(name, header)
    is_format_1 = not header or header["format"] == 1
    strays = _strays(connection, catalog, name, location.is_in(folder)) if is_format_1 else {}
    if not header and not strays:
        if name in catalog.ids:
            raise InputError(f"{location} has a study '{name}' that tuner did not make")
        return None
    if header:
        arms, repeats = [*header["study"]["arms"], *header.get("removed", ())], header["study"]["search"]["repeats"]
        names = [name, *(search_name(name, arm, repeat) for arm in arms for repeat in range(repeats))]
        found = {each: Part(key, rows.read_trials(connection, key)) for each in names if (key := catalog.find(each))}
        parts = {each: part for each, part in strays.items() if each in names} | found
    else:
        parts = strays
    trials = [_plain(row, each) for each, part in parts.items() for row in part.trials]
    if not header:
        if (resolved := rebuilding.resolved_file(folder)) is None:
            raise rebuilding.refuse(location)
        tests = parts[name].trials if name in parts else []
        header = rebuilding.rebuilt_header(resolved, trials, tests)
    _require_parts(header, parts, name, location)
    seconds = rows.study_attributes(connection, "system", SECONDS).get(parts[name].id) if name in parts else None
    return Contents(header, trials, max(seconds or 0.0, header.pop("seconds", 0.0))), parts


def _require_parts(header: dict[str, Any], parts: dict[str, Part], name: str, location: Location) -> None:
    """In these formats a deleted part took its runs along. Each search is made when the study begins."""
    study = header["study"]
    tuned = [
        arm for arm, given in study["arms"].items() if given.get("suggest") or next(searched(given["params"]), None)
    ]
    arms = ["main"] if study.get("recheck") else tuned
    expected = [search_name(name, arm, repeat) for arm in arms for repeat in range(study["search"]["repeats"])]
    if rebuilding.LOST not in header["warnings"]:  # or else a head with no trials could not be recognised
        expected.insert(0, name)
    if missing := [f"'{part}'" for part in expected if part not in parts]:
        raise InputError(
            f"{location} lacks {joined(missing)}, which held runs of the study '{name}' and must have been deleted, "
            "perhaps in optuna-dashboard. The rest was left as it is. Restore a copy, or start anew with another --out"
        )


def _strays(connection: Connection, catalog: Catalog, name: str, owns_database: bool) -> dict[str, Part]:
    """Parts of format 1 that have no header or another name. Only their trials say what they are."""
    found: dict[str, list[tuple[str, Part]]] = {}
    for present, study_id in catalog.unclaimed().items():
        trials = rows.read_trials(connection, study_id)
        first = trials[0].system_attrs.get(HEADER) if trials else None
        if first:
            own = name if first["phase"] == "test" else search_name(name, first["arm"], first["repeat"])
            found.setdefault(own, []).append((present, Part(study_id, trials)))
    named = {own: part for own, candidates in found.items() for present, part in candidates if present == own}
    # In a shared database, a part under another name may be another study's, unless this one is known to be there.
    is_there = owns_database or named or catalog.header(name)
    return {own: candidates[0][1] for own, candidates in found.items() if len(candidates) == 1 and is_there} | named


def _plain(row: TrialRow, study: str) -> dict[str, Any]:
    attributes = row.system_attrs
    if HEADER not in attributes:
        raise InputError(f"trial {row.number} of '{study}' is not tuner's, which must be the only writer")
    runs = {int(key.removeprefix(RUN)): run for key, run in attributes.items() if key.startswith(RUN)}
    return attributes[HEADER] | {"runs": runs, "closed": row.is_finished}
