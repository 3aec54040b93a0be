import shlex
import signal
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import kills
import optuna
import pytest
from helpers import X, calls, fingerprint, function_study, interrupt_at, optuna_trials, run, wait_for, write

import tuner

LOGGED = {"x": X, "log": "calls.log"}
TWO_ARMS = {"compare": {"a": {}, "b": {"params": {"stream": 1}}}, "baseline": {"params": {"x": 0}}}


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_study():
    content = function_study("patchy", 20, params={"x": X, "sleep": 0.01}, **TWO_ARMS)
    prints = [fingerprint(run(content, f"out{workers}", workers)) for workers in (0, 1, 3)]
    assert prints[0] == prints[1] == prints[2]
    values = [[(t.state, t.value, t.params) for t in optuna_trials("study/a/0", out)] for out in ("out0", "out3")]
    assert values[0] == values[1]


@pytest.mark.slow
@pytest.mark.cold
def test_real_training_does_not_depend_on_workers_either():
    assert fingerprint(run("smoke", "a", workers=0)) == fingerprint(run("smoke", "b", workers=2))


@pytest.mark.parametrize("search", [{}, {"seeds_per_trial": 3, "sampler": "tpe"}])
@pytest.mark.slow
def test_an_interrupt_in_any_phase_loses_only_the_run_that_it_hits(search):
    content = function_study("interrupted", 18, params=LOGGED, search=search)
    expected = fingerprint(run(content, "undisturbed"))
    Path("calls.log").unlink()
    stops = [2, 9, 19, 24]  # in the second of three seeds, later in the search, in the race, and in the test
    for stop in stops:
        interrupt_at(stop)
        with pytest.raises(KeyboardInterrupt):
            run(content)
        assert tuner.load_results("out").summary()["comparisons"] == []
    assert fingerprint(run(content)) == expected
    assert len(calls()) == 18 + 4 + len(stops)
    assert {trial.state.name for name in ("study", "study/main/0") for trial in optuna_trials(name)} == {"COMPLETE"}


@pytest.mark.slow
def test_a_budget_of_7_with_3_workers_run_twice():
    content = function_study(runs=7, test_seeds=1, params=LOGGED, baseline={"params": {"x": 0}})
    first = fingerprint(run(content, workers=3))
    stored = Path("out/study.db").read_bytes()
    assert fingerprint(run(content, workers=3)) == first
    assert len(calls()) == 7 + 2
    assert Path("out/study.db").read_bytes() == stored


@pytest.mark.slow
def test_signals_at_several_moments_leave_the_result_as_it_was():
    study = "--study", write(function_study(runs=40, test_seeds=10, params=LOGGED | {"sleep": 0.03}))
    expected = kills.finish(study, Path("undisturbed"))
    Path("calls.log").unlink()
    moments = [
        (signal.SIGKILL, lambda: Path("out/.lock").exists()),
        (signal.SIGKILL, lambda: Path("out/study.db").exists()),
        (signal.SIGINT, lambda: len(calls()) > 10),
        (signal.SIGTERM, lambda: len(calls()) > 25),
        (signal.SIGKILL, lambda: len(calls()) > 48),
    ]
    for number, reached in moments:
        process = kills.start(study, "out")
        wait_for(reached)
        kills.kill(process, number)
        assert process.returncode == (-9 if number == signal.SIGKILL else 130)
    assert kills.finish(study, Path("out")) == expected


@pytest.mark.slow
def test_a_worker_stuck_in_c_does_not_outlive_a_killed_coordinator():
    process = kills.start(("--study", write(function_study("stuck", params=LOGGED))), "out")
    wait_for(lambda: len(calls()) == 2)
    assert kills.kill(process, signal.SIGKILL)


@pytest.mark.slow
def test_of_eight_starts_at_once_one_runs():
    content = function_study("stuck", params=LOGGED)
    command = [sys.executable, "-m", "tuner.run", "--study", write(content), "--workers", "1"]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(8)]
    try:
        wait_for(lambda: calls() and sum(each.poll() is not None for each in processes) == 7)
    finally:
        refused = [each for each in processes if each.poll() is not None]
        for each in processes:
            each.kill()
    assert all(each.returncode == 1 and "another process is running" in each.stderr.read() for each in refused)
    assert len(calls()) == 1


@pytest.mark.slow
def test_more_test_seeds_and_a_new_arm_reuse_the_runs_and_count_as_looks():
    content = function_study(params=LOGGED, compare={"a": {}}, baseline={"params": {"x": 0}})
    first = run(content).summary()
    second = run(content, overrides={"test.seeds": 6, "compare.b.params.stream": 1}).summary()
    assert len(calls()) == 2 * 12 + 3 * 6
    assert second["arms"]["a"]["params"] == first["arms"]["a"]["params"]
    assert first["looks"] == 1
    assert second["looks"] == 2
    assert second["arms"]["a"]["test_seeds"] == 6
    assert pytest.approx(second["arms"]["a"]["mean_reward"]) in [trial.value for trial in optuna_trials("study")]
    assert second["comparisons"][0]["level"] > first["comparisons"][0]["level"]


@pytest.mark.slow
def test_a_new_winner_is_tested_on_unused_seeds():
    content = function_study(runs=4, params=LOGGED | {"noise": 0}, baseline={"params": {"x": 0}})
    first, second = run(content), run(content, overrides={"search.runs": 40})
    assert second.summary()["arms"]["main"]["params"] != first.summary()["arms"]["main"]["params"]
    assert second.summary()["arms"]["main"]["search_runs"] == 40
    assert set(second.runs.query("reported").seed).isdisjoint(first.runs.seed)
    assert len(calls()) == len(set(calls())) == 40 + 2 * 8
    baseline = second.trials.query("arm == 'baseline'").iloc[0]
    assert baseline.test_runs == 4
    assert baseline.test_reward == second.summary()["baseline"]["mean_reward"]


@pytest.mark.parametrize("more", [1, 2, 5])
@pytest.mark.slow
def test_a_few_more_runs_do_not_unseat_a_better_winner(more):
    content = function_study(runs=30, params={"x": X, "noise": 0, "episode_noise": 0})
    first = run(content).summary()["arms"]["main"]
    second = run(content, overrides={"search.runs": 30 + more}).summary()["arms"]["main"]
    assert second["search_runs"] == 30 + more
    assert second["mean_reward"] >= first["mean_reward"]


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"params.x.high": 0.5}, r'arms.main.params.x: .*"high": 1.0.* -> .*"high": 0.5'),
        ({"seed": 1}, "seed: 0 -> 1"),
        ({"test.seeds": 3}, "test.seeds: 4 -> 3"),
        ({"evaluation.episodes": 4}, "evaluation.episodes: 3 -> 4"),
        ({"env": "CartPole-v1"}, "env: null -> .*CartPole"),
    ],
)
@pytest.mark.slow
def test_a_change_that_makes_runs_incomparable_is_refused(change, shown):
    run(function_study())
    stored = Path("out/study.db").read_bytes()
    with pytest.raises(tuner.InputError, match=rf"(?s){shown}.*search.start_from=out"):
        run(function_study(), overrides=change)
    assert Path("out/study.db").read_bytes() == stored


@pytest.mark.slow
def test_a_new_study_can_start_from_the_old_ones_best():
    best = run(function_study()).summary()["arms"]["main"]["params"]["x"]
    wider = function_study(params={"x": {"low": -2, "high": 2}, "offset": X}, search={"start_from": "out"})
    with pytest.raises(tuner.InputError, match="would not be fresh"):
        run(wider, "new")
    assert run(wider | {"seed": 1}, "new").trials.iloc[0].params == {"x": best, "offset": 0.0}


@pytest.mark.slow
def test_a_finished_study_takes_a_new_description():
    run(function_study(params=LOGGED))
    run(function_study(params=LOGGED, description="Reworded"))
    assert all("Reworded" in Path("out", name).read_text() for name in ("report.html", "resolved.yaml"))
    assert len(calls()) == 12 + 4


def test_trials_have_the_times_that_optuna_would_give_them(monkeypatch):
    with monkeypatch.context() as abroad:
        abroad.setenv("TZ", "XXX+8")
        time.tzset()
        run(function_study())
    time.tzset()
    trial = optuna_trials("study")[0]
    assert datetime.now() - timedelta(hours=1) < trial.datetime_start < trial.datetime_complete < datetime.now()


@pytest.mark.slow
def test_changed_versions_are_warned_of(monkeypatch):
    content = function_study()
    run(content)
    versions = tuner.usercode.modules.versions()
    monkeypatch.setattr(tuner.usercode.modules, "versions", lambda: versions | {"torch": "9.9"})
    warnings = " ".join(run(content, overrides={"test.seeds": 5}).summary()["warnings"])
    assert f"torch {versions['torch']} -> 9.9" in warnings


@pytest.mark.slow
def test_two_studies_with_modules_of_one_name_each_get_their_own():
    for folder in "121":
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "twin.py").write_text(f"def train(params, seed, episodes): return [{folder}] * len(episodes)")
        results = run(
            write({"algorithm": "twin:train", "test": {"seeds": 1}}, f"{folder}/s.json"), tempfile.mkdtemp(dir=".")
        )
        assert results.summary()["arms"]["main"]["mean_reward"] == int(folder)


@pytest.mark.slow
def test_the_saved_study_file_runs_again_as_it_is():
    first = fingerprint(run(function_study(**TWO_ARMS)))
    assert fingerprint(run("out/resolved.yaml", "again")) == fingerprint(run("out/resolved.yaml")) == first


@pytest.mark.parametrize("out", ["with space", "100%", "what?", "{braces}#é"])
@pytest.mark.slow
def test_any_folder_name_works_also_for_the_dashboard(out, cli):
    printed = cli("run", "--study", write(function_study()), "--out", out, "--workers", 0).out
    url = shlex.split(printed.splitlines()[-1])[-1]
    assert optuna.get_all_study_names(url) == ["study", "study/main/0"]
    assert sorted(path.name for path in Path().iterdir()) == sorted([out, "study.json"])
