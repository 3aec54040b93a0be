"""The warnings of a study: what a reader should know before trusting its verdicts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tuner.analysis import Analysis, stats
from tuner.analysis.bounds import limiting_bounds
from tuner.analysis.importance import are_trials_alike
from tuner.analysis.scores import scores_of
from tuner.history import History
from tuner.pages.tasks import doubts_about_scale, unmet_tasks
from tuner.records.notices import warnings_among
from tuner.records.phases import Phase
from tuner.records.runs import Run, Trial
from tuner.records.scoring import Scoring
from tuner.study_file.model import BASELINE, Study
from tuner.study_file.space import Space
from tuner.tools.text import figure, joined

FEW_SEEDS = 10
HEAVY_SKEW = 1.5
OVER_BUDGET = 1.1
ROUNDING = 1e-3  # of the returns' size


class Sifted(NamedTuple):
    """A study's warnings, apart from those that its conclusion has."""

    pressing: list[str]  # those that bear on the decision
    others: list[str]


def cautions(analysis: Analysis) -> list[str]:
    """Collects all the warnings of a study, as sentences."""
    about_arms = _about_arms(analysis, analysis.study.arms)
    return [*_about_study(analysis), *about_arms, *doubts_about_scores(analysis), *_too_few(analysis)]


def sifted_cautions(analysis: Analysis) -> Sifted:
    contenders = _contenders(analysis)
    pressing = [*_about_study(analysis), *_about_arms(analysis, contenders), *_too_few(analysis)]
    if analysis.recommended is None:  # or the conclusion has them
        pressing += doubts_about_scores(analysis)
    return Sifted(pressing, _about_arms(analysis, [arm for arm in analysis.study.arms if arm not in contenders]))


def _contenders(analysis: Analysis) -> list[str]:
    """The arms that could be the answer once what they are warned of is mended.

    Those are the recommended one, any that it is not proven to beat, and any that lost test runs. If the baseline is
    recommended, so is the best arm, since its warnings may tell why tuning did not help.
    """
    chosen = analysis.recommended
    if chosen is None:
        return list(analysis.study.arms)
    comparisons = analysis.settings_against_rivals(chosen)
    beaten = [comparison.b for comparison in comparisons if comparison.verdict == "better"]
    if chosen == BASELINE and comparisons and comparisons[0].b in beaten:
        beaten.remove(comparisons[0].b)
    rivals = [comparison.b for comparison in comparisons]
    return [chosen, *(name for name in rivals if name not in beaten or analysis.arms[name].test_failures)]


def _about_study(analysis: Analysis) -> Iterator[str]:
    yield from warnings_among(analysis.header.notices)
    if analysis.header.finished:
        yield from unmet_tasks(analysis)


def _about_arms(analysis: Analysis, arms: Iterable[str]) -> list[str]:
    """What holds for several arms is said once."""
    history = analysis.history
    subjects: dict[str, list[str]] = defaultdict(list)  # by text
    for arm in arms:
        for task, own in analysis.parts.items():
            for check in (_lost_runs, _moved_runs, _over_budget, _always_lowered):
                for text in check(own.history, arm):
                    subjects[text].append(f"{arm} on {task}" if task else arm)
        for check in (_on_bounds, _trials_alike, _skewed) if history.header.finished else ():
            for text in check(history, arm):
                subjects[text].append(arm)
    return [f"{joined(names)}: {text}" for text, names in subjects.items()]


def doubts_about_scores(analysis: Analysis) -> Iterator[str]:
    """The warnings that belong in the conclusion too."""
    for task in analysis.record.study.task_names():
        own = analysis.on_task(task or None)
        for text in (*mismatches(own.history), *better_sampled(own.history)):
            yield f"on {task}, {text}" if task else text
    yield from doubts_about_scale(analysis)


def failing_pays(study: Study) -> str:
    return (
        f"evaluation.failure_reward ({study.scoring.failure_reward:g}) is better than any setting really scores, so "
        "the setting that crashes or diverges most often would win. Make it worse than the real scores, or remove it, "
        "and run the study again. It keeps its runs."
    )


def mismatches(history: History) -> Iterator[str]:
    """Warns where test scores differ from those of the same models on the compiled dynamics they trained on."""
    for arm in history.study.arms:
        runs = [run for run in history.reported_runs(arm) if run.compiled]
        if not runs:
            continue
        real = np.ravel([run.returns for run in runs])
        compiled = np.ravel([run.compiled for run in runs])
        tolerance = ROUNDING * (abs(real).mean() + real.std())
        differing = int((abs(real - compiled) > tolerance).sum())
        if differing:
            yield (
                f"the compiled dynamics differ from the real step in {differing:,} of {len(real):,} test episodes of "
                f"{arm}, with a mean of {figure(compiled.mean())} against {figure(real.mean())}. The test scores are "
                "the real ones, but training and the search may have been misled."
            )


def better_sampled(history: History) -> Iterator[str]:
    """Warns of each arm in which most test runs score beyond their best episode once their actions are sampled."""
    for arm in history.study.arms:
        runs = [run for run in history.reported_runs(arm) if run.returns]
        gaining = [run for run in runs if _gains_by_sampling(run, history.scoring)]
        if runs and 2 * len(gaining) >= len(runs):
            sampled = float(np.mean([np.mean(run.sampled) for run in gaining]))
            scored = float(np.mean([np.mean(run.returns) for run in gaining]))
            yield (
                f"sampled actions do far better in {len(gaining)} of the {len(runs)} test runs of {arm}, with "
                f"{figure(sampled)} against {figure(scored)}. To score those, start a study with "
                "evaluation.deterministic: false."
            )


def _gains_by_sampling(run: Run, scoring: Scoring) -> bool:
    """Whether the mean of a run's sampled episodes beats its best scored one by two standard errors."""
    sampled = scoring.merit(np.array(run.sampled))
    scored = scoring.merit(np.array(run.returns))
    if len(sampled) < 2:
        return False
    margin = 2 * sampled.std(ddof=1) / len(sampled) ** 0.5
    return sampled.mean() - margin > scored.max()


def _too_few(analysis: Analysis) -> Iterator[str]:
    """With a rival, the conclusion says what the test proves, and how many seeds would prove more."""
    chosen = analysis.recommended
    if chosen and not analysis.comparisons and len(analysis.scores[chosen].all_runs) < FEW_SEEDS:
        yield f"Fewer than {FEW_SEEDS} test seeds are too few for a firm test mean; raise test.seeds."


def _moved_runs(history: History, arm: str) -> Iterator[str]:
    runs = history.runs(arm)
    moved = [run for run in runs if run.moved]
    if moved:
        yield f"{len(moved)} of {len(runs)} runs moved to SB3's engine, which is slower. The first: {moved[0].moved}."


def _lost_runs(history: History, arm: str) -> Iterator[str]:
    runs = history.runs(arm)
    effect = "have no score" if history.scoring.counts_losses else "count as evaluation.failure_reward"
    for state in ("diverged", "failed"):
        lost = [run for run in runs if run.state == state]
        if lost:
            yield f"{len(lost)} of {len(runs)} runs {state}, and {effect}. The first cause: {lost[0].short_cause}"
    for variant in history.study.test.variants:
        count = sum(run.variants.get(variant) == [] for run in runs)
        if count:
            yield f"{count} test runs gave NaN or infinity on the variant {variant}, and count as diverged there."


def _over_budget(history: History, arm: str) -> Iterator[str]:
    budget = history.study.arms[arm].timesteps or 0
    steps = [run.steps or 0 for run in history.runs(arm)]
    over = [taken for taken in steps if taken > OVER_BUDGET * budget]
    if over:
        yield (
            f"{len(over)} of {len(steps)} runs took up to {max(over):,} steps on a budget of {budget:,} timesteps, "
            "because training ends only after a whole rollout or iteration. That favours large ones, so make them "
            "smaller, or raise timesteps."
        )


def _always_lowered(history: History, arm: str) -> Iterator[str]:
    """A value that is lowered in only some trials needs no remedy, so only the methods mention that."""
    for name, ceiling, lowered, trials in lowered_values(history, arm):
        if lowered == trials:
            yield f"{name} was above {ceiling} in every trial, and was lowered to that. Give it a lower value."


def lowered_values(history: History, arm: str) -> Iterator[tuple[str, str, int, int]]:
    """Each parameter that training lowered, its ceiling, and in how many of how many trials."""
    given = history.study.arms[arm]
    if history.study.recheck:
        return
    space = Space(given.params)
    trials = [trial for trial in history.trials(arm) if trial.setting is None or trial.phase == Phase.SEARCH]
    for name, ceiling in given.definition.ceilings.items():
        if lowered := sum(_was_lowered(space, trial, name, bool(given.suggest)) for trial in trials):
            yield name, ceiling, lowered, len(trials)


def _was_lowered(space: Space, trial: Trial, name: str, is_suggested: bool) -> bool:
    """Whether a trial trained with less of a parameter than it asked for."""
    if is_suggested:  # a function made the params, so only the point shows what it asked for
        asked = trial.point.get(name)
        return isinstance(asked, int) and asked > trial.params.get(name, asked)
    asked = space.params(trial.point).get(name)
    return asked is not None and asked != trial.params.get(name)


def _on_bounds(history: History, arm: str) -> Iterator[str]:
    limiting = limiting_bounds(history, arm)
    if limiting:
        subject = "the winner sits" if history.study.search.repeats == 1 else "at least half of the winners sit"
        bounds = joined([f"the {bound.side} bound of {bound.name} ({bound.value:g})" for bound in limiting])
        budget = "limits.time" if history.study.limits.time else "search.runs"
        yield (
            f"{subject} on {bounds}, and the scores improve towards that. A wider range may hold a better setting: "
            f"widen it, raise {budget}, and run the study again."
        )


def _trials_alike(history: History, arm: str) -> Iterator[str]:
    if not history.study.recheck and are_trials_alike(history, arm):
        yield (
            "the trials cannot be told apart, since they differ no more than the seeds of one setting do. For tuning "
            "to pay, try more runs, wider ranges or longer training."
        )


def _skewed(history: History, arm: str) -> Iterator[str]:
    scores = scores_of(history, arm).values
    if len(scores) < FEW_SEEDS:
        return
    skew = stats.skewness(scores)
    if abs(skew) > HEAVY_SKEW:
        outliers = "failures" if history.scoring.merit(skew) < 0 else "successes"
        yield (
            f"the test scores are heavily skewed ({skew:+.1f}), as with rare {outliers}, "
            "so the interval may cover less than 95%. Raise test.seeds."
        )
