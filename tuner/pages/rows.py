"""The tables that the terminal, the report and the dashboard share, as rows of text. The first row is the header."""

from itertools import combinations
from statistics import fmean
from typing import Any

from tuner.analysis import Analysis
from tuner.analysis.comparisons import Comparison
from tuner.analysis.scores import Scores
from tuner.tools.text import figure, rounded, span

Rows = list[list[str]]
TEXT_COLUMNS = ("arm", "against", "variant", "verdict", "engine", "parameter", "searched over", "in")


def arm_rows(analysis: Analysis) -> Rows:
    """From best to worst, and then the arms that have no score."""
    rows = [["arm", "test mean", "95% interval", "median", "seed std", "score when chosen", "runs", "engine"]]
    for name in _in_order(analysis):
        arm = analysis.arms[name]
        scores = [each["search_reward"] for each in arm["winners"] if each["search_reward"] is not None]
        chosen_on = fmean(scores) if scores else None  # over the repeats, as the test mean is
        others = map(figure, (arm["median_reward"], arm["seed_std_reward"], chosen_on))
        rows.append([name, *_mean_and_interval(arm), *others, _runs(analysis.scores[name]), arm["engine"] or "-"])
    return rows


def comparison_rows(analysis: Analysis) -> Rows:
    """Each pair, from the side of the arm that is expected to do better."""
    rows, merit = [["arm", "against", "lead", "interval", "runs won", "verdict"]], analysis.study.scoring.merit
    for a, b in combinations(_in_order(analysis), 2):
        if each := analysis.comparison(a, b):
            ends, chance = sorted(map(merit, each.interval or ())), each.probability_of_improvement
            lead = figure(each.difference and merit(each.difference), signed=True, among=ends)
            rows.append([a, b, lead, span(ends), "-" if chance is None else f"{chance:.0%}", _verdict(each)])
    return rows


def variant_rows(analysis: Analysis) -> Rows:
    return [["arm", "variant", "test mean", "95% interval"]] + [
        [name, variant, *_mean_and_interval(result)]
        for name in _in_order(analysis)
        for variant, result in analysis.arms[name]["variants"].items()
    ]


def race_rows(analysis: Analysis, arm: str, repeat: int) -> Rows:
    """The finalists of one search, from the winner down."""
    trials, merit = analysis.trials, analysis.study.scoring.merit
    raced = trials[(trials.arm == arm) & (trials["repeat"] == repeat) & (trials.confirm_runs > 0)]
    ranked = sorted(raced.itertuples(), key=lambda row: (row.winner, row.confirm_runs, merit(row.confirm_reward)))
    return [["trial", "search score", "race score", "race runs"]] + [
        [str(row.trial), figure(row.search_reward), figure(row.confirm_reward), str(row.confirm_runs)]
        for row in reversed(ranked)
    ]


def _runs(scores: Scores) -> str:
    lost = sum(run.is_lost for run in scores.all_runs)
    return f"{len(scores.all_runs):,}" + (f", {lost:,} lost" if lost else "")


def _in_order(analysis: Analysis) -> list[str]:
    return list(dict.fromkeys([*analysis.ranking, *analysis.arms]))


def _mean_and_interval(result: dict[str, Any]) -> list[str]:
    return [figure(result["mean_reward"], among=result["interval"]), span(result["interval"])]


def _verdict(comparison: Comparison) -> str:
    """With the reason, if it is undecided."""
    if comparison.more_seeds:
        return f"undecided; about {rounded(comparison.more_seeds):,} more seeds"
    if comparison.more_repeats:
        return f"undecided; about {rounded(comparison.more_repeats):,} more repeats"
    if comparison.obstacle == "lost runs":
        return "undecided; the better scorer loses more runs"
    if comparison.obstacle == "ignored seed":
        return "undecided; the same score on every seed"
    return comparison.verdict
