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
HALVES = 40  # random halves of the trials, from which the intervals come


class Importance(NamedTuple):
    """How much one parameter matters. The shares of all parameters sum to 1."""

    share: float
    interval: tuple[float, float]  # 90%


def importances(history: History, arm: str) -> dict[str, Importance]:
    """The importance of each parameter in the arm's first search, the largest first.

    The result is empty if the data cannot tell.
    """
    study, merits = _as_optuna_study(history, arm)
    if len(merits) < LEAST_TRIALS or len(history.dimensions(arm)) < 2 or np.ptp(merits) == 0:
        return {}
    if are_trials_alike(history, arm):
        return {}
    shares = _shares(study, merits)
    halves = _shares_in_halves(study, merits)
    by_name = {}
    for name, share in shares.items():
        low, high = np.quantile([half[name] for half in halves], [0.05, 0.95]).tolist()
        interval = (min(low, share), max(high, share))
        by_name[name] = Importance(share, interval)
    return by_name


def are_trials_alike(history: History, arm: str) -> bool:
    """Whether the arm's trials differ no more than the seeds of one setting do."""
    p_alike = variance(history, arm).p_alike or 0
    if p_alike <= 0.05:
        return False
    if history.study.test.env:  # its scores say nothing about those of the search
        return True
    # That F-test assumes the noise of the good settings, which may be the noisiest. A clear winner overrules it.
    return not _has_clear_winner(history, arm)


def _has_clear_winner(history: History, arm: str) -> bool:
    """Whether the interval of the winner's mean lies wholly above that of the proposed trials."""
    merit = history.scoring.merit
    proposed = runs_of(trial for trial in history.trials(arm) if trial.phase == "search")
    rest = stats.interval([merit(run.score) for run in proposed if run.score is not None])
    winner = stats.interval([merit(score) for score in scores_of(history, arm).values])
    if rest is None or winner is None:
        return False
    return winner[0] > rest[1]


def _as_optuna_study(history: History, arm: str) -> tuple[optuna.Study, NDArray]:
    """Return an Optuna study of the first search's completed trials as they are stored, and their merits."""
    study = study_in_memory()
    merits = []
    space = Space(history.study.arms[arm].params)
    for trial, score in trial_scores(history, arm, repeat=0):
        distributions = space.distributions_of(trial.point, trial.distributions)
        point = {name: trial.point[name] for name in distributions}
        completed = optuna.trial.create_trial(params=point, distributions=distributions, value=score)
        study.add_trial(completed)
        merits.append(history.scoring.merit(score))
    return study, np.array(merits)


def _shares_in_halves(study: optuna.Study, merits: NDArray) -> list[dict[str, float]]:
    """The shares in each of some random halves of the trials.

    A statistic varies among random halves of a sample about as much as it does among new samples.
    """
    rng = np.random.default_rng(0)
    halves = []
    for _ in range(HALVES):
        is_kept = rng.permutation(len(merits)) % 2 == 1
        halves.append(_shares(study, np.where(is_kept, merits, np.nan)))
    return halves


def _shares(study: optuna.Study, merits: NDArray) -> dict[str, float]:
    """Each parameter's share of the importance. Trials with a merit of NaN are left out."""
    losses = (-merits).tolist()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the target is minimised, and that some parameters never varied
        evaluator = PedAnovaImportanceEvaluator()
        measured = evaluator.evaluate(study, target=lambda trial: losses[trial.number])
    total = sum(measured.values())
    if not total:
        return {name: 1 / len(measured) for name in measured}
    return {name: value / total for name, value in measured.items()}
