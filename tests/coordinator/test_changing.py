"""A study changes in place, and keeps its runs."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import X, agent_study, calls, fingerprint, function_study, interrupt_at, optuna_trials, run, write

import tuner

LOGGED = {"x": X, "log": "calls.log"}


def interrupt(content, after, **options):
    interrupt_at(len(calls()) + after)
    with pytest.raises(KeyboardInterrupt):
        run(content, **options)


def keeps(before, after):
    return len(before.episodes.merge(after.episodes)) == len(before.episodes)


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [({"low": -1, "high": 0}, X), ({"choices": [-1, 0]}, {"choices": [0.3, -1, 0]})],
    ids=["range", "choice"],
)
@pytest.mark.slow
def test_a_wider_space_is_searched_once_there_are_more_runs(narrow, wide, sampler):
    def content(space, runs):
        return function_study(runs=runs, params={"x": space, "noise": 0.01}, search={"sampler": sampler})

    first = run(content(narrow, 20))
    assert "Raise search.runs" in str(run(content(wide, 20)).summary()["warnings"])
    second = run(content(wide, 70))
    assert keeps(first, second)
    assert second.summary()["arms"]["main"]["params"]["x"] == pytest.approx(0.3, abs=0.15)


@pytest.mark.parametrize("after", [3, 40])
@pytest.mark.slow
def test_an_interrupted_growth_is_undone_by_the_file_as_it_was(after):
    content = function_study("interrupted", params=LOGGED, baseline={"params": {"x": 0}})
    first = run(content).summary()
    interrupt(content, after, overrides={"search.runs": 20_000})
    trained, again = len(calls()), run(content).summary()
    assert len(calls()) == trained
    assert (again["finished"], again["looks"], again["comparisons"]) == (True, 1, first["comparisons"])
    assert again["arms"]["main"]["winners"] == first["arms"]["main"]["winners"]


@pytest.mark.parametrize(("after", "total"), [(10, 65), (90, 97)])
@pytest.mark.slow
def test_a_lower_number_of_runs_ends_an_unfinished_search(after, total):
    interrupt(function_study("interrupted", 5000, params=LOGGED), after)
    results = run(function_study("interrupted", 65, params=LOGGED))
    assert results.summary()["arms"]["main"]["search_runs"] == total
    assert "confirm" in set(results.runs.phase)


@pytest.mark.slow
def test_a_lower_number_of_runs_leaves_a_finished_study_as_it_is():
    first = fingerprint(run(function_study(params=LOGGED)))
    assert fingerprint(run(function_study(runs=5, params=LOGGED))) == first
    assert fingerprint(run(function_study(runs=10, params=LOGGED))) == first


@pytest.mark.parametrize("after", [2, 25, 90, 102])  # at the start, in the search, in the race and in the test
@pytest.mark.slow
def test_finish_proposes_nothing_more_and_needs_no_file(after, cli):
    content = function_study("interrupted", 100, params=LOGGED, baseline={"params": {"x": 0}})
    interrupt(content, after)
    proposed = (tuner.load_results("out").runs.phase == "search").sum()
    summary = json.loads(cli("finish", "out", "--workers", 0, "--json").out)
    assert (summary["finished"], summary["arms"]["main"]["test_seeds"]) == (True, 4)
    assert (tuner.load_results("out").runs.phase == "search").sum() == proposed
    trained = len(calls())
    assert run(content).summary() == json.loads(cli("finish", "out", "--json").out) == summary
    assert len(calls()) == trained


@pytest.mark.slow
def test_removing_an_arm_changes_no_verdict_and_it_can_come_back():
    arms = {name: {"params": {"stream": k}} for k, name in enumerate("abc")}
    content = function_study(params=LOGGED, compare=arms)
    first = run(content)
    trained, second = len(calls()), run(content, overrides={"compare.c": None}).summary()
    assert second["comparisons"] == first.summary()["comparisons"][:1]
    assert (list(second["arms"]), second["looks"]) == (["a", "b"], 1)
    with pytest.raises(tuner.InputError, match=r"arms\.c\.params\.stream: 2 -> 7"):
        run(content, overrides={"compare.c.params.stream": 7})
    assert fingerprint(run(content)) == fingerprint(first)
    assert len(calls()) == trained


@pytest.mark.parametrize("broken", [-1, {"low": -2, "high": -1}])
@pytest.mark.parametrize("mended", [None, {"params": {"x": 0.2}}, {"params": {"x": {"low": 0, "high": 0.4}}}])
@pytest.mark.slow
def test_an_added_arm_whose_runs_all_failed_can_be_changed_or_removed(broken, mended):
    content = function_study("patchy", 8, params={}, compare={"a": {"params": {"x": 0}}}, limits={"retries": 0})
    first = run(content)
    run(content, overrides={"compare.b.params.x": broken})
    results = run(content, overrides=mended and {"compare.b": mended})
    assert keeps(first, results)
    assert set(results.runs.state) == {"complete"}
    assert [arm["test_seeds"] for arm in results.summary()["arms"].values()] == [4] * (2 if mended else 1)
    assert fingerprint(tuner.load_results("out")) == fingerprint(results)
    assert [trial.number for trial in optuna_trials("study")] == list(range(len(optuna_trials("study"))))


@pytest.mark.parametrize(("algorithm", "engine"), [("ars", "fast"), ("ppo", "fast"), ("ppo", "sb3")])
@pytest.mark.slow
def test_a_new_variant_is_scored_from_the_saved_models(algorithm, engine):
    content = agent_study(algorithm, "Pendulum-v1", params={"normalize": True}, engine=engine)
    seconds = run(content).runs.seconds.tolist()
    for gravity in (1.6, 3):
        moon = {"test.variants.moon": {"g": gravity}}
        results = run(content, overrides=moon)
        assert fingerprint(results) == fingerprint(run(content, f"at once {gravity}", overrides=moon))
    assert results.runs.seconds.tolist() == seconds


@pytest.mark.slow
def test_a_warm_started_study_goes_on_after_a_move(monkeypatch):
    Path("project").mkdir()
    shutil.copy(Path(__file__).parents[1] / "truths.py", "project/mine.py")
    content = function_study() | {"algorithm": "mine:bowl", "module_paths": []}
    monkeypatch.chdir("project")
    run(write(content), "old")
    first = run(write(content | {"seed": 1, "search": {"runs": 12, "start_from": "old"}}), "results/new")
    shutil.copytree("results/new", "copy")
    assert keeps(first, run("study.json", "copy", overrides={"test.seeds": 5}))
    monkeypatch.chdir("..")
    Path("project").rename("renamed")
    grown = run("renamed/results/new/resolved.yaml", "renamed/results/new", workers=1, overrides={"search.runs": 16})
    assert keeps(first, grown)
