"""Figures of the search."""

import math
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pandas as pd

from tuner.analysis import Analysis, TaskAnalysis
from tuner.pages.facts import has_earlier_test
from tuner.pages.figures.chart import (
    INK,
    Chart,
    Json,
    axis,
    colour,
    dots,
    error_bars,
    named,
    panel,
    panels,
    rows_axis,
    rows_height,
    score_axis,
    short,
    text,
)
from tuner.study_file.space import Choices, Range
from tuner.tools.text import counted, figure, joined

MOST_DOTS = 30_000  # in one figure, which bounds the report's size
_LOST = "x"
_PRUNED = "circle-open"
_STAR = {"symbol": "star", "size": 15, "line": {"width": 1, "color": INK}}


def history(analysis: Analysis) -> Chart:
    """Draws the settings' search scores, in the order in which they were tried."""
    tried = _tried(analysis)
    tried = tried[tried["repeat"] == tried.arm.map(lambda arm: shown_repeat(analysis, arm))]
    searched = tried.dropna(subset="search_reward")
    traces = []
    for name, own in searched.groupby("arm", sort=False):
        paint = colour(analysis, name, 0.7)
        trials = dots(own.trial.tolist(), own.search_reward, name, **_marks(own, paint))
        traces.append(trials | {"hovertemplate": "trial %{x}: %{y:.4g}"})
        won = own[own.winner]
        traces.append(dots(won.trial.tolist(), won.search_reward, name, False, color=colour(analysis, name), **_STAR))
    caption = "Each dot is a setting, in the order in which they were tried. Its search score is the mean of its runs."
    caption += _about_marks(analysis, tried) + about_repeats(analysis)
    layout = {"xaxis": axis("trial"), "yaxis": score_axis(analysis, "search score"), "showlegend": True}
    return Chart("The search", caption, traces, layout)


def parameters(analysis: Analysis) -> Chart:
    """Draws the search score against each parameter, with a panel for each."""
    tried = _tried(analysis)
    searched = tried.dropna(subset="search_reward")
    spaces = {name: analysis.history.dimensions(name) for name in searched.arm.unique()}
    shown: dict[tuple[str, str], list[Range | Choices]] = {}  # by name and scale, since arms may differ in that
    for space in spaces.values():
        for key, dimension in space.items():
            shown.setdefault((key, _scale(dimension)), []).append(dimension)

    stride = math.ceil(len(searched) * len(shown) / MOST_DOTS)
    traces = []
    for name, own in searched.groupby("arm", sort=False):
        paint = colour(analysis, name, 0.6)
        won = own[own.winner]
        for index, (key, dimension) in enumerate(spaces[name].items()):
            scale = _scale(dimension)
            place = panel(list(shown).index((key, scale)))
            some = own[::stride]
            settings = dots(_along(some, key, scale), some.search_reward, name, index == 0, **_marks(some, paint))
            winners = dots(_along(won, key, scale), won.search_reward, name, False, color=paint, **_STAR)
            traces += [settings | place, winners | place]

    x_axes = [_parameter_axis(key, scale, dimensions) for (key, scale), dimensions in shown.items()]
    layout, height = panels(x_axes, score_axis(analysis, "search score"))
    caption = "Each dot is a setting, at the mean of its search runs." + _about_marks(analysis, tried)
    if analysis.study.search.repeats > 1:
        caption += " This shows all the repeated searches."
    if stride > 1:
        caption += f" One setting in {stride} is shown."
    return Chart("Score against each parameter", caption, traces, layout | {"showlegend": True}, height)


def importances(analysis: Analysis, arms: Iterable[str] | None = None) -> Chart:
    """Draws how much each parameter matters in those arms, or by default in all."""
    title = "What sets the best trials apart"
    by_arm = {arm: shares for arm, shares in analysis.importances.items() if arms is None or arm in arms}
    if not by_arm:
        blank = {"xaxis": {"visible": False}, "yaxis": {"visible": False}}
        return Chart(title, "This study cannot tell which parameters matter.", [], blank, height=20)

    names = list(dict.fromkeys(chain.from_iterable(by_arm.values())))
    traces = []
    for arm, shares in by_arm.items():
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": short(importance.share for importance in shares.values()),
            "y": [names.index(name) for name in shares],
            "error_x": error_bars([(importance.share, importance.interval) for importance in shares.values()]),
            "marker": {"color": colour(analysis, arm)},
            "hovertemplate": "%{x:.0%}",
        }
        traces.append(bars | named(arm))
    caption = (
        "Each parameter's share in what sets the best tenth of the trials apart from the rest (PED-ANOVA). One that "
        "the search settled early gets little, though it may matter. Lines are 90% intervals."
    )
    if analysis.tasks:
        caption += " The trials of all tasks are ranked together, by their normalised scores."
    if analysis.study.search.repeats > 1:
        caption += " This shows the first of the repeated searches."
    y_axis = rows_axis(names)
    layout = {"xaxis": axis("share of importance", tickformat=".0%"), "yaxis": y_axis, "showlegend": True}
    return Chart(title, caption, traces, layout, 110 + rows_height(y_axis, 26 + 10 * len(by_arm)))


def _tried(analysis: Analysis) -> pd.DataFrame:
    """The settings that have a run in the search. Their `symbol` says how those runs ended, whatever later ones did."""
    states: dict[tuple, set[str]] = {}
    for run in analysis.runs.query("phase == 'search'").itertuples():
        states.setdefault((run.arm, run.repeat, run.trial), set()).add(run.state)
    settings = analysis.trials.dropna(subset="trial")
    symbols = [_symbol(states.get((row.arm, row.repeat, row.trial), set())) for row in settings.itertuples()]
    return settings.assign(symbol=symbols).dropna(subset="symbol")


def _symbol(states: set[str]) -> str | None:
    if states & {"diverged", "failed"}:
        return _LOST
    if "pruned" in states:
        return _PRUNED
    return "circle" if states else None


def _marks(settings: pd.DataFrame, paint: str) -> Json:
    return {"symbol": settings.symbol.tolist(), "color": paint, "size": 6, "line": {"width": 1, "color": paint}}


def _about_marks(analysis: Analysis, tried: pd.DataFrame) -> str:
    """Explains the marks that a figure of these settings has, and those that it lacks."""
    drawn = tried.dropna(subset="search_reward")
    sentences = []
    if isinstance(analysis, TaskAnalysis):
        sentences.append("Only the runs on this task count here.")
    if drawn.winner.any():
        sentences.append(f"A star is a winner{' of the earlier test' if has_earlier_test(analysis) else ''}.")
    if (drawn.symbol == _PRUNED).any():
        sentences.append("A ring had a run pruned, which has its score from when it was stopped.")
    if (drawn.symbol == _LOST).any():
        failure_reward = analysis.study.scoring.failure_reward
        effect = "its mean leaves out" if failure_reward is None else f"counts as {figure(failure_reward)}"
        sentences.append(f"A cross had a run crash or diverge, which {effect}.")
    if unscored := len(tried) - len(drawn):
        sentences.append(f"{counted(unscored, 'setting')} lost every run, and cannot be drawn.")
    return "".join(f" {sentence}" for sentence in sentences)


def shown_repeat(analysis: Analysis, arm: str) -> int:
    """The search of an arm that is drawn, where there is room for only one."""
    return analysis.repeat_of(arm) or 0


def about_repeats(analysis: Analysis) -> str:
    repeats = analysis.study.search.repeats
    if repeats == 1:
        return ""
    shown = [f"repeat {shown_repeat(analysis, arm)} of {arm}" for arm in analysis.study.tuned_arms()]
    return f" Each arm has {repeats:,} searches, and this shows {joined(shown or ['none'])}."


def _scale(dimension: Range | Choices) -> str:
    if isinstance(dimension, Choices):
        return "category"
    if dimension.log == "near_one":
        return "near_one"
    return "log" if dimension.log else "linear"


def _along(settings: pd.DataFrame, key: str, scale: str) -> pd.Series:
    """The places of the settings along a parameter's axis."""
    values = settings.get(f"params_{key}", pd.Series(np.nan, settings.index))
    if scale == "category":
        return values.map(_category, na_action="ignore")
    return 1 - values if scale == "near_one" else values


def _category(value: object) -> str:
    return text(f"{value:g}" if isinstance(value, float) else value)


def _parameter_axis(key: str, scale: str, dimensions: list[Range | Choices]) -> Json:
    if scale in ("category", "linear"):
        return axis(key, type=scale)
    ends = [end for dimension in dimensions for end in dimension.extremes()]
    if scale == "log":
        ticks = _log_ticks(min(ends), max(ends))
        return axis(key, type="log", tickvals=ticks, ticktext=[f"{tick:g}" for tick in ticks])
    ticks = _log_ticks(1 - max(ends), 1 - min(ends))
    return axis(key, type="log", autorange="reversed", tickvals=ticks, ticktext=[f"{1 - tick:.9g}" for tick in ticks])


def _log_ticks(low: float, high: float) -> list[float]:
    """Chooses three to five round values for a log axis, on which Plotly may show a single one."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5)):
        ticks = [digit * 10.0**power for power in powers for digit in digits]
        ticks = [tick for tick in ticks if 0.999 * low <= tick <= 1.001 * high]
        if len(ticks) >= 3:
            return ticks[:: math.ceil(len(ticks) / 5)]
    return [low, float(f"{math.sqrt(low * high):.2g}"), high]
