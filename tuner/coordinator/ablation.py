"""`tuner ablate`: the runs of an ablation. The study stays finished meanwhile, and none of its results change."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.analysis import Analysis
from tuner.analysis.ablation import Inquiry
from tuner.analysis.ablation_runs import RunsMissing, standing_ablation
from tuner.coordinator import headers
from tuner.coordinator.ablation_plan import arm_to_ablate, plan_ablation
from tuner.coordinator.changes import refuse_other_handling, second_chances
from tuner.coordinator.clock import Stopwatch
from tuner.coordinator.course import Course
from tuner.coordinator.progress import progress_display
from tuner.coordinator.publisher import Publisher
from tuner.coordinator.runner import Runner
from tuner.coordinator.sources import refuse_other_results
from tuner.coordinator.study import Options, check_stored, explained, open_executor, reopen
from tuner.errors import InputError
from tuner.executors import Executor
from tuner.history import History
from tuner.jobs import Reports
from tuner.records.ablations import Ablation, Block
from tuner.records.live import Status
from tuner.records.phases import Phase
from tuner.records.runs import Trial
from tuner.records.seeds import replicates_in_share
from tuner.storage.opening import Claim, find_folder, reading
from tuner.storage.store import Store
from tuner.study_file.model import Runs, Study
from tuner.tools.text import counted, joined
from tuner.tools.values import validate
from tuner.usercode.workplace import Workplace

_log = logging.getLogger("tuner")


class _HaltedStopwatch(Stopwatch):
    """An ablation takes nothing from limits.time, which a study that grows later still counts on."""

    def seconds(self) -> float:
        return 0.0


def ablate(given: str, arm: str | None, seeds: int | None, options: Options) -> Analysis:
    """Ablate an arm's winner, go on with that, or just return the results. It needs no study file."""
    if seeds is not None:
        validate(Runs, seeds, ("--seeds",))
    folder = find_folder(given)
    with reading(folder, options.storage) as (store, _):
        name = store.name
    with explained(), Claim(folder, options.storage, name) as claim, progress_display(options.progress) as show:
        history = claim.read()
        store = claim.store()
        assert history
        analysis = Analysis(history, folder)
        arm = arm_to_ablate(analysis, arm)
        repeat = analysis.arms[arm].chosen_repeat
        standing = standing_ablation(history, arm, repeat)
        seeds = _seeds_wanted(history, standing, seeds)
        if standing and arm in analysis.ablations and standing.looks[-1] == seeds:
            set_plan(history, arm, replace(standing, seeds=seeds))  # in place of a larger look that was interrupted
            store.save(history)
        else:
            _conduct(history, arm, repeat, seeds, store, folder, options, show)
        return Publisher(store, history, folder).finish()


def _seeds_wanted(history: History, standing: Ablation | None, asked: int | None) -> int:
    if standing is None:
        return asked or history.study.test.seeds
    seen = max(standing.looks, default=0)
    if asked and asked < seen:
        raise InputError(f"this ablation has had {counted(seen, 'seed')} already, so --seeds cannot be lower")
    return asked or standing.seeds


def _conduct(
    history: History,
    arm: str,
    repeat: int,
    seeds: int,
    store: Store,
    folder: Path,
    options: Options,
    show: Callable[[Status], None],
) -> None:
    study, workplace = reopen(history, folder)
    with open_executor(study, options) as executor:
        reports = check_stored(history, study, executor, workplace)
        _make_comparable(history, study, reports, folder, executor, workplace)
        implied = {task: report.implied for task, report in reports.items()}
        plan = standing_ablation(history, arm, repeat) or plan_ablation(history, arm, repeat, implied)
        set_plan(history, arm, replace(plan, seeds=seeds))
        _announce(history, arm)
        runner = Runner(executor, study, history, workplace, folder)
        run_ablation(Course(history, runner, folder, store.save, show, _HaltedStopwatch(0, options.started)), arm)


def _make_comparable(
    history: History, study: Study, reports: Reports, out: Path, executor: Executor, workplace: Workplace
) -> None:
    """Refuse a study whose new runs would not be like its stored ones."""
    refuse_other_handling(history, reports, out)
    if second_chances(history, study):  # making them here would change the study's verdicts
        raise InputError("the study's code or data has changed since some test runs failed. Run the study again first")
    refuse_other_results(history, study, executor, workplace)
    handlings = history.header.handlings
    history.change_header(handlings={task: own.joined(reports[task].handling) for task, own in handlings.items()})
    for warning in headers.drift(history.header):
        _log.warning(warning.text)


def set_plan(history: History, arm: str, plan: Ablation) -> None:
    episodes = history.study.evaluation.episodes
    most = (replicates_in_share(episodes) - plan.first_replicate) // len(Block)
    if plan.seeds > most:
        raise InputError(f"--seeds can be at most {most:,}, since each run needs {episodes:,} fresh episodes")
    history.change_header(ablations=history.header.ablations | {arm: plan})


def _announce(history: History, arm: str) -> None:
    plan = history.header.ablations[arm]
    runs = plan.seeds * len(plan.winner)
    settings = len(plan.values) + 1
    _log.info(
        "Setting back %s of %s, on %s. That takes %s, and finding the shortest change at most %s more.",
        joined(list(plan.values)),
        arm,
        counted(plan.seeds, "seed"),
        counted(settings * runs, "run"),
        f"{(settings + 5) * runs:,}",
    )
    if plan.skipped:
        _log.warning("The baseline has no value for %s, which is left as the winner has it.", joined(plan.skipped))


def run_ablation(course: Course, arm: str) -> None:
    """Make the runs of the look that an arm's plan asks for, step by step, and then count that look."""
    history = course.history
    plan = history.header.ablations[arm]
    planned: list[Trial] = []
    while trials := _next_trials(history, arm):
        stored = len(history.trials_of(Phase.ABLATION))
        history.add_trials(trial for trial in trials if trial.number >= stored)
        course.save()
        planned += trials
        course.runner.add(trials)
        while course.runner:
            course.keep_next_run(partial(_status, planned, course.runner))
    course.runner.mention_repeats()
    set_plan(history, arm, replace(plan, looks=[*plan.looks, plan.seeds]))
    history.change_header(published=False)
    course.save()


def _next_trials(history: History, arm: str) -> list[Trial]:
    plan = history.header.ablations[arm]
    try:
        Inquiry(history, arm, plan.seeds, len(plan.looks) + 1).findings()
    except RunsMissing as missing:
        return missing.trials
    return []


def _status(planned: list[Trial], runner: Runner) -> Status:
    done = sum(trial.done for trial in planned)
    return Status("ablation", 0, 0, done, len(planned), runner.seconds_for(len(planned) - done), runner.running())
