"""What optuna-dashboard shows beside the trials: one page for the test, and one for each search."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from tuner.analysis import Analysis
from tuner.analysis.views import task_view
from tuner.history import History
from tuner.pages.ablation import ablation_rows, ablation_sentences
from tuner.pages.agent import agent_sentences
from tuner.pages.cautions import cautions
from tuner.pages.conclusion import called, conclusion, next_steps
from tuner.pages.figures.ablation import ablation
from tuner.pages.figures.chart import Chart, Json, wrapped
from tuner.pages.figures.search import importances
from tuner.pages.markdown import plain, table
from tuner.pages.rows import Rows, arm_rows, comparison_rows, held_out_rows, metric_rows, race_rows, variant_rows
from tuner.pages.settings import listed, tuned_values
from tuner.pages.status import progress, running_lines, seconds_left, standing
from tuner.pages.tasks import aggregate_heading, held_out_heading, task_heading
from tuner.records.live import RunningRun, Status
from tuner.storage.dashboard import Page
from tuner.storage.view import search_name
from tuner.tools.text import figure

TEST_FIGURES = ("test_scores", "differences", "variants", "learning_curves", "luck", "ablation")
AGGREGATE_FIGURES = ("performance_profile", "held_out")
TASK_FIGURES = ("test_scores", "learning_curves")
LETTERS = 44  # in a line of a card, which is half as wide as the window
CARD_LINES = 25
_LUCK = 'The "best trial" of a search is only its luckiest.'


def live_pages(history: History, status: Status, is_stopped: bool = False) -> dict[str, Page]:
    when = _time_of_day(status.made_at)
    if is_stopped:
        lead = [f"Stopped in the {progress(status)}.", f"That was at {when}. The same command goes on from here."]
    else:
        lead = [f"Running the {progress(status)}.", f"Updated at {when}. If that time stands still, it has stopped."]
        if (seconds := seconds_left(status)) is not None:
            lead.append(f"It should end at about {_time_of_day(status.made_at + seconds)}.")
    runs = [] if is_stopped else status.running

    def page(score: str, standings: list[str], own_runs: list[RunningRun]) -> Page:
        lines = [*lead, *running_lines(own_runs), *standings]
        lines.append("A leader's score is optimistic. Only the test gives a verdict.")
        note = "\n\n".join(map(plain, lines))
        label = f"{score} ({'stopped in the ' if is_stopped else ''}{progress(status)})"
        return Page(label, "\n".join(lines), note, {"status": _card(lines)})

    name = history.study.name
    pages = {}
    for key in history.searches:
        own_runs = [run for run in runs if run.search_key == key]
        own = task_view(history, key.task) if key.task else history
        pages[search_name(name, *key)] = page("trial score", [standing(own, key.arm, key.repeat)], own_runs)
    pages[name] = page("test mean", [standing(history, arm) for arm in history.study.arms], runs)
    pages[name].figures.update(dict.fromkeys(_cards_of_tasks(history)))  # those of an earlier finish
    return pages


def _cards_of_tasks(history: History) -> dict[str, str]:
    """The charts that only a study with tasks has, by the keys they are stored under. A task's name may be any text."""
    cards = {name: name for name in AGGREGATE_FIGURES if history.study.tasks}
    for index, task in enumerate(history.study.tasks):
        cards |= {f"task_{index:03}_{name}": f"{name}/{task}" for name in TASK_FIGURES}
    return cards


def place_of_card(key: str) -> tuple[int, str]:
    """Sorts a page's cards: the text, the figures of the whole study, and then those of each task."""
    first = ("status", *TEST_FIGURES, *AGGREGATE_FIGURES)
    return first.index(key) if key in first else len(first), key


def _time_of_day(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().strftime("%H:%M:%S %Z on %Y-%m-%d")


def without_results(pages: dict[str, Page]) -> dict[str, Page]:
    """Makes pages also remove what an earlier finish left, which is no longer the verdict."""
    gone = dict.fromkeys([*TEST_FIGURES, "importances"])
    return {name: replace(page, figures=gone | page.figures, winners={}) for name, page in pages.items()}


def final_pages(analysis: Analysis, charts: dict[str, Chart]) -> dict[str, Page]:
    """The pages of a finished study, by the names of their Optuna studies."""
    name = analysis.study.name
    pages = {}
    for key in analysis.record.searches:
        own = analysis.tasks[key.task] if key.task else analysis
        pages[search_name(name, *key)] = _search_page(own, key.arm, key.repeat)
    return pages | {name: _test_page(analysis, charts)}


def _test_page(analysis: Analysis, charts: dict[str, Chart]) -> Page:
    chosen = analysis.recommended
    verdict = conclusion(analysis)
    explanation = (
        "Each trial here is an arm's winner or the baseline, on seeds that nothing was chosen on. "
        f'Go by the verdict: the "best trial" is only the {analysis.study.scoring.best_word} mean.'
    )
    if analysis.tasks:
        explanation = (
            "Each trial here is an arm's winner or the baseline on one task, in that task's own units, on seeds that "
            'nothing was chosen on. Go by the verdict: the "best trial" compares scores of different tasks.'
        )
    parts = [
        f"**{plain(verdict)}**",
        *map(plain, next_steps(analysis)),
        plain(analysis.study.description),
        _heading(aggregate_heading(analysis)) if analysis.tasks else "",
        _table(arm_rows(analysis)),
        _table(metric_rows(analysis)),
        _table(comparison_rows(analysis)),
        _table(ablation_rows(analysis)),
        *map(plain, ablation_sentences(analysis)),
        *_task_notes(analysis),
        "\n".join(f"- Warning: {plain(warning)}" for warning in cautions(analysis)),
        explanation,
    ]
    figures = {name: _fitted(charts.get(name)) for name in TEST_FIGURES}
    figures |= {key: _fitted(charts.get(name)) for key, name in _cards_of_tasks(analysis.record).items()}
    figures["status"] = _card([verdict, explanation])

    reported = analysis.history.reported_replicates()
    marks = {}
    for trial in analysis.record.test_trials():
        if trial.arm == chosen and trial.replicates[0] in reported:
            marks[trial.number] = "recommended"
    label = f"test mean (use {called(chosen)})" if chosen else "test mean"
    return Page(_label(label), verdict, "\n\n".join(filter(None, parts)), figures, marks)


def _task_notes(analysis: Analysis) -> Iterator[str]:
    if analysis.held_out:
        yield _heading(held_out_heading(analysis))
        yield _table(held_out_rows(analysis))
    for task, own in analysis.tasks.items():
        yield _heading(task_heading(analysis, task))
        yield from map(_table, (arm_rows(own), variant_rows(own), metric_rows(own)))
        for arm in own.study.arms:
            if values := tuned_values(own, arm):
                yield plain(f"Tuned in {arm}: {listed(values)}")
        yield from map(plain, agent_sentences(own))


def _search_page(analysis: Analysis, arm: str, repeat: int) -> Page:
    winner = analysis.arms[arm].winners[repeat]
    number = winner.trial
    trials = analysis.history.search(arm, repeat)
    finalists = race_rows(analysis, arm, repeat)
    if number is None:
        return Page("trial score", "This search has no winner.", "This search has no winner.", {"status": None}, {})
    how = "it won the race on fresh seeds" if len(finalists) > 1 else "it had the best search score, with no race"
    lines = [
        f"Trial {number} is the winner: {how}. Its test mean is {figure(winner.mean_reward)}.",
        f"{_LUCK} A trial with a source_trial is more runs of that earlier trial.",
        f"The study's verdict is on the page named {analysis.study.name}.",
    ]
    if analysis.tasks:
        lines.append("The scores in this note are normalised. Each trial's own is in the units of its task.")
    chart = importances(analysis, [arm] if repeat == 0 else [])
    if not chart.traces and not analysis.is_ablated:
        lines.append("This search cannot tell which parameters matter, so do not go by an importance shown here.")
    note = "\n\n".join([*map(plain, lines), _table(finalists)])
    figures = {"status": _card(lines), "importances": _fitted(chart), "ablation": _fitted(ablation(analysis, arm))}
    marks = {trial.number: "winner" for trial in trials if trial.setting == number}
    return Page(f"trial score ({number} is the winner)", "\n".join(lines), note.strip(), figures, marks)


def _fitted(chart: Chart | None) -> Json | None:
    """Fits a chart to the dashboard, which has one height of card."""
    if not (chart and chart.traces):
        return None
    figure = chart.captioned(LETTERS)
    return figure | {"layout": figure["layout"] | {"height": None}}


def _card(paragraphs: list[str]) -> Json:
    """Draws text as a figure, since figures are all that a plain dashboard's first page takes and keeps fresh."""
    text = "<br><br>".join(wrapped(paragraph, LETTERS - 4) for paragraph in paragraphs)
    lines = text.split("<br>")
    if len(lines) > CARD_LINES:
        lines = [*lines[: CARD_LINES - 1], "<i>The study's note has the rest.</i>"]
    corner = {"x": 0, "y": 1, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "top"}
    annotation = {"text": "<br>".join(lines), "align": "left", "showarrow": False} | corner
    layout = {"annotations": [annotation], "xaxis": {"visible": False}, "yaxis": {"visible": False}, "height": None}
    return Chart("", "", [], layout).bare()


def _label(words: str) -> str:
    """Blanks the special characters of a label. It is shown as text and by Plotly, so no escaping suits both."""
    return re.sub(r"[<>$&]", " ", words)


def _heading(text: str) -> str:
    return f"### {plain(text)}"


def _table(rows: Rows) -> str:
    return table(rows, padding="&emsp;")  # the dashboard's cells have none
