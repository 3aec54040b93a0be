"""`Results` and `load_results`: the public face of a study's analysis and pages."""

import copy
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from tuner.analysis import Analysis
from tuner.pages.summary import summarise
from tuner.storage.opening import find_folder, is_running, reading

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from tuner.agent import Agent


class Results:
    """A study as it was when it was read, finished or not. docs/api.md lists the tables' columns."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self.folder = analysis.folder

    def __repr__(self) -> str:
        return f"<Results of {self._summary['study']!r}: {self._summary['conclusion']}>"

    def summary(self) -> dict[str, Any]:
        """Test scores, verdicts and warnings, as plain values."""
        return copy.deepcopy(self._summary)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each setting."""
        return self._analysis.trials

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each training run."""
        return self._analysis.runs

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """One row for each evaluation episode."""
        return self._analysis.episodes

    @cached_property
    def curves(self) -> pd.DataFrame:
        """One row for each checkpoint of each run."""
        return self._analysis.curves

    def figures(self) -> dict[str, "Figure"]:
        """The figures that this study has data for, by name."""
        from plotly.graph_objects import Figure

        from tuner.pages.figures import all_charts

        charts = all_charts(self._analysis)
        return {name: Figure(chart.captioned(letters=100)) for name, chart in charts.items()}

    def load_agent(self, arm: str | None = None, seed: int | None = None, *, task: str | None = None) -> "Agent":
        """The study's chosen agent, or the model of a test run. This imports the study's code, and unpickles.

        :param arm: an arm or "baseline". Alone, it gives that arm's best test run, whose own score is optimistic
        :param seed: the run's training seed
        :param task: which task's agent, in a study of several
        """
        from tuner.agent import load_agent

        return load_agent(self._analysis.on_task(task), arm, seed)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return summarise(self._analysis)


def load_results(folder: str | os.PathLike[str], *, storage: str | None = None) -> Results:
    """Read a study from its folder. It may still be running, and none of its code is imported.

    :param storage: its database's URL, if that needs a password, or if only the study's name is at hand
    """
    return Results(load_analysis(folder, storage))


def load_analysis(folder: str | os.PathLike[str], storage: str | None = None) -> Analysis:
    """Reads a study's history as `load_results` does, for the commands that need more than `Results`."""
    out = find_folder(folder)
    with reading(out, storage) as (store, history):
        status = store.read_status()
    if history.header.finished or not is_running(out, status):
        return Analysis(history, out)
    return Analysis(history, out, is_running=True, status=status if status and status.is_fresh else None)
