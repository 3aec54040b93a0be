"""`Results` and `load_results`."""

import copy
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tuner.results import tables, wording
from tuner.results.cautions import cautions
from tuner.results.summary import summarise
from tuner.storage.layout import Stored
from tuner.storage.opening import find_folder, reading

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Results:
    """A study as it was when it was read, finished or not. docs/api.md lists the tables' columns."""

    def __init__(self, stored: Stored, folder: Path) -> None:
        self.folder = folder
        # Not for users. The rest of tuner reads these.
        self._stored, self._study = stored, stored.header.study

    def __repr__(self) -> str:
        return f"<Results of {self._study.name!r}: {self._summary['conclusion']}>"

    def summary(self) -> dict[str, Any]:
        """Test scores, verdicts and warnings, as plain values."""
        return copy.deepcopy(self._summary)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each setting."""
        return tables.trials_table(self._stored)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each training run."""
        return tables.runs_table(self._stored, self.folder)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """One row for each evaluation episode."""
        return tables.episodes_table(self._stored)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """One row for each checkpoint of each run."""
        return tables.curves_table(self._stored)

    def figures(self) -> dict[str, "Figure"]:
        """The figures that this study has data for, by name."""
        from tuner.results.figures import all_figures

        return all_figures(self)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        summary = summarise(self._stored)
        return summary | {
            "conclusion": wording.conclusion(summary, self._study),
            "advice": wording.noise_advice(summary, self._study),
            "warnings": cautions(self._stored),
        }


def load_results(folder: str | os.PathLike[str], *, storage: str | None = None) -> Results:
    """Read a study from its folder. It may still be running, and none of its code is imported.

    :param storage: its database's URL, if that needs a password, or if only the study's name is at hand
    """
    out = find_folder(folder)
    with reading(out, storage) as (_, stored):
        return Results(stored, out)
