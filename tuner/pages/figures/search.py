"""Figures of the search and the race."""

import math
from collections.abc import Iterable
from itertools import chain
from statistics import fmean

import numpy as np
import pandas as pd

from tuner.analysis import Analysis, TaskAnalysis
from tuner.analysis.importance import Importance
from tuner.analysis.scores import trial_scores
from tuner.pages.figures.chart import (
    COLOURS,
    GREY,
    INK,
    Chart,
    Json,
    axis,
    colour,
    dots,
    error_bar,
    named,
    panel,
    panels,
    rows_axis,
    score_axis,
    short,
    text,
)
from tuner.study_file.space import Choices, Range

MOST_DOTS = 30_000  # in one figure, which bounds the report's size
_STAR = {"symbol": "star", "size": 15, "line": {"width": 1, "color": INK}}


def luck(analysis: Analysis) -> Chart:
    """Draws each arm's best trial score, and the score that its winner was chosen on, beside its test mean."""
    rows: dict[str, list[float | None]] = {}  # by arm, with a score for each of the marks
    for name in analysis.ranking:
        arm = analysis.arms[name]
        if arm.search_rewards:
            rows[name] = [_best_trial_score(analysis, name), fmean(arm.search_rewards), arm.mean_reward]
    marks: dict[str, Json] = {
        "best trial score": {"symbol": "x-thin-open", "color": COLOURS[4]},
        "score when chosen": {"symbol": "circle-open", "color": GREY},
        "test mean": {"symbol": "diamond", "color": INK},
    }
    columns = zip(*rows.values(), strict=True)
    traces = []
    for (label, marker), scores in zip(marks.items(), columns, strict=False):
        trace = dots(scores, range(len(rows)), label, size=11, line={"width": 2}, **marker)
        traces.append(trace | {"hoverinfo": "x+name"})
    caption = (
        "A usual tuner reports the best score that its search saw. The winner was chosen on another score, and then "
        "tested on fresh seeds. Whatever the first two have over the test mean was luck."
    )
    layout = {"xaxis": score_axis(analysis), "yaxis": rows_axis(rows)}
    return Chart("How much was luck", caption, traces, layout, 130 + 44 * len(rows))


def history(analysis: Analysis) -> Chart:
    """Draws the settings' search scores, in the order in which they were tried."""
    searched = _searched(analysis).query("repeat == 0")
    traces = []
    for name, own in searched.groupby("arm", sort=False):
        symbols = np.where(own.state == "complete", "circle", "x").tolist()
        paint = colour(analysis, name, 0.7)
        trials = dots(own.trial.tolist(), own.search_reward, name, color=paint, size=6, symbol=symbols)
        traces.append(trials | {"hovertemplate": "trial %{x}: %{y:.4g}"})
        won = own[own.winner]
        traces.append(dots(won.trial.tolist(), won.search_reward, name, False, color=colour(analysis, name), **_STAR))
    caption = "Each dot is a setting, in the order in which they were tried. Its search score is the mean of its runs."
    caption += _on_this_task(analysis)
    caption += _stars(searched)
    if (searched.state != "complete").any():
        caption += " Crosses diverged or were pruned."
    layout = {"xaxis": axis("trial"), "yaxis": score_axis(analysis, "search score"), "showlegend": True}
    return Chart("The search", caption + _first_repeat(analysis), traces, layout)


def race(analysis: Analysis) -> Chart:
    """Draws each finalist's mean as its race runs come in, with a panel for each arm."""
    runs = analysis.runs.query("phase == 'confirm' and repeat == 0").dropna(subset="mean_reward")
    arms = list(runs.arm.unique())
    traces = []
    winners = {(row.arm, row.trial) for row in analysis.trials.query("winner and repeat == 0").itertuples()}
    for (name, trial), own in runs.groupby(["arm", "trial"], sort=False):
        has_won = (name, trial) in winners
        means = own.mean_reward.expanding().mean()
        paint = colour(analysis, name, 1 if has_won else 0.35)
        line = dots(range(1, len(own) + 1), means, f"trial {trial}", False, color=paint, size=8 if has_won else 5)
        line |= {"mode": "lines+markers", "line": {"width": 3 if has_won else 1.3}}
        traces.append(line | panel(arms.index(name)))
    longest = max((len(trace["x"]) for trace in traces), default=1)
    x_axes = [axis(f"{name}: race runs so far", dtick=math.ceil(longest / 6)) for name in arms]
    layout, height = panels(x_axes, score_axis(analysis, "race score"))
    caption = (
        "The most promising settings trained again on fresh seeds, and after each round the worse half dropped out. "
        "Each line is the mean of one setting's race runs so far."
    )
    if winners:
        caption += " A thick line is a winner."
    return Chart("The race", caption + _first_repeat(analysis), traces, layout, height)


def parameters(analysis: Analysis) -> Chart:
    """Draws the search score against each parameter, with a panel for each."""
    searched = _searched(analysis)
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
            settings = dots(_along(some, key, scale), some.search_reward, name, index == 0, color=paint, size=5)
            winners = dots(_along(won, key, scale), won.search_reward, name, False, color=paint, **_STAR)
            traces += [settings | place, winners | place]

    x_axes = [_parameter_axis(key, scale, dimensions) for (key, scale), dimensions in shown.items()]
    layout, height = panels(x_axes, score_axis(analysis, "search score"))
    caption = "Each dot is a setting, at the mean of its search runs." + _on_this_task(analysis) + _stars(searched)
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
            "error_x": _error_bars(shares.values()),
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
    layout = {"xaxis": axis("share of importance", tickformat=".0%"), "yaxis": rows_axis(names), "showlegend": True}
    height = 110 + len(names) * (26 + 10 * len(by_arm))
    return Chart(title, caption + _first_repeat(analysis), traces, layout, height)


def _error_bars(shares: Iterable[Importance]) -> Json:
    bars = [error_bar(importance.share, importance.interval) for importance in shares]
    return bars[0] | {
        "array": short(bar["array"][0] for bar in bars),
        "arrayminus": short(bar["arrayminus"][0] for bar in bars),
        "thickness": 1,
    }


def _best_trial_score(analysis: Analysis, arm: str) -> float | None:
    """The score that a usual tuner would report, as a mean over the arm's searches."""
    luckiest = []
    for repeat in range(analysis.study.search.repeats):
        scores = [score for _, score in trial_scores(analysis.history, arm, repeat)]
        if scores:
            luckiest.append(max(scores, key=analysis.study.scoring.merit))
    return fmean(luckiest) if luckiest else None


def _searched(analysis: Analysis) -> pd.DataFrame:
    return analysis.trials.dropna(subset=["trial", "search_reward"])


def _stars(settings: pd.DataFrame) -> str:
    return " A star is a winner." if settings.winner.any() else ""


def _on_this_task(analysis: Analysis) -> str:
    return " Only the runs on this task count here." if isinstance(analysis, TaskAnalysis) else ""


def _first_repeat(analysis: Analysis) -> str:
    return " This shows the first of the repeated searches." if analysis.study.search.repeats > 1 else ""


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
