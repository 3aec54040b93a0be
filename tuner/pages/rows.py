"""The tables that the terminal, the report and the dashboard share, as rows of text. The first row is the header."""

from itertools import combinations
from statistics import fmean

from tuner.analysis import Analysis, TaskAnalysis, tables
from tuner.analysis.aggregates import Aggregates, Estimate, mean_of
from tuner.analysis.arms import ArmSummary, VariantSummary
from tuner.analysis.comparisons import Comparison
from tuner.analysis.scores import Scores
from tuner.pages.facts import cost_of_lost_runs, has_repeats, how_the_test_differs, reason_of
from tuner.pages.settings import listed, tuned_values
from tuner.pages.tasks import held_out_tasks
from tuner.records.phases import Phase
from tuner.records.runs import Run, runs_of
from tuner.study_file.model import BASELINE, MAIN
from tuner.tools.text import figure, rounded, span

Rows = list[list[str]]
TEXT_COLUMNS = (
    *("arm", "against", "variant", "verdict", "engine", "of", "metric", "task"),
    *("parameter", "searched over", "in", "tuned values"),
)
MOST_ARMS = 8  # in the short table, apart from the recommended one and the baseline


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
    is_chosen_otherwise = isinstance(analysis, TaskAnalysis) or how_the_test_differs(analysis.study)
    if is_chosen_otherwise or not any(arm.search_rewards for arm in analysis.arms.values()):
        return _without(rows, "score when chosen")
    return rows


def short_arm_rows(analysis: Analysis) -> Rows:
    """The best arms and the baseline, each with its verdict against the recommended one."""
    chosen = analysis.recommended
    rows = arm_rows(analysis)
    for column in ("median", "score when chosen", "engine", "its 95% interval"):
        if column in rows[0]:
            rows = _without(rows, column)
    header, *arms = rows
    arms = [row for place, row in enumerate(arms) if place < MOST_ARMS or row[0] in (chosen, BASELINE)]
    if chosen is None or len(arms) == 1:
        return [header, *arms]
    verdicts: dict[str, str] = {pair.b: pair.flipped().verdict for pair in analysis.against_rivals(chosen)}
    verdicts[chosen] = "recommended"
    return [[*header, "verdict"], *([*row, verdicts[row[0]]] for row in arms)]


def notes_on_arms(analysis: Analysis) -> list[str]:
    """What a reader has to know so as not to misread this study's table of arms."""
    notes = []
    if has_repeats(analysis):
        notes.append(f"A tuned arm's row is over the winners of its {analysis.study.search.repeats:,} searches.")
    if any(arm.test_failures for arm in analysis.arms.values()):
        notes.append(cost_of_lost_runs(analysis.record.scoring))
    return notes


def task_rows(analysis: Analysis) -> Rows:
    """One row for each task, with the recommended arm, the baseline and the chosen agent in that task's units."""
    chosen = analysis.recommended
    if chosen is None or not analysis.tasks:
        return []
    rows = [["task", "test mean", "95% interval", "runs", "baseline", "chosen agent"]]
    for task, own in analysis.tasks.items():
        name = f"{task} (held out)" if task in held_out_tasks(analysis) else task
        baseline = own.arms[BASELINE].mean_reward if BASELINE in own.arms else None
        others = map(figure, (baseline, own.agent.mean_reward if own.agent else None))
        rows.append([name, *_mean_and_interval(own.arms[chosen]), _runs(own.scores[chosen].all_runs), *others])
    if chosen == BASELINE or BASELINE not in analysis.arms:
        rows = _without(rows, "baseline")
    if not any(own.agent for own in analysis.tasks.values()):
        rows = _without(rows, "chosen agent")
    return rows


def winner_rows(analysis: Analysis) -> Rows:
    """One row for the winner of each repeated search."""
    rows = [["arm", "repeat", "tuned values", "test mean", "interval", "runs"]]
    for name in in_order(analysis):
        scores = analysis.scores[name]
        for repeat, winner in enumerate(analysis.arms[name].winners if scores.by_search else ()):
            number = f"{repeat} (handed over)" if repeat == analysis.repeat_of(name) else str(repeat)
            values = listed(tuned_values(analysis, name, repeat)) or "-"
            cells = estimate_cells(Estimate(winner.mean_reward, winner.interval))
            rows.append([name, number, values, *cells, _runs(scores.of_repeat(repeat).all_runs)])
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
    rows = [["arm", "variant", "test mean", "95% interval", "runs"]]
    for name in in_order(analysis):
        for variant, summary in analysis.arms[name].variants.items():
            runs = analysis.scores[name].on_variant(variant).all_runs
            rows.append([name, variant, *_mean_and_interval(summary), _runs(runs)])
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
    recheck = analysis.study.recheck
    races = [trial for trial in analysis.history.search(arm, repeat) if trial.phase == Phase.RACE]
    rows = [["trial", *(["old trial", "old score"] if recheck else ["search score"]), "race score", "race runs"]]
    for row in reversed(worst_first):
        before = [figure(row.search_reward)]
        if recheck:
            entrant = recheck.entrants[row.trial]
            before = [str(entrant.number), figure(entrant.value)]
        runs = runs_of(trial for trial in races if trial.setting == row.trial)
        rows.append([str(row.trial), *before, figure(row.confirm_reward), _runs(runs)])
    return rows


def entrant_rows(analysis: Analysis) -> Rows:
    """One row for each trial that a recheck has raced, by its number in the old study."""
    return _without(race_rows(analysis, MAIN, 0), "trial") if analysis.study.recheck else []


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
    """The verdict in words, with its reason unless the interval shows that."""
    parts = [comparison.verdict, reason_of(comparison)]
    if comparison.more_seeds:
        parts.append(f"about {rounded(comparison.more_seeds):,} more seeds")
    elif comparison.more_repeats:
        parts.append(f"about {rounded(comparison.more_repeats):,} more repeats")
    return "; ".join(filter(None, parts))
