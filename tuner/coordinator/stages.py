"""The stages of a study, in their order. Resuming is this same code from the top: each runs what is missing."""

from tuner.analysis.views import references
from tuner.coordinator.agents import choose_agent
from tuner.coordinator.course import Course
from tuner.coordinator.early import take_over_early_runs
from tuner.coordinator.searching import Searching
from tuner.coordinator.variants import score_missing_variants
from tuner.search.looks import Winners, missing_trials, next_look

# Each takes the course, and returns when none of its runs is out.
AFTER_THE_TEST = (score_missing_variants, choose_agent)


def run_stages(course: Course) -> None:
    winners = Searching(course).find_winners()
    _test(course, winners)
    for stage in AFTER_THE_TEST:
        stage(course)
    course.history.finish()
    course.save(least_seconds=0)
    course.show(course.test_status("done"))


def _test(course: Course, winners: Winners) -> None:
    history = course.history
    if course.clock:
        course.clock.before_test(winners)
    look = next_look(history, winners)
    trials = missing_trials(history, look)
    # Without new runs it is the same look, though the winners' search scores may have moved.
    earlier = history.header.looks if trials else history.header.looks[:-1]
    history.change_header(looks=[*earlier, look])
    history.add_trials(trials)
    take_over_early_runs(course)
    course.save()
    course.runner.add(history.test_trials())
    while course.runner:
        course.keep_next_run(course.test_status)
    history.change_header(references=references(history))  # before any verdict
    course.runner.mention_repeats()
