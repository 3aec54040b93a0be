"""Figures of the test phase."""

import numpy as np

from tuner.analysis import Analysis, stats
from tuner.analysis.arms import ArmSummary, VariantSummary, episodes_share
from tuner.pages.conclusion import called, noise_advice, units_of
from tuner.pages.figures.chart import (
    COLOURS,
    DIAMOND,
    GREY,
    Chart,
    axis,
    band,
    colour,
    dots,
    error_bar,
    named,
    rows_axis,
    score_axis,
    short,
)
from tuner.pages.tasks import score_name

_VERDICTS = {"better": ("proven ahead", COLOURS[2]), "worse": ("proven behind", COLOURS[4])}


def test_scores(analysis: Analysis) -> Chart:
    """Draws each arm's test runs, with their mean and its interval."""
    runs = analysis.runs
    names = analysis.ranking
    traces = []
    for row, name in enumerate(names):
        arm = analysis.arms[name]
        assert arm.mean_reward is not None  # or it would not be ranked
        own = runs[runs.reported & (runs.arm == name) & runs.state.eq("complete")]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(own)).round(2)
        seeds = dots(own.mean_reward, row + jitter, name, False, color=colour(analysis, name, 0.45), size=7)
        mean = dots([arm.mean_reward], [row], name, False, color=colour(analysis, name), **DIAMOND)
        traces += [
            seeds | {"customdata": own.seed.tolist(), "hovertemplate": "%{x:.4g}, seed %{customdata}"},
            mean | {"error_x": error_bar(arm.mean_reward, arm.interval), "hovertemplate": "mean %{x:.4g}"},
        ]
    units = units_of(analysis.study)
    caption = f"Each dot is one run on a fresh seed. Diamonds are test means, with 95% intervals over {units}."
    layout = {"xaxis": score_axis(analysis), "yaxis": rows_axis(names)}
    return Chart("Test scores", caption, traces, layout, 70 + 52 * len(names))


def differences(analysis: Analysis) -> Chart:
    """Draws the recommended arm's lead over each of its rivals."""
    chosen = analysis.recommended or ""
    merit = analysis.study.scoring.merit
    comparisons = [comparison for comparison in analysis.against_rivals(chosen) if comparison.difference is not None]
    traces: list[dict] = []
    for row, comparison in enumerate(comparisons):
        label, paint = _VERDICTS.get(comparison.verdict, ("undecided", GREY))
        lead = merit(comparison.difference)
        ends = sorted(map(merit, comparison.interval or ()))
        is_new = all(trace["name"] != label for trace in traces)
        dot = dots([lead], [row], label, is_new, color=paint, size=10)
        traces.append(dot | {"error_x": error_bar(lead, ends, paint), "hoverinfo": "x"})
    caption = (
        f"How far {called(chosen)} is ahead of each of the others, on the same seeds. A lead is proven only if its "
        "interval stays clear of 0. The intervals are so wide that all verdicts hold together in 95% of studies."
    )
    x_axis = axis(f"lead in {score_name(analysis)}", zeroline=True, zerolinecolor=GREY, rangemode="tozero")
    y_axis = rows_axis(f"over {comparison.b}" for comparison in comparisons)
    layout = {"xaxis": x_axis, "yaxis": y_axis, "showlegend": True}
    return Chart("The margins", caption, traces, layout, 110 + 44 * len(comparisons))


def variants(analysis: Analysis) -> Chart:
    """Draws each arm's test mean on each variant of the environment."""
    names = list(analysis.study.test.variants)
    arms = analysis.arms
    traces = []
    for index, (name, arm) in enumerate(arms.items() if names else ()):
        offset = 0.6 * ((index + 0.5) / len(arms) - 0.5)  # spreads the arms within a row
        paint = colour(analysis, name)
        summaries: list[ArmSummary | VariantSummary] = [arm, *arm.variants.values()]
        for row, summary in enumerate(summaries):
            mean = summary.mean_reward
            if mean is not None:
                dot = dots([mean], [row + offset], name, row == 0, color=paint, size=9)
                traces.append(dot | {"error_x": error_bar(mean, summary.interval, paint), "hoverinfo": "x+name"})
    caption = (
        "The same trained models, scored on each variant of the environment. "
        f"Dots are test means, with 95% intervals over {units_of(analysis.study)}."
    )
    layout = {"xaxis": score_axis(analysis), "yaxis": rows_axis(["unchanged", *names]), "showlegend": True}
    height = 110 + (len(names) + 1) * (30 + 12 * len(arms))
    return Chart("Variants of the environment", caption, traces, layout, height)


def learning_curves(analysis: Analysis) -> Chart:
    """Draws the mean of each arm's test runs over training, within a band."""
    runs = analysis.runs
    traces = []
    curves = analysis.curves.merge(runs.loc[runs.reported, ["arm", "seed"]])
    is_evaluated = curves.evaluation_return.notna().any()  # runs of format 1 were not
    column = "evaluation_return" if is_evaluated else "training_return"
    for name, own in curves.dropna(subset=column).groupby("arm", sort=False):
        by_steps = own.groupby("steps")[column]
        means = by_steps.mean()
        steps = means.index.tolist()
        intervals = [stats.interval(values) or (values.mean(), values.mean()) for _, values in by_steps]
        traces += [
            band(steps, intervals, name, colour(analysis, name, 0.15)),
            dots(steps, means, name, color=colour(analysis, name), size=4) | {"mode": "lines+markers"},
        ]
    if is_evaluated:
        caption = "The test runs at each checkpoint, scored on seeded episodes as at the end."
    else:
        caption = "The test runs' training episodes. These include exploration, so they may rank the arms otherwise."
    caption += " Lines are means over the runs that finished, and bands are 95% intervals."
    y_axis = score_axis(analysis) if is_evaluated else axis("training return")
    layout = {"xaxis": axis("training steps"), "yaxis": y_axis, "showlegend": True}
    return Chart("Learning curves", caption, traces, layout)


def variance(analysis: Analysis) -> Chart:
    """Draws how much of each arm's noise comes from the training seed, and how much from the episodes."""
    episodes = analysis.study.evaluation.episodes
    found = {name: episodes_share(arm.variance, episodes) for name, arm in analysis.arms.items()}
    shares = {name: share for name, share in found.items() if share is not None}
    parts = [
        ("the training seed", [1 - share for share in shares.values()], "#44607a"),
        ("the episodes", list(shares.values()), "#c3d3e0"),
    ]
    bar = {"type": "bar", "orientation": "h", "y": list(range(len(shares))), "hovertemplate": "%{x:.0%}"}
    traces = []
    if shares:
        for label, values, paint in parts:
            part = {"x": short(values), "texttemplate": "%{x:.0%}", "marker": {"color": paint}}
            traces.append(bar | part | named(label))
    caption = f"Two runs of one setting differ by luck: that of training, and that of their {episodes:,} episodes."
    layout = {"xaxis": axis("share of the noise", tickformat=".0%"), "yaxis": rows_axis(shares), "barmode": "stack"}
    caption = f"{caption} {noise_advice(analysis) or ''}"
    return Chart("Where the noise comes from", caption.strip(), traces, layout, 110 + 44 * len(shares))
