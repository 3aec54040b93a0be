"""The report's methods section, written so that a paper could use it."""

import json

from tuner.analysis import Analysis
from tuner.history import History
from tuner.space import Choices, Range
from tuner.study_file.model import BASELINE, Study
from tuner.text import counted, duration

_SAMPLERS = {
    "auto": "a Gaussian process that models noise, by its upper confidence bound",
    "tpe": "Optuna's TPE sampler",
    "gp": "Optuna's Gaussian-process sampler",
    "random": "random sampling",
}


def methods(analysis: Analysis) -> dict[str, str]:
    """Paragraphs by heading."""
    study, header, runs = analysis.study, analysis.header, analysis.runs
    engines = ", ".join(f"{name} ({count:,} runs)" for name, count in runs.engine.value_counts().items())
    versions = ", ".join(f"{name} {version}" for name, version in header.versions.items())
    paragraphs = {
        "Task": _task(study),
        "Environment": " ".join(header.findings),
        "Tuning": _tuning(analysis) if study.searches() else "",
        "Test": _test(study, len(header.looks)),
        "Compute": (
            f"{len(runs):,} runs took {duration(runs.seconds.sum())} of one core in all. Engine: {engines or 'none'}. "
            f"The study was started on {header.hardware}."
        ),
        "Software": f"{versions}.",
    }
    return {heading: text for heading, text in paragraphs.items() if text}


def space_rows(history: History) -> list[list[str]]:
    found: dict[tuple[str, str], list[str]] = {}
    for arm in history.study.tuned_arms():
        for name, dimension in history.dimensions(arm).items():
            found.setdefault((name, _described(dimension)), []).append(arm)
    return [["parameter", "searched over", "in"]] + [[*key, ", ".join(arms)] for key, arms in found.items()]


def _described(dimension: Range | Choices) -> str:
    if isinstance(dimension, Choices):
        return json.dumps(dimension.choices, ensure_ascii=False)
    notes = [f"{dimension.low:g} to {dimension.high:g}"]
    if dimension.type == "int":
        notes.append("integers")
    if dimension.log:
        notes.append("log scale of 1 - x" if dimension.log == "near_one" else "log scale")
    if dimension.step:
        notes.append(f"in steps of {dimension.step}")
    if dimension.schedule:
        notes.append("decaying linearly to 0")
    return ", ".join(notes)


def _task(study: Study) -> str:
    trained = dict.fromkeys(
        f"the function {arm.algorithm}"
        if arm.definition.is_function
        else f"{arm.definition.title} for {arm.timesteps:,} timesteps"
        for arm in study.arms.values()
    )
    evaluation, env = study.evaluation, ""
    if study.env:
        options = study.env.model_dump(exclude={"id"}, exclude_defaults=True)
        env = f" on {study.env.id}" + (f" with {json.dumps(options, ensure_ascii=False)}" if options else "")
    sampled = not evaluation.deterministic and any(not arm.definition.plays_candidates for arm in study.arms.values())
    actions = f", with {'stochastic' if sampled else 'deterministic'} actions and a frozen normaliser"
    failure = "the worst finite score" if evaluation.failure_reward is None else f"{evaluation.failure_reward:g}"
    return (
        f"Each run trained {' or '.join(trained)}{env}. Its score is the mean {evaluation.metric} of "
        f"{evaluation.episodes} seeded episodes after the last update{actions if env else ''}. "
        f"A run that diverged scored {failure}."
    )


def _tuning(analysis: Analysis) -> str:
    search, phases = analysis.study.search, analysis.runs.phase
    seeds = search.seeds_per_trial
    proposals = f"{seeds} training seeds per trial" if seeds else "one training seed at a time"
    ending = (
        "The finalists then raced on fresh seeds by successive halving, and the best mean in the race won."
        if (phases == "confirm").any()
        else "The setting with the best search score won."
    )
    pruning = " Runs in the lowest quarter at a checkpoint were pruned." if search.prune else ""
    return (
        f"Each tuned arm had {counted(search.repeats, 'search', 'searches')} of {search.runs:,} runs. "
        f"Settings were proposed by {_SAMPLERS[search.sampler]}, with {proposals}.{pruning} {ending} "
        f"In all, {(phases == 'search').sum():,} runs went to proposals and {(phases == 'confirm').sum():,} to races, "
        "each with its own tuning seed, which the finalists of a race shared."
    )


def _test(study: Study, looks: int) -> str:
    who = "Each setting"
    if study.searches():
        who = "Each winner and the baseline" if BASELINE in study.arms else "Each winner"
    units = "the repeats' means" if study.search.repeats > 1 and study.searches() else "training seeds"
    return (
        f"{who} trained anew on {study.test.seeds} test seeds, with their own evaluation episodes. All seeds derive "
        f"from the root seed {study.seed}, and no test seed was used in tuning. Intervals are Student's t over "
        f"{units}. Comparisons are paired by seed, and Bonferroni-corrected for their number and for repeated looks "
        f"at the test scores (this is look {max(looks, 1)}), to a family-wise error rate of 5%."
    )
