"""A study's result on standard output."""

import json
import shlex
from functools import partial

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.analysis import Analysis
from tuner.pages.ablation import ablation_rows, ablation_sentences
from tuner.pages.agent import agent_sentences
from tuner.pages.conclusion import next_steps
from tuner.pages.rows import TEXT_COLUMNS, Rows, arm_rows, comparison_rows, held_out_rows, metric_rows, variant_rows
from tuner.pages.settings import listed, other_values, tuned_values
from tuner.pages.status import running_lines, standing, status_line
from tuner.pages.summary import summarise
from tuner.pages.tasks import aggregate_heading, held_out_heading, task_heading
from tuner.storage.location import Location
from tuner.tools.text import printable
from tuner.tools.values import strict_json


def print_json(analysis: Analysis) -> None:
    print(json.dumps(strict_json(summarise(analysis)), indent=2, allow_nan=False))


def print_results(analysis: Analysis) -> None:
    console = Console()
    summary = summarise(analysis)
    folder = analysis.folder
    if not console.is_terminal:
        console.width = 200  # a log has no edge to wrap at

    say = partial(_say, console)
    has_begun_test = bool(analysis.history.test_trials())  # before that, the tables would hold only dashes
    if has_begun_test or summary["finished"]:
        (_print_tasks if analysis.tasks else _print_tables)(console, analysis)
    for warning in summary["warnings"]:
        say(f"Warning: {warning}", "yellow")
    if analysis.status:
        say(status_line(analysis.status))
        for line in running_lines(analysis.status.running):
            say(f"  {line}")
    if not summary["finished"]:
        for arm in analysis.study.arms:
            say(standing(analysis.record, arm))
    say(f"\n{summary['conclusion']}\n", "bold")
    _print_choice(console, analysis)
    chosen = analysis.recommended
    if chosen and (folder / "models").is_dir():
        say(f"Models:    {folder / 'models' / analysis.header.folder_name(chosen)}, one folder for each test seed")
    if (folder / "report.html").exists():
        say(f"Report:    {folder / 'report.html'}")
    if folder.is_dir():
        say(f"Dashboard: optuna-dashboard {shlex.quote(str(Location.of(folder, None)))}")
    if steps := next_steps(analysis):
        say("\n".join(["", *steps]))


def _print_tables(console: Console, analysis: Analysis) -> None:
    for rows in (arm_rows(analysis), variant_rows(analysis), metric_rows(analysis), comparison_rows(analysis)):
        if len(rows) > 1:
            console.print(_table(rows))


def _print_tasks(console: Console, analysis: Analysis) -> None:
    """Prints the aggregate, and then each task with the recommended arm's setting and agent there."""
    _say(console, aggregate_heading(analysis), "bold")
    _print_tables(console, analysis)
    if analysis.held_out:
        _say(console, held_out_heading(analysis), "bold")
        console.print(_table(held_out_rows(analysis)))
    for task, own in analysis.tasks.items():
        _say(console, task_heading(analysis, task), "bold")
        _print_tables(console, own)
        for sentence in agent_sentences(own):
            _say(console, sentence)
        _print_choice(console, own)
        console.print()


def _print_choice(console: Console, analysis: Analysis) -> None:
    """Prints the recommended arm's values and the agent's folder. A task may change the values that were not tuned."""
    if chosen := analysis.recommended:
        others = {} if analysis.tasks else other_values(analysis, chosen)
        for heading, values in (("Tuned:", tuned_values(analysis, chosen)), ("Settings:", others)):
            if values:
                _say(console, f"{heading:<10} {listed(values)}")
    if analysis.ablations:
        console.print(_table(ablation_rows(analysis)))
        _say(console, "\n".join([*ablation_sentences(analysis), ""]))
    if analysis.agent:
        _say(console, f"Agent:     {analysis.agent.model}")


def _say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def _table(rows: Rows) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for name in rows[0]:
        table.add_column(name, justify="left" if name in TEXT_COLUMNS else "right", overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
