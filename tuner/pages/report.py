"""report.html, which opens offline, and the tables as CSV."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from tuner.analysis import Analysis
from tuner.pages import rows
from tuner.pages.ablation import ablation_rows, ablation_sentences
from tuner.pages.agent import agent_sentences
from tuner.pages.cautions import sifted_cautions
from tuner.pages.conclusion import conclusion, conclusion_parts, next_steps, unseen_failures
from tuner.pages.facts import has_repeats, name_of_test
from tuner.pages.figures.chart import PANEL_HEIGHT, Chart
from tuner.pages.methods import methods, space_rows
from tuner.pages.settings import WholeSetting, description, whole_setting
from tuner.pages.status import standing
from tuner.pages.tasks import aggregate_heading, held_out_heading, task_heading
from tuner.tools.files import write_whole


def write_report(analysis: Analysis, charts: dict[str, Chart]) -> Path:
    """Writes report.html into the study's folder, and gives its path."""
    template = files(__package__).joinpath("report.html.j2").read_text("utf-8")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    study = analysis.study
    history = analysis.record
    page = jinja.from_string(template).render(
        study=study,
        conclusion=conclusion_parts(analysis),
        standings=[] if analysis.header.finished else [standing(history, arm) for arm in study.arms],
        to_copy=_to_copy(analysis),
        by_task=rows.task_rows(analysis),
        warnings=sifted_cautions(analysis),
        next_steps=next_steps(analysis),
        test=name_of_test(analysis),
        whole=_section(analysis, aggregate_heading(analysis)),
        tasks={task: _section(own, task_heading(analysis, task)) for task, own in analysis.tasks.items()},
        notes=_notes(analysis),
        held_out=rows.held_out_rows(analysis) if analysis.ranking else [],
        held_out_heading=held_out_heading(analysis) if analysis.held_out else "",
        descriptions={name: description(analysis, name) for name in study.arms},
        entrants=rows.entrant_rows(analysis),
        comparisons=rows.comparison_rows(analysis),
        has_repeats=has_repeats(analysis),
        ablations=ablation_rows(analysis),
        ablation_sentences=ablation_sentences(analysis),
        text_columns=rows.TEXT_COLUMNS,
        charts=charts,
        figures={name: chart.bare() for name, chart in charts.items()},
        panel_height=PANEL_HEIGHT,
        methods=methods(analysis),
        space=space_rows(history),
        plotly=get_plotlyjs(),
    )
    path = analysis.folder / "report.html"
    write_whole(path, page)
    return path


def _to_copy(analysis: Analysis) -> dict[WholeSetting, list[str]]:
    """The recommended setting. With tasks, each form that it takes has the tasks on which it does."""
    settings: dict[WholeSetting, list[str]] = {}
    for task, own in analysis.parts.items():
        if analysis.recommended and (setting := whole_setting(own, analysis.recommended)):
            settings.setdefault(setting, []).append(task)
    return settings


def _notes(analysis: Analysis) -> list[str]:
    """What the page says under the table of arms, after the words that every study has."""
    notes = rows.notes_on_arms(analysis)
    unseen = unseen_failures(analysis)
    if unseen and unseen not in conclusion(analysis):
        notes.append(unseen)
    return notes


def _section(analysis: Analysis, heading: str) -> dict[str, Any]:
    """What the page shows of the whole study, and again of each task."""
    others = [] if analysis.tasks else [name for name in rows.in_order(analysis) if name != analysis.recommended]
    has_test = any(scores.all_runs for scores in analysis.scores.values())
    return {
        "heading": heading,
        "arms": rows.arm_rows(analysis) if has_test else [],
        "winners": rows.winner_rows(analysis),
        "metrics": rows.metric_rows(analysis),
        "variants": rows.variant_rows(analysis),
        "agent": " ".join(agent_sentences(analysis)),
        "settings": {name: setting for name in others if (setting := whole_setting(analysis, name))},
    }


def write_tables(analysis: Analysis) -> list[Path]:
    """Writes each table as CSV into the study's folder, and gives their paths."""
    paths = []
    for name in ("trials", "runs", "episodes", "curves"):
        path = analysis.folder / f"{name}.csv"
        write_whole(path, as_csv(getattr(analysis, name)))
        paths.append(path)
    return paths


def as_csv(table: pd.DataFrame) -> str:
    """A table as CSV that is safe to open in a spreadsheet."""
    table = table.rename(columns=_cell)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_cell)
    return table.to_csv(index=False)


def _cell(value: Any) -> Any:
    """Prepares a value for a CSV file."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # a spreadsheet would run text that starts like a formula
    return value
