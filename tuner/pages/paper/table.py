"""The table of test results, for LaTeX and as CSV."""

import textwrap
from collections.abc import Iterator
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
NAME_LETTERS = 24  # in a line of the table
HEADING_LETTERS = 56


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
    """A table to \\input, which needs no package."""
    lines = [
        r"\begin{table}",
        r"\centering\small",
        f"\\caption{{{escaped(_caption(analysis))}}}",
        r"\label{tab:results}",
        r"\smallskip",
        r"\begin{tabular}{lrrrr}",
        r"\hline",
        r"Arm & Mean & 95\% interval & IQM & Runs \\",
    ]
    for (scope, task), results in groupby(_results(analysis), key=lambda result: (result.scope, result.task)):
        lines.append(r"\hline")
        if analysis.tasks:
            heading = _stacked(_heading(analysis, scope, task), HEADING_LETTERS)
            lines.append(f"\\multicolumn{{5}}{{l}}{{\\itshape {heading}}} \\\\")
        for result in results:
            lines += _tex_rows(result)
    return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def _results(analysis: Analysis) -> Iterator[_Result]:
    if analysis.tasks:
        yield from _over_tasks(analysis, ALL, analysis.scores, list(analysis.tasks))
    if analysis.held_out:
        yield from _over_tasks(analysis, HELD_OUT, analysis.held_out, held_out_tasks(analysis))
    for task, own in (analysis.tasks or {"": analysis}).items():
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
        f"Test {study.score_name} on seeds that were not used in tuning. {better} is better. Intervals are over "
        f"{units_of(analysis.study)}. IQM is the interquartile mean."
    )
    if analysis.study.scoring.direction != study.scoring.direction:
        caption += " For normalised scores, higher is better."
    if any(arm.test_failures for arm in analysis.arms.values()):
        scoring = study.scoring
        fate = "the means leave them out" if scoring.counts_losses else f"they count as {scoring.failure_reward:g}"
        caption += f" Lost runs crashed or diverged, and {fate}."
    return caption


def _heading(analysis: Analysis, scope: str, task: str) -> str:
    if scope != ONE:
        return f"{scope.capitalize()}, normalised"
    return f"{task} (held out)" if task in held_out_tasks(analysis) else task


def _tex_rows(result: _Result) -> list[str]:
    """An IQM's interval goes below it, so that the table stays narrow."""
    mean, interval = map(_number, estimate_cells(result.mean))
    iqm, iqm_interval = map(_number, estimate_cells(result.iqm))
    runs = f"{len(result.runs):,}" + (f" ({result.lost_runs:,} lost)" if result.lost_runs else "")
    rows = [f"{_stacked(result.arm, NAME_LETTERS)} & {mean} & {interval} & {iqm} & {runs} \\\\"]
    if result.iqm.interval:
        rows.append(f" & & & {{\\scriptsize ({iqm_interval})}} & \\\\")
    return rows


def _stacked(text: str, letters: int) -> str:
    """Escapes a name. A long one gets several lines, or it would push the numbers off the page."""
    if len(text) <= letters:
        return escaped(text)
    lines = r"\\".join(map(escaped, textwrap.wrap(text, letters)))
    return f"\\begin{{tabular}}[t]{{@{{}}l@{{}}}}{lines}\\end{{tabular}}"


def _number(cell: str) -> str:
    """Gives numbers a true minus sign, and a missing one a dash."""
    return "--" if cell == "-" else cell.replace("-", "$-$")
