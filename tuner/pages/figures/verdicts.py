"""Figures of the test phase."""

import numpy as np

from tuner.analysis import Analysis, stats
from tuner.analysis.arms import ArmSummary, VariantSummary, episodes_share
from tuner.pages.conclusion import called, noise_advice, units_of
from tuner.pages.facts import cost_of_lost_runs, has_repeats, lost_of, reason_of, variants_in_words
from tuner.pages.figures.chart import (
    COLOURS,
    DIAMOND,
    GREY,
    Chart,
    Json,
    axis,
    band,
    colour,
    dots,
    error_bar,
    named,
    rows_axis,
    rows_height,
    score_axis,
    short,
)
from tuner.pages.rows import in_order
from tuner.pages.tasks import score_name

_VERDICTS = {"better": ("proven ahead", COLOURS[2]), "worse": ("proven behind", COLOURS[4])}


def test_scores(analysis: Analysis) -> Chart:
    """Draws each arm's test runs, with their mean and its interval."""
    scoring = analysis.study.scoring
    names = [name for name in in_order(analysis) if analysis.scores[name].all_runs]
    traces: list[Json] = []
    for row, name in enumerate(names):
        arm = analysis.arms[name]
        if arm.mean_reward is None:
            continue
        runs = [run for run in analysis.scores[name].all_runs if scoring.score(run) is not None]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(runs)).round(2)
        marker: Json = {
            "color": colour(analysis, name, 0.45),
            "symbol": ["x" if run.is_lost else "circle" for run in runs],
        }
        seeds = dots(map(scoring.score, runs), row + jitter, name, False, size=7, **marker)
        mean = dots([arm.mean_reward], [row], name, False, color=colour(analysis, name), **DIAMOND)
        traces += [
            seeds | {"customdata": [run.seed for run in runs], "hovertemplate": "%{x:.4g}, seed %{customdata}"},
            mean | {"error_x": error_bar(arm.mean_reward, arm.interval), "hovertemplate": "mean %{x:.4g}"},
        ]
    caption = f"Each dot is one run on a fresh seed. Diamonds are test means{_with_intervals(analysis)}."
    if has_repeats(analysis):
        caption += " A tuned arm's row has the runs of all its winners."
    losses = [lost_of(analysis.scores[name].all_runs) for name in names]
    if any(losses):
        caption += f" {cost_of_lost_runs(scoring)}"
    if any("x" in trace["marker"]["symbol"] for trace in traces):
        caption += " Crosses are lost runs."
    y_axis = rows_axis(names, losses)
    layout = {"xaxis": score_axis(analysis), "yaxis": y_axis}
    return Chart("Test scores", caption, traces, layout, 70 + rows_height(y_axis, 52))


def _with_intervals(analysis: Analysis) -> str:
    if not any(arm.interval for arm in analysis.arms.values()):
        return ""
    return f", with 95% intervals over {units_of(analysis.study)}"


def differences(analysis: Analysis) -> Chart:
    """Draws the recommended arm's lead over each of its rivals, as the conclusion states it."""
    chosen = analysis.recommended
    merit = analysis.study.scoring.merit
    comparisons = analysis.settings_against_rivals(chosen) if chosen else []
    traces: list[dict] = []
    for row, comparison in enumerate(comparisons):
        if comparison.difference is None:
            continue
        label, paint = _VERDICTS.get(comparison.verdict, ("undecided", GREY))
        lead = merit(comparison.difference)
        ends = sorted(map(merit, comparison.interval or ()))
        is_new = all(trace["name"] != label for trace in traces)
        dot = dots([lead], [row], label, is_new, color=paint, size=10)
        traces.append(dot | {"error_x": error_bar(lead, ends, paint), "hoverinfo": "x"})
    caption = f"How far {called(chosen or '')} is ahead of each of the others, on the same seeds."
    if any(arm.test_failures for arm in analysis.arms.values()) and analysis.record.scoring.counts_losses:
        caption += " Seeds on which either lost its run are left out."
    if has_repeats(analysis):
        caption += " Against a setting that was not tuned, an arm has only the winner that it hands over."
    caption += " The intervals are so wide that all verdicts hold together in 95% of studies."
    if any(comparison.verdict == "undecided" for comparison in comparisons):
        caption += " An undecided lead has the reason under its name."
    x_axis = axis(f"lead in {score_name(analysis)}", zeroline=True, zerolinecolor=GREY, rangemode="tozero")
    notes = ["no scores to compare" if pair.difference is None else reason_of(pair) for pair in comparisons]
    y_axis = rows_axis([f"over {comparison.b}" for comparison in comparisons], notes)
    layout = {"xaxis": x_axis, "yaxis": y_axis, "showlegend": True}
    return Chart("The margins", caption, traces, layout, 110 + rows_height(y_axis, 44))


def variants(analysis: Analysis) -> Chart:
    """Draws each arm's test mean on each variant of the environment."""
    names = list(analysis.study.test.variants)
    if not names:
        return Chart("", "", [], {})
    arms = analysis.arms
    traces = []
    for index, (name, arm) in enumerate(arms.items()):
        offset = 0.6 * ((index + 0.5) / len(arms) - 0.5)  # spreads the arms within a row
        paint = colour(analysis, name)
        summaries: list[ArmSummary | VariantSummary] = [arm, *arm.variants.values()]
        for row, summary in enumerate(summaries):
            mean = summary.mean_reward
            if mean is not None:
                dot = dots([mean], [row + offset], name, row == 0, color=paint, size=9)
                traces.append(dot | {"error_x": error_bar(mean, summary.interval, paint), "hoverinfo": "x+name"})
    caption = (
        f"{variants_in_words(analysis.study)} The test's models were scored on each, with no more training. "
        f"Dots are test means{_with_intervals(analysis)}."
    )
    y_axis = rows_axis(["unchanged", *names])
    layout = {"xaxis": score_axis(analysis), "yaxis": y_axis, "showlegend": True}
    height = 110 + rows_height(y_axis, 30 + 12 * len(arms))
    return Chart("Variants of the environment", caption, traces, layout, height)


def learning_curves(analysis: Analysis) -> Chart:
    """Draws the mean of each arm's test runs over training, within a band."""
    runs = analysis.runs
    traces = []
    curves = analysis.curves.merge(runs.loc[runs.reported & runs.state.eq("complete"), ["arm", "phase", "seed"]])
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
    caption += " Lines are means over the runs that finished, and bands are 95% intervals over those."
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
            part = {
                "x": short(values),
                "texttemplate": "%{x:.0%}",
                "textposition": "inside",
                "marker": {"color": paint},
            }
            traces.append(bar | part | named(label))
    caption = f"Two runs of one setting differ by luck: that of training, and that of their {episodes:,} episodes."
    y_axis = rows_axis(shares)
    layout: Json = {"xaxis": axis("share of the noise", tickformat=".0%"), "yaxis": y_axis, "barmode": "stack"}
    layout["uniformtext"] = {"mode": "hide", "minsize": 10}  # a number that has no room is left out, and not cut
    caption = f"{caption} {noise_advice(analysis) or ''}"
    return Chart("Where the noise comes from", caption.strip(), traces, layout, 110 + rows_height(y_axis, 44))
