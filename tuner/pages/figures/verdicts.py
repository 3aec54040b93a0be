"""Figures of the test phase."""

import numpy as np
from plotly.graph_objects import Figure

from tuner import stats
from tuner.pages.conclusion import noise_advice
from tuner.pages.figures.style import GREY, Data, blank, error_bar, rows_axis, styled


def _over(data: Data) -> str:
    return "repeated searches" if data.study.search.repeats > 1 and data.study.searches() else "training seeds"


def test_scores(data: Data) -> Figure:
    figure, runs = blank(), data.analysis.runs
    names = data.analysis.ranking
    for row, name in enumerate(names):
        own, mean = runs[runs.reported & (runs.arm == name)], data.arms[name]["mean_reward"]
        figure.add_scatter(
            x=own.mean_reward,
            y=row + np.random.default_rng(0).uniform(-0.25, 0.25, len(own)),
            mode="markers",
            marker={"color": data.colour(name, 0.45), "size": 7},
            customdata=own.seed,
            hovertemplate="%{x:.4g}, seed %{customdata}",
            **data.named(name, False),
        )
        figure.add_scatter(
            x=[mean],
            y=[row],
            mode="markers",
            error_x=error_bar(mean, data.arms[name]["interval"], color="#222"),
            marker={"color": data.colour(name), "size": 13, "symbol": "diamond", "line": {"width": 1.5}},
            hovertemplate="mean %{x:.4g}",
            **data.named(name, False),
        )
    figure.update_yaxes(rows_axis(names))
    caption = f"Each dot is one fresh training seed. Diamonds are means, with 95% intervals over {_over(data)}."
    return styled(figure, f"Test {data.score}", caption, data.unit, None, 80 + 55 * len(names))


def differences(data: Data) -> Figure:
    figure = blank()
    pairs = [each for each in data.analysis.comparisons if each["difference"] is not None]
    for row, each in enumerate(pairs):
        decided = each["verdict"] != "undecided"
        colour = data.colour(each["a"] if each["verdict"] == "better" else each["b"]) if decided else "#bbb"
        figure.add_scatter(
            x=[each["difference"]],
            y=[row],
            mode="markers",
            showlegend=False,
            hoverinfo="x",
            marker={"color": colour, "size": 10, "symbol": "circle" if decided else "circle-open"},
            error_x=error_bar(each["difference"], each["interval"], color=colour),
        )
    figure.update_yaxes(rows_axis(f"{each['a']} − {each['b']}: {each['verdict']}" for each in pairs))
    level = f"{pairs[0]['level']:.2%}" if pairs else ""
    caption = (
        f"Paired differences, with {level} intervals over {_over(data)}, so that all verdicts together are wrong "
        "in at most 5% of studies. A decided pair has the colour of the better arm."
    )
    styled(figure, "Differences between arms", caption, f"difference in {data.unit}", None, 90 + 26 * len(pairs))
    return figure.update_xaxes(zeroline=True, zerolinecolor=GREY, rangemode="tozero")


def variants(data: Data) -> Figure:
    figure, names = blank(), list(data.study.test.variants)
    for index, (name, arm) in enumerate(data.arms.items() if names else ()):
        for row, result in enumerate([arm, *arm["variants"].values()]):
            if (mean := result["mean_reward"]) is not None:
                figure.add_scatter(
                    x=[mean],
                    y=[row + 0.6 * ((index + 0.5) / len(data.arms) - 0.5)],
                    mode="markers",
                    marker={"color": data.colour(name), "size": 9},
                    hoverinfo="x+name",
                    error_x=error_bar(mean, result["interval"], color=data.colour(name)),
                    **data.named(name, row == 0),
                )
    figure.update_yaxes(rows_axis(["as trained", *names]))
    caption = f"The same trained models on each variant of the environment. Bars are 95% intervals over {_over(data)}."
    return styled(
        figure, "Environment variants", caption, data.unit, None, 80 + (len(names) + 1) * (25 + 12 * len(data.arms))
    )


def learning_curves(data: Data) -> Figure:
    figure, runs = blank(), data.analysis.runs
    curves = data.analysis.curves.merge(runs.loc[runs.reported, ["arm", "seed"]])
    for name, own in curves.groupby("arm", sort=False):
        by_steps = own.groupby("steps").training_return
        mean = by_steps.mean()
        low, high = zip(*(stats.interval(values) or (values.mean(),) * 2 for _, values in by_steps), strict=True)
        figure.add_scatter(
            x=[*mean.index, *mean.index[::-1]],
            y=[*high, *low[::-1]],
            mode="none",
            fill="toself",
            fillcolor=data.colour(name, 0.15),
            hoverinfo="skip",
            **data.named(name, False),
        )
        figure.add_scatter(
            x=mean.index, y=mean, mode="lines+markers", marker_size=4, line_color=data.colour(name), **data.named(name)
        )
    caption = (
        "The test runs' training episodes, which include exploration and use the scheme's own resets. "
        "Lines are means, and bands are 95% intervals over training seeds."
    )
    return styled(figure, "Learning curves", caption, "environment steps", "training return per episode")


def variance(data: Data) -> Figure:
    figure = blank()
    arms = {name: arm["variance"] for name, arm in data.arms.items() if any(arm["variance"].values())}
    sources = {
        "hyperparameters": ("hyperparameters", 1.0),
        "seed": ("training seed", 0.55),
        "episode": ("episode", 0.22),
    }
    for key, (label, opacity) in sources.items() if arms else ():
        shares = [(parts[key] or 0) / sum(filter(None, parts.values())) for parts in arms.values()]
        figure.add_bar(
            x=shares,
            y=list(range(len(arms))),
            orientation="h",
            name=label,
            showlegend=False,
            marker={"color": [data.colour(name, opacity) for name in arms], "line": {"color": "white", "width": 2}},
            text=[f"{label} {share:.0%}" if share > 0.16 else "" for share in shares],
            textposition="inside",
            insidetextanchor="middle",
            textfont_color="white" if opacity == 1 else "#222",
            hoverinfo="x+name",
        )
    figure.update_layout(barmode="stack", xaxis_tickformat=".0%", yaxis=rows_axis(arms))
    caption = "Dark: hyperparameters. Medium: training seed. Light: episode. " + (noise_advice(data.analysis) or "")
    return styled(
        figure,
        "Where the variance comes from",
        caption,
        f"share of the variance of one episode's {data.score}",
        None,
        80 + 36 * len(arms),
    )
