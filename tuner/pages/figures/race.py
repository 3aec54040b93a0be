"""The figure of the race."""

from typing import NamedTuple

from tuner.analysis import Analysis
from tuner.history import History
from tuner.pages.facts import trial_name
from tuner.pages.figures.chart import Chart, Json, axis, colour, dots, panel, panels, score_axis
from tuner.pages.figures.search import about_repeats, shown_repeat
from tuner.records.phases import Phase
from tuner.records.runs import Run, SearchKey, Trial
from tuner.search.looks import standing_winner


class _Round(NamedTuple):
    runs: dict[int, list[Run]]  # of each setting that was in it, with those of its earlier rounds
    standings: dict[int, float]  # by setting. Empty if it is not decided, or if an earlier version decided it


class _Style(NamedTuple):
    opacity: float
    size: int  # of a dot
    width: float  # of the line


_WINNER = _Style(opacity=1, size=9, width=3)
_FINALIST = _Style(opacity=0.45, size=7, width=1.3)


def race(analysis: Analysis) -> Chart:
    """Draws the finalists round by round, with a panel for each arm."""
    history = analysis.history
    keys = [key for key in history.searches if key.repeat == shown_repeat(analysis, key.arm)]
    races = {key: rounds for key in keys if (rounds := _rounds(history, key))}
    is_ranked = all(one.standings for rounds in races.values() for one in rounds)
    traces = []
    for index, (key, rounds) in enumerate(races.items()):
        traces += [line | panel(index) for line in _lines(analysis, key, rounds, is_ranked)]

    x_axes = [axis(f"{key.arm}: round", dtick=1, range=[0.7, len(rounds) + 0.3]) for key, rounds in races.items()]
    layout, height = panels(x_axes, score_axis(analysis, "standing" if is_ranked else "race score"))
    has_rounds = any(len(rounds) > 1 for rounds in races.values())
    mark = "line" if has_rounds else "dot"
    caption = f"The finalists trained again on fresh seeds, and each {mark} is one of them."
    if is_ranked:
        caption += " The race went by its standing: its mean in the race so far, marked down for lost runs"
        caption += (
            "." if analysis.study.recheck else " and for worse scores that it or its neighbours had in the search."
        )
        if has_rounds:
            caption += " Between the rounds, the half with the worse standing dropped out."
    else:
        caption += (
            " It shows its mean in the race so far. The race also went by scores in the search, and by lost runs."
        )
    if any(trace["line"]["width"] == _WINNER.width for trace in traces):
        caption += f" A darker {mark} is a winner."
    if any("x" in trace["marker"]["symbol"] for trace in traces):
        caption += " At a cross, it had lost a run."
    return Chart("The race", caption + about_repeats(analysis), traces, layout, height)


def _rounds(history: History, key: SearchKey) -> list[_Round]:
    """The rounds of a search's latest race. The runs of earlier races count in it."""
    trials_by_round: dict[tuple[int, int], list[Trial]] = {}
    for trial in history.searches[key]:
        if trial.phase == Phase.RACE:
            trials_by_round.setdefault((trial.budget, trial.round), []).append(trial)
    latest = max((budget for budget, _ in trials_by_round), default=0)
    winner = standing_winner(history, key)

    rounds = []
    runs: dict[int, list[Run]] = {}
    for (budget, number), trials in trials_by_round.items():
        settings = [trial.setting or 0 for trial in trials]
        for setting, trial in zip(settings, trials, strict=True):
            runs[setting] = runs.get(setting, []) + trial.finished_runs()
        decided = trials_by_round.get((budget, number + 1), [winner])[0]
        if budget == latest:
            rounds.append(
                _Round({setting: runs[setting] for setting in settings}, decided.standings if decided else {})
            )
    return rounds


def _lines(analysis: Analysis, key: SearchKey, rounds: list[_Round], is_ranked: bool) -> list[Json]:
    winner = standing_winner(analysis.history, key)
    lines = []
    for setting in dict.fromkeys(setting for one in rounds for setting in one.runs):
        scores = {}
        symbols = []
        for number, one in enumerate(rounds, start=1):
            runs = one.runs.get(setting, [])
            score = one.standings.get(setting) if is_ranked else analysis.study.scoring.mean(runs)
            if score is not None:
                scores[number] = score
                symbols.append("x" if any(run.is_lost for run in runs) else "circle")
        if not scores:
            continue
        has_won = bool(winner and winner.setting == setting)
        style = _WINNER if has_won else _FINALIST
        paint = colour(analysis, key.arm, style.opacity)
        name = trial_name(analysis.study, setting)
        line = dots(scores, scores.values(), name, False, symbol=symbols, color=paint, size=style.size)
        lines.append(line | {"mode": "lines+markers", "line": {"width": style.width}})
    return lines
