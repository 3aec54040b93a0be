"""What is hidden by normalising a task's scores by its reference, as a task without a score_range is."""

import numpy as np

from tuner.history import History
from tuner.records.runs import Run


def unseparated(record: History, a: str, b: str) -> list[str]:
    """The tasks on which no reference score lies among the usual scores of two arms, so that they count as alike.

    That happens only to runs that came after the reference was fixed.
    """
    tasks = []
    for task, reference in record.header.references.items():
        ours, theirs = (_test_scores(record, arm, task) for arm in (a, b))
        if not (ours and theirs) or ours == theirs:
            continue
        low = min(np.quantile(scores, 0.25, method="lower") for scores in (ours, theirs))
        high = max(np.quantile(scores, 0.75, method="higher") for scores in (ours, theirs))
        if not any(low <= score <= high for score in reference):
            tasks.append(task)
    return tasks


def capped_losses(record: History, arm: str) -> list[str]:
    """The tasks on which an arm lost test runs, whose `failure_reward` counts as about the reference's worst score."""
    if record.scoring.counts_losses:
        return []
    references = record.header.references
    return [task for task in references if any(run.is_lost for run in _test_runs(record, arm, task))]


def _test_scores(record: History, arm: str, task: str) -> list[float]:
    return [run.score for run in _test_runs(record, arm, task) if run.score is not None]


def _test_runs(record: History, arm: str, task: str) -> list[Run]:
    return [run for row in record.test_runs(arm, task) for run in row.values()]
