"""Studies of several tasks."""

import copy
from pathlib import Path

import numpy as np
import pytest
import verdicts
from helpers import TESTS, X, agent_study, fingerprint, optuna_trials, run, write
from scipy.optimize import approx_fprime
from scipy.stats import percentileofscore
from simulated import Simulated

import tuner
from tuner.coordinator.course import Course
from tuner.records.scales import by_reference
from tuner.results import load_analysis
from tuner.search import gaussian_process
from tuner.study_file.loading import StudyFile

BESTS = {"a": 0.1, "b": 0.3, "c": 0.5}


def suite(runs=30, seeds=5, **keys):
    tasks = {name: {"params": {"best": best}} for name, best in BESTS.items()}
    content = {"algorithm": "suite:peak", "module_paths": [str(TESTS)], "tasks": tasks, "params": {"x": X}}
    content |= {"baseline": {"params": {"x": -0.5}}, "search": {"runs": runs}, "test": {"seeds": seeds}}
    return content | {"evaluation": {"episodes": 1}} | keys


def simulated(content):
    return verdicts.simulate(content)[1]


@pytest.mark.slow
def test_one_setting_serves_all_tasks_and_each_run_trains_on_one():
    results = run(suite(60))
    summary = results.summary()
    main = summary["arms"]["main"]
    assert main["params"]["x"] == pytest.approx(0.3, abs=0.15)
    assert main["search_runs"] == 60
    assert main["tasks"]["c"]["params"] == main["params"] | {"best": 0.5}
    assert summary["comparisons"][0]["verdict"] == "better"

    runs = results.runs
    assert set(runs[runs.phase == "search"].task.value_counts()) == {18}
    tested = runs[runs.reported & (runs.arm == "main")]
    assert tested.groupby("task").mean_reward.mean().to_dict() == {
        name: pytest.approx(own["mean_reward"]) for name, own in main["tasks"].items()
    }
    assert tested.seed.nunique() == 15
    for table in (results.trials, results.episodes, results.curves):
        assert table.columns[0] == "task"
    assert {trial.user_attrs["task"] for trial in optuna_trials("study/main/0")} == set(BESTS)
    assert run("out/resolved.yaml").summary() == summary


@pytest.mark.slow
def test_the_aggregate_is_the_mean_of_the_normalised_tasks():
    content = suite()
    content["tasks"]["a"]["score_range"] = [-2, 0]
    results = run(content)
    runs = results.runs
    tested = runs[runs.reported & (runs.arm == "main")]
    means = [((tested[tested.task == "a"].mean_reward + 2) / 2).mean()]
    for task in "bc":
        reference = runs[runs.task == task].mean_reward.to_numpy()
        scores = tested[tested.task == task].mean_reward.to_numpy()[:, None]
        means.append(((reference < scores).mean() + (reference <= scores).mean()) / 2)
    assert results.summary()["arms"]["main"]["mean_reward"] == pytest.approx(np.mean(means))


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
@pytest.mark.slow
def test_rescaling_a_task_changes_no_decision(sampler):
    plain = suite(search={"runs": 50, "sampler": sampler})
    scaled = copy.deepcopy(plain)
    scaled["tasks"]["b"]["params"] |= {"scale": 1000, "shift": -77}
    before, after = simulated(plain), simulated(scaled)
    assert before["arms"]["main"]["params"] == after["arms"]["main"]["params"]
    assert before["comparisons"] == after["comparisons"]


@pytest.mark.parametrize("score_range", [None, [0, 2], [2, 0]])
def test_a_minimised_study_recommends_the_lower_scores(score_range):
    content = suite(evaluation={"episodes": 1, "direction": "minimize"}, params={"x": X, "scale": -1})
    content["tasks"]["a"]["score_range"] = score_range
    summary = simulated(content)
    assert summary["arms"]["main"]["params"]["x"] == pytest.approx(0.3, abs=0.3)
    assert summary["recommended"] == "main"
    assert summary["comparisons"][0]["verdict"] == "better"


@pytest.mark.slow
def test_each_task_may_have_its_own_search_and_one_that_is_held_out_has_none():
    content = suite(20, compare={"shared": {}, "each": {"search": {"across": "each"}}})
    content["params"]["noise"] = 0.005
    content["tasks"] = {"a": {"params": {"best": -0.6}}, "b": {"params": {"best": 0.6}}}
    content["tasks"]["unseen"] = {"params": {"best": 0}, "held_out": True}
    results = run(content)
    each = results.summary()["arms"]["each"]
    assert [each["tasks"][task]["params"]["x"] for task in "ab"] == pytest.approx([-0.6, 0.6], abs=0.15)
    assert each["tasks"]["unseen"]["params"]["x"] == each["tasks"]["a"]["params"]["x"]
    searched = results.runs.query("phase != 'test'").groupby(["arm", "task"]).size().to_dict()
    assert searched == {("each", "a"): 20, ("each", "b"): 20, ("shared", "a"): 10, ("shared", "b"): 10}
    assert results.summary()["arms"]["shared"]["held_out"]["mean_reward"] > each["held_out"]["mean_reward"]
    assert "It loses on unseen" in results.summary()["conclusion"]
    assert len(optuna_trials("study/each/0/b")) == 20
    assert run("out/resolved.yaml").summary() == results.summary()


@pytest.mark.slow
def test_a_later_arm_changes_no_number_and_a_new_task_keeps_all_runs():
    content = suite(compare={"main": {}})
    first = run(content)
    before = first.summary()["arms"]["main"]
    content["compare"]["far"] = {"params": {"x": 5}}
    assert run(content).summary()["arms"]["main"] == before

    content["tasks"]["d"] = {"params": {"best": 0.9}}
    grown = run(content)
    assert grown.summary()["arms"]["main"]["tasks"]["a"] == before["tasks"]["a"]
    assert len(grown.runs.query("task == 'd'")) == 15
    assert "never met d" in str(grown.summary()["warnings"])
    content["test"]["seeds"] += 1
    assert "never met d" in str(run(content).summary()["warnings"])
    content["search"]["runs"] = 50
    searched = run(content)
    assert len(searched.runs.query("task == 'd' and phase == 'search'")) >= 10
    assert "never met d" not in str(searched.summary()["warnings"])


@pytest.mark.slow
def test_new_tasks_with_searches_of_their_own_leave_a_held_out_task_its_setting():
    content = suite(search={"runs": 8, "across": "each"})
    content["tasks"]["unseen"] = {"held_out": True}
    history, before = verdicts.simulate(content)
    content["tasks"] |= {name: {"params": {"best": 0.9}} for name in "def"}
    after = verdicts.simulate(content, history)[1]
    assert before["arms"]["main"]["tasks"].items() < after["arms"]["main"]["tasks"].items()
    assert after["arms"]["main"]["held_out"] == before["arms"]["main"]["held_out"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("gains", [(2, 8), (20, 100), (-100, -20)], ids=["between", "above", "below"])
@pytest.mark.slow
def test_later_arms_are_told_apart_where_the_reference_has_no_score(gains, sign):
    evaluation = {"episodes": 1, "direction": "maximize" if sign > 0 else "minimize"}
    arms = {"low": {}, "high": {"params": {"gain": 10}}}
    content = suite(seeds=10, params={"x": 0, "scale": sign}, baseline=None, compare=arms, evaluation=evaluation)
    history, _ = verdicts.simulate(content)
    arms |= {name: {"params": {"gain": gain}} for name, gain in zip(("good", "great"), gains, strict=True)}
    summary = verdicts.simulate(content, history)[1]
    assert summary["comparisons"][-1]["verdict"] == "worse"
    assert 0 < summary["arms"]["good"]["mean_reward"] < summary["arms"]["great"]["mean_reward"] < 1
    assert summary["recommended"] == ("great" if gains[0] > 10 else "high")
    assert ("on a, b and c, great and good both score where" in summary["conclusion"]) == (gains[0] > 10)


def test_a_score_counts_as_the_share_of_the_reference_that_it_beats_to_half_a_run():
    reference = np.array([0, 0, 0, 1, 4, 9, 9])
    scores = np.arange(-20, 40) / 2
    shares = by_reference(scores, reference)
    counted = np.array([percentileofscore(reference, score, "mean") / 100 for score in scores])
    assert shares == pytest.approx(counted, abs=0.5 / len(reference))
    assert shares[np.isin(scores, reference)] == pytest.approx(counted[np.isin(scores, reference)])
    assert (np.diff(shares) > 0).all()
    assert by_reference(1000 * scores - 7, 1000 * reference - 7) == pytest.approx(shares)


@pytest.mark.parametrize("change", [{"tasks.a.params.best": 0}, {"tasks.a.held_out": True}, {"search.across": "each"}])
@pytest.mark.slow
def test_a_changed_task_is_refused(change):
    run(suite(6))
    with pytest.raises(tuner.InputError, match="would not be comparable"):
        run(suite(6), overrides=change)


@pytest.mark.slow
def test_workers_and_interruptions_change_nothing(monkeypatch):
    compare = {
        "shared": {},
        "each": {"search": {"across": "each"}},
        "asks": {"suggest": "suite:suggest", "params": {"x": 0}},
    }
    content = suite(search={"runs": 12, "repeats": 2, "finalists": 2}, seeds=2, compare=compare)
    content["tasks"]["b"]["params"]["crashes"] = 0.1
    undisturbed = fingerprint(run(content, "undisturbed"))
    assert fingerprint(run(content, "two", workers=2)) == undisturbed
    keep = Course.keep_next_run
    kept = []

    def interrupt_now_and_then(course, status):
        kept.append(keep(course, status))
        if len(kept) % 47 == 0:
            raise KeyboardInterrupt
        return kept[-1]

    monkeypatch.setattr(Course, "keep_next_run", interrupt_now_and_then)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run(content)
        assert tuner.load_results("out").summary()["recommended"] is None
    assert fingerprint(run(content)) == undisturbed


@pytest.mark.slow
def test_an_arm_that_always_fails_on_one_task_has_no_aggregate():
    compare = {
        "steady": {"params": {"x": 0}},
        "bold": {"params": {"x": 0.3}, "tasks": {"c": {"params": {"crashes": 1}}}},
    }
    summary = run(suite(compare=compare, baseline=None)).summary()
    assert summary["arms"]["bold"]["mean_reward"] is None
    assert summary["arms"]["bold"]["tasks"]["b"]["mean_reward"] is not None
    assert summary["recommended"] == "steady"
    assert "5 of 15 for bold" in summary["conclusion"]


def test_an_arm_that_loses_every_run_has_no_aggregate_whatever_a_lost_run_scores():
    compare = {"dead": {"params": {"crashes": 1}}, "alive": {}}
    evaluation = {"episodes": 1, "failure_reward": -9}
    dead = simulated(suite(params={"x": 0}, compare=compare, baseline=None, evaluation=evaluation))["arms"]["dead"]
    assert [dead[key] for key in ("mean_reward", "interval", "iqm_reward", "median_reward")] == [None] * 4


@pytest.mark.parametrize("score_range", [None, [-1, 0]])
def test_failure_reward_counts_in_full_only_within_a_range_and_the_conclusion_says_so(score_range):
    compare = {"steady": {}, "bold": {"params": {"gain": 1}, "tasks": {"c": {"params": {"crashes": 1}}}}}
    content = suite(params={"x": 0}, compare=compare, baseline=None, evaluation={"episodes": 1, "failure_reward": -99})
    content["tasks"]["c"]["score_range"] = score_range
    summary = simulated(content)
    assert summary["recommended"] == ("steady" if score_range else "bold")
    for words in ("It loses on c (no run finished, against", "on c, a lost run of bold counts as hardly worse"):
        assert (words in summary["conclusion"]) == (score_range is None)


def test_a_task_on_which_nothing_finishes_is_named():
    content = suite(params={"x": 0})
    content["tasks"]["b"]["params"]["crashes"] = 1
    summary = simulated(content)
    assert summary["recommended"] is None
    assert "no test run finished on b, so" in str(summary["warnings"])


@pytest.mark.parametrize("task", "ac")
def test_the_best_winner_is_handed_over_though_some_repeats_found_nothing_on_one_task(task):
    content = suite(seeds=3, search={"runs": 1, "repeats": 6, "across": "each", "sampler": "random"}, baseline=None)
    content["tasks"][task]["params"]["diverges_above"] = -0.2
    arm = simulated(content)["arms"]["main"]
    means = [winner["mean_reward"] for winner in arm["winners"]]
    assert None in means
    assert means[0] < means[arm["repeat"]] == max(filter(None, means))


@pytest.mark.parametrize("across", ["shared", "each"])
@pytest.mark.slow
def test_a_time_limit_holds_with_tasks_of_unequal_cost(across, monkeypatch):
    content = suite(limits={"time": "2h"}, search={"across": across}, test={})
    for task, sleep in zip(BESTS, (0.3, 1, 3), strict=True):
        content["tasks"][task]["params"]["sleep"] = sleep
    clock = Simulated(monkeypatch, 2)
    assert run(content).summary()["arms"]["main"]["test_seeds"] >= 4
    assert 0.8 <= (clock.now - 1000) / 7200 <= 1.02


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"tasks": {"a": {"held_out": True}}}, "every task is held out"),
        ({"tasks": {"a": {"params": {"best": X}}}}, r"tasks\.a\.params\.best: a task's params are fixed"),
        ({"tasks": {"a": {"score_range": [1, 1]}}}, "must differ"),
        ({"tasks": {"a": {"score_range": [0, 1]}, "b": {"score_range": [1, 0]}}}, "runs the other way"),
        ({"tasks": {}, "search": {"across": "each"}}, "for a study that has `tasks`"),
        (
            {"algorithm": "ars", "params": {}, "baseline": None, "tasks": {"a": None}},
            r"tasks\.a\.env: this key is required",
        ),
    ],
)
def test_bad_tasks_are_refused(keys, error):
    with pytest.raises(tuner.InputError, match=error):
        StudyFile(suite() | keys).load()


def test_a_task_may_change_the_environment_of_the_top_level():
    tasks = {"moon": {"env": {"kwargs": {"g": 1.6}}, "timesteps": 7}, "earth": None, "pole": "CartPole-v1"}
    study = StudyFile(agent_study(env="Pendulum-v1", tasks=tasks)).load()
    seen = [(own.env.id, own.env.kwargs, own.arms["main"].timesteps) for own in map(study.for_task, tasks)]
    assert seen == [("Pendulum-v1", {"g": 1.6}, 7), ("Pendulum-v1", {}, 300), ("CartPole-v1", {}, 300)]


def test_the_slopes_of_the_model_with_tasks_are_right(monkeypatch):
    rng = np.random.default_rng(0)
    tasks = rng.integers(3, size=12)
    seen = gaussian_process.Observations(rng.random((12, 2)), rng.normal(size=12), np.ones(12), np.zeros(12), tasks, 3)
    minimize = gaussian_process.minimize

    def checked(loss_and_slopes, start, **options):
        place = start + 0.3
        assert loss_and_slopes(place)[1] == pytest.approx(
            approx_fprime(place, lambda x: loss_and_slopes(x)[0]), abs=1e-4
        )
        return minimize(loss_and_slopes, start, **options)

    monkeypatch.setattr(gaussian_process, "minimize", checked)
    assert 0 < gaussian_process.fit_kernel(seen).shared < 1


@pytest.mark.slow
def test_agents_train_export_and_load_by_task(cli):
    tasks = {"pole": {"env": "CartPole-v1"}, "walk": {"env": "probes:Walk", "timesteps": 80}}
    tasks["keys"] = {"env": "probes:Keyed", "held_out": True, "params": {"frame_stack": 2, "seeding": "native"}}
    content = agent_study("ppo", timesteps=64, params={"learning_rate": {"low": 1e-4, "high": 1e-2}}, tasks=tasks)
    del content["env"]
    file = write(content | {"search": {"runs": 4}})
    checked = cli("check", "--study", file).out
    assert "main: 4 tuning runs and 6 test runs. Engine on pole: fast" in checked
    assert "Engine on keys: sb3" in checked
    cli("run", "--study", file, "--out", "out", "--workers", 0)
    results = tuner.load_results("out")
    summary = results.summary()
    chosen = summary["baseline"] if summary["recommended"] == "baseline" else summary["arms"]["main"]
    for task, own in load_analysis("out").tasks.items():
        agent = results.load_agent(task=task)
        played = tuner.evaluate(agent, agent.make_env(), own.agent.episode_seeds).returns.mean()
        assert played == pytest.approx(chosen["tasks"][task]["agent"]["mean_reward"], abs=1e-3)
    with pytest.raises(tuner.InputError, match="several tasks, so name one"):
        results.load_agent()
    assert "Keyed" in cli("export", "out", "--format", "script", "--task", "keys").out
    seed = results.runs.query("task == 'walk' and phase == 'search'").seed.iloc[0]
    assert "the same" in cli("retrain", "out", "--task", "walk", "--replay", seed).out
    assert "Did you mean 'pole'" in cli("retrain", "out", "--task", "pol", status=2).err
    assert Path("out/report.html").exists()


def test_an_error_of_the_check_names_the_task():
    content = agent_study(tasks={"fine": None, "typo": {"env": "CartPole-v99"}})
    with pytest.raises(tuner.InputError, match=r"tasks\.typo\.env"):
        run(content)
