"""Which parameters matter in a search.

The measure is PED-ANOVA (Watanabe et al., 2023, arXiv 2304.10255) on the search's Optuna trials. optuna-dashboard
always draws just that, so any other measure would contradict it. What is added here is its uncertainty.
"""

import warnings
from typing import NamedTuple

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.importance import PedAnovaImportanceEvaluator

from tuner.analysis import stats
from tuner.analysis.arms import variance
from tuner.analysis.scores import scores_of, trial_scores
from tuner.history import History
from tuner.optuna_glue.quiet import study_in_memory
from tuner.records.runs import runs_of
from tuner.study_file.space import Space

LEAST_TRIALS = 10
HALVES = 40


class Importance(NamedTuple):
    share: float
    interval: tuple[float, float]  # 90%


def importances(history: History, arm: str) -> dict[str, Importance]:
    """In the arm's first search, the largest first. Empty if the data cannot tell."""
    study, merits = _as_optuna_study(history, arm)
    if len(merits) < LEAST_TRIALS or len(history.dimensions(arm)) < 2 or np.ptp(merits) == 0:
        return {}
    if are_trials_alike(history, arm):
        return {}
    shares, rng = _shares(study, merits), np.random.default_rng(0)
    # A statistic varies among random halves of a sample about as much as it does among new samples.
    halves = [_shares(study, np.where(rng.permutation(len(merits)) % 2, merits, np.nan)) for _ in range(HALVES)]
    found = {}
    for name, share in shares.items():
        low, high = np.quantile([half[name] for half in halves], [0.05, 0.95]).tolist()
        found[name] = Importance(share, (min(low, share), max(high, share)))
    return found


def are_trials_alike(history: History, arm: str) -> bool:
    """Whether they differ no more than the seeds of one setting do."""
    if (variance(history, arm).p_alike or 0) <= 0.05:
        return False
    if history.study.test.env:  # its scores say nothing about those of the search
        return True
    # That test assumes the noise of the good settings, which may be the noisiest. A clear winner overrules it.
    merit = history.scoring.merit
    proposed = runs_of(trial for trial in history.trials(arm) if trial.phase == "search")
    rest = stats.interval([merit(run.score) for run in proposed if run.score is not None])
    winner = stats.interval([merit(score) for score in scores_of(history, arm).values])
    return not (rest and winner and winner[0] > rest[1])


def _as_optuna_study(history: History, arm: str) -> tuple[optuna.Study, NDArray]:
    """The completed trials as they are stored, and their merits."""
    study, merits = study_in_memory(), []
    space = Space(history.study.arms[arm].params)
    for trial, score in trial_scores(history, arm, repeat=0):
        distributions = space.distributions_of(trial.point, trial.distributions)
        point = {name: trial.point[name] for name in distributions}
        study.add_trial(optuna.trial.create_trial(params=point, distributions=distributions, value=score))
        merits.append(history.scoring.merit(score))
    return study, np.array(merits)


def _shares(study: optuna.Study, merits: NDArray) -> dict[str, float]:
    """Trials with a merit of NaN are left out."""
    losses = (-merits).tolist()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the target is minimised, and that some parameters never varied
        found = PedAnovaImportanceEvaluator().evaluate(study, target=lambda trial: losses[trial.number])
    total = sum(found.values())
    return {name: value / total if total else 1 / len(found) for name, value in found.items()}
