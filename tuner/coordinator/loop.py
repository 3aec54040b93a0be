"""The course of a study: all searches side by side, then the test phase.

Resuming is this same code from the top. What is stored is read, and what is missing is run.
"""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tuner.coordinator.outage import OutageWatch
from tuner.coordinator.runner import Runner
from tuner.errors import StudyError
from tuner.executors import Executor
from tuner.files import write_whole
from tuner.history import History, SearchKey
from tuner.records import Trial, Winner, runs_of
from tuner.search.looks import Winners, missing_trials, next_look
from tuner.search.method import Method
from tuner.search.search import Search, plan_budgets, unstarted
from tuner.signals import uninterrupted
from tuner.study_file.model import Study
from tuner.workplace import Workplace

_log = logging.getLogger("tuner")


class Coordinator:
    def __init__(
        self,
        study: Study,
        history: History,
        save: Callable[[History], None],
        executor: Executor,
        workplace: Workplace,
        out: Path,
        on_run: Callable[[str, int], None],
    ) -> None:
        """`study` has paths that hold from here. `on_run` gets the phase, and how many runs the study has left."""
        self._study, self._history, self._save = study, history, save
        self._executor, self._out, self._on_run = executor, out, on_run
        self._runner = Runner(executor, study, history.header.handling, workplace)
        self._watch = OutageWatch(self._runner, history)
        self._earlier_looks, self._earlier_tests = history.header.looks, len(history.tests)

    def run(self) -> None:
        searches = self._search()
        self._test(self._winners(searches))

    def _search(self) -> dict[SearchKey, Search]:
        study, history, method = self._study, self._history, Method()
        plan_budgets(history, method)
        searches = {key: Search(history, *key, method) for key in history.searches}
        left = sum(study.search.runs - len(runs_of(trials)) for trials in history.searches.values())
        to_test = len(study.arms) * study.search.repeats * study.test.seeds
        if left > 0:
            self._mention_idle_workers(len(searches))
        for key, search in searches.items():
            self._runner.add(history.searches[key])
            self._advance(search)
        while self._runner:
            self._on_run("search", left + to_test)
            trial = self._keep_next_run()
            left -= 1
            self._advance(searches[trial.arm, trial.repeat])
        return searches

    def _advance(self, search: Search) -> None:
        while trials := search.next_trials():
            self._history.add_trials(trials)
            self._save(self._history)
            self._runner.add(trials)

    def _winners(self, searches: dict[SearchKey, Search]) -> Winners:
        winners: Winners = {}
        repeats = range(self._study.search.repeats)
        for name, arm in self._study.arms.items():
            if (name, 0) in searches:
                winners[name] = [searches[name, repeat].winner() for repeat in repeats]
            else:
                params = arm.definition.resolve(arm.params, self._history.header.handling.policy_of(name))
                winners[name] = [Winner(params) for _ in repeats]
        return winners

    def _test(self, winners: Winners) -> None:
        history = self._history
        look = next_look(history, winners)
        trials = missing_trials(history, look)
        # Without new runs it is the same look, though the winners' search scores may have moved.
        earlier = history.header.looks if trials else history.header.looks[:-1]
        history.change_header(looks=[*earlier, look])
        history.add_trials(trials)
        self._save(history)
        self._runner.add(history.tests)
        left = sum(len(trial.replicates) - len(trial.runs) for trial in history.tests)
        while self._runner:
            self._on_run("test", left)
            self._keep_next_run()
            left -= 1
        if self._watch.ended_down():
            self._stop()
        history.finish()
        self._save(history)
        self._on_run("done", 0)

    def _keep_next_run(self) -> Trial:
        trial, replicate, outcome = self._runner.next()
        run = outcome.run
        with uninterrupted():
            for name, content in outcome.files.items():  # first, so that a stored run always has its model
                write_whole(self._history.header.model_folder(self._out, trial.arm, run.seed) / name, content)
            self._history.add_run(trial, replicate, run)
            self._save(self._history)
        if run.state == "failed":
            _log.warning("A run of %s failed: %s", trial.arm, run.short_cause)
        self._watch.note(trial, replicate)
        if self._watch.is_down():
            self._stop()
        return trial

    def _stop(self) -> NoReturn:
        """Withdraw the runs of an outage, and the trials that were proposed in their light."""
        history = self._history
        runs = [history.withdraw_run(trial, replicate) for trial, replicate in self._watch.streak]
        for trials in history.searches.values():
            history.withdraw_trials(unstarted(trials))
        new_tests = history.tests[self._earlier_tests :]
        if not runs_of(new_tests):  # the winners may yet change, and no score was seen
            history.withdraw_trials(new_tests)
            history.change_header(looks=self._earlier_looks)
        self._save(history)
        raise StudyError(f"stopped early, because {len(runs)} runs in a row failed alike:\n{runs[-1].details}")

    def _mention_idle_workers(self, searches: int) -> None:
        search, slots = self._study.search, self._executor.slots
        per_window = searches * (search.seeds_per_trial or 1)
        if slots > per_window * search.window:
            _log.warning(
                "The search keeps at most %d of %d workers busy. Raise search.window to %d to use them all.",
                per_window * search.window,
                slots,
                math.ceil(2 * slots / per_window),
            )
