"""A summary in plain words. These return plain text; whoever shows it escapes it."""

import math
from statistics import fmean
from typing import Any

from tuner.records import BASELINE
from tuner.results.summary import all_arms, best_arm
from tuner.spec.model import Study

Summary = dict[str, Any]


def figure(value: float | None, signed: bool = False) -> str:
    """About three significant digits, with no exponent for the sizes that returns have."""
    if value is None:
        return "-"
    sign = "+" if signed else ""
    if value == 0 or not 1e-3 <= abs(value) < 1e9:
        return f"{value:{sign}.3g}"
    return f"{value:{sign},.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def span(interval: list[float] | None) -> str:
    return f"{figure(interval[0])} to {figure(interval[1])}" if interval else "-"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def score_name(study: Study) -> str:
    return "return" if study.evaluation.metric == "return" else study.evaluation.metric


def conclusion(summary: Summary, study: Study) -> str:
    if not summary["finished"]:
        return "The study has not finished, so there is no verdict yet."
    best = best_arm(summary)
    if best is None:
        return "No arm has a test score."
    arm, tuned = summary["arms"][best], dict(study.searches())
    several = len(summary["arms"]) > 1
    subject = best if several else "The winner" if best in tuned else "The setting"
    interval = f" (95% interval {span(arm['interval'])})" if arm["interval"] else ""
    seeds = f"{arm['test_seeds']} fresh seed{'s' * (arm['test_seeds'] != 1)}"
    seeds += f" for each of {study.search.repeats} repeats" if study.search.repeats > 1 else ""
    score = f"mean test {score_name(study)}"
    claim = f"has the highest {score}:" if several else f"has a {score} of"
    sentences = [f"{subject} {claim} {figure(arm['mean_reward'])}{interval} on {seeds}."]
    if relations := _relations(summary, best):
        sentences.append(f"It {joined(relations, last='; it ', between='; it ')}.")
    if summary["comparisons"] and tuned:
        sentences.append(
            "The verdicts include the variation between searches, so they are about the arms."
            if study.search.repeats > 1
            else "The verdicts are about these winners; another search may find others."
        )
    return " ".join(sentences)


def _relations(summary: Summary, arm: str) -> list[str]:
    others: dict[str, list[str]] = {"better": [], "worse": [], "undecided": []}
    flipped = {"better": "worse", "worse": "better", "undecided": "undecided"}
    for each in summary["comparisons"]:
        if arm in (each["a"], each["b"]) and each["difference"] is not None:
            other, verdict = (each["b"], each["verdict"]) if each["a"] == arm else (each["a"], flipped[each["verdict"]])
            others[verdict].append("the baseline" if other == BASELINE else other)
    phrases = {"better": "is better than", "worse": "is worse than", "undecided": "cannot be told from"}
    return [f"{phrases[verdict]} {joined(names)}" for verdict, names in others.items() if names]


def joined(parts: list[str], last: str = " and ", between: str = ", ") -> str:
    return last.join(filter(None, [between.join(parts[:-1]), parts[-1]]))


def verdict(comparison: dict[str, Any]) -> str:
    for unit in ("seeds", "repeats"):
        if more := comparison[f"more_{unit}"]:
            return f"undecided; about {float(f'{more:.2g}'):,.0f} more {unit}"
    return comparison["verdict"]


def noise_advice(summary: Summary, study: Study) -> str | None:
    """Whether more episodes or more seeds would sharpen the best arm's score."""
    parts = summary["arms"].get(best_arm(summary), {}).get("variance", {})
    if parts.get("seed") is None or parts["episode"] is None:
        return None
    from_episodes = parts["episode"] / study.evaluation.episodes
    if parts["seed"] + from_episodes == 0:
        return "The scores do not vary, so neither more seeds nor more episodes would help."
    share = from_episodes / (parts["seed"] + from_episodes)
    advice = (
        "more episodes would help, as would more seeds"
        if share > 0.25
        else "more seeds would help, and more episodes would not"
    )
    return f"The luck of the episodes is {share:.0%} of the noise in a run's score, so {advice}."


def arm_rows(summary: Summary) -> list[list[str]]:
    """A header, then the arms from best to worst."""
    rows = [["arm", "test mean", "95% interval", "median", "seed std", "search score", "engine"]]
    arms = all_arms(summary)
    for name in sorted(arms, key=lambda name: (arms[name]["mean_reward"] is None, -(arms[name]["mean_reward"] or 0))):
        arm = arms[name]
        chosen_on = [each["search_reward"] for each in arm["winners"] if each["search_reward"] is not None]
        searched = fmean(chosen_on) if chosen_on else None  # over the repeats, as the test mean is
        spread = map(figure, (arm["median_reward"], arm["seed_std_reward"], searched))
        rows.append([name, figure(arm["mean_reward"]), span(arm["interval"]), *spread, arm["engine"] or "-"])
    return rows


def comparison_rows(summary: Summary) -> list[list[str]]:
    rows = [["a", "b", "a - b", "interval", "P(a > b)", "a is"]]
    for each in summary["comparisons"]:
        chance = each["probability_of_improvement"]
        rows.append([
            each["a"], each["b"], figure(each["difference"], signed=True), span(each["interval"]),
            "-" if chance is None else f"{chance:.0%}", verdict(each),
        ])  # fmt: skip
    return rows


def variant_rows(summary: Summary) -> list[list[str]]:
    return [["arm", "variant", "test mean", "95% interval"]] + [
        [name, variant, figure(result["mean_reward"]), span(result["interval"])]
        for name, arm in all_arms(summary).items()
        for variant, result in arm["variants"].items()
    ]
