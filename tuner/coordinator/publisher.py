"""Keeping the dashboard's pages fresh while a study runs, and ending with the report.

All of it is derived from the history, and can be written anew at will. The imports inside functions are slow.
"""

import time
from pathlib import Path

import optuna
from optuna.storages import RDBStorage

from tuner.analysis import Analysis
from tuner.history import History
from tuner.pages.dashboard import DASHBOARD_FIGURES, search_note, study_note
from tuner.storage.reading import search_name
from tuner.storage.store import Store


class Publisher:
    def __init__(self, store: Store, history: History, out: Path) -> None:
        self._store, self._history, self._out = store, history, out
        self._due = 0.0

    def now_and_then(self) -> None:
        start = time.monotonic()
        if start > self._due:
            from tuner.pages.figures import all_figures

            analysis = Analysis(self._history, self._out)
            self._publish(analysis, all_figures(analysis, DASHBOARD_FIGURES))
            self._due = time.monotonic() + max(30, 30 * (time.monotonic() - start))  # at most 3% of the time

    def finish(self) -> Analysis:
        analysis = Analysis(self._history, self._out)
        if not (self._history.header.published and (self._out / "report.html").exists()):
            from tuner.pages.figures import all_figures
            from tuner.pages.report import write_report

            figures = all_figures(analysis)
            self._publish(analysis, {name: figures[name] for name in DASHBOARD_FIGURES if name in figures})
            write_report(analysis, figures)
            self._history.change_header(published=True)
            self._store.save(self._history)
        return analysis

    def _publish(self, analysis: Analysis, figures: dict) -> None:
        from optuna_dashboard import save_note, save_plotly_graph_object

        name = self._store.name
        notes = {search_name(name, *key): search_note(analysis, *key) for key in self._history.searches}
        notes[name] = study_note(analysis)

        def work(storage: RDBStorage) -> None:
            present = self._store.present_names()
            for part in notes.keys() & present.keys():
                save_note(optuna.load_study(study_name=present[part], storage=storage), notes[part])
            if name not in present:
                return
            study = optuna.load_study(study_name=present[name], storage=storage)
            for figure_name, figure in figures.items():
                fitted = type(figure)(figure).update_layout(height=None)  # the dashboard has one size of card
                save_plotly_graph_object(study, fitted, graph_object_id=figure_name)

        self._store.database.transact(work)
