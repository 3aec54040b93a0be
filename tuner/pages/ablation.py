"""What `tuner ablate` has found, as the summary's keys, as a table and in sentences."""

from typing import Any

from tuner.analysis import Analysis
from tuner.analysis.ablation import KEPT, Findings
from tuner.analysis.comparisons import Comparison
from tuner.pages.facts import reason_of
from tuner.pages.settings import as_text
from tuner.records.phases import Phase
from tuner.records.runs import runs_of
from tuner.tools.text import counted, figure, joined, span

_BY_TASK = "each task's own"


def ablation_keys(analysis: Analysis) -> dict[str, Any]:
    """The summary's `ablations` and `shortest_change`."""
    effects = []
    changes = []
    for arm, findings in analysis.ablations.items():
        for name, effect in findings.effects.items():
            lost_runs = findings.lost_runs[name]
            effects.append({"arm": arm, "parameter": name, **_comparison_dict(effect), "lost_runs": lost_runs})
        changes.append(_change_dict(analysis, arm, findings))
    return {"ablations": effects, "shortest_change": changes}


def _comparison_dict(comparison: Comparison) -> dict[str, Any]:
    return {
        "difference": comparison.difference,
        "interval": comparison.interval and list(comparison.interval),
        "level": comparison.level,
        "verdict": comparison.verdict,
    }


def _change_dict(analysis: Analysis, arm: str, findings: Findings) -> dict[str, Any]:
    change = findings.shortest
    params = {name: _one_or_by_task(findings.plan.values[name].of_winner) for name in change.parameters}
    return {
        "arm": arm,
        "outcome": change.outcome,
        "params": None if change.outcome == "no gain" else params,
        "share_of_gain": None if change.outcome == "no gain" else change.share_of_gain,
        "against_baseline": _comparison_dict(change.against_baseline),
        "against_winner": _comparison_dict(change.against_winner),
        "seeds": findings.seeds,
        "skipped": findings.plan.skipped,
        "conclusion": " ".join(_sentences(analysis, arm, findings)),
    }


def _one_or_by_task(by_task: dict[str, Any]) -> Any:
    first, *others = by_task.values()
    return first if all(other == first for other in others) else by_task


def ablation_rows(analysis: Analysis) -> list[list[str]]:
    """One row for each value that was set back, from the one that matters most."""
    merit = analysis.study.scoring.merit
    rows = [["arm", "parameter", "tuned", "set back to", "winner's lead", "interval", "verdict"]]
    for arm, findings in analysis.ablations.items():
        for name, effect in findings.effects.items():
            value = findings.plan.values[name]
            ends = sorted(map(merit, effect.interval or ()))
            lead = figure(effect.difference and merit(effect.difference), signed=True, among=ends)
            verdict = "; ".join(filter(None, [effect.verdict, reason_of(effect)]))
            rows.append([arm, name, _shown(value.of_winner), _shown(value.of_baseline), lead, span(ends), verdict])
    return rows


def _shown(by_task: dict[str, Any]) -> str:
    texts = {as_text(value) for value in by_task.values()}
    return texts.pop() if len(texts) == 1 else _BY_TASK


def _assignment(name: str, by_task: dict[str, Any]) -> str:
    shown = _shown(by_task)
    return f"{shown} {name}" if shown == _BY_TASK else f"{name} = {shown}"


def ablation_sentences(analysis: Analysis) -> list[str]:
    """One paragraph for each ablated arm, on its shortest change and how sure that is."""
    return [" ".join(_sentences(analysis, arm, findings)) for arm, findings in analysis.ablations.items()]


def _sentences(analysis: Analysis, arm: str, findings: Findings) -> list[str]:
    plan = findings.plan
    sentences = _shortest_change(analysis, arm, findings)
    if findings.shortest.outcome != "confirmed":
        sentences.append("A higher --seeds may settle it.")
    if losses := _losses(findings):
        sentences.append(f"Of {counted(findings.seeds, 'seed')}, runs crashed or diverged on {joined(losses)}.")
    if plan.fixed:
        sentences.append(f"The arm also differs from the baseline in its {joined(plan.fixed)}, which stayed.")
    if plan.unchanged:
        sentences.append(f"The winner already has the baseline's {joined(plan.unchanged)}.")
    if plan.skipped:
        sentences.append(f"The baseline has no value for {joined(plan.skipped)}, so the winner's stayed, untested.")
    return sentences


def _losses(findings: Findings) -> list[str]:
    counts = {"for the winner": findings.lost_by_winner}
    counts |= {f"with {name} set back": count for name, count in findings.lost_runs.items()}
    if len(findings.shortest.parameters) < len(findings.effects):
        counts["for the shortest change"] = findings.shortest.lost_runs
    return [f"{count:,} {setting}" for setting, count in counts.items() if count]


def ablation_method(analysis: Analysis) -> str:
    """The paragraph of the methods section."""
    if not analysis.ablations:
        return ""
    arms = [f"{arm} ({counted(findings.seeds, 'seed')})" for arm, findings in analysis.ablations.items()]
    runs = runs_of(analysis.record.trials_of(Phase.ABLATION))
    return (
        f"For {joined(arms)}, each tuned value of the winner was set back to the baseline's, one at a time, and "
        "compared with the winner on the same fresh seeds. A shorter change from the baseline had to keep "
        f"{KEPT:.0%} of the gain on further seeds. Each winner's comparisons have a family-wise error rate of 5%, "
        f"apart from that of the test. This took {counted(len(runs), 'run')}."
    )


def _shortest_change(analysis: Analysis, arm: str, findings: Findings) -> list[str]:
    change = findings.shortest
    seeds = counted(findings.seeds, "further seed")
    if change.outcome == "no gain":
        no_gain = f"On {seeds}, the winner of {arm} showed no clear gain over the baseline"
        return [f"{no_gain}, so no shorter change was looked for."]

    merit = analysis.study.scoring.merit
    values = [_assignment(name, findings.plan.values[name].of_winner) for name in change.parameters]
    certainty = "proven better than the baseline"
    if change.outcome == "unproven":
        certainty = "likely better than the baseline, but that is not proven"
    if len(values) == len(findings.effects):
        return [
            f"No change shorter than {joined(values)} was found to keep the gain of {arm}.",
            f"On {seeds}, that winner is {certainty}.",
        ]

    found = f"{arm} kept its gain with all of these values set back."
    if values:
        found = f"The shortest change that was found to keep the gain of {arm} is {joined(values)}."
    sentences = [found, f"On {seeds}, that setting is {certainty}."]
    if change.share_of_gain is not None:
        sentences.append(f"It kept about {change.share_of_gain:.0%} of the gain.")
    ends = [merit(end) for end in change.against_winner.interval or ()]
    if ends and min(ends) < 0:
        sentences.append(f"It may still trail the winner by up to {figure(-min(ends))}.")
    return sentences
