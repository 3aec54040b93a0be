"""What the pages say of a study's several tasks."""

from collections.abc import Iterator
from statistics import fmean

from tuner.analysis import Analysis
from tuner.analysis.reference import capped_losses, unseparated
from tuner.records.runs import ALL_TASKS
from tuner.study_file.model import BASELINE
from tuner.tools.text import counted, figure, joined, span


def held_out_tasks(analysis: Analysis) -> list[str]:
    return [name for name, task in analysis.record.study.tasks.items() if task.held_out]


def score_name(analysis: Analysis) -> str:
    """What the scores that the verdicts rest on are called."""
    return "normalised score" if analysis.tasks else analysis.study.score_name


def aggregate_heading(analysis: Analysis) -> str:
    return f"Over {counted(len(analysis.tasks), 'task')}, in normalised scores"


def held_out_heading(analysis: Analysis) -> str:
    return f"Held out from tuning: {joined(held_out_tasks(analysis))}, in normalised scores"


def task_heading(analysis: Analysis, task: str) -> str:
    held_out = " (held out)" if task in held_out_tasks(analysis) else ""
    return f"Task {task}{held_out}, in its own units"


def task_sentences(analysis: Analysis) -> Iterator[str]:
    """Names each task on which the recommended arm is behind, and says how it does on those that were held out."""
    chosen = analysis.recommended
    if not (analysis.tasks and chosen and len(analysis.study.arms) > 1):
        return
    losses = [loss for task in analysis.tasks for loss in _loss(analysis, task, chosen)]
    if losses:
        yield f"It loses on {joined(losses)}."
    else:
        yield "It loses on no task."
    yield from _held_out(analysis, chosen)


def _loss(analysis: Analysis, task: str, chosen: str) -> Iterator[str]:
    own = analysis.tasks[task]
    best = next(iter(own.ranking), chosen)
    means = [own.arms[name].mean_reward for name in (chosen, best)]
    lost_runs = ", and more lost runs" if own.arms[chosen].test_failures > own.arms[best].test_failures else ""
    if means[0] is None and means[1] is not None:
        yield f"{task} (no run finished, against {figure(means[1])} for {_called(best)})"
    elif means[0] != means[1] or lost_runs:
        yield f"{task} ({figure(means[0])} against {figure(means[1])} for {_called(best)}{lost_runs})"


def _held_out(analysis: Analysis, chosen: str) -> Iterator[str]:
    scores = analysis.held_out.get(chosen)
    if not (scores and scores.values):
        return
    names = held_out_tasks(analysis)
    interval = scores.interval()
    mean = figure(fmean(scores.values), among=interval) + (f" (95% interval {span(interval)})" if interval else "")
    baseline = analysis.held_out.get(BASELINE)
    against = ""
    if chosen != BASELINE and baseline and baseline.values:
        against = f", against {figure(fmean(baseline.values))} for the baseline"
    yield f"On {joined(names)}, which no search met, its normalised score is {mean}{against}."


def unmet_tasks(analysis: Analysis) -> Iterator[str]:
    """Warns of a shared setting that was not tuned on every task, as when a task comes after the runs are spent."""
    record = analysis.record
    study = record.study
    budget = "limits.time" if study.limits.time else "search.runs"
    for arm in study.tuned_arms():
        searches = [trials for key, trials in record.searches.items() if key.arm == arm and key.task == ALL_TASKS]
        met = [{trial.task for trial in trials} for trials in searches]
        unmet = [task for task in study.searched_tasks() if not all(task in own for own in met)]
        if study.tasks and unmet:
            yield f"{arm}: its search never met {joined(unmet)}. Raise {budget} to tune it there too."


def doubts_about_scale(analysis: Analysis) -> Iterator[str]:
    """Says where the normalised mean hides something that bears on the recommendation, or why there is no mean."""
    chosen = analysis.recommended
    record = analysis.record
    if chosen is None:
        unscored = [task for task, own in analysis.tasks.items() if not own.ranking]
        if analysis.header.finished and 0 < len(unscored) < len(analysis.tasks):
            yield f"no test run finished on {joined(unscored)}, so only the other tasks' own tables have scores."
        return
    for rival in analysis.ranking:
        if tasks := unseparated(record, chosen, rival):
            yield (
                f"on {joined(tasks)}, {_called(chosen)} and {_called(rival)} both score where none of the runs did "
                "that the task is normalised by, so their difference there counts for almost nothing. To weigh it in "
                "full, start a study with another --out."
            )
    if tasks := capped_losses(record, chosen):
        yield (
            f"on {joined(tasks)}, a lost run of {_called(chosen)} counts as hardly worse than the worst run that "
            "finished, however bad evaluation.failure_reward is. It counts in full on a task with a score_range."
        )


def _called(arm: str) -> str:
    return "the baseline" if arm == BASELINE else arm
