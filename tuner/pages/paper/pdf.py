"""Any chart as a vector PDF of a column's width. It draws Plotly's JSON with matplotlib, so it needs no browser."""

import html
import io
import math
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, MultipleLocator, NullLocator, PercentFormatter
from numpy.typing import NDArray

from tuner.pages.figures.chart import INK, Chart, Json
from tuner.tools.text import printable

WIDTH = 3.3  # inches
FONT_SIZE = 7  # points
COLUMNS = 2  # of panels
_PANEL_HEIGHT = 1.35  # inches
_LEGEND_LINE = 0.14  # inches
_LEGEND_LETTERS = 52  # in a line
_INCHES_PER_PIXEL = 1 / 160
_POINTS_PER_PIXEL = 0.5
_STYLE = {
    "font.size": FONT_SIZE,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a name may have dollars
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.color": "#eeeeee",
}
_MARKERS = {"circle": "o", "diamond": "D", "square": "s", "star": "*", "x": "X", "x-thin": "x"}


def as_pdf(chart: Chart) -> bytes:
    """The figure alone. Its caption is for the paper to set."""
    file = io.BytesIO()
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # the user's own style may ask for smaller fonts, or for LaTeX
        matplotlib.rcParams.update(_STYLE)
        _draw(chart).savefig(file, format="pdf", metadata={"CreationDate": None})  # so that it is the same each time
    return file.getvalue()


def _draw(chart: Chart) -> Figure:
    layout = chart.layout
    numbers = [key.removeprefix("xaxis") for key in layout if key.startswith("xaxis")]
    columns = min(len(numbers), COLUMNS)
    rows = math.ceil(len(numbers) / columns)
    height = rows * _PANEL_HEIGHT if len(numbers) > 1 else chart.height * _INCHES_PER_PIXEL
    figure = Figure((WIDTH, height + 0.15), layout="constrained")
    if chart.task:  # the tasks' figures look alike, and often stand side by side
        figure.suptitle(textwrap.fill(printable(chart.task), _LEGEND_LETTERS), fontsize=FONT_SIZE + 1)
    entries: dict[str, Any] = {}  # of the legend, by label
    first = None
    for index, number in enumerate(numbers):
        y_axis = layout[f"yaxis{number}"]
        axes = figure.add_subplot(rows, columns, index + 1, sharey=first if y_axis.get("matches") else None)
        first = first or axes
        traces = [trace for trace in chart.traces if trace.get("xaxis", "x") == f"x{number}"]
        entries |= _Panel(axes, layout[f"xaxis{number}"], y_axis, columns).draw(traces, layout.get("barmode"))
        if index % columns and y_axis.get("matches"):
            axes.tick_params(labelleft=False)
    if entries and layout.get("showlegend", len(entries) > 1):
        _add_legend(figure, entries)
    return figure


def _add_legend(figure: Figure, entries: dict[str, Any]) -> None:
    columns = max(1, _LEGEND_LETTERS // (max(map(len, entries)) + 6))
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE * math.ceil(len(entries) / columns))
    options = {"ncols": columns, "frameon": False, "columnspacing": 1, "handlelength": 1.4, "borderpad": 0}
    legend = figure.legend(entries.values(), ["-"] * len(entries), loc="outside lower center", **options)
    for shown, label in zip(legend.get_texts(), entries, strict=True):
        shown.set_text(label)  # matplotlib may drop a label that begins with an underscore


class _Panel:
    """One pair of axes."""

    def __init__(self, axes: Axes, x_axis: Json, y_axis: Json, columns: int) -> None:
        self._axes = axes
        self._specs = {"x": x_axis, "y": y_axis}
        self._is_narrow = columns > 1
        self._categories: dict[str, dict[str, int]] = {"x": {}, "y": {}}

    def draw(self, traces: list[Json], barmode: str | None) -> dict[str, Any]:
        """Draws the traces, and gives the legend's entries."""
        bars = [trace for trace in traces if trace["type"] == "bar"]
        drawn = list(zip(bars, self._bars(bars, is_stacked=barmode == "stack"), strict=True))
        for trace in traces:
            if trace["type"] == "scatter":
                drawn.append((trace, self._scatter(trace)))
            elif trace["type"] != "bar":
                raise NotImplementedError(f"a trace of the type {trace['type']} cannot be drawn as a PDF")
        for side in "xy":
            self._style(side)
        return {_plain(trace["name"]): artist for trace, artist in drawn if trace.get("showlegend")}

    def _scatter(self, trace: Json) -> Any:
        x = self._places(trace, "x")
        y = self._places(trace, "y")
        if trace.get("fill") == "toself":
            return self._axes.fill(x, y, color=_paint(trace["fillcolor"]), linewidth=0)[0]
        marker = trace.get("marker", {})
        paint = _paint(marker.get("color", INK))
        self._error_bars(trace, x, y)
        artists = []
        if "lines" in trace["mode"]:
            line = trace.get("line", {})
            line_paint = _paint(line["color"]) if "color" in line else paint
            artists += self._axes.plot(x, y, color=line_paint, linewidth=line.get("width", 2) * _POINTS_PER_PIXEL)
        if "markers" in trace["mode"]:
            symbols = np.broadcast_to(marker.get("symbol", "circle"), x.shape)
            for symbol in sorted(set(symbols.tolist())) or ["circle"]:
                has_it = symbols == symbol
                artists += self._axes.plot(x[has_it], y[has_it], linestyle="none", **_marker(marker, symbol, paint))
        return artists[0]

    def _bars(self, traces: list[Json], is_stacked: bool) -> list[Any]:
        artists = []
        stacked: dict[float, float] = {}  # the length so far, by place
        thickness = 0.8 if is_stacked else 0.8 / max(len(traces), 1)
        for index, trace in enumerate(traces):
            is_flat = trace.get("orientation") == "h"
            places = self._places(trace, "y" if is_flat else "x")
            lengths = self._places(trace, "x" if is_flat else "y")
            starts = np.array([stacked.get(place, 0.0) for place in places])
            ends = starts + lengths
            if is_stacked:
                stacked |= dict(zip(places, ends, strict=True))
            else:
                places = places - 0.4 + (index + 0.5) * thickness
            draw = self._axes.barh if is_flat else self._axes.bar
            artists.append(draw(places, lengths, thickness, starts, color=_paint(trace["marker"]["color"])))
            self._error_bars(trace, *((ends, places) if is_flat else (places, ends)))
        return artists

    def _error_bars(self, trace: Json, x: NDArray, y: NDArray) -> None:
        for side in "xy":
            if bar := trace.get(f"error_{side}"):
                lengths = np.array([bar.get("arrayminus", bar["array"]), bar["array"]], float)
                lengths = lengths.clip(min=0)  # rounding can put an end just past the centre
                style = {"ecolor": _paint(bar.get("color", INK)), "elinewidth": 0.9, "capsize": 1.8, "capthick": 0.9}
                self._axes.errorbar(x, y, fmt="none", **{f"{side}err": lengths}, **style)

    def _places(self, trace: Json, side: str) -> NDArray:
        """A trace's coordinates as numbers. Categories are numbered as they first appear."""
        values = trace[side]
        if self._specs[side].get("type") == "category":
            known = self._categories[side]
            values = [None if value is None else known.setdefault(value, len(known)) for value in values]
        return np.array(values, float)

    def _style(self, side: str) -> None:
        spec = self._specs[side]
        axes = self._axes
        axis = getattr(axes, f"{side}axis")
        title = _plain(spec.get("title", {}).get("text", ""))
        if side == "x":
            title = textwrap.fill(title, 24 if self._is_narrow else 36)
        axis.set_label_text(title)
        axis.grid(spec.get("showgrid", True))
        if spec.get("type") == "log":
            axes.set(**{f"{side}scale": "log"})
            axis.set_minor_locator(NullLocator())
        self._set_ticks(side)
        if spec.get("zeroline"):
            line = axes.axvline if side == "x" else axes.axhline
            line(0, color=_paint(spec.get("zerolinecolor", INK)), linewidth=0.6)
        if spec.get("rangemode") == "tozero":
            axes.update_datalim([(0, 0)], updatex=side == "x", updatey=side == "y")
            axes.autoscale(axis=side)
        if "range" in spec:
            axes.set(**{f"{side}lim": spec["range"]})
        if spec.get("autorange") == "reversed":
            axis.set_inverted(True)

    def _set_ticks(self, side: str) -> None:
        spec = self._specs[side]
        axis = getattr(self._axes, f"{side}axis")
        categories = self._categories[side]
        if categories or "tickvals" in spec:
            labels = [_plain(label) for label in categories or spec["ticktext"]]
            axis.set_ticks(list(categories.values()) or spec["tickvals"], labels)
            if side == "x" and len(labels) * max(map(len, labels), default=0) > (16 if self._is_narrow else 40):
                for shown in axis.get_ticklabels():
                    shown.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")
            if categories:
                self._axes.set(**{f"{side}lim": (-0.5, len(categories) - 0.5)})
        elif spec.get("type") != "log":
            spaced = MaxNLocator(3 if self._is_narrow else 5, steps=[1, 2, 5, 10])
            axis.set_major_locator(MultipleLocator(spec["dtick"]) if "dtick" in spec else spaced)
            low, high = axis.get_data_interval()
            if spec.get("tickformat", "").endswith("%"):
                axis.set_major_formatter(PercentFormatter(1, decimals=0))
            elif high - low >= 10_000:
                axis.set_major_formatter(EngFormatter(sep=""))


def _marker(marker: Json, symbol: str, paint: Any) -> dict[str, Any]:
    """A Plotly marker as the arguments of matplotlib's `plot`."""
    is_open = symbol.endswith("-open")
    outline = marker.get("line", {})
    shrunk = 0.75 if symbol == "diamond" else 1  # matplotlib measures its side, and Plotly its diagonal
    return {
        "marker": _MARKERS[symbol.removesuffix("-open")],
        "markersize": marker.get("size", 6) * _POINTS_PER_PIXEL * shrunk,
        "markerfacecolor": "none" if is_open else paint,
        "markeredgecolor": paint if is_open else _paint(outline.get("color", INK)),
        "clip_on": False,  # a winner often sits on a bound
        "in_layout": False,
        "markeredgewidth": outline.get("width", 0) * _POINTS_PER_PIXEL,
    }


def _paint(colour: str) -> Any:
    """A CSS colour as matplotlib takes it."""
    if not colour.startswith("rgba("):
        return colour
    red, green, blue, opacity = map(float, colour.removeprefix("rgba(").removesuffix(")").split(","))
    return red / 255, green / 255, blue / 255, opacity


def _plain(label: str) -> str:
    """Undoes the escaping of a label for Plotly."""
    return printable(html.unescape(label.replace("<br>", "\n")))
