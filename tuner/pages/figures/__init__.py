"""One set of Plotly figures, for the dashboard, the report and notebooks."""

from collections.abc import Iterable

from plotly.graph_objects import Figure

from tuner.analysis import Analysis
from tuner.pages.figures import search, verdicts
from tuner.pages.figures.style import Data

_FIGURES = {
    "test_scores": verdicts.test_scores,
    "differences": verdicts.differences,
    "variants": verdicts.variants,
    "learning_curves": verdicts.learning_curves,
    "luck": search.luck,
    "history": search.history,
    "race": search.race,
    "parameters": search.parameters,
    "importances": search.importances,
    "variance": verdicts.variance,
}


def all_figures(analysis: Analysis, names: Iterable[str] = _FIGURES) -> dict[str, Figure]:
    data = Data(analysis)
    figures = {name: _FIGURES[name](data) for name in names}
    return {name: figure for name, figure in figures.items() if figure.data}
