"""The table of test results, for LaTeX and as CSV."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import pandas as pd

from tuner.analysis import Analysis
from tuner.analysis.aggregates import Aggregates, Estimate, mean_of
from tuner.analysis.scores import Scores
from tuner.pages.conclusion import units_of
from tuner.pages.paper.latex import escaped
from tuner.pages.report import as_csv
from tuner.pages.rows import estimate_cells, in_order
from tuner.pages.tasks import held_out_tasks
from tuner.records.runs import Run, runs_of

ALL = "all tasks"
HELD_OUT = "held-out tasks"
ONE = "one task"
NAME_LETTERS = 18  # in a line of the table, so that it fits a column
HEADING_LETTERS = 44
PAGE_LINES = 38  # LaTeX does not break a table, and lets a longer one run off the page


class _Result(NamedTuple):
    """One arm's test, on one task in its own units, or on several in normalised scores."""

    scope: str
    task: str
    arm: str
    mean: Estimate
    iqm: Estimate
    runs: list[Run]
    tuning_runs: int  # that trained on those tasks

    @property
    def lost_runs(self) -> int:
        return sum(run.is_lost for run in self.runs)


class _Row(NamedTuple):
    """One row for LaTeX, with the heading that it stands under."""

    heading: str
    arm: str
    estimate: Estimate
    runs: str


def results_csv(analysis: Analysis) -> str:
    rows = []
    for result in _results(analysis):
        row: dict[str, object] = {"scope": result.scope, "task": result.task} if analysis.tasks else {}
        row["arm"] = result.arm
        row |= _columns(result.mean, "mean_reward", "interval")
        row |= (
            _columns(result.iqm, "iqm_reward", "iqm_interval") if analysis.tasks else {"iqm_reward": result.iqm.value}
        )
        row |= {"runs": len(result.runs), "lost_runs": result.lost_runs, "tuning_runs": result.tuning_runs}
        rows.append(row)
    return as_csv(pd.DataFrame(rows))


def results_tex(analysis: Analysis) -> str:
    """A table to \\input, which needs no package. One that is longer than a page goes on in further tables."""
    first, *others = _pages(_rows(analysis))
    lines = _table(analysis, first, f"\\caption{{{escaped(_caption(analysis))}}}\\label{{tab:results}}")
    for rows in others:
        lines += _table(analysis, rows, r"\caption{Test results, continued.}")
    return "\n".join([*lines, ""])


def _rows(analysis: Analysis) -> Iterator[_Row]:
    """The means, and for an aggregate the IQMs too."""
    for (scope, task), group in groupby(_results(analysis), key=lambda result: (result.scope, result.task)):
        results = list(group)
        if scope == ONE:
            heading = f"{task} (held out)" if task in held_out_tasks(analysis) else task
            yield from (_Row(heading, result.arm, result.mean, _runs(result)) for result in results)
        else:
            heading = f"{scope.capitalize()}, normalised"
            yield from (_Row(f"{heading} mean", result.arm, result.mean, _runs(result)) for result in results)
            yield from (_Row(f"{heading} IQM", result.arm, result.iqm, _runs(result)) for result in results)


def _pages(rows: Iterable[_Row]) -> list[list[_Row]]:
    """Splits the rows among tables. Those under one heading stay together, if they fit on a page."""
    pages: list[list[_Row]] = [[]]
    for _, group in groupby(rows, key=lambda row: row.heading):
        block = list(group)
        if pages[-1] and _height(pages[-1] + block) > PAGE_LINES:
            pages.append([])
        for row in block:
            if pages[-1] and _height([*pages[-1], row]) > PAGE_LINES:
                pages.append([])
            pages[-1].append(row)
    return pages


def _height(rows: list[_Row]) -> int:
    names = [textwrap.wrap(row.arm, NAME_LETTERS) for row in rows]
    headings = [textwrap.wrap(heading, HEADING_LETTERS) for heading in {row.heading for row in rows}]
    return sum(map(len, names + headings))


def _table(analysis: Analysis, rows: list[_Row], caption: str) -> list[str]:
    lines = [
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        caption,
        r"\smallskip",
        r"\begin{tabular}{@{}lrrr@{}}",
        r"\hline",
        f"Arm & {'Score' if analysis.tasks else 'Mean'} & 95\\% interval & Runs \\\\",
    ]
    for heading, block in groupby(rows, key=lambda row: row.heading):
        lines.append(r"\hline")
        if heading:
            lines.append(f"\\multicolumn{{4}}{{@{{}}l}}{{\\itshape {_stacked(heading, HEADING_LETTERS)}}} \\\\")
        for row in block:
            cells = [_stacked(row.arm, NAME_LETTERS), *map(_number, estimate_cells(row.estimate)), row.runs]
            lines.append(" & ".join(cells) + r" \\")
    return [*lines, r"\hline", r"\end{tabular}", r"\end{table}"]


def _results(analysis: Analysis) -> Iterator[_Result]:
    if analysis.tasks:
        yield from _over_tasks(analysis, ALL, analysis.scores, list(analysis.tasks))
    if analysis.held_out:
        yield from _over_tasks(analysis, HELD_OUT, analysis.held_out, held_out_tasks(analysis))
    for task in analysis.record.study.task_names():
        own = analysis.tasks.get(task, analysis)
        for name in in_order(analysis):
            arm = own.arms[name]
            mean = Estimate(arm.mean_reward, arm.interval)
            tuning_runs = _tuning_runs(analysis, name, [task])
            yield _Result(ONE, task, name, mean, Estimate(arm.iqm_reward), own.scores[name].all_runs, tuning_runs)


def _over_tasks(analysis: Analysis, scope: str, scores: dict[str, Scores], tasks: list[str]) -> Iterator[_Result]:
    aggregates = Aggregates(analysis.record, tasks)
    for name in in_order(analysis):
        mean = mean_of(scores[name])
        runs = aggregates.runs(name)
        yield _Result(scope, "", name, mean, aggregates.iqm(name), runs, _tuning_runs(analysis, name, tasks))


def _tuning_runs(analysis: Analysis, arm: str, tasks: list[str]) -> int:
    return len(
        runs_of(trial for trial in analysis.record.trials(arm) if trial.phase.rules.tunes and trial.task in tasks)
    )


def _columns(estimate: Estimate, of_value: str, of_interval: str) -> dict[str, float | None]:
    low, high = estimate.interval or (None, None)
    return {of_value: estimate.value, f"{of_interval}_low": low, f"{of_interval}_high": high}


def _caption(analysis: Analysis) -> str:
    study = analysis.record.study
    better = "Lower" if study.scoring.direction == "minimize" else "Higher"
    caption = (
        f"Mean test {study.score_name} on seeds that were not used in tuning. {better} is better. Intervals are over "
        f"{units_of(analysis.study)}."
    )
    if analysis.tasks:
        caption += f" Each task is in its own units. {_normalised(analysis)} IQM is the interquartile mean of all runs."
    if any(arm.test_failures for arm in analysis.arms.values()):
        scoring = study.scoring
        fate = "the means leave them out" if scoring.counts_losses else f"they count as {scoring.failure_reward:g}"
        caption += f" Lost runs crashed or diverged, and {fate}."
        if analysis.tasks and scoring.counts_losses:
            caption += " A mean over tasks leaves out their whole seeds, and the IQM ranks them last."
    return caption


def _normalised(analysis: Analysis) -> str:
    """Says what a normalised score is, since a reader may see the table alone."""
    study = analysis.record.study
    direction = analysis.study.scoring.direction
    has_range = [bool(task.score_range) for task in study.tasks.values()]
    kinds = []
    if any(has_range):
        kinds.append("its place in a range that was given for the task")
    if not all(has_range):
        kinds.append(
            f"the share of the task's reference runs that did {'worse' if direction == 'maximize' else 'better'}"
        )
    text = f"A run's normalised score is {', or else '.join(kinds)}"
    if direction != study.scoring.direction:
        text += f", and there {'higher' if direction == 'maximize' else 'lower'} is better"
    return f"{text}."


def _runs(result: _Result) -> str:
    return f"{len(result.runs):,}" + (f" ({result.lost_runs:,} lost)" if result.lost_runs else "")


def _stacked(text: str, letters: int) -> str:
    """Escapes a name. A long one gets several lines, or it would push the numbers off the page."""
    if len(text) <= letters:
        return escaped(text)
    lines = r"\\".join(map(escaped, textwrap.wrap(text, letters)))
    return f"\\begin{{tabular}}[t]{{@{{}}l@{{}}}}{lines}\\end{{tabular}}"


def _number(cell: str) -> str:
    """Gives numbers a true minus sign, and a missing one a dash."""
    return "--" if cell == "-" else cell.replace("-", "$-$")
