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
from tuner.pages.conclusion import called, conclusion, conclusion_parts, next_steps
from tuner.pages.facts import lost_of
from tuner.pages.figures.ablation import ablation
from tuner.pages.figures.chart import Chart, Json, wrapped
from tuner.pages.figures.search import importances
from tuner.pages.markdown import plain, table
from tuner.pages.rows import (
    Rows,
    arm_rows,
    comparison_rows,
    held_out_rows,
    in_order,
    metric_rows,
    race_rows,
    variant_rows,
)
from tuner.pages.settings import listed, other_values, tuned_values
from tuner.pages.status import progress, running_lines, seconds_left, standing
from tuner.pages.tasks import aggregate_heading, held_out_heading, task_heading
from tuner.records.live import RunningRun, Status
from tuner.records.phases import Phase
from tuner.records.scoring import reward_attributes
from tuner.storage.dashboard import Page
from tuner.storage.view import search_name
from tuner.tools.text import figure

TEST_FIGURES = ("test_scores", "differences", "variants", "learning_curves", "luck", "ablation")
AGGREGATE_FIGURES = ("performance_profile", "held_out")
TASK_FIGURES = ("test_scores", "learning_curves")
LETTERS = 44  # in a line of a card, which is half as wide as the window
CARD_LINES = 25
MOST_FINALISTS = 4  # in a headline. The note has them all
_LUCK = 'The "best trial" of a search is only its luckiest.'


def live_pages(history: History, status: Status) -> dict[str, Page]:
    when = _time_of_day(status.made_at)
    lead = [f"Running the {progress(status)}.", f"Updated at {when}. If that time stands still, it has stopped."]
    if (seconds := seconds_left(status)) is not None:
        lead.append(f"It should end at about {_time_of_day(status.made_at + seconds)}.")
    pages = _unfinished_pages(history, progress(status), lead, status.running)
    # The note stays the same while the study runs, so that no write of ours meets one of the user's.
    note = "The study is running. The text on the History tab says how it stands."
    return {name: replace(page, note=note) for name, page in pages.items()}


def stopped_pages(history: History, status: Status | None) -> dict[str, Page]:
    """The pages of a study that has stopped before its end. `status` is its last one, if that is known."""
    state = "stopped"
    lead = ["Stopped before its end.", "The same command goes on from here."]
    if status:
        state = f"stopped in the {progress(status)}"
        when = _time_of_day(status.made_at)
        lead = [f"Stopped in the {progress(status)}.", f"That was at {when}. The same command goes on from here."]
    return _unfinished_pages(history, state, lead, [])


def _unfinished_pages(history: History, state: str, lead: list[str], runs: list[RunningRun]) -> dict[str, Page]:
    def page(score: str, standings: list[str], own_runs: list[RunningRun]) -> Page:
        lines = [*lead, *running_lines(own_runs), *standings]
        lines.append("A leader's score is optimistic. Only the test gives a verdict.")
        note = "\n\n".join(map(plain, lines))
        return Page(f"{score} ({state})", "\n".join(lines), note, {"status": _card(lines)})

    name = history.study.name
    pages = {}
    for key in history.searches:
        own_runs = [run for run in runs if run.search_key == key]
        own = task_view(history, key.task) if key.task else history
        pages[search_name(name, *key)] = page("trial score", [standing(own, key.arm, key.repeat)], own_runs)

    lines = [standing(history, arm) for arm in history.study.arms]
    if any(trial.closed for trial in history.test_trials()):
        lines.append("The finished trials on this page are from an earlier test.")
    if any(run.phase == Phase.TEST and run.steps is not None for run in runs):
        lines.append("The intermediate values of a running trial are training returns.")
    pages[name] = page("test mean", lines, runs)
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
        *([] if analysis.tasks else map(plain, _setting_lines(analysis))),  # each task has its own below
        plain(analysis.study.description),
        _heading(aggregate_heading(analysis)) if analysis.tasks else "",
        _table(_arm_rows(analysis)),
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

    label = "test mean"
    if chosen:
        result = _mean_and_std(analysis, chosen, analysis.repeat_of(chosen))
        normalised = " (normalised)" if analysis.tasks else ""
        label = f"{result}{normalised}: use {_shortened(called(chosen))}. Axis: {label}"
    paragraphs = [*(" ".join(part) for part in conclusion_parts(analysis).values()), *_setting_lines(analysis)]
    headline = "\n".join(filter(None, paragraphs))
    note = "\n\n".join(filter(None, parts))
    return Page(_label(label), headline, note, figures, _recommended_trials(analysis), _arm_rows(analysis))


def _recommended_trials(analysis: Analysis) -> dict[int, str]:
    """Marks the trial that has the recommended setting's test mean, on each task. A later trial adds seeds."""
    chosen = analysis.recommended
    if chosen is None:
        return {}
    runs = analysis.scores[chosen].of_winner(analysis.repeat_of(chosen)).runs
    replicates = {replicate for row in runs for replicate in row}
    trials = [trial for trial in analysis.record.test_trials(chosen) if trial.replicates[0] in replicates]
    latest = {(trial.task, trial.repeat): trial.number for trial in trials}
    return dict.fromkeys(latest.values(), "recommended")


def _mean_and_std(analysis: Analysis, arm: str, repeat: int | None) -> str:
    """The `mean_reward` and `std_reward` of one setting in the test."""
    rewards = reward_attributes(analysis.scores[arm].of_winner(repeat).returns)
    if rewards["mean_reward"] is None:
        return "no score"
    return f"mean {figure(rewards['mean_reward'])}, std {figure(rewards['std_reward'])}"


def _arm_rows(analysis: Analysis) -> Rows:
    """The table of arms, with each one's `std_reward` after its mean and that mean's interval."""
    stds = ["std", *(figure(analysis.arms[name].std_reward) for name in in_order(analysis))]
    return [[*row[:3], std, *row[3:]] for row, std in zip(arm_rows(analysis), stds, strict=True)]


def _setting_lines(analysis: Analysis) -> list[str]:
    """All values of the recommended setting. With tasks, they are only the tuned ones."""
    chosen = analysis.recommended
    if chosen is None:
        return []
    if not analysis.tasks:
        settings = {"Setting": tuned_values(analysis, chosen) | other_values(analysis, chosen)}
    elif analysis.record.study.arms[chosen].across == "each":
        settings = {f"Tuned on {task}": tuned_values(own, chosen) for task, own in analysis.tasks.items()}
    else:
        settings = {"Tuned": tuned_values(analysis, chosen)}
    return [f"{heading}: {listed(values)}" for heading, values in settings.items() if values]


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
    number = analysis.arms[arm].winners[repeat].trial
    if number is None:
        words = "This search has no winner."
        return Page("trial score (no winner)", words, words, {"status": _card([words])}, {})
    finalists = race_rows(analysis, arm, repeat)
    result = _mean_and_std(analysis, arm, repeat)
    if lost := lost_of(analysis.scores[arm].of_winner(repeat).all_runs):
        result += f", {lost}"
    units = "normalised" if analysis.tasks else "in the test"
    how = "It won the race on fresh seeds." if len(finalists) > 1 else "There was no race."
    if recheck := analysis.study.recheck:
        how += f" It is trial {recheck.entrants[number].number} of the old study."
    lines = [
        f"Trial {number} is the winner of this search. In the test: {result}.",
        f"{how} {_verdict_on(analysis, arm, repeat)}",
        *_how_to_read(analysis, arm, repeat),
    ]
    headline = "\n".join(lines)

    lines.append(_LUCK)  # what follows is about cards that only a plain dashboard shows
    chart = importances(analysis, [arm] if repeat == 0 else [])
    if not chart.traces and not analysis.is_ablated:
        lines.append("This search cannot tell which parameters matter, so do not go by an importance shown here.")
    note = "\n\n".join([*map(plain, lines), _table(finalists)])
    figures = {"status": _card(lines), "importances": _fitted(chart), "ablation": _fitted(ablation(analysis, arm))}
    marks = {trial.number: "winner" for trial in analysis.history.search(arm, repeat) if trial.setting == number}
    label = f"winner {number}: {result} ({units}). Axis: trial score"
    return Page(label, headline, note.strip(), figures, marks, finalists[: 1 + MOST_FINALISTS])


def _how_to_read(analysis: Analysis, arm: str, repeat: int) -> Iterator[str]:
    """Explains what the dashboard shows of a search's trials without a word."""
    if any(trial.setting != trial.number for trial in analysis.history.search(arm, repeat)):
        yield "A trial with a source_trial is more runs of that earlier trial."
    if any(run.curve for run in analysis.record.runs(arm)):
        yield "Intermediate values are training returns."
    if analysis.tasks:
        yield "The scores above are normalised. Each trial's own is in the units of its task."


def _verdict_on(analysis: Analysis, arm: str, repeat: int) -> str:
    """Says whether a search's winner is the study's answer, which a reader of that page would assume."""
    chosen = analysis.recommended
    if chosen is None:
        verdict = "nothing"
    elif chosen != arm:
        verdict = f"{called(chosen)} instead"
    elif analysis.repeat_of(arm) != repeat:
        verdict = f"the winner of repeat {analysis.repeat_of(arm)} instead"
    else:
        verdict = "it"
    return f"The study recommends {verdict}; see the page named {analysis.study.name}."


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


def _shortened(name: str) -> str:
    """Keeps both ends of a long name, so that a label fits along its axis."""
    return name if len(name) <= 21 else f"{name[:10]}…{name[-10:]}"


def _label(words: str) -> str:
    """Blanks the special characters of a label. It is shown as text and by Plotly, so no escaping suits both.

    A plain dashboard's menu cuts it off after 38 letters, so its numbers must come before that.
    """
    return re.sub(r"[<>$&]", " ", words)


def _heading(text: str) -> str:
    return f"### {plain(text)}"


def _table(rows: Rows) -> str:
    return table(rows, padding="&emsp;")  # the dashboard's cells have none
