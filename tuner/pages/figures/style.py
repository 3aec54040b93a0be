"""What the figures share: the data, each arm's colour, and the layout."""

import html
import textwrap
from collections.abc import Iterable
from typing import Any

from plotly.colors import hex_to_rgb
from plotly.graph_objects import Figure

from tuner.analysis import Analysis
from tuner.study_file.model import BASELINE

# Okabe and Ito's colours, which stay apart for colour-blind readers, then some of Paul Tol's.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#332288", "#999933", "#882255")
GREY = "#777777"


class Data:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.study, self.arms = analysis, analysis.study, analysis.arms
        self.score = text(self.study.evaluation.metric)
        self.unit = f"{self.score} per episode"
        self.searched = analysis.trials.dropna(subset=["trial", "search_reward"])

    def colour(self, arm: str, opacity: float = 1.0) -> str:
        colour = GREY if arm == BASELINE else _COLOURS[list(self.arms).index(arm) % len(_COLOURS)]
        return "rgba({},{},{},{})".format(*hex_to_rgb(colour), opacity)

    def named(self, arm: str, legend: bool = True) -> dict[str, Any]:
        """A trace's place in the legend. A click there hides all of the arm's traces."""
        return {"name": text(arm), "legendgroup": text(arm), "showlegend": legend}


def blank() -> Figure:
    """Without Plotly's default template, which is slow to copy and larger than most of these figures."""
    return Figure(layout={"template": {"layout": {}}})


def text(value: object) -> str:
    """Plotly reads tags in any label, and TeX between dollars."""
    return html.escape(str(value), quote=False).replace("$", "&#36;")


def rows_axis(labels: Iterable[str]) -> dict[str, Any]:
    """A y axis with one labelled row for each label, from the top."""
    labels = [text(textwrap.shorten(label, 60) if " " in label else label[:60]) for label in labels]
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.4, -0.6],
        "showgrid": False,
        "ticklabelstandoff": 8,
    }


def error_bar(mean: float, interval: list[float] | None, **style: Any) -> dict[str, Any]:
    low, high = interval or (mean, mean)
    return {"array": [high - mean], "arrayminus": [mean - low], "thickness": 2, "width": 5} | style


def styled(figure: Figure, title: str, caption: str, x: str | None, y: str | None, height: int = 380) -> Figure:
    """The caption says what the marks and bands mean. It is part of the figure, so that it goes where that goes."""
    if not figure.data:
        return figure
    lines = textwrap.wrap(caption, 105)
    top = 56 + 16 * len(lines)
    figure.update_layout(
        title={"text": title, "subtitle": {"text": "<br>".join(lines), "font": {"size": 12, "color": "#555"}}},
        title_x=0.01,
        title_xanchor="left",
        title_y=1,
        title_yanchor="top",
        title_pad_t=20,
        title_font_size=16,
        font={"family": "system-ui, sans-serif", "size": 12, "color": "#222"},
        paper_bgcolor="white",
        plot_bgcolor="white",
        height=height + top,
        margin={"l": 70, "r": 20, "t": top + 10, "b": 50},
        hovermode="closest",
    )
    figure.update_xaxes(automargin=True, zeroline=False, gridcolor="#eee", **({"title_text": x} if x else {}))
    figure.update_yaxes(automargin=True, zeroline=False, gridcolor="#eee", **({"title_text": y} if y else {}))
    return figure
