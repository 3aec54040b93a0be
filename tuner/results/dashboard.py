"""Notes and figures for optuna-dashboard. They are derived from the records, and written anew at will."""

import re
import time
from pathlib import Path

import optuna
from optuna.storages import RDBStorage

from tuner.results import wording
from tuner.results.results import Results
from tuner.storage.layout import Store, Stored, search_name

MAIN_FIGURES = ("test_scores", "differences", "variants", "learning_curves", "luck")


class Publisher:
    """Keeps the dashboard's pages fresh while a study runs, and ends with the report."""

    def __init__(self, store: Store, stored: Stored, out: Path) -> None:
        self.stored, self._store, self._out = stored, store, out
        self._due = 0.0

    def now_and_then(self) -> None:
        if (start := time.monotonic()) > self._due:
            self._publish(Results(self.stored, self._out))
            self._due = time.monotonic() + max(30, 30 * (time.monotonic() - start))  # at most 3% of the time

    def finish(self) -> Results:
        from tuner.results.report import write_report

        results = Results(self.stored, self._out)
        if not (self.stored.header.published and (self._out / "report.html").exists()):
            figures = results.figures()
            self._publish(results, {name: figures[name] for name in MAIN_FIGURES if name in figures})
            write_report(results, figures)
            self.stored.header.published = True
            self._store.write_header(self.stored.header)
        return results

    def _publish(self, results: Results, figures: dict | None = None) -> None:
        from optuna_dashboard import save_note, save_plotly_graph_object

        from tuner.results.figures import all_figures

        name = self._store.name
        figures = all_figures(results, MAIN_FIGURES) if figures is None else figures
        notes = {search_name(name, *key): _search_note(results, *key) for key in self.stored.searches}

        def work(storage: RDBStorage) -> None:
            for study_name, note in (notes | {name: _study_note(results)}).items():
                save_note(optuna.load_study(study_name=study_name, storage=storage), note)
            study = optuna.load_study(study_name=name, storage=storage)
            for figure_name, figure in figures.items():
                fitted = type(figure)(figure).update_layout(height=None)  # the dashboard has one size of card
                save_plotly_graph_object(study, fitted, graph_object_id=figure_name)

        self._store.database.transact(work)


def _study_note(results: Results) -> str:
    summary = results.summary()
    parts = [
        f"**{_plain(summary['conclusion'])}**",
        _plain(results._study.description),
        _table(wording.arm_rows(summary)),
        _table(wording.comparison_rows(summary)),
        "\n".join(f"- Warning: {_plain(warning)}" for warning in summary["warnings"]),
        "Each trial here is a winner or the baseline, on seeds that nothing was chosen on. "
        'The verdicts rank the arms; the "best trial" is only the highest mean.',
    ]
    return "\n\n".join(filter(None, parts))


def _search_note(results: Results, arm: str, repeat: int) -> str:
    own = results.trials[(results.trials.arm == arm) & (results.trials["repeat"] == repeat)]
    why = (
        'The "best trial" is the highest single score, and the highest of many noisy scores is usually a lucky '
        "one. A trial with a `source_trial` is more runs of that earlier trial."
    )
    if not own.winner.any():
        return f"This search has no winner{'' if results.summary()['finished'] else ' yet'}. {why}"
    winner, finalists = own[own.winner].iloc[0], own[own.confirm_runs > 0]
    if finalists.empty:
        return f"**Trial {winner.trial} won**, on its search score and with no race. {why}"
    rows = [["trial", "search rank", "search score", "score on fresh seeds", "fresh runs"]]
    ranks = own.search_reward.rank(ascending=False, method="min")
    for index, row in finalists.sort_values(["winner", "confirm_runs", "confirm_reward"], ascending=False).iterrows():
        scores = map(wording.figure, (row.search_reward, row.confirm_reward))
        rows.append([str(row.trial), f"{ranks[index]:.0f}", *scores, str(row.confirm_runs)])
    return f"**Trial {winner.trial} was confirmed**: it won the race on fresh seeds. {why}\n\n{_table(rows)}"


def _table(rows: list[list[str]]) -> str:
    lines = [[f"{_plain(cell)}&emsp;" for cell in row] for row in rows]  # the dashboard's cells have no padding
    lines.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if len(rows) > 1 else ""


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*_\[\]<>|#$~&!])", r"\\\1", " ".join(text.split()))
