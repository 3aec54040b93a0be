"""Test runs that workers make while the search cannot use them.

Only an arm that searches nothing can be tested early. Its runs are stored apart, and nobody sees their scores until
the first test takes them over. That test would have made the very same runs, so the workers change no result.
"""

from itertools import product

from tuner.coordinator.course import Course
from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.runs import Trial
from tuner.search.looks import next_look
from tuner.search.method import Method
from tuner.search.proposals import window_of
from tuner.study_file.model import Study


def use_idle_workers(course: Course) -> None:
    """Enough workers are kept for a whole window of each search, except one, which evens out the waits."""
    history = course.history
    runner = course.runner
    if history.header.looks or not runner.is_short_of_work():
        return
    if not history.trials_of(Phase.EARLY):
        history.add_trials(_early_trials(history))
    most = max(runner.workers() - runs_in_flight(history), 1)
    runner.add_early(history.trials_of(Phase.EARLY), most)


def runs_in_flight(history: History) -> int:
    """The most runs that the searches have out, once their models choose the trials."""
    keys = history.study.search
    budgets = [history.budgets(key) for key in history.searches]
    return sum(window_of(keys, own[-1], Method()) * keys.runs_per_trial for own in budgets if own)


def _early_trials(history: History) -> list[Trial]:
    study = history.study
    replicates = [replicate for row in next_look(history, {}).replicates for replicate in row]
    trials = []
    for number, (arm, task) in enumerate(product(study.untuned_arms(), study.task_names())):
        on_task = history.header.on_task(arm, study.arms[arm].params, task)
        trials.append(Trial(arm, 0, number, Phase.EARLY, None, point={}, replicates=replicates, **on_task))
    return trials


def take_over_early_runs(course: Course) -> None:
    """Give the test's trials the early runs that are theirs, whether those have ended or are still out."""
    history = course.history
    for trial in history.test_trials():
        for early in history.early_trials(trial.arm):
            for replicate in trial.replicates:
                if early.task == trial.task and replicate in early.runs:
                    history.add_run(trial, replicate, early.runs[replicate])
    course.runner.take_over_early(history.test_trials())
    history.forget_phase(Phase.EARLY)


def forget_unless_alike(history: History, study: Study, has_other_sources: bool) -> None:
    """Forget the early runs if the study that goes on might not make the same ones."""
    old = history.study
    same_arms = all(study.arms.get(trial.arm) == old.arms[trial.arm] for trial in history.trials_of(Phase.EARLY))
    if has_other_sources or not same_arms or study.test.variants != old.test.variants:
        history.forget_phase(Phase.EARLY)
