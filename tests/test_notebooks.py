import re
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT, function_study, run
from nbclient import NotebookClient

pytestmark = pytest.mark.slow


def execute(name, parameters=""):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())).source += f"\n{parameters}"
    NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return str(outputs), sum("application/vnd.plotly.v1+json" in output.get("data", ()) for output in outputs)


def test_the_seeding_notebooks_make_a_small_study_if_there_is_none():
    text, figures = execute("seeding_schemes")
    assert "Making a small study" in text
    assert "rank correlation" in text
    assert figures == 3
    text, figures = execute("how_many_seeds")
    assert "Half the width" in text
    assert figures == 2


def test_the_notebook_on_tasks_shows_the_aggregate_and_then_each_task():
    text, figures = execute("across_tasks")
    assert "iqm_interval" in text
    assert "mountain_car" in text
    assert figures == 2 + 4


@pytest.mark.parametrize("given", [False, True])
def test_the_template_takes_any_study_or_none(given):
    conclusion = run(function_study()).summary()["conclusion"] if given else "Making a small study"
    text, figures = execute("analyse_a_study", "RESULTS = 'out'" if given else "")
    assert conclusion in text
    assert figures >= 5
    assert Path("results/smoke").exists() != given


def test_a_class_in_a_cell_becomes_an_agent_that_holds_the_temperature():
    text, figures = execute("from_class_to_agent")
    assert "Use main" in text
    assert figures == 2
    assert float(re.search(r"ends at ([\d.]+)", text)[1]) == pytest.approx(20, abs=1.5)
