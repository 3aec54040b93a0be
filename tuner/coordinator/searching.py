"""The first stage of a study: all searches side by side, each to the end of its race."""

import logging
import math

import numpy as np

from tuner.analysis.scores import search_pays_to_fail
from tuner.coordinator.course import Course
from tuner.coordinator.early import runs_in_flight, use_idle_workers
from tuner.errors import StudyError
from tuner.pages.cautions import failing_pays
from tuner.records.live import Status
from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import SearchKey, runs_of
from tuner.search.budgets import even_out
from tuner.search.looks import Winners, standing_by_task, standing_winner
from tuner.search.method import Method
from tuner.search.search import Search
from tuner.study_file.model import BASELINE

ENOUGH_SCORES = 20  # of a search that is still running, to show what its settings really score
_log = logging.getLogger("tuner")


class Searching:
    def __init__(self, course: Course) -> None:
        self._course = course
        self._history = course.history
        self._study = course.history.study
        self._searches = {key: Search(self._history, key, Method()) for key in self._history.searches}

    def find_winners(self) -> Winners:
        runner = self._course.runner
        runner.add(trial for trials in self._history.searches.values() for trial in trials)
        self._advance(list(self._searches))
        if runner:
            self._mention_idle_workers()
        while runner or self._plan_more():
            if runner:
                self._take_next_run()
            else:
                self._advance(list(self._searches))
        if not self._history.header.looks:
            self._stop_if_failing_pays(least_scores=1)
        return {arm: self._winners_of(arm) for arm in self._study.arms}

    def _plan_more(self) -> bool:
        """Once no run is out. Says whether any search has got a new budget."""
        clock = self._course.clock
        return even_out(self._history, Method()) or bool(clock and clock.when_idle(self._searches))

    def _take_next_run(self) -> None:
        course = self._course
        use_idle_workers(course)
        trial = course.keep_next_run(self._status)
        if not trial.phase.rules.tunes:
            return
        if any(run.is_lost for run in trial.runs.values()):
            self._stop_if_failing_pays(least_scores=ENOUGH_SCORES)
        if course.clock and course.clock.after_run(self._searches, course.runner.overhead):
            self._advance(list(self._searches))
        else:
            self._advance([trial.search_key])

    def _advance(self, keys: list[SearchKey]) -> None:
        """Make all the trials that can be made now. The searches take turns, so that none is far ahead."""
        waiting = [self._searches[key] for key in keys if self._history.budgets(key)]
        while waiting:
            made = {search: search.next_trials() for search in waiting}
            waiting = [search for search in waiting if made[search]]
            if waiting:
                self._course.begin([trial for search in waiting for trial in made[search]])

    def _winners_of(self, arm: str) -> list[Winner | None]:
        """One for each repeat. An arm that searches nothing has its one setting in all of them."""
        study = self._study
        repeats = range(study.search.repeats)
        if arm in study.untuned_arms():
            params = study.arms[arm].params
            if not study.tasks:
                params = self._history.header.resolved(arm, params)
            old_score = study.recheck.entrants[0].value if study.recheck and arm == BASELINE else None
            return [Winner(params, score=old_score) for _ in repeats]
        if study.arms[arm].across == "each":
            return [self._winner_of_each_task(arm, repeat) for repeat in repeats]
        return [self._winner(SearchKey(arm, repeat)) for repeat in repeats]

    def _winner(self, key: SearchKey) -> Winner | None:
        return standing_winner(self._history, key) or self._searches[key].winner()

    def _winner_of_each_task(self, arm: str, repeat: int) -> Winner | None:
        """A task that is held out has no search. It gets the winner that is most like the others."""
        found = {task: self._winner(SearchKey(arm, repeat, task)) for task in self._study.searched_tasks()}
        by_task = {task: winner for task, winner in found.items() if winner}
        if not by_task:
            return None
        places = np.array([self._searches[SearchKey(arm, repeat, task)].place(own) for task, own in by_task.items()])
        distances = np.linalg.norm(places[:, None] - places[None], axis=2).sum(axis=1)
        most_usual = list(by_task.values())[int(distances.argmin())]
        held_out = [name for name, task in self._study.tasks.items() if task.held_out]
        standing = standing_by_task(self._history, arm, repeat, by_task)
        return Winner({}, by_task=by_task | dict.fromkeys(held_out, most_usual) | standing)

    def _stop_if_failing_pays(self, least_scores: int) -> None:
        if search_pays_to_fail(self._history, least_scores):
            raise StudyError(f"stopped, because {failing_pays(self._study)}")

    def _status(self) -> Status:
        course = self._course
        history = self._history
        study = history.study  # the clock may have changed its test seeds
        budgets = [history.budgets(key) for key in history.searches]
        planned = sum(own[-1].runs for own in budgets if own)
        is_racing = all(trials and trials[-1].phase == Phase.RACE for trials in history.searches.values())
        stage = "race" if is_racing else "search"
        to_test = len(study.arms) * study.search.repeats * study.test.seeds * len(study.task_names())
        running = course.runner.running()
        if course.clock and study.search.runs * len(history.searches) > planned:
            return Status(stage, course.tuning_runs, None, 0, to_test, course.clock.seconds_left(), running)
        early = len(runs_of(history.trials_of(Phase.EARLY)))
        seconds = course.runner.seconds_for(max(planned - course.tuning_runs, 0) + max(to_test - early, 0))
        return Status(stage, course.tuning_runs, planned, 0, to_test, seconds, running)

    def _mention_idle_workers(self) -> None:
        workers = self._course.runner.workers()
        busy = runs_in_flight(self._history)
        if workers <= busy or not busy or self._study.recheck:
            return
        runs_per_trial = len(self._searches) * self._study.search.runs_per_trial  # over all searches
        others = " The others test the baseline meanwhile." if BASELINE in self._study.arms else ""
        _log.info(
            "Once it goes by scores, the search keeps at most %d of %d workers busy.%s Raise search.window to %d to "
            "use them all, at the cost of proposals that have seen fewer scores.",
            busy,
            workers,
            others,
            math.ceil(2 * workers / runs_per_trial),
        )
