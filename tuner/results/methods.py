"""The report's methods section, written so that a paper could use it."""

import json

from tuner.records import BASELINE
from tuner.results.results import Results
from tuner.results.wording import duration, score_name
from tuner.spec.model import Study
from tuner.spec.space import Choices, Range, Space

_NAMES = {"ars": "ARS", "ppo": "PPO"}
_SAMPLERS = {
    "auto": "a Gaussian process that models noise, by its upper confidence bound",
    "tpe": "Optuna's TPE sampler",
    "gp": "Optuna's Gaussian-process sampler",
    "random": "random sampling",
}


def methods(results: Results) -> dict[str, str]:
    """Paragraphs by heading."""
    study, header, runs = results._study, results._stored.header, results.runs
    engines = ", ".join(f"{name} ({count:,} runs)" for name, count in runs.engine.value_counts().items())
    versions = ", ".join(f"{name} {version}" for name, version in header.versions.items())
    paragraphs = {
        "Task": _task(study),
        "Tuning": _tuning(results) if study.searches() else "",
        "Test": _test(study, len(header.looks)),
        "Compute": (
            f"{len(runs):,} runs took {duration(runs.seconds.sum())} of one core in all. Engine: {engines or 'none'}. "
            f"The study was started on {header.hardware}."
        ),
        "Software": f"{versions}.",
    }
    return {heading: text for heading, text in paragraphs.items() if text}


def space_rows(study: Study) -> list[list[str]]:
    found: dict[tuple[str, str], list[str]] = {}
    for arm in dict(study.searches()):
        for name, dimension in Space(study.arms[arm].params).dimensions.items():
            found.setdefault((name, _described(dimension)), []).append(arm)
    return [["parameter", "searched over", "in"]] + [[*key, ", ".join(arms)] for key, arms in found.items()]


def _described(dimension: Range | Choices) -> str:
    if isinstance(dimension, Choices):
        return json.dumps(dimension.choices, ensure_ascii=False)
    notes = {
        "integers": dimension.type == "int",
        "log scale": dimension.log is True,
        "log scale of 1 - x": dimension.log == "near_one",
        f"in steps of {dimension.step}": dimension.step,
        "decaying linearly to 0": dimension.schedule,
    }
    return ", ".join([f"{dimension.low:g} to {dimension.high:g}", *(note for note, holds in notes.items() if holds)])


def _task(study: Study) -> str:
    trained = dict.fromkeys(
        f"the function {arm.algorithm}"
        if arm.family == "function"
        else f"{_NAMES.get(arm.algorithm, arm.algorithm)} for {arm.timesteps:,} timesteps"
        for arm in study.arms.values()
    )
    evaluation, env = study.evaluation, ""
    if study.env:
        options = study.env.model_dump(exclude={"id"}, exclude_defaults=True)
        env = f" on {study.env.id}" + (f" with {json.dumps(options, ensure_ascii=False)}" if options else "")
    sampled = not evaluation.deterministic and any(arm.family != "ars" for arm in study.arms.values())
    actions = f", with {'stochastic' if sampled else 'deterministic'} actions and a frozen normaliser"
    failure = "the worst finite score" if evaluation.failure_reward is None else f"{evaluation.failure_reward:g}"
    return (
        f"Each run trained {' or '.join(trained)}{env}. Its score is the mean {score_name(study)} of "
        f"{evaluation.episodes} seeded episodes after the last update{actions if env else ''}. "
        f"A run that diverged scored {failure}."
    )


def _tuning(results: Results) -> str:
    search, phases = results._study.search, results.runs.phase
    seeds = search.seeds_per_trial
    proposals = f"{seeds} training seeds per trial" if seeds else "one training seed at a time"
    ending = (
        "The finalists then raced on fresh seeds by successive halving, and the best mean in the race won."
        if (phases == "confirm").any()
        else "The setting with the best search score won."
    )
    pruning = " Runs in the lowest quarter at a checkpoint were pruned." * search.prune
    return (
        f"Each tuned arm had {search.repeats} search{'es' * (search.repeats > 1)} of {search.runs:,} runs. "
        f"Settings were proposed by {_SAMPLERS[search.sampler]}, with {proposals}.{pruning} {ending} "
        f"In all, {(phases == 'search').sum():,} runs went to proposals and {(phases == 'confirm').sum():,} to races, "
        "each with its own tuning seed, which the finalists of a race shared."
    )


def _test(study: Study, looks: int) -> str:
    who = "Each winner" + " and the baseline" * (BASELINE in study.arms) if study.searches() else "Each setting"
    units = "the repeats' means" if study.search.repeats > 1 and study.searches() else "training seeds"
    return (
        f"{who} trained anew on {study.test.seeds} test seeds, with their own evaluation episodes. All seeds derive "
        f"from the root seed {study.seed}, and no test seed was used in tuning. Intervals are Student's t over "
        f"{units}. Comparisons are paired by seed, and Bonferroni-corrected for their number and for repeated looks "
        f"at the test scores (this is look {max(looks, 1)}), to a family-wise error rate of 5%."
    )
