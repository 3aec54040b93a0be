"""A worker's life: it is replaced when it is spoilt, and nothing that it started outlives it."""

import signal
from pathlib import Path

import chaos
import kills
import pytest
from helpers import X, agent_study, calls, fingerprint, function_study, is_gone, run, wait_for, write

import tuner

pytestmark = pytest.mark.slow


def simulated(name, test_seeds=40, params=None, **keys):
    return function_study(test_seeds=test_seeds, params=params or {}, **keys) | {"algorithm": f"simulators:{name}"}


@pytest.fixture(params=["forked", "started anew"])
def any_system(request, monkeypatch):
    """The second is how workers start on macOS and Windows."""
    if request.param != "forked":
        monkeypatch.setenv("TUNER_NO_FORK", "1")


def test_a_process_in_which_a_run_failed_is_not_used_again(any_system):
    runs = run(simulated("spoils_its_process"), workers=2).runs
    assert set(runs.state) == {"complete"}
    assert sorted(runs.attempts) == [1] * 39 + [2]


@pytest.mark.parametrize("name", ["leaks_handles", "leaks_memory"])
def test_a_process_that_leaks_is_replaced_before_that_fails_a_run(name):
    assert set(run(simulated(name, 25), workers=1).runs.attempts) == {1}


@pytest.mark.cold
def test_a_crash_is_noticed_though_a_helper_holds_the_pipes(any_system, caplog):
    assert run(simulated("crashes_beside_a_helper", 3), workers=1).runs.attempts.tolist() == [2, 1, 1]
    assert "SIGSEGV" in caplog.text
    wait_for(lambda: all(map(is_gone, calls("helpers"))), 5)


def test_a_hang_is_ended_without_a_keeper_too(monkeypatch):
    monkeypatch.setenv("TUNER_NO_FORK", "1")
    content = function_study("faulty_once", params={"fault": "hang", "marker": "hung"}, limits={"seconds_per_run": 2})
    assert sorted(run(content, workers=1).runs.attempts) == [1, 1, 1, 2]


@pytest.mark.cold
def test_workers_exit_normally_and_their_children_end_with_them():
    run(simulated("with_a_server", params={"folder": ".", "sleep": 0.05}), workers=2)
    assert len(calls("exits")) == len(calls("helpers")) == 2
    assert all(map(is_gone, calls("helpers")))


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGKILL])
def test_so_they_do_when_the_coordinator_is_ended(number):
    process = kills.start(("--study", write(simulated("with_a_server", params={"folder": ".", "sleep": 300}))), "out")
    wait_for(lambda: len(calls("helpers")) == 2)
    assert kills.kill(process, number)
    assert len(calls("exits")) == 2


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("down_from", [15, 45, 62])
def test_an_outage_is_no_result_whatever_its_messages_but_a_bad_region_is(down_from, retries):
    content = simulated("goes_down", 20, {"x": X}, runs=50, limits={"retries": retries})
    Path("down").write_text(str(down_from))
    with pytest.raises(tuner.StudyError, match="None of those failures is stored"):
        run(content, workers=2)
    assert len(calls()) < down_from + 40
    Path("down").unlink()
    results = run(content, workers=2)
    assert fingerprint(results) == fingerprint(run(content, "undisturbed"))
    assert set(results.runs.cause.dropna().str.split("\n").str[0]) == {"ValueError: a bad region"}


@pytest.mark.parametrize("retries", [1, 3])
def test_an_outage_that_begins_with_a_runs_last_attempt_is_not_stored_as_its_cause(retries):
    content = simulated("goes_down", 4, {"x": X}, runs=20, limits={"retries": retries})
    undisturbed = run(content, "undisturbed")
    seeds, bad_seed = calls(), str(undisturbed.runs.query("state == 'failed'").seed.iloc[0])
    last_attempt = len(seeds) - seeds[::-1].index(bad_seed)
    Path("calls.log").unlink()
    Path("down").write_text(str(last_attempt))
    with pytest.raises(tuner.StudyError, match="None of those failures is stored"):
        run(content)
    Path("down").unlink()
    assert fingerprint(run(content)) == fingerprint(undisturbed)


def test_any_bytes_in_an_error_are_shown_once_and_then_counted(cli):
    printed = cli("run", "--study", write(simulated("odd_bytes", 30)), "--workers", 1)
    assert printed.err.count(r"gel\udce4nde") == 1
    assert "attempts failed like this" in printed.err
    cli("report", "study", "--csv")
    assert r"gel\udce4nde" in Path("results/study/report.html").read_text()
    assert Path("results/study/study.db").stat().st_size < 2_000_000


@pytest.mark.cold
def test_a_few_faults_of_any_kind_at_random_change_nothing():
    assert chaos.chaos(faults=8)[1].total() >= 8


def test_an_environments_warning_is_shown_once_by_a_process(capfd):
    Path("loud.py").write_text(
        "import warnings, habits\n"
        "class Env(habits.Boat):\n"
        "    def __init__(self):\n"
        "        with warnings.catch_warnings(): pass  # as many libraries do\n"
        "        warnings.warn('the data is old')"
    )
    run(agent_study(env="loud:Env", test={"seeds": 5}), workers=1)
    assert capfd.readouterr().err.count("UserWarning: the data is old") == 2  # by the check's, and by the runs'
