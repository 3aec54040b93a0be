"""Figures of the search and the race."""

import math
import warnings
from collections.abc import Sized

import numpy as np
import optuna
import pandas as pd
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from tuner.pages.figures.style import GREY, Data, blank, rows_axis, styled, text
from tuner.quiet import study_in_memory
from tuner.scoring import Scoring
from tuner.space import Choices, Range, Space

MAX_IMPORTANCE_TRIALS = 1000


def luck(data: Data) -> Figure:
    figure, ends = blank(), []
    for name, own in data.searched.groupby("arm", sort=False):
        for repeat, winner in enumerate(data.arms[name]["winners"]):
            if winner["mean_reward"] is not None:
                luckiest = max(own[own["repeat"] == repeat].search_reward, key=data.study.scoring.merit)
                x = [luckiest, winner["search_reward"]]
                ends += [*x, winner["mean_reward"]]
                figure.add_scatter(
                    x=x,
                    y=[winner["mean_reward"]] * 2,
                    mode="markers+lines",
                    line={"color": data.colour(name), "width": 1},
                    marker={"size": 11, "symbol": ["circle-open", "circle"]},
                    **data.named(name, repeat == 0),
                )
    if ends:
        diagonal = [min(ends), max(ends)]
        figure.add_scatter(x=diagonal, y=diagonal, mode="lines", line={"color": GREY, "dash": "dot"}, name="no luck")
    caption = (
        "Filled: the score that each winner was chosen on. Open: the best score of any trial in its search, which "
        "a usual tuner would report. The distance to the right of the line was luck."
    )
    return styled(
        figure, "Search score against test score", caption, f"search {data.unit}", f"winner's test {data.unit}"
    )


def history(data: Data) -> Figure:
    figure = blank()
    for name, own in data.searched.groupby("arm", sort=False):
        figure.add_scatter(
            x=own.trial.astype(int),
            y=own.mean_reward,
            mode="markers",
            customdata=own.n_seeds,
            marker={
                "color": data.colour(name, 0.7),
                "size": np.where(own.winner, 15, 6),
                "symbol": np.where(own.winner, "star", np.where(own.state == "complete", "circle", "x")),
            },
            error_y={
                "array": (own.seed_std_reward / np.sqrt(own.n_seeds)).fillna(0),
                "color": data.colour(name, 0.6),
                "width": 0,
                "thickness": 1.5,
            },
            hovertemplate="trial %{x}: %{y:.4g} over %{customdata} runs",
            **data.named(name),
        )
    caption = (
        "Each setting's mean over its search and confirmation runs. Bars are one standard error over seeds, "
        "where a setting has several. Stars are winners; crosses diverged or were pruned."
    )
    return styled(figure, "Search history", caption, "trial", data.unit)


def race(data: Data) -> Figure:
    runs = data.analysis.runs
    runs = runs[(runs.phase == "confirm") & (runs["repeat"] == 0)].dropna(subset="mean_reward")
    arms = list(runs.arm.unique())
    figure = _panels(arms)
    for (name, trial), own in runs.groupby(["arm", "trial"], sort=False):
        setting = data.analysis.trials.query("arm == @name and trial == @trial").iloc[0]
        figure.add_scatter(
            x=list(range(len(own) + 1)),
            y=[setting.search_reward, *own.mean_reward.expanding().mean()],
            mode="lines+markers",
            marker_size=5,
            name=f"trial {trial}",
            showlegend=False,
            line={"color": data.colour(name, 1 if setting.winner else 0.35), "width": 3 if setting.winner else 1.3},
            **_cell(arms.index(name)),
        )
    figure.update_xaxes(title_text="fresh runs so far", title_standoff=4).update_yaxes(title_text=data.unit, col=1)
    caption = (
        "Each line is a finalist: its search score at 0, then its running mean on fresh seeds. After each round "
        "the worse half drops out. The thick line won."
    )
    if data.study.search.repeats > 1:
        caption += " The first repeat is shown."
    return styled(figure, "The confirmation race", caption, None, None, _height(arms))


def parameters(data: Data) -> Figure:
    spaces = {name: data.analysis.history.dimensions(name) for name in data.searched.arm.unique()}
    keys = list(dict.fromkeys((key, _scale(each)) for space in spaces.values() for key, each in space.items()))
    figure = _panels([""] * len(keys))
    for name, own in data.searched.groupby("arm", sort=False):
        for index, (key, dimension) in enumerate(spaces[name].items()):
            values, scale = own.get(f"params_{key}", own.trial * np.nan), _scale(dimension)
            near_one, cell = scale == "near_one", _cell(keys.index((key, scale)))
            figure.add_scatter(
                x=1 - values if near_one else values.map(text) if scale == "category" else values,
                y=own.mean_reward,
                mode="markers",
                marker={
                    "color": data.colour(name, 0.6),
                    "size": np.where(own.winner, 14, 5),
                    "symbol": np.where(own.winner, "star", "circle"),
                },
                **data.named(name, index == 0),
                **cell,
            )
            title = text(f"1 − {key}" if near_one else key)
            figure.update_xaxes(title_text=title, title_standoff=4, type="log" if near_one else scale, **cell)
    figure.update_xaxes(dtick=1, selector={"type": "log"})
    figure.update_yaxes(title_text=data.unit, col=1)
    caption = "Each dot is a setting, at its mean over search and confirmation runs. Stars are winners."
    return styled(figure, f"{data.score.capitalize()} against each hyperparameter", caption, None, None, _height(keys))


def _scale(dimension: Range | Choices) -> str:
    if isinstance(dimension, Choices):
        return "category"
    return "near_one" if dimension.log == "near_one" else "log" if dimension.log else "linear"


def importances(data: Data) -> Figure:
    figure = blank()
    found = {
        name: _importances(own.tail(MAX_IMPORTANCE_TRIALS), Space(data.study.arms[name].params), data.study.scoring)
        for name, own in data.searched.groupby("arm", sort=False)
        if len(own) >= 10 and not data.study.arms[name].suggest and own.search_reward.nunique() > 1
    }
    table = pd.DataFrame({name: values for name, values in found.items() if len(values) > 1})
    table = table.loc[table.mean(axis=1).sort_values(ascending=False).index]
    for name in table:
        figure.add_bar(
            x=table[name],
            y=list(range(len(table))),
            orientation="h",
            marker_color=data.colour(name),
            **data.named(name),
        )
    figure.update_layout(xaxis_tickformat=".0%", yaxis=rows_axis(table.index))
    caption = (
        "How far each parameter's best trials stand apart from all trials (PED-ANOVA). Noisy scores make this rough."
    )
    return styled(
        figure,
        "Hyperparameter importance",
        caption,
        "share of importance",
        None,
        90 + len(table) * (18 + 10 * len(found)),
    )


def _importances(settings: pd.DataFrame, space: Space, scoring: Scoring) -> dict[str, float]:
    study = study_in_memory()
    for row in settings.to_dict("records"):
        point = {name: row[f"params_{name}"] for name in space.dimensions}
        point = {name: None if pd.isna(value) else value for name, value in point.items()}
        trial = optuna.trial.create_trial(
            params=space.to_sampler(point),
            distributions=space.sampler_distributions(),
            value=scoring.merit(row["search_reward"]),
        )
        study.add_trial(trial)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about parameters that never varied, whose importance is simply 0
        return optuna.importance.get_param_importances(study)


def _panels(titles: list[str]) -> Figure:
    titles = titles or [""]
    rows = math.ceil(len(titles) / 3)
    figure = make_subplots(
        rows,
        min(len(titles), 3),
        figure=blank(),
        shared_yaxes="all",
        subplot_titles=[*map(text, titles)],
        vertical_spacing=0.36 / rows,
        horizontal_spacing=0.04,
    )
    return figure.update_annotations(font_size=12)


def _cell(index: int) -> dict[str, int]:
    return {"row": index // 3 + 1, "col": index % 3 + 1}


def _height(panels: Sized) -> int:
    return 60 + 240 * math.ceil(len(panels) / 3)
