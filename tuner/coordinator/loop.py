"""The course of a study: all searches side by side, then the test phase.

Resuming is this same code from the top. What is stored is read, and what is missing is run.
"""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tuner.analysis.scores import search_pays_to_fail
from tuner.coordinator.clock import Clock, Stopwatch
from tuner.coordinator.runner import Runner
from tuner.coordinator.variants import score_missing_variants
from tuner.errors import StudyError
from tuner.history import History, SearchKey
from tuner.pages.cautions import failing_pays
from tuner.pages.status import Status
from tuner.records.plans import Winner
from tuner.records.runs import Trial, runs_of
from tuner.search.budgets import even_out
from tuner.search.looks import Winners, missing_trials, next_look, standing_winner
from tuner.search.method import Method
from tuner.search.search import Search
from tuner.study_file.model import BASELINE
from tuner.tools.files import write_whole
from tuner.tools.signals import uninterrupted

HEARTBEAT = 2.5  # seconds between signs of life, while runs take longer
ENOUGH_SCORES = 20  # of a search that is still running, to show what its settings really score
_log = logging.getLogger("tuner")


class Coordinator:
    def __init__(
        self,
        history: History,
        runner: Runner,
        out: Path,
        *,
        save: Callable[[History], None] = lambda history: history.unsaved.clear(),
        show: Callable[[Status], None] = lambda status: None,
        watch: Stopwatch | None = None,
        clock: Clock | None = None,
    ) -> None:
        """Without a `clock`, the searches have their budgets already."""
        self._history, self._study, self._runner, self._out = history, history.study, runner, out
        self._store, self._show, self._clock = save, show, clock
        self._stopwatch = watch or Stopwatch(history.seconds, time.monotonic())
        self._searched = sum(len(runs_of(trials)) for trials in history.searches.values())

    def run(self) -> None:
        searches = self._search()
        self._test(self._winners(searches))

    def _search(self) -> dict[SearchKey, Search]:
        history, clock = self._history, self._clock
        searches = {key: Search(history, *key, Method()) for key in history.searches}
        self._runner.add(trial for trials in history.searches.values() for trial in trials)
        self._advance(searches)
        if self._runner:
            self._mention_idle_workers(len(searches))
        while self._runner or even_out(history, Method()) or (clock and clock.when_idle(searches)):
            if not self._runner:
                self._advance(searches)
                continue
            trial = self._keep_next_run(self._search_status)
            self._searched += 1
            if any(run.is_lost for run in trial.runs.values()):
                self._stop_if_failing_pays(least_scores=ENOUGH_SCORES)
            key = trial.arm, trial.repeat
            replanned = clock and clock.after_run(searches, self._runner.overhead)
            self._advance(searches if replanned else {key: searches[key]})
        if not history.header.looks:
            self._stop_if_failing_pays(least_scores=1)
        return searches

    def _stop_if_failing_pays(self, least_scores: int) -> None:
        if search_pays_to_fail(self._history, least_scores):
            raise StudyError(f"stopped, because {failing_pays(self._study)}")

    def _advance(self, searches: dict[SearchKey, Search]) -> None:
        """The searches take turns, so that none is far ahead when time runs out."""
        waiting = [search for key, search in searches.items() if self._history.budgets(*key)]
        while waiting:
            made = {search: search.next_trials() for search in waiting}
            waiting = [search for search in waiting if made[search]]
            if trials := [trial for search in waiting for trial in made[search]]:
                self._history.add_trials(trials)
                self._save()
                self._runner.add(trials)

    def _search_status(self) -> Status:
        history, study = self._history, self._study
        planned = sum(each[-1].runs for key in history.searches if (each := history.budgets(*key)))
        is_racing = all(trials and trials[-1].phase == "confirm" for trials in history.searches.values())
        phase, to_test = "race" if is_racing else "search", len(study.arms) * study.search.repeats * study.test.seeds
        if self._clock and study.search.runs * len(history.searches) > planned:
            return Status(phase, self._searched, None, 0, to_test, self._clock.seconds_left())
        seconds = self._runner.seconds_for(max(planned - self._searched, 0) + to_test)
        return Status(phase, self._searched, planned, 0, to_test, seconds)

    def _test_status(self, phase: str, done: int, total: int) -> Status:
        return Status(phase, self._searched, self._searched, done, total, self._runner.seconds_for(total - done))

    def _winners(self, searches: dict[SearchKey, Search]) -> Winners:
        winners: Winners = {}
        study, repeats = self._study, range(self._study.search.repeats)
        for name, arm in study.arms.items():
            if (name, 0) in searches:
                winners[name] = [standing_winner(self._history, name, k) or searches[name, k].winner() for k in repeats]
            else:
                params = arm.definition.resolve(arm.params, self._history.header.handling.policy_of(name))
                chosen_on = study.recheck.entrants[0].value if study.recheck and name == BASELINE else None
                winners[name] = [Winner(params, score=chosen_on) for _ in repeats]
        return winners

    def _test(self, winners: Winners) -> None:
        history = self._history
        look = next_look(history, winners)
        trials = missing_trials(history, look)
        # Without new runs it is the same look, though the winners' search scores may have moved.
        earlier = history.header.looks if trials else history.header.looks[:-1]
        history.change_header(looks=[*earlier, look])
        history.add_trials(trials)
        self._save()
        tests = history.test_trials()
        self._runner.add(tests)
        done = len(runs_of(tests))
        total = sum(len(trial.replicates) for trial in tests)
        while self._runner:
            self._keep_next_run(partial(self._test_status, "test", done, total))
            done += 1
        self._runner.mention_repeats()
        score_missing_variants(history, self._runner, self._out, self._save)
        history.finish()
        history.set_seconds(self._stopwatch.seconds())
        self._save()
        self._show(self._test_status("done", done, total))

    def _keep_next_run(self, status: Callable[[], Status]) -> Trial:
        self._show(status())
        while (ended := self._runner.next(HEARTBEAT, meanwhile=lambda: self._show(status()))) is None:
            self._save()
            self._show(status())
        trial, replicate, outcome = ended
        run = outcome.run
        with uninterrupted():
            for name, content in outcome.files.items():  # first, so that a stored run always has its model
                write_whole(self._history.header.model_folder(self._out, trial.arm, run.seed) / name, content)
            self._history.add_run(trial, replicate, run)
        known = self._history.header.data
        if data := self._runner.new_data(outcome, known):
            self._history.change_header(data=known | data)
        self._save()
        return trial

    def _save(self) -> None:
        if (seconds := self._stopwatch.seconds()) > self._history.seconds + 0.5:
            self._history.set_seconds(seconds)
        self._store(self._history)

    def _mention_idle_workers(self, searches: int) -> None:
        search, slots = self._study.search, self._runner.workers()
        per_window = searches * search.runs_per_trial
        if slots > per_window * search.window and not self._study.recheck:
            _log.warning(
                "The search keeps at most %d of %d workers busy. Raise search.window to %d to use them all.",
                per_window * search.window,
                slots,
                math.ceil(2 * slots / per_window),
            )
