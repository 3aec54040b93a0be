"""Reading and writing one study: its record, and the view of it that Optuna has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from tuner.errors import InputError
from tuner.history import History, Unsaved
from tuner.records.live import Status
from tuner.storage import dashboard, record, rows
from tuner.storage.database import Database
from tuner.storage.earlier.catalog import drop_header_copy
from tuner.storage.earlier.reading import Part, read_contents
from tuner.storage.formats import migrate
from tuner.storage.view import STAMP, TAG, InFlight, View


class Store:
    """Each public method is one transaction, which may safely be repeated."""

    def __init__(self, database: Database, name: str, folder: Path) -> None:
        self.database = database
        self.name = name
        self.has_bare_pages = False  # whether any has lost its figures since they were last shown
        self._folder = folder
        self._view = View(name)
        self._earlier_parts: dict[str, Part] | None = None  # while the database still has an earlier format

    @property
    def is_outdated(self) -> bool:
        return self._earlier_parts is not None

    def read(self) -> History | None:
        try:
            contents = self.database.transact(self._read, write=False)
            if contents is None:
                return None
            migrate(contents)
            return contents.as_history()
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"the study in {self.database.location} is damaged: {error!s:.200}") from None

    def save(self, history: History, replacing: History | None = None) -> None:
        """Write the changes that are unsaved, all or none. `replacing` is deleted first."""
        if not history.unsaved:
            return

        def work(connection: Connection) -> None:
            unsaved = history.unsaved
            if self.is_outdated:
                self._leave_earlier_format(connection)
                unsaved = _everything(history)
                history.restate_trials()  # earlier versions showed them in other ways
            elif not self._view.study_ids:  # a database that the user has made lacks them
                record.create_tables(connection)
            if replacing:
                record.erase(connection, self.name)
                self._view.erase(connection, replacing)
            record.write(connection, self.name, history, unsaved)
            self.has_bare_pages |= bool(self._view.write(connection, history, history.unsaved))

        self.database.transact(work, on_failure=self._view.forget)
        history.unsaved = Unsaved()
        self._earlier_parts = None

    def restore_view(self, history: History) -> None:
        """Write again what has been deleted or renamed in optuna-dashboard. It changes no record."""

        def work(connection: Connection) -> None:
            self.has_bare_pages |= bool(self._view.write(connection, history, Unsaved()))

        if not self.is_outdated:
            self.database.transact(work, on_failure=self._view.forget)

    def keep_notes(self) -> None:
        """Copy the notes of every study in the database, so that they outlive a page that is deleted."""

        def work(connection: Connection) -> None:
            for study in record.study_names(connection):
                self._keep_notes(connection, study)

        self.database.transact(work)

    def is_record(self, study_id: int) -> bool:
        """Whether an Optuna study is the only copy of its results, as in formats 1 and 2."""

        def work(connection: Connection) -> bool:
            stamp = rows.study_attributes(connection, "system", STAMP).get(study_id, record.stamp())
            return stamp["format"] < record.FIRST_WITH_TABLES or rows.has_trial_attribute(connection, study_id, STAMP)

        return self.database.transact(work, write=False)

    def read_headline(self, study_id: int | None) -> dict[str, Any] | None:
        """The headline of an Optuna study or, without one, that of the test's page."""

        def work(connection: Connection) -> dict[str, Any] | None:
            shown = study_id or self._view.find(connection).get(self.name)
            return dashboard.read_headline(connection, shown) if shown else None

        return self.database.transact(work, write=False)

    def read_status(self) -> Status | None:
        """The last status of a coordinator that is running, or that was killed."""
        return self.database.transact(lambda connection: record.read_status(connection, self.name), write=False)

    def show(
        self,
        pages: dict[str, dashboard.Page],
        status: Status | None = None,
        in_flight: Sequence[InFlight] = (),
    ) -> None:
        """Write pages by their own names. One that the user has just deleted is left out, until the next save.

        A study that is running also gives its status, and its trials in flight.
        """

        def work(connection: Connection) -> None:
            found = self._view.find(connection)
            found |= {name: part.id for name, part in (self._earlier_parts or {}).items()}
            for name in pages.keys() & found.keys():
                dashboard.write_page(connection, found[name], pages[name])
            if not self.is_outdated:
                self._keep_notes(connection, self.name)
                record.write_status(connection, self.name, status)
                self._view.show_in_flight(connection, in_flight)

        self.database.transact(work)
        self.has_bare_pages = False

    def _keep_notes(self, connection: Connection, study: str) -> None:
        for name, study_id in self._view.find(connection).items():
            if name == study or name.startswith(f"{study}/"):
                dashboard.keep_notes(connection, study, name, study_id)

    def _read(self, connection: Connection) -> record.Contents | None:
        head = self._view.find(connection).get(self.name)
        if stamp := rows.study_attributes(connection, "system", STAMP).get(head or 0):
            record.refuse_newer(self.name, stamp)
        if contents := record.read(connection, self.name):
            return contents
        found = read_contents(connection, self.name, self.database.location, self._folder)
        if found is None:
            return None
        contents, self._earlier_parts = found
        return contents

    def _leave_earlier_format(self, connection: Connection) -> None:
        """Its Optuna studies become the view, without the record that they held."""
        record.create_tables(connection)
        drop_header_copy(connection, self.name)
        for name, part in (self._earlier_parts or {}).items():
            rows.replace_attributes(connection, "user", part.id, TAG, {TAG: name})
            rows.replace_attributes(connection, "system", part.id, STAMP, {})
            rows.delete_trial_attributes(connection, part.id, STAMP)


def _everything(history: History) -> Unsaved:
    unsaved = Unsaved(header=True)
    for trial in history.all_trials():
        unsaved.note(trial)
        unsaved.runs += [(trial, replicate) for replicate in trial.runs]
    return unsaved
