"""A study's result on standard output."""

import json
import shlex

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.files import file_name
from tuner.results import wording
from tuner.results.results import Results
from tuner.results.summary import best_arm
from tuner.storage.location import Location
from tuner.terminal import printable


def print_json(results: Results) -> None:
    print(json.dumps(results.summary(), indent=2, allow_nan=False))


def print_results(results: Results) -> None:
    console, summary, folder = Console(), results.summary(), results.folder
    if not console.is_terminal:
        console.width = 200  # a log has no edge to wrap at

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    for rows in (wording.arm_rows(summary), wording.variant_rows(summary), wording.comparison_rows(summary)):
        if len(rows) > 1:
            console.print(_table(rows))
    for warning in summary["warnings"]:
        say(f"Warning: {warning}", "yellow")
    if not summary["finished"]:
        for (arm, phase), runs in results.runs.groupby(["arm", "phase"], sort=False):
            say(f"{arm}: {len(runs)} {phase} runs so far, the best scoring {wording.figure(runs.mean_reward.max())}")
    say(f"\n{summary['conclusion']}\n", "bold")
    if best := best_arm(summary):
        params = summary["arms"][best]["params"]
        rounded = json.loads(json.dumps(params), parse_float=lambda number: float(f"{float(number):.4g}"))
        say(f"Settings:  {json.dumps(rounded, ensure_ascii=False)}")
    if best and (folder / "models").is_dir():
        say(f"Models:    {folder / 'models' / file_name(best)}, one folder for each test seed")
    if (folder / "report.html").exists():
        say(f"Report:    {folder / 'report.html'}")
    say(f"Dashboard: optuna-dashboard {shlex.quote(str(Location.of(folder, None)))}" if folder.is_dir() else "")


def _table(rows: list[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for name in rows[0]:
        table.add_column(
            name, justify="left" if name in ("arm", "variant", "a", "b", "a is") else "right", overflow="fold"
        )
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
