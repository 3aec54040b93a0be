"""The summary of one arm: its winners, its test scores, and where their noise comes from."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tuner.analysis import stats
from tuner.analysis.choice import best_repeat
from tuner.analysis.metrics import MetricSummary, by_name
from tuner.analysis.scores import Scores, scores_of
from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import runs_of
from tuner.records.scoring import Scoring, reward_attributes
from tuner.study_file.model import BASELINE
from tuner.tools.values import Params


@dataclass(frozen=True)
class WinnerSummary:
    """The winner of one search and its own test mean. All is None if the search found nothing."""

    params: Params | None
    trial: int | None
    search_reward: float | None
    mean_reward: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class VariantSummary:
    """An arm's test scores on one variant of the environment."""

    mean_reward: float | None
    std_reward: float | None
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class ArmSummary:
    """The numbers of one arm. The fields are the keys of the users' summary, which docs/api.md explains."""

    # The winner that the arm hands over
    params: Params | None
    search_reward: float | None
    repeat: int | None

    # The test scores, over all repeats
    mean_reward: float | None
    std_reward: float | None
    interval: tuple[float, float] | None
    seed_std_reward: float | None
    median_reward: float | None
    iqm_reward: float | None
    overstatement: float | None

    # The runs
    test_seeds: int
    test_failures: int
    search_runs: int
    diverged_runs: int
    failed_runs: int
    pruned_runs: int
    failed_share: float | None
    engine: str | None

    variance: stats.Variance
    metrics: dict[str, MetricSummary]
    variants: dict[str, VariantSummary]
    winners: list[WinnerSummary]  # by repeat

    @property
    def chosen_repeat(self) -> int:
        """The repeat whose winner is handed over. Only an arm that has a winner may be asked."""
        assert self.repeat is not None
        return self.repeat

    @property
    def search_rewards(self) -> list[float]:
        """The scores on which the winners were chosen."""
        return [winner.search_reward for winner in self.winners if winner.search_reward is not None]


def summarise_arm(history: History, name: str, record: History | None = None) -> ArmSummary:
    """If `history` is the aggregate of several tasks, the runs are counted in their `record`."""
    scores = scores_of(history, name)
    rewards = reward_attributes(scores.returns)
    winners = [_summarise_winner(winner, scores, repeat) for repeat, winner in enumerate(history.winners(name))]
    repeat, chosen = chosen_winner(history, name) or (None, None)
    variants = {variant: _summarise_variant(scores, variant) for variant in history.study.test.variants}

    record = record or history
    runs = record.runs(name)
    states = Counter(run.state for run in runs)
    searches = [trials for key, trials in record.searches.items() if key.arm == name]
    engines = (run.engine for run in scores.all_runs or runs if run.engine)
    return ArmSummary(
        params=chosen.params if chosen else None,
        search_reward=chosen.score if chosen else None,
        repeat=repeat,
        mean_reward=rewards["mean_reward"],
        std_reward=rewards["std_reward"],
        interval=scores.interval(),
        seed_std_reward=rewards["seed_std_reward"],
        median_reward=float(np.median(scores.values)) if scores.values else None,
        iqm_reward=stats.interquartile_mean(scores.values) if scores.values else None,
        overstatement=_overstatement(winners, history.scoring),
        test_seeds=max(map(len, scores.by_repeat), default=0),
        test_failures=sum(run.is_lost for run in record.reported_runs(name)),
        search_runs=max((len(runs_of(trials)) for trials in searches), default=0),
        diverged_runs=states["diverged"],
        failed_runs=states["failed"],
        pruned_runs=states["pruned"],
        failed_share=states["failed"] / len(runs) if runs else None,
        engine=next(engines, None),
        variance=variance(history, name),
        metrics=_metrics(scores),
        variants=variants,
        winners=winners,
    )


def chosen_winner(history: History, arm: str, repeat: int | None = None) -> tuple[int, Winner] | None:
    """Finds a repeat and its winner. By default it is the winner that the arm hands over."""
    scores = scores_of(history, arm)
    if repeat is None and scores.by_search and all(trial.done for trial in history.test_trials()):
        baseline = scores_of(history, BASELINE) if BASELINE in history.study.arms else None
        repeat = best_repeat(scores, baseline)
    candidates = []
    for index, winner in enumerate(history.winners(arm)):
        if winner and repeat in (None, index):
            candidates.append((index, winner))
    return max(candidates, key=lambda pair: history.scoring.merit(pair[1].score or 0), default=None)


def variance(history: History, arm: str) -> stats.Variance:
    """Splits the variance of an arm's returns among its settings, its seeds and its episodes."""
    test = history.study.test
    tests_otherwise = bool(test.env) or test.engine != "same"  # so its runs may all score more, or less
    settings: dict[tuple, list[list[float]]] = {}
    for trial in history.trials(arm):
        complete = [run.returns for run in trial.finished_runs() if run.state == "complete"]
        is_apart = tests_otherwise and trial.phase == Phase.TEST
        repeat = None if trial.setting is None else trial.repeat  # an untuned arm is one setting in all repeats
        settings.setdefault((repeat, trial.setting, is_apart), []).extend(complete)

    first_scores = []
    for (_, setting, is_apart), runs in settings.items():
        if runs and setting is not None and not is_apart:
            first_scores.append(float(np.mean(runs[0])))
    return stats.split_variance(first_scores, list(settings.values()))


def episodes_share(parts: stats.Variance, episodes: int) -> float | None:
    """The episodes' share of the noise in a run's score. It is None if there is no noise, or no telling."""
    if parts.seed is None or parts.episode is None:
        return None
    of_episodes = parts.episode / episodes
    noise = parts.seed + of_episodes
    return of_episodes / noise if noise else None


def _summarise_winner(winner: Winner | None, scores: Scores, repeat: int) -> WinnerSummary:
    own = scores.of_repeat(repeat)
    # The best of several winners is picked on these scores, so their intervals are made to hold all together.
    alpha = 0.05 / len(scores.runs) if scores.by_search else 0.05
    return WinnerSummary(
        params=winner.params if winner else None,
        trial=winner.setting if winner else None,
        search_reward=winner.score if winner else None,
        mean_reward=float(np.mean(own.values)) if own.values else None,
        interval=own.interval(alpha),
    )


def _metrics(scores: Scores) -> dict[str, MetricSummary]:
    """They are over the test runs that finished, with the same independent units as the score has."""
    rows = [[run for run in row.values() if run.returns] for row in scores.runs]
    if scores.by_search:
        return by_name([row for row in rows if row])
    return by_name([[run] for row in rows for run in row])


def _summarise_variant(scores: Scores, variant: str) -> VariantSummary:
    on_variant = scores.on_variant(variant)
    rewards = reward_attributes(on_variant.returns)
    return VariantSummary(rewards["mean_reward"], rewards["std_reward"], on_variant.interval())


def _overstatement(winners: list[WinnerSummary], scoring: Scoring) -> float | None:
    """How much better the winners scored when they were chosen than in the test, on average."""
    luck = []
    for winner in winners:
        if winner.search_reward is not None and winner.mean_reward is not None:
            luck.append(scoring.merit(winner.search_reward - winner.mean_reward))
    return float(np.mean(luck)) if luck else None
