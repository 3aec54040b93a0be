"""`tuner report --to`: the files for a paper."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import verdicts
from ablating import ablate_in_memory
from browsing import MIXED, NASTY, unfinished
from helpers import TESTS, function_study, need, run
from matplotlib.backends.backend_pdf import RendererPdf

import tuner
from tuner.analysis import Analysis
from tuner.pages.figures.chart import Chart, axis
from tuner.pages.paper.checklist import methods_markdown
from tuner.pages.paper.latex import escaped
from tuner.pages.paper.pdf import as_pdf
from tuner.pages.paper.table import results_tex

AWKWARD = ["[50%] a_b & #1 {x} ~^\\input", '*λ=0.9 née Čech -- <|> "q" $', "学习", NASTY]


def awkward_study():
    tasks = {name: {"params": {"best": index / 4}} for index, name in enumerate(AWKWARD)}
    tasks[AWKWARD[0]]["held_out"] = True
    arms = {name: {"params": {"x": index / 4}} for index, name in enumerate(AWKWARD)}
    arms[AWKWARD[1]]["tasks"] = {NASTY: {"params": {"crashes": 1}}}
    content = {"algorithm": "suite:peak", "module_paths": [str(TESTS)], "tasks": tasks, "compare": arms}
    return content | {"name": AWKWARD[0], "test": {"seeds": 3}, "evaluation": {"episodes": 1}}


def compile_table():
    """Gives LaTeX's log."""
    Path("page.tex").write_text(r"\documentclass{article}\begin{document}\input{paper/results}\end{document}")
    command = [need(shutil.which("pdflatex"), "LaTeX"), "-interaction=nonstopmode", "-halt-on-error", "page.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    assert done.returncode == 0, done.stdout
    return Path("page.log").read_text(errors="replace")


@pytest.mark.slow
def test_the_table_compiles_with_awkward_names_and_has_the_summarys_numbers(cli):
    results = run(awkward_study())
    printed = cli("report", "out", "--to", "paper")
    assert "pdflatex has no '学'" in printed.err
    assert not re.search("Missing character|Overfull|Float too large", compile_table())
    assert "12 (3 lost)" in Path("paper/results.tex").read_text()
    assert len(list(Path("paper").glob("*.pdf"))) == len(results.figures())
    assert not list(Path("paper").glob("*%*"))

    table = pd.read_csv("paper/results.csv").fillna({"task": ""}).set_index(["scope", "task", "arm"])
    arm = results.summary()["arms"][NASTY]
    whole = table.loc["all tasks", "", f"'{NASTY}"]
    assert list(whole["mean_reward":"runs"]) == pytest.approx(
        [arm["mean_reward"], *arm["interval"], arm["iqm_reward"], *arm["iqm_interval"], 12]
    )
    assert table.loc["held-out tasks", "", f"'{NASTY}"].iqm_reward == pytest.approx(arm["held_out"]["iqm_reward"])
    assert table.loc["one task", "学习", f"'{NASTY}"].mean_reward == pytest.approx(arm["tasks"]["学习"]["mean_reward"])
    assert not re.search(r"(?<!\\)<img|\x1b", Path("paper/methods.md").read_text())
    assert "leaves out their whole seeds" in Path("paper/results.tex").read_text()


@pytest.mark.slow
def test_each_figure_is_a_legible_vector_pdf_and_methods_answers_the_checklist(cli, monkeypatch):
    arms = {"wide": {}, "narrow": {"params": {"rate": {"low": 0.01, "high": 0.02}}}}
    results = run(function_study("mixed", 40, params=MIXED, compare=arms))
    sizes = set()
    draw_text = RendererPdf.draw_text

    def noting_the_size(renderer, context, x, y, text, font, *others, **options):
        sizes.add(font.get_size_in_points())
        return draw_text(renderer, context, x, y, text, font, *others, **options)

    monkeypatch.setattr(RendererPdf, "draw_text", noting_the_size)
    assert cli("report", "out", "--to", "paper").err == ""
    assert min(sizes) >= 7
    for name in results.figures():
        pdf = Path("paper", f"{name}.pdf").read_bytes()
        assert b"/MediaBox [ 0 0 237.6 " in pdf
        assert (b"/FontFile2" in pdf, b"/Type3" in pdf, b"/Subtype /Image" in pdf) == (True, False, False)

    text = Path("paper/methods.md").read_text()
    assert re.findall(r"^\*\*(\d+)\. ", text, re.MULTILINE) == [str(number) for number in range(1, 18)]
    for words in ("The ranges of rate differ", "each had 40", "CPU hours", "optuna "):
        assert words in text
    assert all(str(seed) in text for seed in results.runs.seed)
    assert list(pd.read_csv("paper/results.csv").runs) == [4, 4]
    assert "Overfull" not in compile_table()


@pytest.mark.slow
def test_only_its_own_untouched_files_are_replaced(cli):
    run(function_study(params={"x": 0}))
    Path("paper").mkdir()
    Path("paper/results.tex").write_text("mine")
    assert "results.tex, which tuner did not write" in cli("report", "out", "--to", "paper", status=2).err
    assert [path.name for path in Path("paper").iterdir()] == ["results.tex"]

    Path("paper/results.tex").rename("paper/main.tex")
    cli("report", "out", "--to", "paper")
    assert Path("paper/variance.pdf").exists()
    run(function_study(params={"x": 0.5}, evaluation={"episodes": 1}), "other")
    cli("report", "other", "--to", "paper")
    assert not Path("paper/variance.pdf").exists()
    assert Path("paper/main.tex").read_text() == "mine"

    Path("paper/methods.md").write_text("edited")
    assert "methods.md" in cli("report", "other", "--to", "paper", status=2).err
    assert Path("paper/methods.md").read_text() == "edited"
    assert "takes a folder" in cli("report", "out", "--to", "paper/main.tex", status=2).err


@pytest.mark.parametrize(
    ("direction", "score_range", "words"),
    [
        ("maximize", None, "reference runs that did worse. IQM"),
        ("minimize", None, "reference runs that did worse, and there higher is better."),
        ("maximize", [0, -1], "reference runs that did better, and there lower is better."),
        ("minimize", [0, 1], "for the task, or else the share of the task's reference runs that did better. IQM"),
    ],
)
def test_the_caption_says_which_way_normalised_scores_run(direction, score_range, words):
    content = function_study(params={"x": 0}, tasks={"a": {"score_range": score_range}, "b": {}})
    content["evaluation"]["direction"] = direction
    assert escaped(words) in results_tex(Analysis(verdicts.simulate(content)[0], Path()))


def test_methods_has_each_arms_algorithm_and_engine_and_the_time_of_all_runs():
    content = function_study(runs=8, tasks={"a": {}, "b": {}}, baseline={"params": {"x": -1}})
    history, _ = verdicts.simulate(content)
    ablate_in_memory(history, seeds=2)
    for trial in history.all_trials():
        engine = "fast" if trial.arm == "main" else "sb3"
        trial.runs = {replicate: replace(run, seconds=3600, engine=engine) for replicate, run in trial.runs.items()}
    text = methods_markdown(Analysis(history, Path()), {})
    assert "| main | a, b | truths:bowl | - | tuner's own |" in text
    assert "| baseline | a, b | truths:bowl | - | Stable-Baselines3 |" in text
    assert "did not all train on the same engine" in text
    assert f"took {sum(len(trial.runs) for trial in history.all_trials())} CPU hours" in text
    assert "for ablations" in text


def test_a_study_in_which_failing_pays_has_no_paper(cli):
    arms = {"steady": {"params": {"x": 0}}, "lost": {"params": {"x": 1}}}
    with pytest.raises(tuner.StudyError):
        run(function_study("cliff", params={}, compare=arms, evaluation={"episodes": 1, "failure_reward": 9}))
    assert "better than any setting really scores" in cli("report", "out", "--to", "paper", status=2).err


@pytest.mark.slow
def test_an_unfinished_study_has_no_paper(cli):
    unfinished()
    assert "has not finished" in cli("report", "out", "--to", "paper", status=2).err
    assert not Path("paper").exists()


def test_latex_gets_accents_and_greek_letters_as_commands():
    assert escaped("é_λ 5%") == r"\'{e}\_$\lambda$ 5\%"


def test_a_trace_that_cannot_be_drawn_is_not_left_out_in_silence():
    with pytest.raises(NotImplementedError, match="heatmap"):
        as_pdf(Chart("", "", [{"type": "heatmap"}], {"xaxis": axis(), "yaxis": axis()}))
