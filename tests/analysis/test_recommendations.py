"""Whole studies whose truth is known: what is recommended, how sure that is said to be, and what is handed over."""

import re
from pathlib import Path

import numpy as np
import pytest
import verdicts
import wild
from helpers import TESTS, agent_study, optuna_trials, run, write
from recommendations import analysis_of

import tuner
from tuner.pages.conclusion import conclusion

UNIT = {"low": 0, "high": 1}
RATES = {"params": {"rate": {"low": 0, "high": 0.4}}, "search": {"runs": 20}, "baseline": {"params": {"rate": 1}}}


def study_of(function, **keys):
    base = {"algorithm": f"wild:{function}", "module_paths": [str(TESTS)], "limits": {"retries": 0}}
    return base | {"evaluation": {"episodes": 1}} | keys


def summary_of(function, **keys):
    return verdicts.simulate(study_of(function, **keys))[1]


def versus(main, baseline):
    return {"params": {}, "compare": {"main": {"params": main}}, "baseline": {"params": baseline}}


@pytest.mark.parametrize("seed", range(3))
def test_a_losers_disasters_do_not_hide_that_it_loses(seed):
    summary = summary_of("unstable", seed=seed, **RATES)
    assert summary["baseline"]["mean_reward"] < -3000
    assert summary["recommended"] == "main"
    assert summary["comparisons"][0]["verdict"] == "better"
    assert "It is proven to be the best." in summary["conclusion"]


@pytest.mark.slow
def test_a_baseline_whose_runs_all_diverged_has_no_mean_anywhere():
    results = run(study_of("solves_or_diverges", **RATES))
    summary = results.summary()
    assert summary["recommended"] == "main"
    assert summary["comparisons"][0]["verdict"] == "better"
    assert {summary["baseline"][key] for key in ("mean_reward", "std_reward", "median_reward", "interval")} == {None}
    assert results.runs.query("arm == 'baseline'").mean_reward.isna().all()
    assert [(trial.state.name, trial.value) for trial in optuna_trials("study")] == [("COMPLETE", 500), ("FAIL", None)]


def test_a_diverged_trial_of_the_search_has_no_score():
    results = run(study_of("solves_or_diverges", params={"rate": UNIT}, search={"runs": 12}, test={"seeds": 2}))
    assert results.trials.query("params_rate > 0.5").search_reward.isna().all()
    assert {trial.value for trial in optuna_trials("study/main/0") if trial.params["rate"] > 0.5} == {None}


@pytest.mark.parametrize("seeds", [3, 10, 30])
@pytest.mark.parametrize("how", ["crashes", "diverges"])
def test_a_steady_setting_beats_one_that_scores_more_and_is_mostly_lost(how, seeds):
    steady, fragile = {"level": 400}, {"level": 480, how: 0.9}
    assert summary_of("brittle", test={"seeds": seeds}, **versus(steady, fragile))["recommended"] == "main"
    assert summary_of("brittle", test={"seeds": seeds}, **versus(fragile, steady))["recommended"] == "baseline"


@pytest.mark.slow
def test_an_unrelated_arm_changes_no_score_when_it_is_added_or_removed():
    content = study_of("brittle", **versus({"level": 200, "diverges": 0.05}, {"level": 100}))
    first = run(content).summary()
    assert first["arms"]["main"]["test_failures"] > 0
    assert first["arms"]["main"]["mean_reward"] == pytest.approx(200, abs=3)
    for overrides in ({"compare.bad.params.level": -5000}, {}):
        later = run(content, overrides=overrides).summary()
        assert later["arms"]["main"] == first["arms"]["main"]
        assert later["recommended"] == "main"


@pytest.mark.parametrize(("direction", "level"), [("maximize", -200), ("minimize", 200)])
@pytest.mark.slow
def test_a_failure_reward_that_pays_best_stops_the_search_which_goes_on_once_it_is_mended(direction, level):
    def content(failure_reward):
        evaluation = {"episodes": 1, "failure_reward": failure_reward, "direction": direction}
        params = {"level": level, "diverges": {"low": 0, "high": 0.9}}
        return study_of("brittle", params=params, evaluation=evaluation, baseline={"params": {"diverges": 0}})

    with pytest.raises(tuner.StudyError, match=r"failure_reward \(0\) is better than any setting really scores"):
        run(content(0))
    stopped = tuner.load_results("out")
    assert len(stopped.runs) < 100
    mended = run(content(5 * level))
    assert len(stopped.episodes.merge(mended.episodes)) == len(stopped.episodes)
    assert 0 not in [trial.value for trial in optuna_trials("study/main/0")]
    with pytest.raises(tuner.InputError, match="failure_reward"):
        run(content(6 * level))


@pytest.mark.slow
def test_a_failure_reward_that_pays_best_in_the_test_leaves_no_recommendation():
    keys = versus({"level": -200, "diverges": 0.5}, {"level": -190})
    with pytest.raises(tuner.StudyError, match="nothing can be recommended"):
        run(study_of("brittle", evaluation={"failure_reward": 0}, **keys))
    assert tuner.load_results("out").summary()["recommended"] is None
    assert run(study_of("brittle", **keys) | {"evaluation": {}}).summary()["recommended"] == "baseline"


@pytest.mark.slow
def test_three_test_seeds_nearly_always_recommend_the_better_setting_and_claim_no_false_proof():
    baseline = {"x": 0.313, "y": 0.25, "z": 0.6}
    keys = {"params": dict.fromkeys("xyz", UNIT), "search": {"runs": 14}, "test": {"seeds": 3}}
    regrets = []
    for seed in range(40):
        summary = summary_of("hill", seed=seed, baseline={"params": baseline}, **keys)
        truths = {"main": wild.hill_truth(summary["arms"]["main"]["params"]), "baseline": wild.hill_truth(baseline)}
        regrets.append(max(truths.values()) - truths[summary["recommended"]])
        assert ("not proven" in summary["conclusion"]) == (summary["comparisons"][0]["verdict"] == "undecided")
    assert np.mean(regrets) < 1.5  # keeping the baseline costs about 12


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.slow
def test_scores_that_ignore_the_seed_get_no_verdict(repeats):
    summary = summary_of("seed_inside", **RATES | {"search": {"runs": 20, "repeats": repeats}})
    assert summary["comparisons"][0]["verdict"] == "undecided"
    assert summary["comparisons"][0]["interval"] is None
    assert "the training function fixes its own, as with seed=0" in summary["conclusion"]


def test_a_setting_at_the_tasks_ceiling_is_still_proven_better_than_one_that_varies():
    varied = np.random.default_rng(0).uniform(100, 400, 10).tolist()
    assert analysis_of({"main": [500.0] * 10, "baseline": varied}).comparisons[0].verdict == "better"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_of_repeated_searches_a_good_winner_is_handed_over_with_its_own_score(seed):
    search = {"runs": 20, "repeats": 10}
    summary = summary_of("gamble", seed=seed, params={"x": UNIT}, search=search, baseline={"params": {"x": -2}})
    arm = summary["arms"]["main"]
    own = arm["winners"][arm["repeat"]]
    assert any(winner["params"]["x"] > 0.93 for winner in arm["winners"])
    assert summary["recommended"] == "main"
    assert arm["params"] == own["params"]
    assert arm["params"]["x"] <= 0.93
    said = re.search(r"whose own mean test return is ([\d.]+)", summary["conclusion"])[1]
    assert float(said) == pytest.approx(100 + 10 * arm["params"]["x"], abs=1.5)


@pytest.mark.parametrize("seed", range(6))
def test_the_luck_of_a_repeats_test_seeds_does_not_decide_which_winner_is_handed_over(seed):
    keys = {"search": {"runs": 4, "repeats": 5}, "test": {"seeds": 10}, "baseline": {"params": {"x": 0.6}}}
    summary = summary_of("shared_luck", seed=seed, params={"x": UNIT}, **keys)
    handed = (summary["arms"] | {"baseline": summary["baseline"]})[summary["recommended"]]["params"]["x"]
    assert handed >= max(0.6, *(each["params"]["x"] for each in summary["arms"]["main"]["winners"])) - 0.02


@pytest.mark.slow
def test_a_mediocre_arm_does_not_hide_the_one_winner_that_is_far_better():
    compare = {"tuned": {"params": {"x": UNIT}}, "other": {"params": {"level": 105}}}
    keys = {"search": {"runs": 3, "repeats": 12}, "test": {"seeds": 8}, "baseline": {"params": {"level": 100}}}
    summary = summary_of("needle", params={"x": 0}, compare=compare, **keys)
    assert summary["arms"]["tuned"]["mean_reward"] < 105
    assert summary["recommended"] == "tuned"
    assert summary["arms"]["tuned"]["params"]["x"] > 0.93


def test_an_untuned_arm_that_trails_a_lucky_winner_is_not_said_to_have_searched():
    compare = {"tuned": {"params": {"x": UNIT, "level": 100}}, "other": {"params": {"level": 103}}}
    keys = {"search": {"runs": 1, "repeats": 12}, "test": {"seeds": 3}, "baseline": None}
    summary = summary_of("all_luck", compare=compare, **keys)
    assert summary["recommended"] == "other"
    assert "It is behind the best winner of tuned" in summary["conclusion"]


def test_a_setting_that_diverges_on_some_seeds_does_not_ignore_its_seed():
    scores = {"main": [500.0] * 30, "baseline": [500.0, "diverged"] * 15}
    assert analysis_of(scores, failure_reward=0).comparisons[0].verdict == "better"


def test_a_lead_that_rests_on_a_chance_gap_in_lost_runs_is_a_toss_up():
    scores = {"main": ["diverged"] * 3 + [1000.0, 1001.0] * 3, "baseline": [10.0, 11.0] * 4 + [10.0]}
    assert "it is a toss-up with main" in conclusion(analysis_of(scores))


def test_a_proof_from_few_seeds_says_which_failures_it_can_have_missed():
    def said(seeds):
        return conclusion(analysis_of({"main": [100.0, 101.0] * (seeds // 2), "baseline": [95.0] * seeds}))

    assert "can miss a failure that strikes about one run in" in said(10)
    assert "can miss" not in said(30)


def test_an_arm_far_ahead_is_recommended_with_only_two_repeats():
    summary = summary_of("unstable", **RATES | {"search": {"runs": 8, "repeats": 2}})
    assert summary["recommended"] == "main"


@pytest.mark.slow
def test_thirty_arms_are_corrected_for_thirty_comparisons_and_the_best_mean_is_recommended():
    rng, proven = np.random.default_rng(0), []
    for _ in range(20):
        scores = {f"arm{k}": rng.normal(0.9, 1, 30).tolist() for k in range(30)}
        analysis = analysis_of(scores | {"baseline": rng.normal(0, 1, 30).tolist()})
        assert analysis.recommended == max(scores, key=lambda arm: sum(scores[arm]))
        proven.append(sum(each.verdict == "worse" for each in analysis.against_rivals("baseline")))
    assert np.mean(proven) >= 10  # correcting for all 465 pairs leaves 5


def test_a_clear_leader_among_many_arms_is_not_corrected_for_the_pairs_of_losers():
    rng = np.random.default_rng(0)
    scores = {f"arm{k}": rng.normal(0 if k else 2, 1, 30).tolist() for k in range(12)}
    levels = {(each.a == "arm0", each.level) for each in analysis_of(scores).comparisons}
    assert sorted(levels) == [(False, pytest.approx(1 - 0.0175 / 66)), (True, pytest.approx(1 - 0.0175))]


@pytest.mark.parametrize(
    ("main", "said"),
    [
        (np.arange(10) % 3 + 5, "Use main, the setting that was tested. It is proven to be the best."),
        (np.arange(10) % 3 + 0.1, "It is likely the best, but that is not proven."),
        (np.arange(10) % 3 - 0.3, "That is not proven: it is a toss-up with the baseline."),
        (np.arange(10) % 2, "Use the baseline. That is not proven: it is a toss-up with main."),
    ],
)
def test_the_conclusion_says_how_sure_it_is_and_what_would_settle_it(main, said):
    text = conclusion(analysis_of({"main": main.astype(float).tolist(), "baseline": [0.0, 1.0] * 5}))
    assert said in text
    assert ("raise test.seeds to about" in text) == ("not proven" in said and "Use main" in text)
    assert ("a tie goes to the baseline" in text) == ("Use the baseline" in text)


@pytest.mark.slow
def test_export_retrain_and_load_agent_all_take_a_baseline_that_is_recommended(cli):
    content = agent_study("ars", "probes:Walk", 2000, {"learning_rate": 1e-9, "zero_policy": False})
    cli("run", "--study", write(content | {"baseline": {"params": {"learning_rate": 0.05}}}), "--workers", 0)
    results = tuner.load_results("study")
    assert results.summary()["recommended"] == "baseline"
    assert "learning_rate=0.05" in cli("export", "study", "--format", "script").out
    assert "Retrained baseline" in cli("retrain", "study").out
    assert results.load_agent().model.learning_rate == 0.05
    assert Path("results/study/retrained/baseline").is_dir()


@pytest.mark.slow
def test_a_wider_range_is_advised_only_where_the_scores_rise_towards_the_bound():
    params = {f"p{k}": UNIT for k in range(50)}
    summary = summary_of("few_matter", params=params, test={"seeds": 10})
    on_bounds = [name for name, value in summary["arms"]["main"]["params"].items() if min(value, 1 - value) < 0.03]
    assert len(on_bounds) > 3
    assert re.findall(r"bound of (\w+)", str(summary["warnings"])) == ["p0"]
