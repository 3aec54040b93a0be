"""How a study's records lie in Optuna's studies and trials."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState
from pydantic import BaseModel, Field

from tuner.errors import InputError
from tuner.jobs import Facts
from tuner.quiet import quiet_optuna
from tuner.records import Look, Params, Run, Trial, mean_curve, reward_attributes, scored, worst_score
from tuner.spec.model import Study
from tuner.spec.space import Space
from tuner.storage import rows
from tuner.storage.database import Database

FORMAT = 1
_KEY, _RUN = "tuner", "tuner:run:"  # system attributes, which the dashboard's tables leave out


class Header(BaseModel):
    """All that is stored about a study, apart from its trials."""

    format: int = FORMAT
    study: Study  # its module_paths are relative to the results folder
    facts: Facts
    versions: dict[str, str]
    sources: dict[str, str]  # a hash for each of the user's source files
    hardware: str
    first_points: dict[str, list[Params]] = Field(default_factory=dict)  # by arm, from search.start_from
    warnings: list[str] = Field(default_factory=list)
    looks: list[Look] = Field(default_factory=list)
    finished: bool = False
    published: bool = False  # whether the report and the dashboard's notes show the finished study


@dataclass
class Stored:
    header: Header
    searches: dict[tuple[str, int], list[Trial]] = field(default_factory=dict)  # by arm and repeat
    tests: list[Trial] = field(default_factory=list)

    def trials(self) -> list[Trial]:
        return [trial for trials in (*self.searches.values(), self.tests) for trial in trials]

    def runs(self) -> list[Run]:
        return [run for trial in self.trials() for run in trial.finished_runs()]

    def test_runs(self, arm: str) -> list[dict[int, Run]]:
        """An arm's runs in the last look, by repeat and replicate."""
        runs = {replicate: run for t in self.tests if t.arm == arm for replicate, run in t.runs.items()}
        repeats = self.header.looks[-1].replicates if self.header.looks else []
        return [{replicate: runs[replicate] for replicate in row if replicate in runs} for row in repeats]

    def test_failure_reward(self) -> float | None:
        study = self.header.study
        runs = (run for arm in study.arms for row in self.test_runs(arm) for run in row.values())
        return worst_score(runs) if study.evaluation.failure_reward is None else study.evaluation.failure_reward


def search_name(study: str, arm: str, repeat: int) -> str:
    return f"{study}/{arm}/{repeat}"


def study_names(database: Database) -> dict[str, bool]:
    """Each Optuna study in the database, and whether it is the head of one of ours."""
    studies = database.transact(lambda optuna: optuna.get_all_studies(), write=False)
    return {each.study_name: _KEY in each.system_attrs for each in studies}


class Store:
    """Reads and writes one study. Each method is one transaction, which may safely be repeated."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name
        self._study_ids: dict[str, int] = {}
        self._trial_ids: dict[tuple[str, int], int] = {}
        self._tested: dict[str, BaseDistribution] = {}  # the parameters that the study of tests has

    def read(self) -> Stored | None:
        try:
            return self.database.transact(self._read, write=False)
        except (ValueError, TypeError, LookupError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"the study in {self.database.location} is damaged: {error!s:.200}") from None

    def write_header(self, header: Header, replacing: Stored | None = None) -> None:
        def work(optuna: RDBStorage) -> None:
            for name in _optuna_names(replacing.header.study) if replacing else ():
                with contextlib.suppress(KeyError):
                    optuna.delete_study(optuna.get_study_id_from_name(name))
                self._tested.clear()
            self._write_header(optuna, header)

        self.database.transact(work)

    def add_trials(self, study: Study, trials: Sequence[Trial], header: Header | None = None) -> None:
        def work(optuna: RDBStorage) -> None:
            for trial in trials:
                self._add(study, trial)
            if header:
                self._write_header(optuna, header)

        self.database.transact(work)

    def add_run(self, trial: Trial, replicate: int, closing: Sequence[tuple[Trial, float | None]]) -> None:
        """Store a run, and finish the trials in `closing`, each with what a diverged run scores in it."""

        def work(optuna: RDBStorage) -> None:
            run = _fields(trial.runs[replicate])
            rows.set_system_attr(self.database.connection, self._trial_id(trial), f"{_RUN}{replicate}", run)
            for each, failure_reward in closing:
                self._close(each, each.finished_runs(), failure_reward)

        self.database.transact(work)

    def take_back(self, runs: Sequence[tuple[Trial, int]], trials: Sequence[Trial], header: Header) -> None:
        def work(optuna: RDBStorage) -> None:
            for trial, replicate in runs:
                keys = [*reward_attributes([]), "cause"]
                rows.reopen_trial(self.database.connection, self._trial_id(trial), f"{_RUN}{replicate}", keys)
            for trial in trials:
                rows.delete_trial(self.database.connection, self._trial_id(trial))
            self._write_header(optuna, header)

        self.database.transact(work)

    def finish(self, stored: Stored) -> None:
        """Finish the test trials. One that adds seeds to an earlier one shows the score over all of them."""

        def work(optuna: RDBStorage) -> None:
            for trial in [trial for trial in stored.tests if not trial.closed]:
                reported = stored.test_runs(trial.arm)[trial.repeat]
                runs = [*reported.values()] if trial.replicates[0] in reported else trial.finished_runs()
                self._close(trial, runs, failure_reward)
            self._write_header(optuna, stored.header)

        failure_reward = stored.test_failure_reward()
        self.database.transact(work)

    def _read(self, optuna: RDBStorage) -> Stored | None:
        try:
            attributes = optuna.get_study_system_attrs(optuna.get_study_id_from_name(self.name))
        except KeyError:
            return None
        if _KEY not in attributes:
            raise InputError(f"{self.database.location} has a study '{self.name}' that tuner did not make")
        if (found := attributes[_KEY]["format"]) > FORMAT:
            raise InputError(f"'{self.name}' is stored in format {found}, but this tuner reads {FORMAT}; upgrade it")
        stored = Stored(Header.model_validate(attributes[_KEY]), tests=self._read_trials(optuna, self.name))
        for key in stored.header.study.searches():
            stored.searches[key] = self._read_trials(optuna, search_name(self.name, *key))
        return stored

    def _read_trials(self, optuna: RDBStorage, name: str) -> list[Trial]:
        trials = []
        for frozen in optuna.get_all_trials(optuna.get_study_id_from_name(name), deepcopy=False):
            if _KEY not in frozen.system_attrs:
                raise InputError(f"trial {frozen.number} of '{name}' is not tuner's, which must be the only writer")
            trial = Trial(**frozen.system_attrs[_KEY], closed=frozen.state.is_finished())
            for key, run in frozen.system_attrs.items():
                if key.startswith(_RUN):
                    trial.runs[int(key.removeprefix(_RUN))] = Run(**run | {"curve": [*map(tuple, run["curve"])]})
            self._trial_ids[name, trial.number] = frozen._trial_id
            self._tested |= frozen.distributions if name == self.name else {}
            trials.append(trial)
        return trials

    def _write_header(self, optuna: RDBStorage, header: Header) -> None:
        for name in _optuna_names(header.study):
            try:
                self._study_ids[name] = optuna.get_study_id_from_name(name)
            except KeyError:
                with quiet_optuna():
                    self._study_ids[name] = optuna.create_new_study([StudyDirection.MAXIMIZE], name)
                label = "test score" if name == self.name else "score"
                optuna.set_study_system_attr(self._study_ids[name], "study:metric_names", [label])
        optuna.set_study_system_attr(self._study_ids[self.name], _KEY, header.model_dump(mode="json"))

    def _add(self, study: Study, trial: Trial) -> None:
        distributions = Space(study.arms[trial.arm].params).distributions
        attributes: dict[str, Any] = {"phase": trial.phase, "params": trial.params}
        if trial.phase == "test":
            distributions = {name: each for name, each in distributions.items() if self._fits_tests(name, each)}
            attributes = {"arm": trial.arm, "repeat": trial.repeat} | attributes
        if trial.source is not None and (trial.phase != "search" or trial.source != trial.number):
            attributes["source_trial"] = trial.source
        params = {name: (trial.point[name], each) for name, each in distributions.items()}
        record = {key: value for key, value in _fields(trial).items() if key not in ("runs", "closed")}
        name = self._study_name(trial)
        self._trial_ids[name, trial.number] = rows.add_trial(
            self.database.connection, self._study_ids[name], trial.number, params, attributes, {_KEY: record}
        )

    def _fits_tests(self, name: str, distribution: BaseDistribution) -> bool:
        """Arms may search one name in different ways, and an Optuna study takes only one of those."""
        try:
            check_distribution_compatibility(self._tested.setdefault(name, distribution), distribution)
        except ValueError:
            return False
        return True

    def _close(self, trial: Trial, runs: list[Run], failure_reward: float | None) -> None:
        attributes = reward_attributes(scored(runs, failure_reward))
        if odd := next((run for run in runs if run.state != "complete"), None):
            attributes["cause"] = f"{odd.state}: {str(odd.cause).splitlines()[0]:.200}"
        value, pruned = attributes["mean_reward"], all(run.state == "pruned" for run in runs)
        state = TrialState.FAIL if value is None else TrialState.PRUNED if pruned else TrialState.COMPLETE
        kept = {key: each for key, each in attributes.items() if value is not None or key == "cause"}
        rows.finish_trial(self.database.connection, self._trial_id(trial), state, value, kept, mean_curve(runs))

    def _study_name(self, trial: Trial) -> str:
        return self.name if trial.phase == "test" else search_name(self.name, trial.arm, trial.repeat)

    def _trial_id(self, trial: Trial) -> int:
        return self._trial_ids[self._study_name(trial), trial.number]


def _optuna_names(study: Study) -> list[str]:
    return [study.name, *(search_name(study.name, *key) for key in study.searches())]


def _fields(record: Any) -> dict[str, Any]:
    """Like asdict, without its slow deep copy."""
    return {each.name: getattr(record, each.name) for each in fields(record)}
