"""report.html, which opens offline, and the tables as CSV."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from tuner.files import write_whole
from tuner.results import wording
from tuner.results.methods import methods, space_rows
from tuner.results.results import Results
from tuner.results.summary import all_arms, best_arm
from tuner.spec.reader import to_yaml


def write_report(results: Results, figures: dict[str, Figure]) -> Path:
    summary, study = results.summary(), results._study
    source = files(__package__).joinpath("report.html.j2").read_text("utf-8")
    page = (
        jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        .from_string(source)
        .render(
            study=study,
            summary=summary,
            best=best_arm(summary),
            settings={
                name: to_yaml({"params": arm["params"]}) for name, arm in all_arms(summary).items() if arm["params"]
            },
            arms=wording.arm_rows(summary),
            comparisons=wording.comparison_rows(summary),
            variants=wording.variant_rows(summary),
            figures={name: json.loads(figure.to_json()) for name, figure in figures.items()},
            methods=methods(results),
            space=space_rows(study),
            plotly=get_plotlyjs(),
        )
    )
    write_whole(path := results.folder / "report.html", page)
    return path


def write_tables(results: Results) -> list[Path]:
    paths = []
    for name in ("trials", "runs", "episodes", "curves"):
        table = getattr(results, name).rename(columns=_cell)
        for column in table.select_dtypes(exclude=["number", "bool"]):
            table[column] = table[column].map(_cell)
        paths.append(results.folder / f"{name}.csv")
        write_whole(paths[-1], table.to_csv(index=False))
    return paths


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
