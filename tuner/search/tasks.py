"""How a search that serves several tasks compares runs that trained on different ones."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial
from tuner.records.scales import among
from tuner.records.scoring import Scoring
from tuner.study_file.model import Study

MIDDLE = 0.5  # the merit of a task's average proposal


def widths_of(study: Study, tasks: list[str]) -> NDArray:
    """The width of each task's score_range, or NaN for one that has none."""
    ranges = [study.tasks[name].score_range if study.tasks else None for name in tasks]
    return np.array([abs(own[1] - own[0]) if own else np.nan for own in ranges])


def on_one_scale(merits: NDArray, proposed: NDArray, width: float) -> NDArray:
    """Normalise one task's finite merits as the test will, and so that those of its `proposed` runs have a mean of 0.5.

    Without a range, a merit's place is taken among all of them and among the proposed ones. The first tells apart
    finalists that beat every proposal, and the second keeps the race on the scale of the model.
    """
    if np.isnan(width):
        return (among(merits, proposed) + among(merits, merits) - among(proposed, merits).mean() + MIDDLE) / 2
    return (merits - proposed.mean()) / width + MIDDLE


def normalised_runs(study: Study, trials: list[Trial], tasks: list[str]) -> dict[int, Run]:
    """Each run of these trials with its merit on one scale as its only return, by the `id` of the run."""
    scoring: Scoring = study.scoring
    normalised = {}
    for task, width in zip(tasks, widths_of(study, tasks), strict=True):
        scored = []
        is_proposed = []
        for trial in trials:
            for run in trial.finished_runs() if trial.task == task else ():
                if scoring.score(run) is not None:
                    scored.append(run)
                    is_proposed.append(trial.phase == Phase.SEARCH)
        if not scored:
            continue
        merits = np.array([scoring.merit(scoring.score(run)) for run in scored])
        proposed = merits[is_proposed] if any(is_proposed) else merits
        for run, merit in zip(scored, on_one_scale(merits, proposed, width).tolist(), strict=True):
            normalised[id(run)] = replace(run, returns=[merit], state="complete" if run.is_lost else run.state)
    return normalised
