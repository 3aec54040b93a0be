"""The course of a study: all searches side by side, then the test phase.

Resuming is this same code from the top. What is stored is read, and what is missing is run.
"""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from tuner.coordinator.breaker import Breaker
from tuner.coordinator.runner import Runner
from tuner.errors import StudyError
from tuner.executors import Executor
from tuner.files import model_folder, write_whole
from tuner.jobs import Outcome
from tuner.phases.search import Search, unstarted
from tuner.phases.testing import missing_trials, next_look
from tuner.records import Trial, Winner
from tuner.signals import uninterrupted
from tuner.spec.model import Study
from tuner.spec.params import resolve
from tuner.storage.layout import Store, Stored

_log = logging.getLogger("tuner")


class Coordinator:
    def __init__(
        self,
        study: Study,
        store: Store,
        stored: Stored,
        executor: Executor,
        out: Path,
        on_run: Callable[[str, int], None],
    ) -> None:
        """`on_run` gets the phase, and how many runs the study has left."""
        self._study, self._store, self._stored, self._out, self._on_run = study, store, stored, out, on_run
        self._header, self._executor = stored.header, executor
        self._runner = Runner(executor, study, stored.header.facts)
        self._breaker = Breaker(self._runner, stored.trials())
        self._earlier_looks, self._earlier_tests = stored.header.looks, len(stored.tests)
        self._resolve = {
            name: partial(resolve, arm, policy=self._header.facts.policy) for name, arm in study.arms.items()
        }

    def run(self) -> None:
        self._test(self._search())

    def _search(self) -> dict[str, list[Winner | None]]:
        study, searches = self._study, {}
        for arm, repeat in study.searches():
            trials, first = self._stored.searches.get((arm, repeat), []), self._header.first_points.get(arm, [])
            searches[arm, repeat] = search = Search(study, arm, repeat, self._resolve[arm], trials, first)
            self._stored.searches[arm, repeat] = search.trials
        left = len(searches) * study.search.runs - sum(len(t.runs) for s in searches.values() for t in s.trials)
        to_test = len(study.arms) * study.search.repeats * study.test.seeds
        if left > 0:
            self._mention_idle_workers(len(searches))
        for search in searches.values():
            self._runner.add(search.trials)
            self._advance(search)
        while self._runner:
            self._on_run("search", left + to_test)
            trial, replicate, outcome = self._runner.next()
            search, left = searches[trial.arm, trial.repeat], left - 1
            self._keep(trial, replicate, outcome, search)
            self._advance(search)
        return {
            name: [
                searches[name, repeat].winner()
                if (name, repeat) in searches
                else Winner(self._resolve[name](arm.params))
                for repeat in range(study.search.repeats)
            ]
            for name, arm in study.arms.items()
        }

    def _advance(self, search: Search) -> None:
        while trials := search.advance():
            self._store.add_trials(self._study, trials)
            self._runner.add(trials)

    def _test(self, winners: dict[str, list[Winner | None]]) -> None:
        header, tests = self._header, self._stored.tests
        look = next_look(header.looks, winners, self._study.test.seeds)
        trials = missing_trials(look, tests, self._stored.searches)
        # Without new runs it is the same look, though the winners' search scores may have moved.
        header.looks = [*(header.looks if trials else header.looks[:-1]), look]
        self._store.add_trials(self._study, trials, header)
        tests += trials
        self._runner.add(tests)
        left = sum(len(trial.replicates) - len(trial.runs) for trial in tests)
        while self._runner:
            self._on_run("test", left)
            self._keep(*self._runner.next())
            left -= 1
        if self._breaker.still_down():
            self._stop()
        # A diverged run scores the worst of the whole phase, so no test trial can be finished earlier.
        header.finished = True
        self._store.finish(self._stored)
        self._on_run("done", 0)

    def _keep(self, trial: Trial, replicate: int, outcome: Outcome, search: Search | None = None) -> None:
        with uninterrupted():
            for name, content in outcome.files.items():  # first, so that a stored run always has its model
                write_whole(model_folder(self._out, trial.arm, outcome.run.seed) / name, content)
            trial.runs[replicate] = outcome.run
            self._store.add_run(trial, replicate, search.close_trials() if search else [])
        if outcome.run.state == "failed":
            _log.warning("A run of %s failed: %s", trial.arm, str(outcome.run.cause).splitlines()[0])
        if self._breaker.trips(trial, replicate):
            self._stop()

    def _stop(self) -> NoReturn:
        """Take back the runs of an outage, and the trials that were proposed in their light."""
        failed = self._breaker.streak
        runs = [trial.runs.pop(replicate) for trial, replicate in failed]
        trials = [trial for search in self._stored.searches.values() for trial in unstarted(search)]
        tests = self._stored.tests[self._earlier_tests :]
        if not any(trial.runs for trial in tests):  # the winners may yet change, and no score was seen
            self._header.looks, trials = self._earlier_looks, trials + tests
        self._store.take_back(failed, trials, self._header)
        raise StudyError(f"stopped early, because {len(runs)} runs in a row failed alike:\n{runs[-1].details}")

    def _mention_idle_workers(self, searches: int) -> None:
        search, slots = self._study.search, self._executor.slots
        per_window = searches * (search.seeds_per_trial or 1)
        if slots > per_window * search.window:
            _log.warning(
                "The search keeps at most %d of %d workers busy. Raise search.window to %d to use them all.",
                per_window * search.window,
                slots,
                -(-2 * slots // per_window),
            )
