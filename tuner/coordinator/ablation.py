"""`tuner ablate`: the runs of an ablation. The study stays finished meanwhile, and none of its results change."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.analysis import Analysis
from tuner.analysis.ablation import Inquiry, least_seeds
from tuner.analysis.ablation_runs import RunsMissing, standing_ablation
from tuner.coordinator import headers
from tuner.coordinator.ablation_plan import arm_to_ablate, plan_ablation
from tuner.coordinator.changes import refuse_other_handling, second_chances
from tuner.coordinator.clock import Stopwatch
from tuner.coordinator.course import Course
from tuner.coordinator.progress import progress_display
from tuner.coordinator.publisher import Publisher
from tuner.coordinator.runner import Runner
from tuner.coordinator.sources import changed_sources, refuse_other_results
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
        plan = standing_ablation(history, arm, repeat)
        if plan:
            plan = _with_seeds(plan, seeds or plan.seeds)
        study, workplace = reopen(history, folder)
        if plan and plan.seeds in plan.looks and arm in analysis.ablations and not changed_sources(history, study):
            set_plan(history, arm, plan)  # in place of a larger look that was interrupted
            store.save(history)
            return Publisher(store, history, folder).finish()

        with open_executor(study, options) as executor:
            reports = check_stored(history, study, executor, workplace)
            _make_comparable(history, study, reports, folder, executor, workplace)
            if plan is None:
                plan = plan_ablation(history, arm, repeat, {task: report.implied for task, report in reports.items()})
                plan = _with_seeds(plan, seeds or max(study.test.seeds, least_seeds(len(plan.values), look=1)))
            set_plan(history, arm, plan)
            _announce(arm, plan)
            runner = Runner(executor, study, history, workplace, folder)
            run_ablation(Course(history, runner, folder, store.save, show, _HaltedStopwatch(0, options.started)), arm)
        return Publisher(store, history, folder).finish()


def _with_seeds(plan: Ablation, seeds: int) -> Ablation:
    seen = max(plan.looks, default=0)
    if seeds < seen:
        raise InputError(f"this ablation has had {counted(seen, 'seed')} already, so --seeds cannot be lower")
    return replace(plan, seeds=seeds)


def _make_comparable(
    history: History, study: Study, reports: Reports, out: Path, executor: Executor, workplace: Workplace
) -> None:
    """Refuse a study whose new runs would not be like its stored ones."""
    refuse_other_handling(history, reports, out)
    if second_chances(history, study):  # making them here would change the study's verdicts
        raise InputError("the study's code or data has changed since some test runs failed. Run the study again first")
    has_changed = bool(changed_sources(history, study))
    refuse_other_results(history, study, executor, workplace)
    if has_changed:
        _withdraw_failed_runs(history)
    handlings = history.header.handlings
    history.change_header(handlings={task: own.joined(reports[task].handling) for task, own in handlings.items()})
    for warning in headers.drift(history.header):
        _log.warning(warning.text)


def _withdraw_failed_runs(history: History) -> None:
    """A crash that the user has mended must not go on counting against a value."""
    trials = history.trials_of(Phase.ABLATION)
    failed = [(trial, replicate) for trial in trials for replicate, run in trial.runs.items() if run.state == "failed"]
    for trial, replicate in failed:
        history.withdraw_run(trial, replicate)
    if failed:
        history.change_header(published=False)
        _log.info("Forgetting %s. Each arm's ablation makes its own again.", counted(len(failed), "failed run"))


def set_plan(history: History, arm: str, plan: Ablation) -> None:
    episodes = history.study.evaluation.episodes
    most = (replicates_in_share(episodes) - plan.first_replicate) // len(Block)
    if plan.seeds > most:
        raise InputError(f"--seeds can be at most {most:,}, since each run needs {episodes:,} fresh episodes")
    history.change_header(ablations=history.header.ablations | {arm: plan})


def _announce(arm: str, plan: Ablation) -> None:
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
    least = least_seeds(len(plan.values), len(plan.with_look().looks))
    if plan.seeds < least:
        _log.warning("With fewer than %d seeds, some verdicts must stay undecided, whatever the scores.", least)
    if plan.skipped:
        _log.warning("The baseline has no value for %s, which is left as the winner has it.", joined(plan.skipped))


def run_ablation(course: Course, arm: str) -> None:
    """Make the runs of the look that an arm's plan asks for, step by step, and then count that look."""
    history = course.history
    plan = history.header.ablations[arm].with_look()
    planned: list[Trial] = []
    while trials := _next_trials(history, arm, plan):
        stored = len(history.trials_of(Phase.ABLATION))
        history.add_trials(trial for trial in trials if trial.number >= stored)
        course.save()
        planned += trials
        course.runner.add(trials)
        while course.runner:
            course.keep_next_run(partial(_status, planned, course.runner))
    course.runner.mention_repeats()
    set_plan(history, arm, plan)
    history.change_header(published=False)
    course.save()


def _next_trials(history: History, arm: str, plan: Ablation) -> list[Trial]:
    try:
        Inquiry(history, arm, plan).findings()
    except RunsMissing as missing:
        return missing.trials
    return []


def _status(planned: list[Trial], runner: Runner) -> Status:
    done = sum(trial.done for trial in planned)
    return Status("ablation", 0, 0, done, len(planned), runner.seconds_for(len(planned) - done), runner.running())
