"""The warnings of a study: what a reader should know before trusting its verdicts."""

from collections.abc import Iterator

from tuner import stats
from tuner.results.summary import test_scores, variance
from tuner.results.wording import joined
from tuner.spec.space import Range, Space
from tuner.storage.layout import Stored

FEW_SEEDS = 10
HEAVY_SKEW = 1.5
NEAR_BOUND = 0.03  # of a range's width, on its own scale
OVER_BUDGET = 1.1
_NATURAL_ENDS = {  # there is nothing beyond these to search
    "top_fraction": 1, "gae_lambda": 1, "ent_coef": 0, "n_delta": 1, "n_top": 1, "n_eval_episodes": 1, "n_envs": 1,
}  # fmt: skip


def cautions(stored: Stored) -> list[str]:
    header = stored.header
    found = [*header.facts.warnings, *header.warnings]
    for arm in header.study.arms:
        checks = [_lost_runs, _over_budget, _corrected]
        checks += [_on_bounds, _trials_alike, _skewed] if header.finished else []
        found += [f"{arm}: {text}" for check in checks for text in check(stored, arm)]
    counts = [sum(map(len, test_scores(stored, arm))) for arm in header.study.arms]
    if header.finished and min(filter(None, counts), default=FEW_SEEDS) < FEW_SEEDS:
        found.append(f"Fewer than {FEW_SEEDS} test seeds are too few to conclude much; raise test.seeds.")
    if header.finished and 1 < header.study.search.repeats < 4 and stored.searches:
        found.append("The intervals rest on fewer than 4 searches, so they are very wide; raise search.repeats.")
    return found


def _lost_runs(stored: Stored, arm: str) -> Iterator[str]:
    runs = [run for trial in stored.trials() if trial.arm == arm for run in trial.finished_runs()]
    for state, effect in {"diverged": "count as the worst score", "failed": "have no score"}.items():
        if causes := [str(run.cause).splitlines()[0] for run in runs if run.state == state]:
            given = state == "diverged" and stored.header.study.evaluation.failure_reward is not None
            effect = "count as evaluation.failure_reward" if given else effect
            yield f"{len(causes)} of {len(runs)} runs {state}, and {effect}. The first cause: {causes[0]}"
    for variant in stored.header.study.test.variants:
        if count := sum(run.variants.get(variant) == [] for run in runs):
            yield f"{count} test runs gave NaN or infinity on the variant {variant}, and count as diverged there."


def _over_budget(stored: Stored, arm: str) -> Iterator[str]:
    budget = stored.header.study.arms[arm].timesteps or 0
    steps = [run.steps or 0 for trial in stored.trials() if trial.arm == arm for run in trial.runs.values()]
    if over := [each for each in steps if each > OVER_BUDGET * budget]:
        yield (
            f"{len(over)} of {len(steps)} runs took up to {max(over):,} steps on a budget of {budget:,} timesteps, "
            "because training ends only after a whole rollout or iteration. That favours large ones."
        )


def _corrected(stored: Stored, arm: str) -> Iterator[str]:
    space = Space(stored.header.study.arms[arm].params)
    limits = {"batch_size": "the rollout, n_steps times n_envs", "n_top": "n_delta"}
    trials = [t for t in stored.trials() if t.arm == arm and (t.source is None or t.phase == "search")]
    for name, limit in limits.items():
        asked = [(space.params(t.point).get(name), t.params[name]) for t in trials if name in t.params]
        if lowered := sum(wanted is not None and wanted != got for wanted, got in asked):
            yield f"{name} was above {limit}, and was lowered to that, in {lowered} of {len(trials)} trials."


def _on_bounds(stored: Stored, arm: str) -> Iterator[str]:
    given, found = stored.header.study.arms[arm], {}
    ranges = {name: each for name, each in Space(given.params).dimensions.items() if isinstance(each, Range)}
    for repeat, winner in enumerate(stored.header.looks[-1].winners[arm]):
        point = stored.searches[arm, repeat][winner.trial].point if winner and winner.trial is not None else {}
        for name in [name for name in point if name in ranges and ranges[name].low < ranges[name].high]:
            place = ranges[name].place(point[name])
            side, bound = ("lower", ranges[name].low) if place < 0.5 else ("upper", ranges[name].high)
            natural = given.family != "function" and _NATURAL_ENDS.get(name) == bound
            if min(place, 1 - place) <= NEAR_BOUND and not natural:
                found[name, side] = f"the {side} bound of {name} ({bound:g})"
    if found:
        yield f"the winner sits on {joined([*found.values()])}. A wider range may hold a better one."


def _trials_alike(stored: Stored, arm: str) -> Iterator[str]:
    if (variance(stored, arm).p_alike or 0) <= 0.05:
        return
    # That test assumes the noise of the good settings, which may be the noisiest. A clear winner overrules it.
    tried = [run for t in stored.trials() if (t.arm, t.phase) == (arm, "search") for run in t.finished_runs()]
    rest = stats.interval([run.score for run in tried if run.score is not None])
    winner = stats.interval([score for row in test_scores(stored, arm) for score in row.values()])
    if not (rest and winner and winner[0] > rest[1]):
        yield "the trials cannot be told apart: they differ no more than the seeds of one setting do."


def _skewed(stored: Stored, arm: str) -> Iterator[str]:
    scores = [score for row in test_scores(stored, arm) for score in row.values()]
    if len(scores) >= FEW_SEEDS and abs(skew := stats.skewness(scores)) > HEAVY_SKEW:
        yield (
            f"the test scores are heavily skewed ({skew:+.1f}), "
            f"as with rare {'failures' if skew < 0 else 'successes'}, "
            "so the interval covers less than 95%. See the median too, or raise test.seeds."
        )
