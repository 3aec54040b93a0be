"""The figure that sets the scores of the search beside those of the test."""

from statistics import fmean

from tuner.analysis import Analysis
from tuner.analysis.scores import trial_scores
from tuner.pages.facts import has_earlier_test, has_repeats, how_the_test_differs, lost_of, trial_name
from tuner.pages.figures.chart import (
    COLOURS,
    GREY,
    INK,
    Chart,
    Json,
    dots,
    error_bars,
    rows_axis,
    rows_height,
    score_axis,
)
from tuner.study_file.model import BASELINE


def luck(analysis: Analysis) -> Chart:
    """Draws each arm's best trial score, and the score that its winner was chosen on, beside its test mean."""
    study = analysis.study
    arms = {name: analysis.arms[name] for name in analysis.ranking if analysis.arms[name].search_rewards}
    if not arms or has_earlier_test(analysis):  # the search's trials are no longer those that the winner came from
        return Chart("", "", [], {})
    notes = [lost_of(analysis.scores[name].all_runs) for name in arms]
    chosen_on: list[float | None] = [fmean(arm.search_rewards) for arm in arms.values()]
    if study.recheck:
        settings = [arm.winners[0].trial or 0 for arm in arms.values()]
        notes = [
            ", ".join(filter(None, [trial_name(study, own), note])) for own, note in zip(settings, notes, strict=True)
        ]
        first = "old score"
        first_scores: list[float | None] = [study.recheck.entrants[setting].value for setting in settings]
        chosen_on = [None if name == BASELINE else score for name, score in zip(arms, chosen_on, strict=True)]
    else:
        first = "best trial score"
        first_scores = [_best_trial_score(analysis, name) for name in arms]

    rows = range(len(arms))
    marker: Json = {"size": 11, "line": {"width": 2}}
    tested = dots([arm.mean_reward for arm in arms.values()], rows, "test mean", symbol="diamond", color=INK, size=11)
    traces = [
        dots(first_scores, rows, first, symbol="x-thin-open", color=COLOURS[4], **marker),
        dots(chosen_on, rows, "score when chosen", symbol="circle-open", color=GREY, **marker),
        tested | {"error_x": error_bars([(arm.mean_reward or 0, arm.interval) for arm in arms.values()])},
    ]
    y_axis = rows_axis(arms, notes)
    return Chart(
        "The search beside the test" if how_the_test_differs(study) else "How much was luck",
        _caption(analysis),
        [trace | {"hoverinfo": "x+name"} for trace in traces],
        {"xaxis": score_axis(analysis), "yaxis": y_axis},
        130 + rows_height(y_axis, 44),
    )


def _caption(analysis: Analysis) -> str:
    if analysis.study.recheck:
        caption = "The old score is what a trial had in the old study. The score when chosen is from the race."
    else:
        caption = (
            "A usual tuner reports the best trial score, which need not be the winner's. The score when chosen is the "
            "winner's mean in the race, or in the search if it did not race."
        )
    caption += " Test means are from fresh seeds, and lines are their 95% intervals."
    if has_repeats(analysis):
        caption += f" Each mark is a mean over the arm's {analysis.study.search.repeats:,} searches."
    if difference := how_the_test_differs(analysis.study):
        return f"{caption} The test was {difference}, so its scores cannot be compared with the other two."
    return f"{caption} A score that is better than its interval overstates what the winner is worth."


def _best_trial_score(analysis: Analysis, arm: str) -> float | None:
    """The score that a usual tuner would report, as a mean over the arm's searches."""
    luckiest = []
    for repeat in range(analysis.study.search.repeats):
        scores = [score for _, score in trial_scores(analysis.history, arm, repeat)]
        if scores:
            luckiest.append(max(scores, key=analysis.study.scoring.merit))
    return fmean(luckiest) if luckiest else None
