"""`tuner ablate`, on training functions whose truth is known."""

import copy
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import verdicts
from ablating import ablate_in_memory
from helpers import TESTS, agent_study, calls, fingerprint, interrupt_at, run

import tuner
from tuner.analysis import Analysis
from tuner.history import History
from tuner.records.phases import Phase
from tuner.results import load_analysis

HIGH = {"low": 0.9, "high": 1}


def study(tuned="abc", **fixed):
    return {
        "algorithm": "ablated:train",
        "module_paths": [str(TESTS)],
        "params": dict.fromkeys(tuned, HIGH) | fixed,
        "baseline": {"params": dict.fromkeys(tuned, 0)},
        "search": {"runs": 2, "sampler": "random"},
        "evaluation": {"episodes": 1},
        "test": {"seeds": 8},
    }


def simulated(content, seeds=10):
    history, _ = verdicts.simulate(content)
    keys = ablate_in_memory(history, seeds)
    return {row["parameter"]: row for row in keys["ablations"]}, keys["shortest_change"][0], history


def proven(rows):
    return {name: row["verdict"] for name, row in rows.items() if row["verdict"] != "undecided"}


def ablate(cli, *flags, folder="out", workers=0):
    return json.loads(cli("ablate", folder, "--json", "--workers", workers, *flags).out)


def dashboard_figures():
    with sqlite3.connect("out/study.db") as database:
        keys = database.execute("SELECT key FROM study_system_attributes WHERE key LIKE 'dashboard:plot_data:%'")
        return {key.split(":")[2] for (key,) in keys}


@pytest.mark.slow
def test_it_finds_what_matters_and_changes_nothing_else(cli):
    content = study(matter="a", log="calls.log", noise=0.001) | {"search": {"runs": 40, "sampler": "random"}}
    before = run(content)
    seconds = load_analysis("out").record.seconds
    assert before.summary()["ablations"] == before.summary()["shortest_change"] == []
    assert "importances" in before.figures()

    summary = ablate(cli)
    rows = {row["parameter"]: row for row in summary["ablations"]}
    winner = summary["arms"]["main"]["params"]
    assert proven(rows) == {"a": "better"}
    assert rows["a"]["interval"][0] < winner["a"] < rows["a"]["interval"][1]
    (change,) = summary["shortest_change"]
    assert (change["outcome"], change["params"]) == ("confirmed", {"a": winner["a"]})
    assert summary | {"ablations": [], "shortest_change": []} == before.summary()
    assert load_analysis("out").record.seconds == seconds

    after = tuner.load_results("out")
    own = after.runs.query("phase == 'ablation'")
    assert set(own.set_back.dropna()) == {"a", "b", "c", "b, c"}
    assert set(own.seed).isdisjoint(before.runs.seed)
    assert set(own[own.set_back == "b, c"].seed).isdisjoint(own[own.set_back == "a"].seed)
    assert after.trials.equals(before.trials)
    for figures in (after.figures(), dashboard_figures()):
        assert "ablation" in figures
        assert "importances" not in figures
    report = Path("out/report.html").read_text()
    assert "The shortest change" in report
    assert f"This took {len(own)} runs" in report

    made = len(calls())
    assert "set back to" in cli("ablate", "out").out
    assert run(content).summary() == summary
    assert len(calls()) == made


def test_of_two_values_that_stand_in_for_each_other_one_is_kept():
    content = study("abcd", matter="a", either="bc")
    content["params"] |= {"b": {"choices": [1]}, "c": {"choices": [1]}}
    rows, change, history = simulated(content)
    assert proven(rows) == {"a": "better"}
    assert change["outcome"] == "confirmed"
    assert set(change["params"]) in ({"a", "b"}, {"a", "c"})
    assert len(history.trials_of(Phase.ABLATION)) <= (2 * 4 + 7) * 10


def test_a_winner_without_a_gain_has_no_shortest_change():
    rows, change, _ = simulated(study(matter="a", scale=-1))
    assert proven(rows) == {"a": "worse"}
    assert (change["outcome"], change["params"]) == ("no gain", None)


def test_a_minimised_study_with_repeats():
    content = study(matter="a", scale=-1) | {"evaluation": {"episodes": 1, "direction": "minimize"}}
    content["search"]["repeats"] = 2
    rows, change, history = simulated(content)
    assert proven(rows) == {"a": "better"}
    assert rows["a"]["difference"] < 0
    assert change["params"] == {"a": Analysis(history, Path()).arms["main"].params["a"]}


def test_a_value_without_which_runs_diverge_matters():
    rows, change, _ = simulated(study(vital="b"), seeds=14)
    assert proven(rows) == {"b": "better"}
    assert (rows["b"]["difference"], rows["b"]["lost_runs"], rows["a"]["lost_runs"]) == (None, 14, 0)
    assert "on 14 with b set back" in change["conclusion"]
    assert (change["outcome"], list(change["params"])) == ("confirmed", ["b"])


def test_what_suggest_asks_for_under_another_name_is_skipped():
    content = study("", matter="ab") | {"suggest": "ablated:suggest", "baseline": {"params": {"a": 0, "b": 0}}}
    rows, change, _ = simulated(content)
    assert list(rows) == ["a"]
    assert change["skipped"] == ["log_b"]
    assert "no value for log_b" in change["conclusion"]


@pytest.mark.slow
@pytest.mark.parametrize("across", ["shared", "each"])
def test_tasks_are_judged_on_the_stored_scale(across, cli):
    tasks = {"x": {"params": {"matter": "a"}}, "y": {"params": {"matter": "b", "scale": 1000}}}
    tasks = {name: task | {"score_range": [0, task["params"].get("scale", 1)]} for name, task in tasks.items()}
    content = study() | {"tasks": tasks | {"z": {"params": {"matter": "ab"}, "held_out": True}}}
    content["search"] |= {"across": across, "runs": 4}
    content["test"]["seeds"] = 12
    before = run(content).summary()
    summary = ablate(cli)
    rows = {row["parameter"]: row for row in summary["ablations"]}
    assert rows["a"]["verdict"] == rows["b"]["verdict"] == "better"
    # Each gives nearly 1 on one task of three, and a part of the held-out one's scale.
    assert all(0.3 < rows[name]["difference"] < 2 / 3 for name in "ab")
    assert abs(rows["c"]["difference"]) < 0.15
    assert summary | {"ablations": [], "shortest_change": []} == before
    after = tuner.load_results("out")
    assert set(after.runs.query("set_back == 'a'").task) == set("xyz")
    assert "ablation" in after.figures()
    assert "ablation" in dashboard_figures()
    assert "to keep the gain of main" in Path("out/report.html").read_text()


def test_with_tasks_a_lost_run_is_reported_though_it_has_a_score():
    content = study("ab", matter="b") | {"tasks": {"x": {"params": {"vital": "a"}}, "y": {}}}
    content["evaluation"]["failure_reward"] = -5
    rows, change, _ = simulated(content)
    assert (rows["a"]["lost_runs"], rows["b"]["lost_runs"]) == (10, 0)
    assert "10 with a set back" in change["conclusion"]


@pytest.mark.slow
def test_false_verdicts_stay_within_the_budget_over_two_looks():
    finished, _ = verdicts.simulate(study(noise=1))
    wrong = 0
    for seed in range(60):
        header = finished.header.model_copy(update={"study": finished.study.model_copy(update={"seed": seed})})
        history = History(header, copy.deepcopy(finished.all_trials()))
        comparisons = []
        for seeds in (6, 9):
            keys = ablate_in_memory(history, seeds)
            (change,) = keys["shortest_change"]
            comparisons += [*keys["ablations"], change["against_baseline"], change["against_winner"]]
        wrong += any(comparison["verdict"] != "undecided" for comparison in comparisons)
    assert wrong <= 6  # a true rate of 5% gives more in 3% of such simulations


@pytest.mark.slow
def test_interrupts_and_workers_change_nothing_and_more_seeds_are_another_look(cli):
    run(study(matter="a", log="calls.log"))
    shutil.copytree("out", "whole")
    for call in (5, 40):
        interrupt_at(len(calls()) + call)
        cli("ablate", "out", "--workers", 0, "--seeds", 9, status=130)
        assert tuner.load_results("out").summary()["ablations"] == []
    first = ablate(cli)
    ablate(cli, "--seeds", 9, folder="whole", workers=2)
    assert fingerprint(tuner.load_results("out")) == fingerprint(tuner.load_results("whole"))

    made = len(calls())
    interrupt_at(made + 2)
    cli("ablate", "out", "--workers", 0, "--seeds", 11, status=130)
    assert tuner.load_results("out").summary() == first
    second = ablate(cli)
    assert len(calls()) == made + 1 + 2 * 7
    assert second["ablations"][0]["level"] > first["ablations"][0]["level"]
    assert "cannot be lower" in cli("ablate", "out", "--seeds", 9, status=2).err


@pytest.mark.slow
def test_a_new_winner_drops_the_ablation_and_gets_fresh_seeds(cli):
    content = study(matter="a", noise=0.001)
    run(content)
    ablate(cli)
    assert run(content, overrides={"test.seeds": 9}).summary()["ablations"]
    grown = run(content, overrides={"test.seeds": 9, "search.runs": 20, "params.a.high": 5})
    assert grown.summary()["arms"]["main"]["params"]["a"] > 1
    assert grown.summary()["ablations"] == []
    assert "ablation" not in dashboard_figures()
    assert ablate(cli)["ablations"][0]["difference"] > 1
    new = tuner.load_results("out").runs.iloc[len(grown.runs) :]
    assert set(new.seed).isdisjoint(grown.runs.seed)


@pytest.mark.parametrize(
    ("keys", "flags", "cause"),
    [
        ({"baseline": None}, [], "no baseline"),
        ({"params": {"a": 1}}, [], "tunes nothing"),
        ({"baseline": {"algorithm": "truths:flat"}}, [], "the baseline trains truths:flat"),
        ({"baseline": {"params": {}}}, [], "no value for a, b and c"),
        ({}, ["--arm", "baseline"], "Choose from: main"),
        ({}, ["--arm", "mian"], "no arm 'mian'"),
        ({}, ["--seeds", 0], "--seeds"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_ablated_is_refused(keys, flags, cause, cli):
    run(study() | {"test": {"seeds": 1}} | keys)
    assert cause in cli("ablate", "out", "--workers", 0, *flags, status=2).err


def test_an_unfinished_study_is_refused(cli):
    interrupt_at(4)
    with pytest.raises(KeyboardInterrupt):
        run(study(log="calls.log"))
    assert "has not finished" in cli("ablate", "out", status=2).err


@pytest.mark.slow
def test_changed_code_is_refused(cli):
    source = Path(shutil.copy(TESTS / "ablated.py", "edited.py"))
    run(study() | {"algorithm": "edited:train"})
    source.write_text(source.read_text().replace("0.03", "0.125"))
    assert "has changed since" in cli("ablate", "out", "--workers", 1, status=2).err


@pytest.mark.slow
def test_a_mended_crash_stops_counting_and_a_stored_result_is_held_to_the_code(cli):
    source = Path(shutil.copy(TESTS / "ablated.py", "edited.py"))
    content = study("ab", matter="a", crashes_without="b") | {"algorithm": "edited:train", "limits": {"retries": 0}}
    run(content | {"baseline": {"params": {"a": 0, "b": 0, "crashes_without": ""}}}, workers=1)
    crashed = {row["parameter"]: row for row in ablate(cli, workers=1)["ablations"]}
    assert crashed["b"]["lost_runs"] == 8

    source.write_text(source.read_text().replace("raise ZeroDivisionError", "pass"))
    mended = {row["parameter"]: row for row in ablate(cli, workers=1)["ablations"]}
    assert (mended["b"]["lost_runs"], mended["b"]["verdict"]) == (0, "undecided")
    assert mended["a"] == crashed["a"]

    source.write_text(source.read_text().replace("0.03", "0.125"))
    assert "has changed since" in cli("ablate", "out", "--workers", 1, status=2).err


@pytest.mark.slow
def test_a_small_test_is_ablated_on_enough_seeds_for_a_verdict(cli):
    run(study("a", matter="a") | {"test": {"seeds": 2}})
    shutil.copytree("out", "few")
    (change,) = ablate(cli)["shortest_change"]
    assert (change["seeds"], change["outcome"]) == (6, "confirmed")
    printed = cli("ablate", "few", "--workers", 0, "--seeds", 3)
    assert "fewer than 6 seeds" in printed.err
    assert "too few seeds" in printed.out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1/function_grown", "2/minimised"])
def test_a_study_of_an_earlier_format_is_ablated(name, cli):
    shutil.copytree(TESTS / "stored" / name, "out")
    shutil.copy(TESTS / "stored/world.py", ".")
    before = tuner.load_results("out").summary()
    summary = ablate(cli)
    assert [row["parameter"] for row in summary["ablations"]] == ["x"]
    assert tuner.load_results("out").summary() == summary
    assert summary | {"ablations": [], "shortest_change": []} == before


@pytest.mark.slow
def test_alternatives_and_implied_values_are_set_back_and_no_model_is_kept(cli):
    params = {"n_delta": {"choices": [4]}, "top_fraction": {"choices": [0.5]}}
    params["policy_kwargs"] = {"net_arch": {"choices": [[3]]}}
    content = agent_study(env="probes:Walk", timesteps=20, params=params, engine="sb3", search={"runs": 1})
    before = run(content).summary()
    models = set(Path("out").rglob("model.zip"))
    assert ablate(cli, "--seeds", 1)["agent"] == before["agent"]
    assert set(Path("out").rglob("model.zip")) == models
    trained = {}
    for trial in load_analysis("out").record.trials_of(Phase.ABLATION):
        if trial.arm == "main":
            own = trial.params
            trained[*trial.set_back,] = (own["n_delta"], own["n_top"], own["policy_kwargs"]["net_arch"])
    assert trained == {
        (): (4, 2, [3]),
        ("n_delta",): (8, 4, [3]),
        ("top_fraction",): (4, 4, [3]),
        ("policy_kwargs.net_arch",): (4, 2, [64, 64]),
    }
