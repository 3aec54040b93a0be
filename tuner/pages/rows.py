"""The tables that the terminal, the report and the dashboard share, as rows of text. The first row is the header."""

from itertools import combinations
from statistics import fmean

from tuner.analysis import Analysis
from tuner.analysis.arms import ArmSummary, VariantSummary
from tuner.analysis.comparisons import Comparison
from tuner.analysis.scores import Scores
from tuner.tools.text import figure, rounded, span

Rows = list[list[str]]
TEXT_COLUMNS = ("arm", "against", "variant", "verdict", "engine", "of", "metric", "parameter", "searched over", "in")


def arm_rows(analysis: Analysis) -> Rows:
    """One row for each arm, from best to worst, and then for the arms that have no score."""
    rows = [["arm", "test mean", "95% interval", "median", "seed std", "score when chosen", "runs", "engine"]]
    for name in _in_order(analysis):
        arm = analysis.arms[name]
        # This is a mean over the repeats, as the test mean is.
        chosen_on = fmean(arm.search_rewards) if arm.search_rewards else None
        numbers = map(figure, (arm.median_reward, arm.seed_std_reward, chosen_on))
        runs = _runs(analysis.scores[name])
        rows.append([name, *_mean_and_interval(arm), *numbers, runs, arm.engine or "-"])
    return rows


def comparison_rows(analysis: Analysis) -> Rows:
    """One row for each pair of arms, from the side of the one that is expected to do better."""
    merit = analysis.study.scoring.merit
    rows = [["arm", "against", "lead", "interval", "runs won", "verdict"]]
    for a, b in combinations(_in_order(analysis), 2):
        comparison = analysis.comparison(a, b)
        if comparison is None:
            continue
        ends = sorted(map(merit, comparison.interval or ()))
        lead = comparison.difference and merit(comparison.difference)
        chance = comparison.probability_of_improvement
        runs_won = "-" if chance is None else f"{chance:.0%}"
        rows.append([a, b, figure(lead, signed=True, among=ends), span(ends), runs_won, _verdict(comparison)])
    return rows


def variant_rows(analysis: Analysis) -> Rows:
    """One row for each arm on each variant of the environment."""
    rows = [["arm", "variant", "test mean", "95% interval"]]
    for name in _in_order(analysis):
        for variant, summary in analysis.arms[name].variants.items():
            rows.append([name, variant, *_mean_and_interval(summary)])
    return rows


def metric_rows(analysis: Analysis) -> Rows:
    """One row for each recorded key, of the chosen agent and of each arm."""
    owners = [(name, analysis.arms[name].metrics) for name in _in_order(analysis)]
    if analysis.agent:
        owners.insert(0, ("the chosen agent", analysis.agent.metrics))
    rows = [["metric", "of", "mean", "95% interval"]]
    for metric in dict.fromkeys(name for _, metrics in owners for name in metrics):
        for owner, metrics in owners:
            if summary := metrics.get(metric):
                rows.append([metric, owner, figure(summary.mean, among=summary.interval), span(summary.interval)])
    return rows


def race_rows(analysis: Analysis, arm: str, repeat: int) -> Rows:
    """One row for each finalist of a search, from the winner down."""
    trials = analysis.trials
    merit = analysis.study.scoring.merit
    raced = trials[(trials.arm == arm) & (trials["repeat"] == repeat) & (trials.confirm_runs > 0)]
    worst_first = sorted(raced.itertuples(), key=lambda row: (row.winner, row.confirm_runs, merit(row.confirm_reward)))
    rows = [["trial", "search score", "race score", "race runs"]]
    for row in reversed(worst_first):
        rows.append([str(row.trial), figure(row.search_reward), figure(row.confirm_reward), str(row.confirm_runs)])
    return rows


def _runs(scores: Scores) -> str:
    lost = sum(run.is_lost for run in scores.all_runs)
    return f"{len(scores.all_runs):,}" + (f", {lost:,} lost" if lost else "")


def _in_order(analysis: Analysis) -> list[str]:
    return list(dict.fromkeys([*analysis.ranking, *analysis.arms]))


def _mean_and_interval(summary: ArmSummary | VariantSummary) -> list[str]:
    return [figure(summary.mean_reward, among=summary.interval), span(summary.interval)]


def _verdict(comparison: Comparison) -> str:
    """The verdict in words, with the reason if it is undecided."""
    if comparison.more_seeds:
        return f"undecided; about {rounded(comparison.more_seeds):,} more seeds"
    if comparison.more_repeats:
        return f"undecided; about {rounded(comparison.more_repeats):,} more repeats"
    if comparison.obstacle == "lost runs":
        return "undecided; the better scorer loses more runs"
    if comparison.obstacle == "ignored seed":
        return "undecided; the same score on every seed"
    return comparison.verdict
