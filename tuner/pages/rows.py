"""The tables that the terminal, the report and the dashboard share, as rows of text. The first row is the header."""

from statistics import fmean
from typing import Any

from tuner.analysis import Analysis
from tuner.text import figure, rounded, span

Rows = list[list[str]]


def arm_rows(analysis: Analysis) -> Rows:
    """From best to worst, and then the arms that have no score."""
    rows = [["arm", "test mean", "95% interval", "median", "seed std", "search score", "engine"]]
    for name in dict.fromkeys([*analysis.ranking, *analysis.arms]):
        arm = analysis.arms[name]
        chosen_on = [each["search_reward"] for each in arm["winners"] if each["search_reward"] is not None]
        searched = fmean(chosen_on) if chosen_on else None  # over the repeats, as the test mean is
        others = map(figure, (arm["median_reward"], arm["seed_std_reward"], searched))
        rows.append([name, figure(arm["mean_reward"]), span(arm["interval"]), *others, arm["engine"] or "-"])
    return rows


def comparison_rows(analysis: Analysis) -> Rows:
    rows = [["a", "b", "a - b", "interval", "P(a > b)", "a is"]]
    for each in analysis.comparisons:
        difference, chance = figure(each["difference"], signed=True), each["probability_of_improvement"]
        percent = "-" if chance is None else f"{chance:.0%}"
        rows.append([each["a"], each["b"], difference, span(each["interval"]), percent, _verdict(each)])
    return rows


def variant_rows(analysis: Analysis) -> Rows:
    return [["arm", "variant", "test mean", "95% interval"]] + [
        [name, variant, figure(result["mean_reward"]), span(result["interval"])]
        for name, arm in analysis.arms.items()
        for variant, result in arm["variants"].items()
    ]


def _verdict(comparison: dict[str, Any]) -> str:
    for unit in ("seeds", "repeats"):
        if more := comparison[f"more_{unit}"]:
            return f"undecided; about {rounded(more):,} more {unit}"
    return comparison["verdict"]
