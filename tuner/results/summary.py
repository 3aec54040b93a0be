"""The summary: each arm's test scores, and the verdicts between arms."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from tuner import stats
from tuner.records import BASELINE, Run, Winner, reward_attributes, scored, worst_score
from tuner.storage.layout import Stored

Scores = list[dict[int, float]]  # an arm's test scores, by repeat and replicate


def summarise(stored: Stored) -> dict[str, Any]:
    header = stored.header
    arms = {name: _arm(stored, name) for name in header.study.arms}
    pairs = list(combinations(arms, 2)) if header.finished else []  # a peek would be a look that nobody counted
    scores = {name: test_scores(stored, name) for name in arms}
    comparisons = [_compare(stored, a, b, scores, len(pairs)) for a, b in pairs]
    baseline = arms.pop(BASELINE, None)
    return {
        "study": header.study.name,
        "finished": header.finished,
        "looks": len(header.looks),
        "arms": arms,
        "baseline": baseline,
        "comparisons": comparisons,
    }


def all_arms(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The arms and the baseline."""
    return summary["arms"] | ({BASELINE: summary[BASELINE]} if summary[BASELINE] else {})


def best_arm(summary: dict[str, Any]) -> str | None:
    """The arm with the highest test mean. The baseline is no arm."""
    means = {name: arm["mean_reward"] for name, arm in summary["arms"].items() if arm["mean_reward"] is not None}
    return max(means, key=means.__getitem__, default=None)


def test_scores(stored: Stored, arm: str) -> Scores:
    failure_reward = stored.test_failure_reward()
    return [
        {k: float(np.mean(returns)) for k, run in row.items() for returns in scored([run], failure_reward)}
        for row in stored.test_runs(arm)
    ]


def _by_search(stored: Stored, *arms: str) -> bool:
    """Whether the unit of a statement about these arms is a whole search, and not a run."""
    return any((arm, 1) in stored.searches for arm in arms)


def _units(rows: Sequence[Sequence[float]], by_search: bool) -> list[float]:
    return [float(np.mean(row)) for row in rows if len(row)] if by_search else [v for row in rows for v in row]


def _arm(stored: Stored, name: str) -> dict[str, Any]:
    looks = stored.header.looks
    winners = looks[-1].winners.get(name, []) if looks else []
    rows = [list(row.values()) for row in test_scores(stored, name)]
    scores, tested = _units(rows, False), [run for row in stored.test_runs(name) for run in row.values()]
    trials = [trial for trial in stored.trials() if trial.arm == name]
    states = [run.state for trial in trials for run in trial.runs.values()]
    chosen = max(filter(None, winners), key=lambda winner: winner.score or 0, default=None)
    entries = [_winner(winner, row) for winner, row in zip(winners, rows, strict=False)]
    luck = [
        e["search_reward"] - e["mean_reward"] for e in entries if None not in (e["search_reward"], e["mean_reward"])
    ]
    rewards = reward_attributes(scored(tested, stored.test_failure_reward()))
    searches = [sum(len(t.runs) for t in trials) for (arm, _), trials in stored.searches.items() if arm == name]
    return {
        "params": chosen.params if chosen else None,
        "search_reward": chosen.score if chosen else None,
        **{key: rewards[key] for key in ("mean_reward", "std_reward", "seed_std_reward")},
        "interval": _listed(stats.interval(_units(rows, _by_search(stored, name)))),
        "median_reward": float(np.median(scores)) if scores else None,
        "iqm_reward": stats.interquartile_mean(scores) if scores else None,
        "overstatement": float(np.mean(luck)) if luck else None,
        "test_seeds": max(map(len, rows), default=0),
        "search_runs": max(searches, default=0),
        "diverged_runs": states.count("diverged"),
        "failed_runs": states.count("failed"),
        "pruned_runs": states.count("pruned"),
        "failed_share": states.count("failed") / len(states) if states else None,
        "engine": next((run.engine for run in tested or _runs(stored, name) if run.engine), None),
        "variance": {key: value for key, value in variance(stored, name)._asdict().items() if key != "p_alike"},
        "variants": {variant: _variant(stored, name, variant) for variant in stored.header.study.test.variants},
        "winners": entries,
    }


def _winner(winner: Winner | None, scores: list[float]) -> dict[str, Any]:
    return {
        "params": winner and winner.params,
        "trial": winner and winner.trial,
        "search_reward": winner and winner.score,
        "mean_reward": float(np.mean(scores)) if scores else None,
    }


def _variant(stored: Stored, arm: str, variant: str) -> dict[str, Any]:
    def there(run: Run) -> Run:
        returns = run.variants.get(variant, [])
        return (
            run if run.state == "failed" else replace(run, returns=returns, state=run.state if returns else "diverged")
        )

    study = stored.header.study
    worst = worst_score(there(run) for name in study.arms for row in stored.test_runs(name) for run in row.values())
    failure_reward = worst if study.evaluation.failure_reward is None else study.evaluation.failure_reward
    rows = [scored(map(there, row.values()), failure_reward) for row in stored.test_runs(arm)]
    rewards = reward_attributes([returns for row in rows for returns in row])
    units = _units([[float(np.mean(returns)) for returns in row] for row in rows], _by_search(stored, arm))
    return {key: rewards[key] for key in ("mean_reward", "std_reward")} | {"interval": _listed(stats.interval(units))}


def variance(stored: Stored, arm: str) -> stats.Variance:
    settings: dict[tuple, list[list[float]]] = {}
    for trial in stored.trials():
        if trial.arm == arm:
            complete = [run.returns for run in trial.finished_runs() if run.state == "complete"]
            repeat = None if trial.source is None else trial.repeat  # an untuned arm is one setting in all repeats
            settings.setdefault((repeat, trial.source), []).extend(complete)
    firsts = [float(np.mean(runs[0])) for (_, source), runs in settings.items() if runs and source is not None]
    return stats.split_variance(firsts, list(settings.values()))


def _compare(stored: Stored, a: str, b: str, scores: dict[str, Scores], comparisons: int) -> dict[str, Any]:
    """Paired by replicate. With repeated searches, the repeats are the units."""
    rows = [[x[k] - y[k] for k in x if k in y] for x, y in zip(scores[a], scores[b], strict=True)]
    by_search, look = _by_search(stored, a, b), len(stored.header.looks)
    differences, alpha = _units(rows, by_search), stats.alpha_for(look, comparisons)
    interval = stats.interval(differences, alpha)
    verdict = (
        "undecided" if not interval or interval[0] <= 0 <= interval[1] else "better" if interval[0] > 0 else "worse"
    )
    more = stats.more_needed(differences, stats.alpha_for(look + 1, comparisons)) if verdict == "undecided" else None
    x, y = ([score for row in scores[name] for score in row.values()] for name in (a, b))
    return {
        "a": a,
        "b": b,
        "difference": float(np.mean(differences)) if differences else None,
        "interval": _listed(interval),
        "level": 1 - alpha,
        "verdict": verdict,
        "probability_of_improvement": stats.probability_of_improvement(x, y) if x and y else None,
        "more_seeds": None if by_search or more is None else -(-more // len(rows)),
        "more_repeats": more if by_search else None,
    }


def _runs(stored: Stored, arm: str) -> list[Run]:
    return [run for trial in stored.trials() if trial.arm == arm for run in trial.finished_runs()]


def _listed(interval: tuple[float, float] | None) -> list[float] | None:
    return list(interval) if interval else None
