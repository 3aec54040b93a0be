"""One arm's part of the summary."""

from collections import Counter
from typing import Any

import numpy as np

from tuner.analysis import stats
from tuner.analysis.choice import best_repeat
from tuner.analysis.scores import Scores, scores_of
from tuner.history import History
from tuner.records.phases import Phase
from tuner.records.plans import Winner
from tuner.records.runs import runs_of
from tuner.records.scoring import reward_attributes
from tuner.study_file.model import BASELINE


def summarise_arm(history: History, name: str) -> dict[str, Any]:
    scores = scores_of(history, name)
    tested = scores.all_runs
    winners = [_winner(winner, scores, repeat) for repeat, winner in enumerate(history.winners(name))]
    chosen = chosen_winner(history, name)
    both = [each for each in winners if None not in (each["search_reward"], each["mean_reward"])]
    luck = [history.scoring.merit(each["search_reward"] - each["mean_reward"]) for each in both]

    runs = history.runs(name)
    states = Counter(run.state for run in runs)
    search_runs = [len(runs_of(trials)) for (arm, _), trials in history.searches.items() if arm == name]
    return {
        "params": chosen[1].params if chosen else None,
        "search_reward": chosen[1].score if chosen else None,
        "repeat": chosen[0] if chosen else None,
        **_mean_and_spread(scores),
        "seed_std_reward": reward_attributes(scores.returns)["seed_std_reward"],
        "median_reward": float(np.median(scores.values)) if scores.values else None,
        "iqm_reward": stats.interquartile_mean(scores.values) if scores.values else None,
        "overstatement": float(np.mean(luck)) if luck else None,
        "test_seeds": max(map(len, scores.by_repeat), default=0),
        "test_failures": sum(run.is_lost for run in tested),
        "search_runs": max(search_runs, default=0),
        "diverged_runs": states["diverged"],
        "failed_runs": states["failed"],
        "pruned_runs": states["pruned"],
        "failed_share": states["failed"] / len(runs) if runs else None,
        "engine": next((run.engine for run in tested or runs if run.engine), None),
        "variance": {key: value for key, value in variance(history, name)._asdict().items() if key != "p_alike"},
        "variants": {variant: _mean_and_spread(scores.on_variant(variant)) for variant in history.study.test.variants},
        "winners": winners,
    }


def chosen_winner(history: History, arm: str, repeat: int | None = None) -> tuple[int, Winner] | None:
    """The repeat and its winner. By default it is the one that the arm hands over."""
    scores = scores_of(history, arm)
    if repeat is None and scores.by_search and history.header.finished:
        repeat = best_repeat(scores, scores_of(history, BASELINE) if BASELINE in history.study.arms else None)
    found = [(index, each) for index, each in enumerate(history.winners(arm)) if each and repeat in (None, index)]
    return max(found, key=lambda pair: history.scoring.merit(pair[1].score or 0), default=None)


def variance(history: History, arm: str) -> stats.Variance:
    study, settings = history.study, dict[tuple, list[list[float]]]()
    tests_otherwise = bool(study.test.env) or study.test.engine != "same"  # so its runs may all score more, or less
    for trial in history.trials(arm):
        complete = [run.returns for run in trial.finished_runs() if run.state == "complete"]
        is_apart = tests_otherwise and trial.phase == Phase.TEST
        repeat = None if trial.setting is None else trial.repeat  # an untuned arm is one setting in all repeats
        settings.setdefault((repeat, trial.setting, is_apart), []).extend(complete)
    searched = [runs for (_, setting, is_apart), runs in settings.items() if setting is not None and not is_apart]
    firsts = [float(np.mean(runs[0])) for runs in searched if runs]
    return stats.split_variance(firsts, list(settings.values()))


def episodes_share(parts: dict[str, float | None], episodes: int) -> float | None:
    """Of the noise in a run's score, from an arm's `variance`. None if there is no noise, or no telling."""
    if parts["seed"] is None or parts["episode"] is None:
        return None
    noise = parts["seed"] + parts["episode"] / episodes
    return parts["episode"] / episodes / noise if noise else None


def _winner(winner: Winner | None, scores: Scores, repeat: int) -> dict[str, Any]:
    """The best of several winners is picked on these scores, so their intervals are made to hold all together."""
    own = scores.of_repeat(repeat)
    interval = own.interval(0.05 / len(scores.runs) if scores.by_search else 0.05)
    return {
        "params": winner and winner.params,
        "trial": winner and winner.setting,
        "search_reward": winner and winner.score,
        "mean_reward": float(np.mean(own.values)) if own.values else None,
        "interval": interval and list(interval),
    }


def _mean_and_spread(scores: Scores) -> dict[str, Any]:
    rewards = reward_attributes(scores.returns)
    interval = scores.interval()
    return {
        "mean_reward": rewards["mean_reward"],
        "std_reward": rewards["std_reward"],
        "interval": interval and list(interval),
    }
