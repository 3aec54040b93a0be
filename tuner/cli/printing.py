"""A study's result on standard output: what bears on the decision, in one screen. The report has the rest."""

import json
import shlex
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.analysis import Analysis
from tuner.pages import rows
from tuner.pages.ablation import ablation_rows, ablation_sentences
from tuner.pages.cautions import sifted_cautions
from tuner.pages.conclusion import conclusion_parts, next_steps
from tuner.pages.facts import name_of_test
from tuner.pages.settings import listed, other_values, tuned_values
from tuner.pages.status import running_lines, standing, status_line
from tuner.pages.summary import summarise
from tuner.pages.tasks import aggregate_heading
from tuner.storage.location import Location
from tuner.tools.text import counted, figure, printable
from tuner.tools.values import strict_json

MOST_WARNINGS = 4  # on the screen


def print_json(analysis: Analysis) -> None:
    print(json.dumps(strict_json(summarise(analysis)), indent=2, allow_nan=False))


def print_results(analysis: Analysis) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 200  # a log has no edge to wrap at
    if analysis.history.test_trials() or analysis.header.finished:  # before that, the table would hold only dashes
        _print_scores(console, analysis)
    for line in _progress(analysis):
        _say(console, line)
    _print_conclusion(console, analysis)
    _print_warnings(console, analysis)
    if analysis.ablations:
        console.print(_table(ablation_rows(analysis)))
        for paragraph in ablation_sentences(analysis):
            _say(console, paragraph)
    console.print()
    for label, text in [*_choice(analysis), *_places(analysis)]:
        _say_whole(console, f"{label + ':':<10} {text}")
    for step in next_steps(analysis):
        _say_whole(console, step)


def _print_scores(console: Console, analysis: Analysis) -> None:
    if test := name_of_test(analysis):
        _say(console, f"The scores of {test}", "bold")
    if analysis.tasks:
        _say(console, aggregate_heading(analysis), "bold")
    arms = rows.short_arm_rows(analysis)
    console.print(_table(arms))
    notes = rows.notes_on_arms(analysis)
    if left_out := len(analysis.arms) - len(arms[1:]):
        notes.append(f"The report has {counted(left_out, 'more arm')}.")
    if notes:
        _say(console, " ".join(notes))
    if by_task := rows.task_rows(analysis):
        _say(console, "\nThe recommended arm on each task, in that task's own units", "bold")
        console.print(_table(by_task))
    console.print()


def _progress(analysis: Analysis) -> Iterator[str]:
    if analysis.status:
        yield status_line(analysis.status)
        for line in running_lines(analysis.status.running):
            yield f"  {line}"
    if not analysis.header.finished:
        for arm in analysis.study.arms:
            yield standing(analysis.record, arm)


def _print_conclusion(console: Console, analysis: Analysis) -> None:
    """A log gets the conclusion as one line, which is easy to search for."""
    parts = {part: " ".join(sentences) for part, sentences in conclusion_parts(analysis).items() if sentences}
    if not console.is_terminal:
        _say(console, " ".join(parts.values()))
        return
    for part, text in parts.items():
        _say(console, text, "bold" if part == "choice" else "")


def _print_warnings(console: Console, analysis: Analysis) -> None:
    warnings, others = sifted_cautions(analysis)
    if analysis.header.finished:  # until then there may be no report
        others = warnings[MOST_WARNINGS:] + others
        warnings = warnings[:MOST_WARNINGS]
    for warning in warnings:
        _say(console, f"Warning: {warning}", "yellow")
    if others:
        _say(console, f"The report has {counted(len(others), 'more warning' if warnings else 'warning')}.")


def _choice(analysis: Analysis) -> Iterator[tuple[str, str]]:
    """The recommended setting and its agent, as lines with their labels."""
    chosen = analysis.recommended
    if chosen is None:
        return
    tuned = {task: tuned_values(own, chosen) for task, own in analysis.parts.items()}
    fixed = {task: other_values(own, chosen) for task, own in analysis.parts.items()}
    common: dict[str, str] = {}
    for label, by_task in (("Tuned", tuned), ("Settings", fixed)):
        if values := _in_all(list(by_task.values())):
            common |= values
            yield label, listed(values)
    for task in analysis.tasks:
        if own := {name: value for name, value in (tuned[task] | fixed[task]).items() if name not in common}:
            yield f"On {task}", listed(own)

    arm = analysis.arms[chosen]
    if arm.variants:
        yield "Variants", listed({name: figure(variant.mean_reward) for name, variant in arm.variants.items()})
    agent = analysis.agent
    if metrics := agent.metrics if agent else arm.metrics:
        owner = "the chosen agent" if agent else "the test runs"
        yield "Metrics", f"{listed({name: figure(metric.mean) for name, metric in metrics.items()})}, for {owner}"
    if agent:
        yield "Agent", str(agent.model)


def _in_all(settings: list[dict[str, str]]) -> dict[str, str]:
    return {name: value for name, value in settings[0].items() if all(other.get(name) == value for other in settings)}


def _places(analysis: Analysis) -> Iterator[tuple[str, str]]:
    folder = analysis.folder
    if (folder / "report.html").exists():
        yield "Report", str(folder / "report.html")
    if folder.is_dir():
        plain = f"optuna-dashboard {shlex.quote(str(Location.of(folder, None)))}"
        yield "Dashboard", f"tuner dashboard {shlex.quote(str(folder))}  # or: {plain}"


def _say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


def _say_whole(console: Console, text: str) -> None:
    """Prints a line that may be copied, so that only the terminal wraps it."""
    console.print(Text(printable(text)), soft_wrap=True)


def _table(cells: rows.Rows) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in cells[0]:
        is_text = name in rows.TEXT_COLUMNS
        table.add_column(name, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    for row in cells[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
