"""Figures of the search and the race."""

import math
from collections.abc import Iterable
from statistics import fmean

import numpy as np
import pandas as pd

from tuner.analysis import Analysis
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
    merit, repeats = analysis.study.scoring.merit, range(analysis.study.search.repeats)
    rows: dict[str, list[float | None]] = {}
    for name in analysis.ranking:
        winners = [each for each in analysis.arms[name]["winners"] if each["search_reward"] is not None]
        by_repeat = [[score for _, score in trial_scores(analysis.history, name, repeat)] for repeat in repeats]
        luckiest = [max(scores, key=merit) for scores in by_repeat if scores]
        if winners:
            chosen_on = fmean(each["search_reward"] for each in winners)
            rows[name] = [fmean(luckiest) if luckiest else None, chosen_on, analysis.arms[name]["mean_reward"]]
    marks: dict[str, Json] = {
        "best trial score": {"symbol": "x-thin-open", "color": COLOURS[4]},
        "score when chosen": {"symbol": "circle-open", "color": GREY},
        "test mean": {"symbol": "diamond", "color": INK},
    }
    traces = [
        dots(scores, range(len(rows)), label, size=11, line={"width": 2}, **marker) | {"hoverinfo": "x+name"}
        for (label, marker), scores in zip(marks.items(), zip(*rows.values(), strict=True), strict=False)
    ]
    caption = (
        "A usual tuner reports the best score that its search saw. The winner was chosen on another score, and then "
        "tested on fresh seeds. Whatever the first two have over the test mean was luck."
    )
    layout = {"xaxis": score_axis(analysis), "yaxis": rows_axis(rows)}
    return Chart("How much was luck", caption, traces, layout, 130 + 44 * len(rows))


def history(analysis: Analysis) -> Chart:
    searched, traces = _searched(analysis).query("repeat == 0"), []
    for name, own in searched.groupby("arm", sort=False):
        symbols = np.where(own.state == "complete", "circle", "x").tolist()
        paint = colour(analysis, name, 0.7)
        trials = dots(own.trial.tolist(), own.search_reward, name, color=paint, size=6, symbol=symbols)
        traces.append(trials | {"hovertemplate": "trial %{x}: %{y:.4g}"})
        won = own[own.winner]
        traces.append(dots(won.trial.tolist(), won.search_reward, name, False, color=colour(analysis, name), **_STAR))
    caption = "Each dot is a setting, in the order in which they were tried. Its search score is the mean of its runs."
    caption += _stars(searched) + (" Crosses diverged or were pruned." if (searched.state != "complete").any() else "")
    layout = {"xaxis": axis("trial"), "yaxis": score_axis(analysis, "search score"), "showlegend": True}
    return Chart("The search", caption + _first_repeat(analysis), traces, layout)


def race(analysis: Analysis) -> Chart:
    runs = analysis.runs.query("phase == 'confirm' and repeat == 0").dropna(subset="mean_reward")
    arms, traces = list(runs.arm.unique()), []
    winners = {(row.arm, row.trial) for row in analysis.trials.query("winner and repeat == 0").itertuples()}
    for (name, trial), own in runs.groupby(["arm", "trial"], sort=False):
        has_won, means = (name, trial) in winners, own.mean_reward.expanding().mean()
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
    caption += " A thick line is a winner." if winners else ""
    return Chart("The race", caption + _first_repeat(analysis), traces, layout, height)


def parameters(analysis: Analysis) -> Chart:
    searched = _searched(analysis)
    spaces = {name: analysis.history.dimensions(name) for name in searched.arm.unique()}
    shown: dict[tuple[str, str], list[Range | Choices]] = {}  # by name and scale, since arms may differ in that
    for key, dimension in (pair for space in spaces.values() for pair in space.items()):
        shown.setdefault((key, _scale(dimension)), []).append(dimension)
    every, traces = math.ceil(len(searched) * len(shown) / MOST_DOTS), []
    for name, own in searched.groupby("arm", sort=False):
        for index, (key, dimension) in enumerate(spaces[name].items()):
            scale, paint = _scale(dimension), colour(analysis, name, 0.6)
            place, some, won = panel(list(shown).index((key, scale))), own[::every], own[own.winner]
            traces += [
                dots(_along(some, key, scale), some.search_reward, name, index == 0, color=paint, size=5) | place,
                dots(_along(won, key, scale), won.search_reward, name, False, color=paint, **_STAR) | place,
            ]
    x_axes = [_parameter_axis(*key, dimensions) for key, dimensions in shown.items()]
    layout, height = panels(x_axes, score_axis(analysis, "search score"))
    caption = "Each dot is a setting, at the mean of its search runs." + _stars(searched)
    caption += f" One setting in {every} is shown." if every > 1 else ""
    return Chart("Score against each parameter", caption, traces, layout | {"showlegend": True}, height)


def importances(analysis: Analysis, arms: Iterable[str] | None = None) -> Chart:
    title = "What sets the best trials apart"
    found = {arm: each for arm, each in analysis.importances.items() if arms is None or arm in arms}
    if not found:
        blank = {"xaxis": {"visible": False}, "yaxis": {"visible": False}}
        return Chart(title, "This study cannot tell which parameters matter.", [], blank, height=20)
    names, traces = list(dict.fromkeys(name for each in found.values() for name in each)), []
    for arm, own in found.items():
        bars = [error_bar(each.share, each.interval) for each in own.values()]
        errors = bars[0] | {key: short(bar[key][0] for bar in bars) for key in ("array", "arrayminus")}
        trace: Json = {"type": "bar", "orientation": "h", "x": short(each.share for each in own.values())}
        trace |= {"y": [names.index(name) for name in own], "error_x": errors | {"thickness": 1}}
        traces.append(trace | {"marker": {"color": colour(analysis, arm)}, "hovertemplate": "%{x:.0%}"} | named(arm))
    caption = (
        "Each parameter's share in what sets the best tenth of the trials apart from the rest (PED-ANOVA). One that "
        "the search settled early gets little, though it may matter. Lines are 90% intervals."
    )
    layout = {"xaxis": axis("share of importance", tickformat=".0%"), "yaxis": rows_axis(names), "showlegend": True}
    height = 110 + len(names) * (26 + 10 * len(found))
    return Chart(title, caption + _first_repeat(analysis), traces, layout, height)


def _searched(analysis: Analysis) -> pd.DataFrame:
    return analysis.trials.dropna(subset=["trial", "search_reward"])


def _stars(settings: pd.DataFrame) -> str:
    return " A star is a winner." if settings.winner.any() else ""


def _first_repeat(analysis: Analysis) -> str:
    return " This shows the first of the repeated searches." if analysis.study.search.repeats > 1 else ""


def _scale(dimension: Range | Choices) -> str:
    if isinstance(dimension, Choices):
        return "category"
    return "near_one" if dimension.log == "near_one" else "log" if dimension.log else "linear"


def _along(settings: pd.DataFrame, key: str, scale: str) -> pd.Series:
    values = settings.get(f"params_{key}", pd.Series(np.nan, settings.index))
    if scale == "category":
        return values.map(lambda value: text(f"{value:g}" if isinstance(value, float) else value), na_action="ignore")
    return 1 - values if scale == "near_one" else values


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
    """Three to five round values. Plotly's own may be a single one."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5)):
        ticks = [digit * 10.0**power for power in powers for digit in digits]
        ticks = [tick for tick in ticks if 0.999 * low <= tick <= 1.001 * high]
        if len(ticks) >= 3:
            return ticks[:: math.ceil(len(ticks) / 5)]
    return [low, float(f"{math.sqrt(low * high):.2g}"), high]
