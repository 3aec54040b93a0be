"""How a study's history lies in Optuna's studies and trials."""

import contextlib
from dataclasses import fields, replace
from importlib import metadata
from itertools import product
from typing import Any

from optuna.distributions import BaseDistribution, check_distribution_compatibility, json_to_distribution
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
    TrialWithdrawn,
)
from tuner.quiet import quiet_optuna
from tuner.records import Run, Trial, mean_curve
from tuner.scoring import REWARD_ATTRIBUTES, reward_attributes
from tuner.space import Space
from tuner.storage import rows
from tuner.storage.database import Database
from tuner.storage.formats import FORMAT, Contents, migrate, refuse_newer
from tuner.study_file.model import Study
from tuner.values import strict_json

_KEY, _RUN, _SECONDS = (
    "tuner",
    "tuner:run:",
    "tuner:seconds",
)  # system attributes, which the dashboard's tables leave out


def search_name(study: str, arm: str, repeat: int) -> str:
    return f"{study}/{arm}/{repeat}"


def study_names(database: Database) -> dict[str, bool]:
    """Each Optuna study in the database, and whether it is the head of one of ours."""
    studies = database.transact(lambda optuna: optuna.get_all_studies(), write=False)
    return {each.study_name: _KEY in each.system_attrs for each in studies}


class Store:
    """Reads and writes one study. Each public method is one transaction, which may safely be repeated."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        self._study_ids: dict[str, int] = {}
        self._trial_ids: dict[tuple[str, int], int] = {}
        self._tested: dict[str, BaseDistribution] = {}  # the parameters that the study of tests has
        self._outdated = False  # whether the database still has an earlier format

    def read(self) -> History | None:
        try:
            contents = self.database.transact(self._read, write=False)
            if contents is None:
                return None
            self._outdated = contents.header["format"] < FORMAT
            migrate(contents)
            return _as_history(contents)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"the study in {self.database.location} is damaged: {error!s:.200}") from None

    def save(self, history: History, replacing: History | None = None) -> None:
        """Write the changes that are unsaved, all or none. `replacing` is deleted first."""

        def work(optuna: RDBStorage) -> None:
            self._trial_ids.update(withdrawn)  # a new trial may have taken the place, in an attempt that was lost
            if replacing:
                self._delete(optuna, replacing.study)
            if self._outdated or HeaderChanged() in history.unsaved:
                self._write_header(optuna, history.header)
            if TimePassed() in history.unsaved:
                optuna.set_study_system_attr(self._study_ids[self.name], _SECONDS, history.seconds)
            for change in history.unsaved:
                self._write(history.study, change)
            for trial in history.trials() if self._outdated else ():
                rows.set_system_attr(self.database.connection, self._trial_id(trial), _KEY, _trial_fields(trial))

        gone = [change.trial for change in history.unsaved if isinstance(change, TrialWithdrawn)]
        withdrawn = {(self._study_name(trial), trial.number): self._trial_id(trial) for trial in gone}
        if history.unsaved:
            self.database.transact(work)
            history.unsaved.clear()
            self._outdated = False

    def _read(self, optuna: RDBStorage) -> Contents | None:
        ids = {each.study_name: each._study_id for each in optuna.get_all_studies()}
        if self.name not in ids:
            return None
        attributes = optuna.get_study_system_attrs(ids[self.name])
        header = attributes.get(_KEY)
        if header is None:
            raise InputError(f"{self.database.location} has a study '{self.name}' that tuner did not make")
        refuse_newer(self.name, header)
        arms = [*header["study"]["arms"], *header.get("removed", ())]
        keys = product(arms, range(header["study"]["search"]["repeats"]))
        names = [self.name, *(search_name(self.name, *key) for key in keys)]
        self._study_ids = {name: ids[name] for name in names if name in ids}  # an untuned arm has none
        trials = [trial for name in self._study_ids for trial in self._read_trials(optuna, name)]
        return Contents(header, trials, attributes.get(_SECONDS, 0.0))

    def _read_trials(self, optuna: RDBStorage, name: str) -> list[dict[str, Any]]:
        trials = []
        for frozen in optuna.get_all_trials(self._study_ids[name], deepcopy=False):
            attributes = frozen.system_attrs
            if _KEY not in attributes:
                raise InputError(f"trial {frozen.number} of '{name}' is not tuner's, which must be the only writer")
            runs = {int(key.removeprefix(_RUN)): run for key, run in attributes.items() if key.startswith(_RUN)}
            trials.append(attributes[_KEY] | {"runs": runs, "closed": frozen.state.is_finished()})
            self._trial_ids[name, frozen.number] = frozen._trial_id
            if name == self.name:
                self._tested |= frozen.distributions
        return trials

    def _delete(self, optuna: RDBStorage, study: Study) -> None:
        for name in _optuna_names(study):
            with contextlib.suppress(KeyError):
                optuna.delete_study(optuna.get_study_id_from_name(name))
        self._tested.clear()

    def _write_header(self, optuna: RDBStorage, header: Header) -> None:
        direction = StudyDirection[header.study.scoring.direction.upper()]
        for name in _optuna_names(header.study):
            try:
                self._study_ids[name] = optuna.get_study_id_from_name(name)
            except KeyError:
                with quiet_optuna():
                    self._study_ids[name] = optuna.create_new_study([direction], name)
                label = "test score" if name == self.name else "score"
                optuna.set_study_system_attr(self._study_ids[name], "study:metric_names", [label])
        stamp: dict[str, Any] = {"format": FORMAT, "written_by": metadata.version("tuner")}
        optuna.set_study_system_attr(self._study_ids[self.name], _KEY, stamp | header.model_dump(mode="json"))

    def _write(self, study: Study, change: Change) -> None:
        connection = self.database.connection
        match change:
            case TrialAdded(trial):
                self._add(study, trial)
            case TrialChanged(trial):
                rows.set_system_attr(connection, self._trial_id(trial), _KEY, _trial_fields(trial))
            case TrialClosed():
                self._close(change)
            case TrialWithdrawn(trial):
                rows.delete_trial(connection, self._trial_id(trial))
            case RunAdded(trial, replicate):
                run = _fields(trial.runs[replicate])
                rows.set_system_attr(connection, self._trial_id(trial), f"{_RUN}{replicate}", run)
            case RunWithdrawn(trial, replicate):
                results = [*REWARD_ATTRIBUTES, "cause"]
                rows.reopen_trial(connection, self._trial_id(trial), f"{_RUN}{replicate}", results)

    def _add(self, study: Study, trial: Trial) -> None:
        distributions = Space(study.arms[trial.arm].params).distributions
        distributions = {name: each for name, each in distributions.items() if name in trial.point}
        distributions |= {name: json_to_distribution(text) for name, text in trial.distributions.items()}
        attributes: dict[str, Any] = {"phase": trial.phase, "params": strict_json(trial.params)}
        if trial.phase == "test":
            distributions = {name: each for name, each in distributions.items() if self._fits_tests(name, each)}
            attributes = {"arm": trial.arm, "repeat": trial.repeat} | attributes
        is_first = trial.phase == "search" and trial.setting == trial.number
        if trial.setting is not None and not is_first:
            attributes["source_trial"] = trial.setting
        params = {name: (trial.point[name], each) for name, each in distributions.items()}
        name, record = self._study_name(trial), {_KEY: _trial_fields(trial)}
        self._trial_ids[name, trial.number] = rows.add_trial(
            self.database.connection, self._study_ids[name], trial.number, params, attributes, record
        )

    def _fits_tests(self, name: str, distribution: BaseDistribution) -> bool:
        """Arms may search one name in different ways, and an Optuna study takes only one of those."""
        try:
            check_distribution_compatibility(self._tested.setdefault(name, distribution), distribution)
        except ValueError:
            return False
        return True

    def _close(self, closed: TrialClosed) -> None:
        attributes = reward_attributes(closed.returns) if closed.returns else {}
        if odd := next((run for run in closed.runs if run.state != "complete"), None):
            attributes["cause"] = f"{odd.state}: {odd.short_cause:.200}"
        if not closed.returns:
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


def _optuna_names(study: Study) -> list[str]:
    return [study.name, *(search_name(study.name, *key) for key in study.searches())]


def _as_history(contents: Contents) -> History:
    def as_trial(stored: dict[str, Any]) -> Trial:
        runs = {key: Run(**run | {"curve": [*map(tuple, run["curve"])]}) for key, run in stored["runs"].items()}
        return replace(Trial(**stored), runs=runs)

    header = {key: value for key, value in contents.header.items() if key not in ("format", "written_by")}
    return History(Header.model_validate(header), map(as_trial, contents.trials), contents.seconds)


def _trial_fields(trial: Trial) -> dict[str, Any]:
    return {key: value for key, value in _fields(trial).items() if key not in ("runs", "closed")}


def _fields(record: Any) -> dict[str, Any]:
    """Like asdict, without its slow deep copy."""
    return {each.name: getattr(record, each.name) for each in fields(record)}
