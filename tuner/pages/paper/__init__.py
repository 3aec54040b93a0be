"""A study's results as files for a paper: a table, a methods text, and the figures."""

import warnings
from pathlib import Path

from tuner.analysis import Analysis
from tuner.errors import InputError
from tuner.pages.cautions import failing_pays
from tuner.pages.figures.chart import Chart
from tuner.pages.paper.checklist import methods_markdown
from tuner.pages.paper.folder import replace_own_files
from tuner.pages.paper.pdf import as_pdf
from tuner.pages.paper.table import results_csv, results_tex
from tuner.tools.files import file_name, hashed


def write_paper(analysis: Analysis, charts: dict[str, Chart], folder: Path) -> tuple[list[Path], list[str]]:
    """Writes the files into a folder, and gives their paths and any warnings."""
    if not analysis.header.finished:
        raise InputError(
            "the study has not finished, so it has no results for a paper; run it again, or `tuner finish`"
        )
    if analysis.pays_to_fail:
        raise InputError(f"the study has no results for a paper, because {failing_pays(analysis.record.study)}")
    figures = {_pdf_name(name): chart for name, chart in charts.items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)  # such as that a name has a letter which the font lacks
        files = {name: as_pdf(chart) for name, chart in figures.items()}
        texts = {
            "results.tex": results_tex(analysis),
            "results.csv": results_csv(analysis),
            "methods.md": methods_markdown(analysis, figures),
        }
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()} | files
    remarks = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return replace_own_files(folder, files), list(dict.fromkeys(remarks))


def _pdf_name(chart: str) -> str:
    name = file_name(chart.replace("/", "-", 1), most_bytes=200)
    if "%" in name:  # it would begin a comment in \includegraphics
        name = hashed(name.replace("%", "_"), chart)
    return f"{name}.pdf"
