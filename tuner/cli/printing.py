"""A study's result on standard output."""

import json
import shlex

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.analysis import Analysis
from tuner.pages.rows import arm_rows, comparison_rows, variant_rows
from tuner.pages.summary import summarise
from tuner.storage.location import Location
from tuner.text import figure, printable
from tuner.values import strict_json


def print_json(analysis: Analysis) -> None:
    print(json.dumps(strict_json(summarise(analysis)), indent=2, allow_nan=False))


def print_results(analysis: Analysis) -> None:
    console, summary, folder = Console(), summarise(analysis), analysis.folder
    if not console.is_terminal:
        console.width = 200  # a log has no edge to wrap at

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    for rows in (arm_rows(analysis), variant_rows(analysis), comparison_rows(analysis)):
        if len(rows) > 1:
            console.print(_table(rows))
    for warning in summary["warnings"]:
        say(f"Warning: {warning}", "yellow")
    if not summary["finished"]:
        for (arm, phase), runs in analysis.runs.groupby(["arm", "phase"], sort=False):
            leading = max(runs.mean_reward.dropna(), key=analysis.study.scoring.merit, default=None)
            say(f"{arm}: {len(runs)} {phase} runs so far, the best scoring {figure(leading)}")
    say(f"\n{summary['conclusion']}\n", "bold")
    if best := analysis.best_arm:
        params = analysis.arms[best]["params"]
        rounded = json.loads(json.dumps(params), parse_float=lambda number: float(f"{float(number):.4g}"))
        say(f"Settings:  {json.dumps(rounded, ensure_ascii=False)}")
    if best and (folder / "models").is_dir():
        say(f"Models:    {folder / 'models' / analysis.header.folder_name(best)}, one folder for each test seed")
    if (folder / "report.html").exists():
        say(f"Report:    {folder / 'report.html'}")
    if folder.is_dir():
        say(f"Dashboard: optuna-dashboard {shlex.quote(str(Location.of(folder, None)))}")


def _table(rows: list[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for name in rows[0]:
        table.add_column(
            name, justify="left" if name in ("arm", "variant", "a", "b", "a is") else "right", overflow="fold"
        )
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
