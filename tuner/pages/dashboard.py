"""The notes that optuna-dashboard shows, in Markdown."""

import re

from tuner.analysis import Analysis
from tuner.pages.rows import Rows, arm_rows, comparison_rows
from tuner.pages.summary import summarise
from tuner.text import figure

DASHBOARD_FIGURES = ("test_scores", "differences", "variants", "learning_curves", "luck")


def study_note(analysis: Analysis) -> str:
    summary = summarise(analysis)
    parts = [
        f"**{_plain(summary['conclusion'])}**",
        _plain(analysis.study.description),
        _table(arm_rows(analysis)),
        _table(comparison_rows(analysis)),
        "\n".join(f"- Warning: {_plain(warning)}" for warning in summary["warnings"]),
        "Each trial here is a winner or the baseline, on seeds that nothing was chosen on. "
        f'The verdicts rank the arms; the "best trial" is only the {analysis.study.scoring.best_word} mean.',
    ]
    return "\n\n".join(filter(None, parts))


def search_note(analysis: Analysis, arm: str, repeat: int) -> str:
    own = analysis.trials[(analysis.trials.arm == arm) & (analysis.trials["repeat"] == repeat)]
    why = (
        'The "best trial" is the best single score, and the best of many noisy scores is usually a lucky '
        "one. A trial with a `source_trial` is more runs of that earlier trial."
    )
    if not own.winner.any():
        return f"This search has no winner{'' if analysis.header.finished else ' yet'}. {why}"
    winner, finalists = own[own.winner].iloc[0], own[own.confirm_runs > 0]
    if finalists.empty:
        return f"**Trial {winner.trial} won**, on its search score and with no race. {why}"
    rows = [["trial", "search rank", "search score", "score on fresh seeds", "fresh runs"]]
    merit = analysis.study.scoring.merit
    ranks = merit(own.search_reward).rank(ascending=False, method="min")
    finalists = finalists.assign(merit=merit(finalists.confirm_reward))
    for index, row in finalists.sort_values(["winner", "confirm_runs", "merit"], ascending=False).iterrows():
        scores = map(figure, (row.search_reward, row.confirm_reward))
        rows.append([str(row.trial), f"{ranks[index]:.0f}", *scores, str(row.confirm_runs)])
    return f"**Trial {winner.trial} was confirmed**: it won the race on fresh seeds. {why}\n\n{_table(rows)}"


def _table(rows: Rows) -> str:
    lines = [[f"{_plain(cell)}&emsp;" for cell in row] for row in rows]  # the dashboard's cells have no padding
    lines.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(rows) > 1 else ""


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|#$~&!])", r"\\\1", " ".join(text.split()))
