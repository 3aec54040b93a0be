"""How a study's history lies in Optuna's studies and trials."""

import itertools
import json
from dataclasses import fields
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from tuner.errors import InputError
from tuner.history import (
    Change,
    Header,
    HeaderChanged,
    History,
    RunAdded,
    RunWithdrawn,
    TimePassed,
    TrialAdded,
    TrialChanged,
    TrialClosed,
    TrialReopened,
    TrialWithdrawn,
)
from tuner.optuna_glue.quiet import quiet_optuna
from tuner.records.runs import Trial, mean_curve
from tuner.records.scoring import REWARD_ATTRIBUTES, reward_attributes
from tuner.storage import dashboard, rows
from tuner.storage.catalog import HEADER, PART, Catalog, copy_header
from tuner.storage.database import Database
from tuner.storage.formats import FORMAT, migrate
from tuner.storage.reading import RUN, SECONDS, as_history, read_contents, search_name
from tuner.study_file.space import Space
from tuner.tools.values import strict_json


class Store:
    """Reads and writes one study. Each public method is one transaction, which may safely be repeated."""

    def __init__(self, database: Database, name: str, folder: Path) -> None:
        self.database, self.name, self._folder = database, name, folder
        self._study_ids: dict[str, int] = {}  # by the parts' own names
        self._trial_ids: dict[tuple[str, int], int] = {}
        self._tested: dict[str, BaseDistribution] = {}  # the parameters that the study of tests has
        self._outdated = False  # whether the database still has an earlier format

    def read(self) -> History | None:
        location = self.database.location
        try:
            found = self.database.transact(lambda optuna: self._read(), write=False)
            if found is None:
                return None
            contents, parts = found
            self._outdated = contents.header["format"] < FORMAT
            migrate(contents)
            return as_history(contents, parts, location)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"the study in {location} is damaged: {error!s:.200}") from None

    def save(self, history: History, replacing: History | None = None) -> None:
        """Write the changes that are unsaved, all or none. `replacing` is deleted first."""
        if not history.unsaved:
            return
        study_ids, attempts = dict(self._study_ids), itertools.count()

        def work(optuna: RDBStorage) -> None:
            self._study_ids = dict(study_ids)
            if replacing:
                self._delete(optuna)
            is_retry = next(attempts) > 0  # after a lost connection, the last commit may or may not have happened
            present = set(rows.study_ids(self.database.connection).values())
            if is_retry or not present.issuperset(self._study_ids.values()):
                self._mend(optuna, history)
                return
            if self._outdated or HeaderChanged() in history.unsaved:
                self._write_header(optuna, history)
            elif TimePassed() in history.unsaved:
                optuna.set_study_system_attr(self._study_ids[self.name], SECONDS, history.seconds)
            for change in history.unsaved:
                self._write(history.header, change)
            if self._outdated:
                for trial in history.all_trials():
                    rows.set_system_attr(self.database.connection, self._trial_id(trial), HEADER, _trial_fields(trial))

        self.database.transact(work)
        history.unsaved.clear()
        self._outdated = False

    def show(self, pages: dict[str, dashboard.Page]) -> None:
        """By the parts' own names. One that the user has just renamed or deleted is left out."""

        def work(optuna: RDBStorage) -> None:
            connection = self.database.connection
            present = set(rows.study_ids(connection).values())
            for name, page in pages.items():
                if self._study_ids.get(name) in present:
                    dashboard.write_page(connection, self._study_ids[name], page)

        self.database.transact(work)

    def _read(self) -> Any:
        connection = self.database.connection
        found = read_contents(connection, self.name, self.database.location, self._folder)
        parts = found[1] if found else {}
        self._study_ids = {name: part.id for name, part in parts.items()}
        self._trial_ids = {(name, row.number): row.id for name, part in parts.items() for row in part.trials}
        self._tested = rows.distributions(connection, parts[self.name].id) if self.name in parts else {}
        return found

    def _delete(self, optuna: RDBStorage) -> None:
        for study_id in set(self._study_ids.values()) & {*rows.study_ids(self.database.connection).values()}:
            optuna.delete_study(study_id)
        self._study_ids, self._tested = {}, {}

    def _mend(self, optuna: RDBStorage, history: History) -> None:
        """Make the database agree with the history, when a part was renamed or deleted while the study ran."""
        connection, catalog = self.database.connection, Catalog(self.database.connection)
        kept = {name: each for name, each in self._study_ids.items() if each in catalog.ids.values()}
        self._study_ids = {name: each for name in self._study_ids if (each := kept.get(name) or catalog.find(name))}
        self._write_header(optuna, history)
        stored = {
            (name, row.number): row
            for name, each in self._study_ids.items()
            for row in rows.read_trials(connection, each)
        }
        wanted = {(self._study_name(trial), trial.number): trial for trial in history.all_trials()}
        self._trial_ids = {key: row.id for key, row in stored.items()}
        # Optuna numbers trials without gaps, so a part is written again from its first difference on.
        first_wrong: dict[str, int] = {}
        for name, number in sorted(stored.keys() | wanted.keys()):
            if not _agree(stored.get((name, number)), wanted.get((name, number))):
                first_wrong.setdefault(name, number)

        def is_stale(name: str, number: int) -> bool:
            return name in first_wrong and number >= first_wrong[name]

        for key, row in stored.items():
            if is_stale(*key):
                rows.delete_trial(connection, row.id)
        again = [trial for key, trial in wanted.items() if is_stale(*key)]
        for change in history.as_changes(again):
            self._write(history.header, change)

    def _write_header(self, optuna: RDBStorage, history: History) -> None:
        study, connection = history.study, self.database.connection
        direction = StudyDirection[study.scoring.direction.upper()]
        searched = {(trial.arm, trial.repeat) for trials in history.all_searches() for trial in trials[:1]}
        for name in [self.name, *(search_name(self.name, *key) for key in [*study.searches(), *sorted(searched)])]:
            if name not in self._study_ids:
                self._study_ids[name] = Catalog(connection).find(name) or self._create(optuna, name, direction)
                optuna.set_study_user_attr(self._study_ids[name], PART, name)
            elif self._outdated:
                optuna.set_study_user_attr(self._study_ids[name], PART, name)
        stamp: dict[str, Any] = {"format": FORMAT, "written_by": _version(), "seconds": history.seconds}
        header = stamp | history.header.model_dump(mode="json")
        optuna.set_study_system_attr(self._study_ids[self.name], HEADER, header)
        copy_header(connection, self.name, header)

    def _create(self, optuna: RDBStorage, name: str, direction: StudyDirection) -> int:
        if name in rows.study_ids(self.database.connection):
            raise InputError(f"another study in {self.database.location} has been renamed to '{name}'; rename it again")
        with quiet_optuna():
            return optuna.create_new_study([direction], name)

    def _write(self, header: Header, change: Change) -> None:
        connection = self.database.connection
        match change:
            case TrialAdded(trial):
                self._add(header, trial)
            case TrialChanged(trial):
                rows.set_system_attr(connection, self._trial_id(trial), HEADER, _trial_fields(trial))
                if trial.phase != "test":
                    rows.set_params(connection, self._trial_id(trial), self._params(header, trial))
            case TrialClosed():
                self._close(header, change)
            case TrialReopened(trial):
                rows.reopen_trial(connection, self._trial_id(trial), [*REWARD_ATTRIBUTES, "cause"])
            case TrialWithdrawn(trial):
                rows.delete_trial(connection, self._trial_id(trial))
            case RunAdded(trial, replicate):
                rows.set_system_attr(
                    connection, self._trial_id(trial), f"{RUN}{replicate}", _fields(trial.runs[replicate])
                )
            case RunWithdrawn(trial, replicate):
                rows.delete_system_attr(connection, self._trial_id(trial), f"{RUN}{replicate}")

    def _add(self, header: Header, trial: Trial) -> None:
        attributes: dict[str, Any] = {"phase": trial.phase, "params": strict_json(trial.params)}
        if trial.phase == "test":
            attributes = {"arm": trial.arm, "repeat": trial.repeat} | attributes
        if trial.setting is not None and (trial.phase == "test" or trial.setting != trial.number):
            attributes["source_trial"] = trial.setting
        name, record = self._study_name(trial), {HEADER: _trial_fields(trial)}
        self._trial_ids[name, trial.number] = rows.add_trial(
            self.database.connection,
            self._study_ids[name],
            trial.number,
            self._params(header, trial),
            attributes,
            record,
        )

    def _params(self, header: Header, trial: Trial) -> rows.Points:
        space = Space({} if trial.dropped else (header.removed | header.study.arms)[trial.arm].params)
        distributions = space.distributions_of(trial.point, trial.distributions)
        if trial.phase == "test":
            distributions = {name: each for name, each in distributions.items() if self._fits_tests(name, each)}
        return {name: (trial.point[name], each) for name, each in distributions.items()}

    def _fits_tests(self, name: str, distribution: BaseDistribution) -> bool:
        """Arms may search one name in different ways, and an Optuna study takes only one of those."""
        try:
            check_distribution_compatibility(self._tested.setdefault(name, distribution), distribution)
        except ValueError:
            return False
        return True

    def _close(self, header: Header, closed: TrialClosed) -> None:
        returns = header.study.scoring.table(closed.runs)
        attributes = reward_attributes(returns) if returns else {}
        if odd := next((run for run in closed.runs if run.state != "complete"), None):
            attributes["cause"] = f"{odd.state}: {odd.short_cause:.200}"
        if not returns:
            state = TrialState.FAIL
        elif all(run.state == "pruned" for run in closed.runs):
            state = TrialState.PRUNED
        else:
            state = TrialState.COMPLETE
        value, curve = attributes.get("mean_reward"), mean_curve(closed.runs)
        rows.finish_trial(self.database.connection, self._trial_id(closed.trial), state, value, attributes, curve)

    def _study_name(self, trial: Trial) -> str:
        return self.name if trial.phase == "test" else search_name(self.name, trial.arm, trial.repeat)

    def _trial_id(self, trial: Trial) -> int:
        return self._trial_ids[self._study_name(trial), trial.number]


@cache
def _version() -> str:
    return metadata.version("tuner")


def _agree(row: rows.TrialRow | None, trial: Trial | None) -> bool:
    if row is None or trial is None or row.is_finished != trial.closed:
        return False
    runs = {f"{RUN}{replicate}": _fields(run) for replicate, run in trial.runs.items()}
    return json.loads(json.dumps({HEADER: _trial_fields(trial)} | runs)) == row.system_attrs


def _trial_fields(trial: Trial) -> dict[str, Any]:
    return {key: value for key, value in _fields(trial).items() if key not in ("runs", "closed")}


def _fields(record: Any) -> dict[str, Any]:
    """Like asdict, without its slow deep copy."""
    return {each.name: getattr(record, each.name) for each in fields(record)}
