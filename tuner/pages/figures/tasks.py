"""Figures of several tasks together, in normalised scores."""

import numpy as np

from tuner.analysis import Analysis
from tuner.analysis.aggregates import Aggregates, Estimate, mean_of
from tuner.analysis.scores import Scores
from tuner.pages.conclusion import units_of
from tuner.pages.facts import lost_of
from tuner.pages.figures.chart import (
    DIAMOND,
    INK,
    Chart,
    Json,
    axis,
    band,
    colour,
    dots,
    error_bar,
    rows_axis,
    rows_height,
    score_axis,
)
from tuner.pages.tasks import held_out_tasks
from tuner.tools.text import joined

THRESHOLDS = 101  # of a profile
_APART = 0.17  # of a row's mean and its IQM, from its middle


def test_scores(analysis: Analysis) -> Chart:
    """Draws each arm's mean and IQM over all tasks."""
    return _means_and_iqms(analysis, analysis.scores, list(analysis.tasks), "Test scores over all tasks")


def held_out(analysis: Analysis) -> Chart:
    """Draws each arm's mean and IQM over the tasks that no search has met."""
    return _means_and_iqms(analysis, analysis.held_out, held_out_tasks(analysis), "Test scores over the held-out tasks")


def performance_profile(analysis: Analysis) -> Chart:
    """Draws the share of each arm's runs that beat a score, against that score."""
    aggregates = Aggregates(analysis.record)
    scores = [score for arm in analysis.ranking for score in aggregates.scores(arm).ravel() if np.isfinite(score)]
    low = min(scores, default=0)
    high = max(scores, default=1)
    margin = 0.02 * (high - low or 1)
    thresholds = np.linspace(low - margin, high + margin, THRESHOLDS).tolist()
    traces = []
    for name in analysis.ranking:
        shares = aggregates.profile(name, thresholds)
        intervals = [share.interval for share in shares if share.interval]
        if intervals:
            traces.append(band(thresholds, intervals, name, colour(analysis, name, 0.15)))
        line = {"mode": "lines", "line": {"color": colour(analysis, name), "width": 2}}
        traces.append(dots(thresholds, [share.value for share in shares], name) | line)
    caption = (
        "The share of an arm's test runs, on all tasks, that do better than each normalised score. A higher line is "
        "better, and lines that cross mean that it depends on the score to beat. Bands are 95% intervals at each score."
    )
    y_axis = axis("runs that do better", tickformat=".0%", range=[-0.02, 1.02])
    return Chart(
        "Performance profiles", caption, traces, {"xaxis": score_axis(analysis), "yaxis": y_axis, "showlegend": True}
    )


def _means_and_iqms(analysis: Analysis, scores: dict[str, Scores], tasks: list[str], title: str) -> Chart:
    names = [name for name in dict.fromkeys([*analysis.ranking, *scores]) if name in scores and scores[name].values]
    if not names:
        return Chart(title, "", [], {})
    aggregates = Aggregates(analysis.record, tasks)
    traces = []
    for row, name in enumerate(names):
        paint = colour(analysis, name)
        mean = mean_of(scores[name])
        traces += _mark(mean, row - _APART, name, "mean", color=paint, **DIAMOND)
        traces += _mark(aggregates.iqm(name), row + _APART, name, "IQM", color=paint, size=10)
    caption = (
        f"Normalised scores on {joined(tasks)}. Diamonds are test means, and dots are means of the middle half of all "
        f"runs (IQM). Lines are 95% intervals over {units_of(analysis.study)}."
    )
    y_axis = rows_axis(names, [lost_of(aggregates.runs(name)) for name in names])
    layout = {"xaxis": score_axis(analysis), "yaxis": y_axis}
    return Chart(title, caption, traces, layout, 70 + rows_height(y_axis, 60))


def _mark(estimate: Estimate, height: float, arm: str, kind: str, **marker: object) -> list[Json]:
    """A marker with its interval, or nothing if there is no estimate."""
    if estimate.value is None:
        return []
    bar = error_bar(estimate.value, estimate.interval, INK)
    return [
        dots([estimate.value], [height], arm, False, **marker) | {"error_x": bar, "hovertemplate": f"{kind} %{{x:.4g}}"}
    ]
