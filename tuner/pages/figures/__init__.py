"""One set of figures, for the report, the dashboard and notebooks."""

from tuner.analysis import Analysis
from tuner.pages.figures import ablation, search, verdicts
from tuner.pages.figures.chart import Chart

_FIGURES = {
    "test_scores": verdicts.test_scores,
    "differences": verdicts.differences,
    "variants": verdicts.variants,
    "learning_curves": verdicts.learning_curves,
    "luck": search.luck,
    "history": search.history,
    "race": search.race,
    "parameters": search.parameters,
    "ablation": ablation.ablation,
    "importances": search.importances,
    "variance": verdicts.variance,
}


def all_charts(analysis: Analysis) -> dict[str, Chart]:
    """Draws the figures that the study has data for, by name."""
    charts = {name: draw(analysis) for name, draw in _FIGURES.items()}
    return {name: chart for name, chart in charts.items() if chart.traces}
