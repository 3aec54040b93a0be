"""One arm's part of the summary."""

from collections import Counter
from typing import Any

import numpy as np

from tuner import stats
from tuner.analysis.units import counts_searches, flat, test_scores, units
from tuner.history import History
from tuner.records import Winner, runs_of
from tuner.scoring import on_variant, reward_attributes


def summarise_arm(history: History, name: str) -> dict[str, Any]:
    by_repeat = test_scores(history, name)
    scores = flat(by_repeat)
    tested = history.reported_runs(name)
    rewards = reward_attributes(history.scoring.table(tested, history.test_stand_in()))
    interval = stats.interval(units((row.values() for row in by_repeat), counts_searches(history, name)))

    winners = [_winner(each, row) for each, row in zip(history.winners(name), by_repeat, strict=False)]
    chosen = chosen_winner(history, name)
    both = [each for each in winners if None not in (each["search_reward"], each["mean_reward"])]
    luck = [history.scoring.merit(each["search_reward"] - each["mean_reward"]) for each in both]

    runs = history.runs(name)
    states = Counter(run.state for run in runs)
    search_runs = [len(runs_of(trials)) for (arm, _), trials in history.searches.items() if arm == name]
    return {
        "params": chosen[1].params if chosen else None,
        "search_reward": chosen[1].score if chosen else None,
        **{key: rewards[key] for key in ("mean_reward", "std_reward", "seed_std_reward")},
        "interval": interval and list(interval),
        "median_reward": float(np.median(scores)) if scores else None,
        "iqm_reward": stats.interquartile_mean(scores) if scores else None,
        "overstatement": float(np.mean(luck)) if luck else None,
        "test_seeds": max(map(len, by_repeat), default=0),
        "test_failures": sum(run.is_lost for run in tested),
        "search_runs": max(search_runs, default=0),
        "diverged_runs": states["diverged"],
        "failed_runs": states["failed"],
        "pruned_runs": states["pruned"],
        "failed_share": states["failed"] / len(runs) if runs else None,
        "engine": next((run.engine for run in tested or runs if run.engine), None),
        "variance": {key: value for key, value in variance(history, name)._asdict().items() if key != "p_alike"},
        "variants": {variant: _variant(history, name, variant) for variant in history.study.test.variants},
        "winners": winners,
    }


def chosen_winner(history: History, arm: str, repeat: int | None = None) -> tuple[int, Winner] | None:
    """The repeat and its winner. By default it is the one that was chosen on the best score, never a test score."""
    found = [(index, each) for index, each in enumerate(history.winners(arm)) if each and repeat in (None, index)]
    return max(found, key=lambda pair: history.scoring.merit(pair[1].score or 0), default=None)


def variance(history: History, arm: str) -> stats.Variance:
    study, settings = history.study, dict[tuple, list[list[float]]]()
    tests_otherwise = bool(study.test.env) or study.test.engine != "same"  # so its runs may all score more, or less
    for trial in history.trials(arm):
        complete = [run.returns for run in trial.finished_runs() if run.state == "complete"]
        is_apart = tests_otherwise and trial.phase == "test"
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


def _winner(winner: Winner | None, scores: dict[int, float]) -> dict[str, Any]:
    return {
        "params": winner and winner.params,
        "trial": winner and winner.setting,
        "search_reward": winner and winner.score,
        "mean_reward": float(np.mean(list(scores.values()))) if scores else None,
    }


def _variant(history: History, arm: str, variant: str) -> dict[str, Any]:
    scoring = history.scoring
    stand_in = scoring.stand_in(run.score for run in on_variant(history.all_test_runs(), variant))
    tables = [scoring.table(on_variant(row.values(), variant), stand_in) for row in history.test_runs(arm)]
    rewards = reward_attributes([returns for table in tables for returns in table])
    scores = [[float(np.mean(returns)) for returns in table] for table in tables]
    interval = stats.interval(units(scores, counts_searches(history, arm)))
    return {key: rewards[key] for key in ("mean_reward", "std_reward")} | {"interval": interval and list(interval)}
