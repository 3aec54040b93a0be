"""report.html, which opens offline, and the tables as CSV."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from tuner.analysis import Analysis
from tuner.files import write_whole
from tuner.pages import rows
from tuner.pages.conclusion import unseen_failures
from tuner.pages.methods import methods, space_rows
from tuner.pages.summary import summarise
from tuner.study_file.yaml_text import to_yaml


def write_report(analysis: Analysis, figures: dict[str, Figure]) -> Path:
    template = files(__package__).joinpath("report.html.j2").read_text("utf-8")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = jinja.from_string(template).render(
        study=analysis.study,
        summary=summarise(analysis),
        best=analysis.best_arm,
        unseen=unseen_failures(analysis),
        settings={name: to_yaml({"params": arm["params"]}) for name, arm in analysis.arms.items() if arm["params"]},
        arms=rows.arm_rows(analysis),
        comparisons=rows.comparison_rows(analysis),
        variants=rows.variant_rows(analysis),
        figures={name: json.loads(figure.to_json()) for name, figure in figures.items()},
        methods=methods(analysis),
        space=space_rows(analysis.history),
        plotly=get_plotlyjs(),
    )
    path = analysis.folder / "report.html"
    write_whole(path, page)
    return path


def write_tables(analysis: Analysis) -> list[Path]:
    paths = []
    for name in ("trials", "runs", "episodes", "curves"):
        table = getattr(analysis, name).rename(columns=_cell)
        for column in table.select_dtypes(exclude=["number", "bool"]):
            table[column] = table[column].map(_cell)
        paths.append(analysis.folder / f"{name}.csv")
        write_whole(paths[-1], table.to_csv(index=False))
    return paths


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
