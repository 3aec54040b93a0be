"""One set of figures, for the report, the dashboard and notebooks."""

from dataclasses import replace

from tuner.analysis import Analysis
from tuner.pages.facts import name_of_test
from tuner.pages.figures import ablation, luck, race, search, tasks, verdicts
from tuner.pages.figures.chart import Chart

_FIGURES = {
    "test_scores": verdicts.test_scores,
    "differences": verdicts.differences,
    "variants": verdicts.variants,
    "learning_curves": verdicts.learning_curves,
    "luck": luck.luck,
    "history": search.history,
    "race": race.race,
    "parameters": search.parameters,
    "ablation": ablation.ablation,
    "importances": search.importances,
    "variance": verdicts.variance,
}
# Raw scores of several tasks never share an axis, so a study with tasks has these in their place.
_OVER_TASKS = {
    "test_scores": tasks.test_scores,
    "differences": verdicts.differences,
    "performance_profile": tasks.performance_profile,
    "held_out": tasks.held_out,
    "importances": search.importances,
    "ablation": ablation.ablation,
}
_OF_THE_TEST = ("test_scores", "variants", "learning_curves", "luck", "performance_profile", "held_out")
_OF_EACH_TASK = ("test_scores", "variants", "learning_curves", "history", "parameters")


def all_charts(analysis: Analysis) -> dict[str, Chart]:
    """Draws the figures that the study has data for, by name. That of one task is called FIGURE/TASK."""
    figures = _OVER_TASKS if analysis.tasks else _FIGURES
    charts = {name: draw(analysis) for name, draw in figures.items()}
    for task, own in analysis.tasks.items():
        for name in _OF_EACH_TASK:
            chart = _FIGURES[name](own)
            charts[f"{name}/{task}"] = replace(chart, title=f"{chart.title} on {task}", task=task)
    if test := name_of_test(analysis):
        for name, chart in charts.items():
            if name.partition("/")[0] in _OF_THE_TEST:
                charts[name] = replace(chart, title=f"{chart.title} ({test})")
    return {name: chart for name, chart in charts.items() if chart.traces}
