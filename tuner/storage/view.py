"""A study's record, shown as Optuna studies. Nothing is read back from these, so they can always be written again.

Each has its own name as a user attribute. optuna-dashboard renames a study by copying it with such attributes, so the
copy goes on as the view.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.trial import TrialState
from sqlalchemy import Connection

from tuner.history import History, Unsaved
from tuner.records.runs import ALL_TASKS, Trial, mean_curve, mean_evaluations
from tuner.records.scoring import REWARD_ATTRIBUTES, reward_attributes
from tuner.storage import dashboard, record, rows
from tuner.study_file.space import Space
from tuner.tools.values import strict_json

TAG = "tuner_part"  # the key of that user attribute
STAMP = "tuner"  # the system attribute in which earlier versions look for the format
_OUR_ATTRIBUTES = ("arm", "repeat", "task", "phase", "params", "source_trial", "cause", *REWARD_ATTRIBUTES)


class InFlight(NamedTuple):
    """A trial of which a worker has begun a run."""

    trial: Trial
    started: float  # as `time.time` gives it
    curve: dict[int, float]  # so far


def search_name(study: str, arm: str, repeat: int, task: str = ALL_TASKS) -> str:
    return _page_name(study, record.search_part(arm, repeat, task))


def _page_name(study: str, part: str) -> str:
    return f"{study}/{part}" if part else study


class View:
    def __init__(self, name: str) -> None:
        self._name = name
        self.study_ids: dict[str, int] = {}  # by the pages' own names, for those that are known to be whole
        self._trial_ids: dict[str, dict[int, int]] = {}  # by page and number
        self._tested: dict[str, dict[str, BaseDistribution]] = {}  # the parameters of each page that mixes arms

    def forget(self) -> None:
        """After a transaction that may not have been committed."""
        self.study_ids = {}

    def find(self, connection: Connection) -> dict[str, int]:
        """The id of each page that exists, by its own name. During a rename, it is the original's."""
        tags = rows.study_attributes(connection, "user", TAG)
        return {tag: study_id for study_id, tag in sorted(tags.items(), reverse=True)}

    def write(self, connection: Connection, history: History, unsaved: Unsaved) -> set[str]:
        """Gives the names of the pages that lack their figures, because they are new or have been renamed."""
        found = self.find(connection)
        bare = set()
        for name in self._page_names(history, unsaved):
            if name not in found or found[name] != self.study_ids.get(name):
                self._open_page(connection, history, name, found.get(name))
                if not dashboard.has_page(connection, self.study_ids[name]):
                    bare.add(name)
        for trial in unsaved.withdrawn:
            if trial_id := self._trial_ids.get(self._page_of(trial), {}).pop(trial.number, None):
                rows.delete_trial(connection, trial_id)
        self._put(connection, history, unsaved.trials.values())
        return bare

    def show_in_flight(self, connection: Connection, in_flight: Iterable[InFlight]) -> None:
        """Show these trials as running, and all other unfinished ones as waiting."""
        found = self.find(connection)
        whole = {name: study_id for name, study_id in self.study_ids.items() if found.get(name) == study_id}
        starts = {}
        for trial, started, curve in in_flight:
            name = self._page_of(trial)
            trial_id = self._trial_ids.get(name, {}).get(trial.number)
            if trial_id and name in whole and not trial.closed:  # its page may just have been deleted
                starts[trial_id] = min([started, *_starts(trial)])
                rows.replace_curve(connection, trial_id, curve)
        rows.set_running(connection, list(whole.values()), starts)

    def erase(self, connection: Connection, history: History) -> None:
        found = self.find(connection)
        for name in found.keys() & set(self._page_names(history, Unsaved())):
            rows.delete_study(connection, found[name])
        self.forget()

    def _page_names(self, history: History, unsaved: Unsaved) -> Iterable[str]:
        searches = (search_name(self._name, *key) for key in history.searches)
        trials = unsaved.trials.values() if self.study_ids else history.all_trials()
        return dict.fromkeys([self._name, *searches, *self.study_ids, *map(self._page_of, _shown_among(trials))])

    def _open_page(self, connection: Connection, history: History, name: str, study_id: int | None) -> None:
        """Make the page if it is missing, and write the trials that it lacks or has in another state."""
        is_new = study_id is None
        if study_id is None:
            study_id = rows.add_study(connection, name, history.scoring.direction)
            rows.replace_attributes(connection, "user", study_id, TAG, {TAG: name})
        if name == self._name and study_id not in rows.study_attributes(connection, "system", STAMP):
            rows.replace_attributes(connection, "system", study_id, STAMP, {STAMP: record.stamp()})
        shown = rows.trial_states(connection, study_id)
        self.study_ids[name] = study_id
        self._trial_ids[name] = {number: trial_id for number, (trial_id, _) in shown.items()}
        self._tested[name] = rows.distributions(connection, study_id)
        trials = [trial for trial in history.all_trials() if self._page_of(trial) == name]
        is_finished = {number: state.is_finished() for number, (_, state) in shown.items()}
        self._put(connection, history, [trial for trial in trials if is_finished.get(trial.number) != trial.closed])
        if is_new:
            dashboard.restore_notes(connection, self._name, name, study_id, self._trial_ids[name])

    def _put(self, connection: Connection, history: History, trials: Iterable[Trial]) -> None:
        """A trial that is there keeps its id, which the dashboard's notes go by."""
        for trial in _shown_among(trials):
            name = self._page_of(trial)
            ids = self._trial_ids[name]
            shown = self._shown(history, trial)
            if trial.number in ids:
                rows.change_trial(connection, ids[trial.number], shown, _OUR_ATTRIBUTES)
            else:
                ids[trial.number] = rows.add_trial(connection, self.study_ids[name], trial.number, shown)

    def _shown(self, history: History, trial: Trial) -> rows.Shown:
        attributes = _attributes(trial)
        params = self._params(history, trial)
        started = min(_starts(trial), default=None)
        if not trial.closed:
            return rows.Shown(TrialState.WAITING, params, attributes, started=started)
        runs = history.scored_runs(trial)
        returns = history.scoring.table(runs)
        if returns:
            attributes |= reward_attributes(returns)
        if odd := next((run for run in runs if run.state != "complete"), None):
            attributes["cause"] = f"{odd.state}: {odd.short_cause:.200}"
        if not returns:
            state = TrialState.FAIL
        elif all(run.state == "pruned" for run in runs):
            state = TrialState.PRUNED
        else:
            state = TrialState.COMPLETE
        # Training returns include exploration, so they may rank the arms otherwise than the test does.
        curve = mean_curve(runs) if trial.phase.rules.tunes else mean_evaluations(runs)
        completed = max((run.ended for run in trial.runs.values() if run.ended), default=None)
        return rows.Shown(state, params, attributes, attributes.get("mean_reward"), curve, started, completed)

    def _params(self, history: History, trial: Trial) -> rows.Points:
        arms = history.header.removed | history.study.arms
        space = Space({} if trial.dropped else arms[trial.arm].params)
        distributions = space.distributions_of(trial.point, trial.distributions)
        if not trial.phase.rules.tunes:
            known = self._tested[self._page_of(trial)]
            distributions = {name: own for name, own in distributions.items() if _fits(known, name, own)}
        return {name: (trial.point[name], distribution) for name, distribution in distributions.items()}

    def _page_of(self, trial: Trial) -> str:
        return _page_name(self._name, record.part_of(trial))


def _shown_among(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.phase.rules.is_shown]


def _starts(trial: Trial) -> list[float]:
    """When each finished run of a trial began."""
    return [run.ended - run.seconds for run in trial.runs.values() if run.ended]


def _attributes(trial: Trial) -> dict[str, Any]:
    attributes: dict[str, Any] = {"phase": trial.phase, "params": strict_json(trial.params)}
    if trial.task:
        attributes = {"task": trial.task} | attributes
    is_of_search = trial.phase.rules.tunes
    if not is_of_search:
        attributes = {"arm": trial.arm, "repeat": trial.repeat} | attributes
    if trial.setting is not None and not (is_of_search and trial.setting == trial.number):
        attributes["source_trial"] = trial.setting
    return attributes


def _fits(known: dict[str, BaseDistribution], name: str, distribution: BaseDistribution) -> bool:
    """Arms may search one name in different ways, and an Optuna study takes only the first of those."""
    try:
        check_distribution_compatibility(known.setdefault(name, distribution), distribution)
    except ValueError:
        return False
    return True
