"""The figure of `tuner ablate`, which stands in place of the importances."""

from tuner.analysis import Analysis
from tuner.pages.facts import reason_of
from tuner.pages.figures.chart import COLOURS, GREY, Chart, Json, axis, dots, error_bar, rows_axis, rows_height
from tuner.pages.tasks import score_name

_VERDICTS = {"better": ("proven to help", COLOURS[2]), "worse": ("proven to harm", COLOURS[4])}


def ablation(analysis: Analysis, only_arm: str | None = None) -> Chart:
    """Draws how much each ablated winner loses when one of its values is set back."""
    merit = analysis.study.scoring.merit
    by_arm = {arm: findings for arm, findings in analysis.ablations.items() if only_arm in (None, arm)}
    labels: list[str] = []
    notes = []
    traces: list[Json] = []
    for arm, findings in by_arm.items():
        for name, effect in findings.effects.items():
            verdict, paint = _VERDICTS.get(effect.verdict, ("undecided", GREY))
            lead = effect.difference and merit(effect.difference)
            is_new = all(trace["name"] != verdict for trace in traces)
            dot = dots([lead], [len(labels)], verdict, is_new, color=paint, size=10) | {"hoverinfo": "x"}
            if lead is not None:
                dot["error_x"] = error_bar(lead, sorted(map(merit, effect.interval or ())), paint)
            traces.append(dot)
            labels.append(f"{arm}: {name}" if len(by_arm) > 1 else name)
            notes.append("runs lost" if lead is None else reason_of(effect))
    caption = (
        "How far the winner is ahead of itself with one value set back to the baseline's, on the same fresh seeds. "
        "The intervals are so wide that a winner's verdicts hold together in 95% of studies. "
        "Two values that can stand in for each other both show no lead."
    )
    x_axis = axis(f"lead in {score_name(analysis)}", zeroline=True, zerolinecolor=GREY, rangemode="tozero")
    y_axis = rows_axis(labels, notes)
    layout = {"xaxis": x_axis, "yaxis": y_axis, "showlegend": True}
    return Chart("Which tuned values matter", caption, traces, layout, 110 + rows_height(y_axis, 36))
