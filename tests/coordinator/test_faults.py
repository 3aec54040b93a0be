import gc
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import optuna
import psutil
import pytest
from helpers import TESTS, X, agent_study, calls, fingerprint, function_study, optuna_trials, python, run, write

import tuner

pytestmark = pytest.mark.slow

LOGGED = {"x": X, "log": "calls.log"}


@pytest.mark.parametrize("fault", ["raise", "segfault", "kill", "hang"])
def test_a_fault_costs_only_its_own_run_which_is_retried_on_the_same_seeds(fault):
    params = LOGGED | {"fault": fault, "marker": "happened"}
    content = function_study("faulty_once", params=params, limits={"seconds_per_run": 3})
    results = run(content, workers=2)
    assert len(calls()) == 17
    assert len(set(calls())) == 16
    assert sorted(results.runs.attempts) == [1] * 15 + [2]
    assert fingerprint(results) == fingerprint(run(content, "undisturbed"))


def test_a_run_that_keeps_failing_is_recorded_with_its_cause():
    results = run(
        function_study(
            "patchy", params={}, compare={"down": {"params": {"x": -1}}, "up": {"params": {"x": 0}}}, test_seeds=15
        )
    )
    summary, failed = results.summary(), results.runs.query("arm == 'down'")
    assert set(zip(failed.state, failed.attempts, strict=True)) == {("failed", 3)}
    assert [summary["arms"]["down"][key] for key in ("mean_reward", "failed_runs", "failed_share")] == [None, 15, 1]
    assert "down: 15 of 15 runs failed, and have no score. The first cause: ValueError: too low" in summary["warnings"]


def test_the_same_error_in_every_run_stops_the_study_which_starts_anew_once_mended(cli):
    command = (
        "run",
        "--study",
        write(function_study("broken", 100, params=LOGGED)),
        "--workers",
        0,
        "--set",
        "search.runs=30",
    )
    printed = cli(*command, status=1).err
    assert 'truths.py", line' in printed
    assert "ValueError: no licence" in printed
    assert "tuner/" not in printed
    assert len(set(calls())) < 10
    Path("mended").touch()
    assert json.loads(cli(*command, "--json").out)["arms"]["main"]["failed_runs"] == 0


@pytest.mark.parametrize("down_from", [10, 34, 45, 59])
def test_an_outage_in_any_phase_stops_the_study_and_costs_no_run(down_from):
    content = function_study("outage", 40, 20, params=LOGGED)
    Path("down_from").write_text(str(down_from))
    for _ in range(2):
        with pytest.raises(tuner.StudyError, match="licence server is down"):
            run(content)
    Path("down_from").unlink()
    assert fingerprint(run(content)) == fingerprint(run(content, "undisturbed"))


def test_new_limits_give_failed_test_runs_another_chance():
    def content(retries):
        params = {"x": 0, "fault": "raise", "marker": "happened"}
        return function_study("faulty_once", params=params, limits={"retries": retries})

    for _ in range(2):
        assert run(content(0)).summary()["arms"]["main"]["failed_runs"] == 1
    assert fingerprint(run(content(1))) == fingerprint(run(content(1), "undisturbed"))
    assert optuna_trials("study")[0].user_attrs["n_seeds"] == 4


def test_bad_settings_and_a_broken_arm_are_no_outage():
    arms = {
        "down": {"params": {"x": {"low": -2, "high": -1}}},
        "mostly down": {"params": {"x": {"low": -6, "high": 0}}},
    }
    content = function_study("patchy", 100, search={"sampler": "random"}, compare=arms, limits={"retries": 0})
    content["compare"]["up"] = {"params": {"x": {"low": 0, "high": 0.4}}}
    assert run(content).summary()["finished"]
    alone = run(
        content
        | {"compare": {"a": {"params": {"x": {"low": -1.6, "high": 0}}}}, "search": {"runs": 600, "sampler": "random"}},
        "alone",
    )
    assert "f" * 12 in "".join(alone.runs.state.str[0])


def test_a_study_without_any_score_gives_counts_and_the_first_cause(cli):
    printed = cli(
        "run", "--study", write(function_study("cliff", params={"x": {"low": 1, "high": 2}})), "--workers", 0, status=1
    )
    assert "diverged). The first cause:\nthe training function gave a return that is NaN" in printed.err
    assert Path("results/study/report.html").exists()


@pytest.mark.parametrize("workers", [0, 1])
def test_standard_output_holds_the_summary_alone(workers):
    done = python("-m", "tuner.run", "--study", write(function_study("chatty")), "--workers", workers, "--json")
    assert json.loads(done.stdout) == tuner.load_results("study").summary()
    assert all(
        text in done.stderr for text in ("from Python", "from C", "search: 0 of 12 tuning runs, then 4 test runs")
    )


def test_a_script_needs_no_main_guard_and_its_own_environment_reaches_workers():
    content = agent_study(env="probes:Walk-v0", module_paths=["mine", str(TESTS)])
    Path("mine").mkdir()
    Path("mine/tuner.py").write_text("raise SystemExit('the script of a user, and not the package')")
    Path("script.py").write_text(f"import tuner\nprint(tuner.run_study({content!r}, workers=2).summary())")
    assert python("script.py").stdout.strip() == str(run(content).summary()).replace("'out/", "'results/study/")


def test_a_full_disk_harms_nothing_that_is_stored():
    content = function_study(runs=60, evaluation={"episodes": 100})

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (250_000, 250_000))

    done = python(
        "-m",
        "tuner.run",
        "--study",
        write(content),
        "--out",
        "out",
        "--workers",
        0,
        status=1,
        preexec_fn=limit_file_size,
    )
    assert "full disk" in done.stderr
    assert "Traceback" not in done.stderr
    assert 0 < len(tuner.load_results("out").runs) < 60
    assert fingerprint(run(content)) == fingerprint(run(content, "undisturbed"))


def test_a_read_only_folder_can_be_read_and_is_refused_for_writing():
    run(function_study())
    subprocess.run(["chmod", "-R", "a-w", "out"], check=True)
    as_user = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []  # root ignores modes
    command = [*as_user, sys.executable, "-m", "tuner"]
    assert subprocess.run([*command, "show", "out"], capture_output=True).returncode == 0
    done = subprocess.run(
        [*command, "run", "--study", write(function_study(runs=20)), "--out", "out"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Permission denied" in done.stderr
    assert "Traceback" not in done.stderr


def damaged():
    run(function_study())
    Path("out/study.db").write_bytes(Path("out/study.db").read_bytes()[:50_000])


FOREIGN = {
    "text": (lambda: Path("out/study.db").write_text("my notes " * 100), "damaged or no database"),
    "cut short": (damaged, "damaged"),
    "other tables": (lambda: sqlite3.connect("out/study.db").execute("CREATE TABLE mine (x)"), "no Optuna database"),
    "plain Optuna": (lambda: optuna.create_study(study_name="study", storage="sqlite:///out/study.db"), "did not make"),
    "another study": (lambda: run(function_study(name="other")), "holds the study 'other'"),
    "a report of the user's": (lambda: Path("out/report.html").write_text("mine"), "has a report.html"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_what_is_damaged_or_foreign_is_refused_and_left_alone(kind):
    make, message = FOREIGN[kind]
    Path("out").mkdir()
    make()
    before = {path: path.read_bytes() for path in Path("out").glob("[!.]*")}
    with pytest.raises(tuner.InputError, match=message):
        run(function_study())
    assert {path: path.read_bytes() for path in Path("out").glob("[!.]*")} == before


@pytest.mark.cold
def test_files_processes_and_temporary_folders_do_not_pile_up(monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").resolve()))
    monkeypatch.setattr(tempfile, "tempdir", None)
    me, content = psutil.Process(), agent_study("ppo", "probes:Walk", 32, engine="sb3")
    run(content, "warm")
    gc.collect()  # or the files of earlier tests may be closed meanwhile
    before = me.num_fds(), me.children()
    run(content, "inline")
    run(function_study(), "workers", workers=2)
    assert (me.num_fds(), me.children()) == before
    assert [path.name for path in Path("tmp").iterdir() if "torchinductor" not in path.name] == []


def test_help_imports_nothing_slow():
    imported = python("-X", "importtime", "-m", "tuner.run", "--help").stderr
    assert not any(name in imported for name in ("numpy", "optuna", "torch", "pydantic"))


@pytest.mark.slow
def test_a_study_ends_though_a_repeated_run_is_still_out():
    results = run(function_study("six_crashes", params={}, test_seeds=12, limits={"retries": 0}), workers=2)
    assert results.runs.state.value_counts().to_dict() == {"complete": 6, "failed": 6}


def test_an_arm_that_mostly_crashes_is_not_recommended_without_a_baseline_either():
    arms = {name: {"params": {"fragile": name == "bold"}} for name in ("bold", "safe")}
    summary = run(
        function_study("crashes_often", params={}, test_seeds=10, compare=arms, limits={"retries": 0})
    ).summary()
    assert summary["conclusion"].startswith("Use safe.")
    assert "but bold loses more runs" in summary["conclusion"]
