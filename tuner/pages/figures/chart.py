"""What the figures share. They are built as plain Plotly JSON, since Plotly's objects take seconds to validate."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.analysis import Analysis
from tuner.pages.tasks import score_name
from tuner.study_file.model import BASELINE

# Okabe and Ito's colours, which stay apart for colour-blind readers, then some of Paul Tol's.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#332288", "#999933", "#882255")
GREY = "#777777"
INK = "#222222"
PANEL_HEIGHT = 230
LINE_HEIGHT = 16
DIAMOND = {"symbol": "diamond", "size": 13, "line": {"width": 1.5, "color": INK}}
Json = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str  # what the marks mean, so that it can be understood by itself
    traces: list[Json]
    layout: Json
    height: int = 380
    task: str = ""  # if it shows only one of several

    def bare(self) -> Json:
        """The figure alone, for a page that shows the title and the caption itself."""
        layout = {
            "template": {"layout": {}},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
            "height": self.height,
            "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
            "legend": {"orientation": "h", "xref": "container", "x": 0, "yref": "container", "y": 0},
            "hovermode": "closest",
        }
        return {"data": self.traces, "layout": layout | self.layout}

    def captioned(self, letters: int) -> Json:
        """The figure with its title and caption inside, in lines of that many letters, as Plotly cannot wrap."""
        figure = self.bare()
        lines = wrapped(self.caption, letters)
        top = 58 + 15 * (lines.count("<br>") + 1)
        subtitle = {"text": lines, "font": {"size": 11, "color": "#555"}}
        place = {"x": 0, "xanchor": "left", "y": 1, "yanchor": "top", "pad": {"t": 20, "l": 4}}
        figure["layout"]["title"] = {"text": text(self.title), "font": {"size": 14}, "subtitle": subtitle} | place
        figure["layout"]["margin"]["t"] = top
        figure["layout"]["height"] += top
        return figure


def colour(analysis: Analysis, arm: str, opacity: float = 1.0) -> str:
    """The colour of an arm, which is the same in every figure."""
    if arm == BASELINE:
        code = GREY
    else:
        index = list(analysis.study.arms).index(arm)
        code = COLOURS[index % len(COLOURS)]
    red, green, blue = bytes.fromhex(code.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"


def named(label: str, in_legend: bool = True) -> Json:
    """The keys that name a trace. A click in the legend hides all the traces of that name."""
    return {"name": wrapped(label, 34), "legendgroup": text(label), "showlegend": in_legend}


def dots(x: Iterable[Any], y: Iterable[Any], label: str, in_legend: bool = True, **marker: Any) -> Json:
    trace = {"type": "scatter", "mode": "markers", "x": short(x), "y": short(y), "marker": marker}
    return trace | named(label, in_legend)


def short(values: Iterable[Any]) -> list[Any]:
    """Rounds numbers to the digits that a screen can show, which keeps the report small."""
    return [_shortened(value) for value in values]


def _shortened(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return float(f"{value:.7g}")


def band(x: Sequence[Any], intervals: Iterable[Sequence[float]], label: str, paint: str) -> Json:
    """A shaded area that has an interval at each x."""
    low, high = zip(*intervals, strict=True)
    outline = dots([*x, *reversed(x)], high + low[::-1], label, False)
    return outline | {"mode": "none", "hoverinfo": "skip", "fill": "toself", "fillcolor": paint}


def error_bar(centre: float, interval: Sequence[float] | None, paint: str = INK) -> Json:
    low, high = interval or (centre, centre)
    return {"array": [high - centre], "arrayminus": [centre - low], "thickness": 2, "width": 4, "color": paint}


def error_bars(estimates: Sequence[tuple[float, Sequence[float] | None]]) -> Json:
    """Thin bars for the points of one trace, from their centres and intervals."""
    bars = [error_bar(centre, interval) for centre, interval in estimates]
    lengths = {side: short(bar[side][0] for bar in bars) for side in ("array", "arrayminus")}
    return bars[0] | lengths | {"thickness": 1}


def axis(title: str = "", **options: Any) -> Json:
    heading = {"text": wrapped(title, 34), "standoff": 6}
    return {"title": heading, "automargin": True, "zeroline": False, "gridcolor": "#eee"} | options


def rows_axis(labels: Iterable[str], notes: Sequence[str] = ()) -> Json:
    """A y axis with one row for each label, from the top. No label is cut, since two may differ in any letter."""
    ticks = [wrapped(label, 18) for label in labels]
    for row, note in enumerate(notes):
        if note:
            ticks[row] += "<br>" + wrapped(f"({note})", 18)
    rows: Json = {"tickvals": list(range(len(ticks))), "ticktext": ticks, "range": [len(ticks) - 0.4, -0.6]}
    return axis(showgrid=False, ticksuffix=" ", **rows)


def rows_height(y_axis: Json, least: int) -> int:
    """The height of the rows of a `rows_axis`. Each has room for the longest label, and at least `least` pixels."""
    ticks = y_axis["ticktext"]
    lines = max((tick.count("<br>") + 1 for tick in ticks), default=1)
    return len(ticks) * max(least, LINE_HEIGHT * lines + 10)


def score_axis(analysis: Analysis, what: str = "") -> Json:
    """An axis of scores. `what` names a score of the search, for an upright axis that may be short."""
    study = analysis.study
    better = "lower" if study.scoring.direction == "minimize" else "higher"
    hint = f"({better} is better)"
    title = f"{text(what)}<br>{hint}" if what else wrapped(f"{score_name(analysis)} {hint}", 34)
    return axis() | {"title": {"text": title, "standoff": 6}}


def panels(x_axes: list[Json], y_axis: Json) -> tuple[Json, int]:
    """The layout and height of plots side by side. The report lowers their columns on a narrow screen."""
    columns = max(min(len(x_axes), 3), 1)
    rows = math.ceil(len(x_axes) / columns)
    layout = {"grid": {"rows": rows, "columns": columns, "pattern": "independent", "xgap": 0.25, "ygap": 0.35}}
    for index, x_axis in enumerate(x_axes):
        number = _axis_number(index)
        layout[f"xaxis{number}"] = x_axis
        layout[f"yaxis{number}"] = axis(matches="y") if index else y_axis
    return layout, 60 + PANEL_HEIGHT * rows


def panel(index: int) -> Json:
    """The keys that put a trace in the panel with that index."""
    number = _axis_number(index)
    return {"xaxis": f"x{number}", "yaxis": f"y{number}"}


def _axis_number(index: int) -> str:
    """Plotly calls its axes x, x2, x3 and so on."""
    return str(index + 1) if index else ""


def text(value: object) -> str:
    """Escapes a label, in which Plotly would read tags, and TeX between dollars."""
    return html.escape(str(value), quote=False).replace("$", "&#36;")


def wrapped(words: str, letters: int) -> str:
    return "<br>".join(map(text, textwrap.wrap(words, letters, break_on_hyphens=False)))
