"""The rules of a recommendation, held over random studies with heavy tails, lost runs, ties and either direction."""

import numpy as np
import pytest
import recommendations
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from recommendations import analysis_of

from tuner.analysis.choice import FORFEIT

SHAPES = [
    lambda rng, seeds: rng.normal(size=seeds),
    lambda rng, seeds: rng.standard_cauchy(seeds),
    lambda rng, seeds: -rng.lognormal(0, 2, seeds),
    lambda rng, seeds: rng.integers(2, size=seeds),  # ties
    lambda rng, seeds: np.zeros(seeds),
]
DIRECTIONS = st.sampled_from(["maximize", "minimize"])
MANY = settings(max_examples=200, phases=[Phase.generate])  # a study comes from one seed, so it cannot shrink


@st.composite
def studies(draw):
    """Test scores by arm. They are multiples of 1/64, so that a shift or a scale keeps their ties."""
    rng, seeds = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from([1, 2, 3, 6, 10, 30]))
    names = [f"arm{k}" for k in range(draw(st.integers(2, 4)))] + ["baseline"] * draw(st.booleans())
    scores = {}
    for name in names:
        values = rng.integers(3) + SHAPES[rng.integers(len(SHAPES))](rng, seeds)
        is_lost = rng.random(seeds) < rng.choice([0, 0, 0.03, 0.1, 0.5, 1])
        fates = rng.choice(["failed", "diverged"], seeds).tolist()
        scores[name] = [fates[k] if is_lost[k] else round(64 * float(values[k])) / 64 for k in range(seeds)]
    return scores


def finished_runs(scores, without=None):
    return [
        (arm, seed)
        for arm, own in scores.items()
        for seed, score in enumerate(own)
        if not isinstance(score, str) and (arm, seed) != without
    ]


def with_run(scores, arm, seed, score):
    return scores | {arm: [*scores[arm][:seed], score, *scores[arm][seed + 1 :]]}


@MANY
@given(studies(), DIRECTIONS, st.sampled_from([1 / 64, 1, 30, 1e6]))
@pytest.mark.slow
def test_a_worse_run_never_moves_the_recommendation_to_its_arm(scores, direction, by):
    before = analysis_of(scores, direction=direction)
    for arm, seed in finished_runs(scores)[::3]:
        worse = with_run(scores, arm, seed, scores[arm][seed] - before.study.scoring.merit(by))
        assert analysis_of(worse, direction=direction).recommended != arm or before.recommended == arm


@MANY
@given(studies(), DIRECTIONS, st.sampled_from(["failed", "diverged"]))
@pytest.mark.slow
def test_losing_a_run_never_moves_the_recommendation_to_its_arm_unless_that_run_was_worse_than_lost(
    scores, direction, fate
):
    """The exception is shown to be unavoidable by the next test."""
    before = analysis_of(scores, direction=direction)
    merit = before.study.scoring.merit
    for arm in scores.keys() - {before.recommended}:
        own = sorted((merit(scores[arm][seed]), seed) for name, seed in finished_runs(scores) if name == arm)
        for lost_merit, seed in own[:2] + own[-1:]:
            if analysis_of(with_run(scores, arm, seed, fate), direction=direction).recommended == arm:
                rivals = [[merit(each) for each in scores[name] if not isinstance(each, str)] for name in scores]
                rivals = [merits for name, merits in zip(scores, rivals, strict=True) if name != arm and merits]
                assert lost_merit < max(map(min, rivals)), "it was a disaster below all the runs of a rival"


def test_a_lost_run_is_charged_as_much_as_a_deep_disaster_but_not_without_limit():
    """One lost run must not sink an arm that wins by far, and a disaster must count in full. So one is the worse."""
    steady = [100.0] * 30

    def recommended(odd_run):
        return analysis_of({"main": [odd_run] + [200.0] * 29, "baseline": steady}).recommended

    assert recommended("diverged") == "main"
    assert recommended(100 - 100.0 * FORFEIT) == "main"
    assert recommended(-1e5) == "baseline"


def test_one_lost_run_does_not_excuse_several_disasters_of_the_rival():
    scores = {"main": ["diverged"] + [-102.0] * 29, "baseline": [-1e5] * 3 + [-100.0] * 27}
    assert analysis_of(scores).recommended == "main"


@MANY
@given(studies(), DIRECTIONS, st.sampled_from([None, -50.0]))
@pytest.mark.slow
def test_an_arms_numbers_do_not_depend_on_the_other_arms(scores, direction, failure_reward):
    together = analysis_of(scores, direction=direction, failure_reward=failure_reward)
    for arm in scores.keys() - {"baseline"}:
        alone = analysis_of({arm: scores[arm]}, direction=direction, failure_reward=failure_reward)
        assert alone.arms[arm] == together.arms[arm]


@MANY
@given(studies(), st.sampled_from([-1000, 0, 7]), st.sampled_from([-4, -1 / 1024, 1, 1024]), st.booleans())
@pytest.mark.slow
def test_shifting_scaling_or_mirroring_all_scores_changes_no_decision(scores, shift, scale, has_failure_reward):
    def decisions(analysis):
        return analysis.recommended, analysis.ranking, [(each.verdict, each.certainty) for each in analysis.comparisons]

    moved = {arm: [each if isinstance(each, str) else shift + scale * each for each in scores[arm]] for arm in scores}
    before = analysis_of(scores, failure_reward=-2.0 if has_failure_reward else None)
    after = analysis_of(
        moved,
        direction="maximize" if scale > 0 else "minimize",
        failure_reward=shift - 2.0 * scale if has_failure_reward else None,
    )
    assert decisions(after) == decisions(before)


@MANY
@given(studies(), DIRECTIONS)
@pytest.mark.slow
def test_only_measured_numbers_are_shown_and_nothing_is_proven_better_than_what_is_recommended(scores, direction):
    analysis = analysis_of(scores, direction=direction)
    for arm, own in scores.items():
        measured = [score for score in own if not isinstance(score, str)]
        assert analysis.arms[arm].mean_reward == (pytest.approx(np.mean(measured)) if measured else None)
    assume(analysis.recommended)
    assert "worse" not in [each.verdict for each in analysis.against_rivals(analysis.recommended)]


@given(studies(), DIRECTIONS)
def test_with_no_lost_run_the_best_mean_is_recommended_and_a_tie_goes_to_the_baseline(scores, direction):
    scores = {arm: [0.0 if isinstance(each, str) else each for each in own] for arm, own in scores.items()}
    analysis = analysis_of(scores, direction=direction)
    merits = {arm: analysis.study.scoring.merit(sum(own)) for arm, own in scores.items()}
    assert merits[analysis.recommended] == max(merits.values())
    assert (analysis.recommended == "baseline") == (merits.get("baseline") == max(merits.values()))


@pytest.mark.parametrize("truth", [[1.5, 0], [0, 1.5]])
@pytest.mark.parametrize("noise", recommendations.NOISE)
@pytest.mark.slow
def test_three_seeds_find_a_setting_that_is_better_by_one_and_a_half_deviations(truth, noise):
    assert recommendations.measure(truth, noise, 3, 1000, recommendations.todays_choice)[1] >= 0.9
