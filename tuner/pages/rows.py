"""The tables that the terminal, the report and the dashboard share, as rows of text. The first row is the header."""

from itertools import combinations
from statistics import fmean

from tuner.analysis import Analysis, TaskAnalysis, tables
from tuner.analysis.aggregates import Aggregates, Estimate, mean_of
from tuner.analysis.arms import ArmSummary, VariantSummary
from tuner.analysis.comparisons import Comparison
from tuner.analysis.scores import Scores
from tuner.pages.tasks import held_out_tasks
from tuner.records.runs import Run
from tuner.tools.text import figure, rounded, span

Rows = list[list[str]]
TEXT_COLUMNS = ("arm", "against", "variant", "verdict", "engine", "of", "metric", "parameter", "searched over", "in")


def arm_rows(analysis: Analysis) -> Rows:
    """One row for each arm, from best to worst, and then for the arms that have no score."""
    if analysis.tasks:
        return _aggregate_rows(analysis, analysis.scores, list(analysis.tasks))
    rows = [["arm", "test mean", "95% interval", "median", "seed std", "score when chosen", "runs", "engine"]]
    for name in in_order(analysis):
        arm = analysis.arms[name]
        # This is a mean over the repeats, as the test mean is.
        chosen_on = fmean(arm.search_rewards) if arm.search_rewards else None
        numbers = map(figure, (arm.median_reward, arm.seed_std_reward, chosen_on))
        runs = _runs(analysis.scores[name].all_runs)
        rows.append([name, *_mean_and_interval(arm), *numbers, runs, arm.engine or "-"])
    if isinstance(analysis, TaskAnalysis):  # a setting may have been chosen on other tasks
        return _without(rows, "score when chosen")
    return rows


def held_out_rows(analysis: Analysis) -> Rows:
    """One row for each arm, on the tasks that no search has met. There is not even a header if there are none."""
    if not analysis.held_out:
        return []
    return _aggregate_rows(analysis, analysis.held_out, held_out_tasks(analysis))


def _aggregate_rows(analysis: Analysis, scores: dict[str, Scores], tasks: list[str]) -> Rows:
    aggregates = Aggregates(analysis.record, tasks)
    rows = [["arm", "test mean", "95% interval", "IQM", "its 95% interval", "runs"]]
    for name in in_order(analysis):
        mean = mean_of(scores[name])
        runs = aggregates.runs(name)
        rows.append([name, *estimate_cells(mean), *estimate_cells(aggregates.iqm(name)), _runs(runs)])
    return rows


def estimate_cells(estimate: Estimate) -> list[str]:
    return [figure(estimate.value, among=estimate.interval), span(estimate.interval)]


def _without(rows: Rows, column: str) -> Rows:
    index = rows[0].index(column)
    return [row[:index] + row[index + 1 :] for row in rows]


def comparison_rows(analysis: Analysis) -> Rows:
    """One row for each pair of arms, from the side of the one that is expected to do better."""
    merit = analysis.study.scoring.merit
    rows = [["arm", "against", "lead", "interval", "runs won", "verdict"]]
    aggregates = Aggregates(analysis.record) if analysis.tasks else None
    for a, b in combinations(in_order(analysis), 2):
        comparison = analysis.comparison(a, b)
        if comparison is None:
            continue
        ends = sorted(map(merit, comparison.interval or ()))
        lead = comparison.difference and merit(comparison.difference)
        chance = aggregates.improvement(a, b) if aggregates else Estimate(comparison.probability_of_improvement)
        runs_won = _percent(chance)
        rows.append([a, b, figure(lead, signed=True, among=ends), span(ends), runs_won, _verdict(comparison)])
    return rows


def variant_rows(analysis: Analysis) -> Rows:
    """One row for each arm on each variant of the environment."""
    rows = [["arm", "variant", "test mean", "95% interval"]]
    for name in in_order(analysis):
        for variant, summary in analysis.arms[name].variants.items():
            rows.append([name, variant, *_mean_and_interval(summary)])
    return rows


def metric_rows(analysis: Analysis) -> Rows:
    """One row for each recorded key, of the chosen agent and of each arm."""
    owners = [(name, analysis.arms[name].metrics) for name in in_order(analysis)]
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
    trials = tables.trials_table(analysis.history) if analysis.tasks else analysis.trials
    merit = analysis.study.scoring.merit
    raced = trials[(trials.arm == arm) & (trials["repeat"] == repeat) & (trials.confirm_runs > 0)]
    worst_first = sorted(raced.itertuples(), key=lambda row: (row.winner, row.confirm_runs, merit(row.confirm_reward)))
    rows = [["trial", "search score", "race score", "race runs"]]
    for row in reversed(worst_first):
        rows.append([str(row.trial), figure(row.search_reward), figure(row.confirm_reward), str(row.confirm_runs)])
    return rows


def _percent(chance: Estimate) -> str:
    if chance.value is None:
        return "-"
    if chance.interval is None:
        return f"{chance.value:.0%}"
    low, high = chance.interval
    return f"{chance.value:.0%} ({low:.0%} to {high:.0%})"


def _runs(runs: list[Run]) -> str:
    lost = sum(run.is_lost for run in runs)
    return f"{len(runs):,}" + (f", {lost:,} lost" if lost else "")


def in_order(analysis: Analysis) -> list[str]:
    """The arms from best to worst, and then those that have no score."""
    return list(dict.fromkeys([*analysis.ranking, *analysis.arms]))


def _mean_and_interval(summary: ArmSummary | VariantSummary) -> list[str]:
    return estimate_cells(Estimate(summary.mean_reward, summary.interval))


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
