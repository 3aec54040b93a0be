"""The stage after the test that chooses the study's agent, and scores it."""

from tuner.analysis import Analysis, stats
from tuner.analysis.views import task_view
from tuner.coordinator.course import Course
from tuner.records.phases import Phase
from tuner.records.runs import Trial
from tuner.search.agents import AgentRace, are_alike


def choose_agent(course: Course) -> None:
    """Race each task's models, and score the winner. Stored trials stay as far as the race would make them again."""
    history = course.history
    counts = dict.fromkeys((Phase.CHOICE, Phase.AGENT), 0)  # of the trials that are known to be wanted
    arms = _arms_in_question(course)
    for task in history.study.task_names():
        race = AgentRace(task_view(history, task), arms, course.runner.shelf.holds, _is_more_than_luck)
        _run_race(course, race, counts)
    for phase, count in counts.items():
        history.withdraw_trials(history.trials_of(phase)[count:])
    _protect_agents(course)
    course.runner.shelf.tidy()


def _is_more_than_luck(leads: list[float]) -> bool:
    bounds = stats.interval(leads)
    return bounds is not None and bounds[0] > 0


def _run_race(course: Course, race: AgentRace, counts: dict[Phase, int]) -> None:
    """`counts` numbers the trials of each phase, and goes on from one task's race to the next."""
    made: list[Trial] = []
    while wanted := race.next_trials(made):
        trials = []
        for trial in wanted:
            trial.number = counts[trial.phase]
            counts[trial.phase] += 1
            trials.append(_stored_like(course, trial))
        course.save()
        course.runner.add(trials)
        while course.runner:
            course.keep_next_run(lambda: course.test_status("agent"))
        made += trials


def _arms_in_question(course: Course) -> list[str]:
    """The recommended arm, and all that are not proven worse. One run of such an arm may well be the best."""
    analysis = Analysis(course.history, course.folder, is_tested=True)
    chosen = analysis.recommended
    if chosen is None or analysis.study.arms[chosen].definition.is_function:
        return []
    if analysis.tasks:  # the verdicts are about all tasks, and say nothing of one
        return [chosen]
    rivals = [comparison.b for comparison in analysis.against_rivals(chosen) if comparison.verdict != "better"]
    return [chosen, *rivals]


def _stored_like(course: Course, wanted: Trial) -> Trial:
    """The stored trial in that place, which is replaced, with all later ones, if it is another."""
    stored = course.history.trials_of(wanted.phase)[wanted.number :]
    if stored and are_alike(stored[0], wanted) and not any(run.state == "failed" for run in stored[0].runs.values()):
        return stored[0]
    course.history.withdraw_trials(stored)
    course.history.add_trials([wanted])
    return wanted


def _protect_agents(course: Course) -> None:
    """The user may come to rely on an agent's files, so they stay even if the study grows and chooses another."""
    history = course.history
    folders = list(history.header.handed_over)
    for scored in history.trials_of(Phase.AGENT):
        trial, run = history.origin_of(scored)
        folders.append(
            history.header.model_folder(course.folder, trial, run.seed).relative_to(course.folder).as_posix()
        )
    history.change_header(handed_over=list(dict.fromkeys(folders)))
