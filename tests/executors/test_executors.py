"""One contract for the three executors, and whole studies on a real Dask cluster."""

import contextlib
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from clusters import Dask, slow_link
from distributed import Client
from helpers import (
    TESTS,
    X,
    agent_study,
    calls,
    fingerprint,
    free_port,
    function_study,
    is_gone,
    job_of,
    run,
    wait_for,
    write,
)

import tuner
from tuner.executors import Errand
from tuner.executors.cluster import Cluster
from tuner.executors.inline import Inline
from tuner.executors.processes import Processes
from tuner.jobs import job_errand
from tuner.tools.ticking import repeating
from tuner.usercode.workplace import Workplace

pytestmark = pytest.mark.slow

CAUSES = {"raise": "RuntimeError: once", "segfault": "SIGSEGV", "hang": "limit of 2 s"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with contextlib.closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        dask.add_worker()
        with Client(dask.address, timeout=60, set_as_default=False) as connected:
            connected.wait_for_workers(1)
            yield connected


@pytest.fixture
def executor(request):
    if request.param == "cluster":
        made = Cluster(request.getfixturevalue("client"), {"truths.py": TESTS / "truths.py"})
    else:
        made = Inline() if request.param == "inline" else Processes(2)
    with made:
        yield made


def job(function="bowl", replicate=0, **params):
    return job_errand(
        job_of(function_study(function, params={"x": 0.0} | params), replicate=replicate), Workplace([str(TESTS)])
    )


@pytest.mark.parametrize("executor", ["inline", "processes", "cluster"], indirect=True)
def test_what_an_errand_reports_is_there_while_it_runs_and_no_longer(executor):
    seen = []
    executor.submit("key", job("reporting", until=str(Path("seen").absolute())))

    def look():
        if (report := executor.reports.latest().get("key")) and report.values:
            seen.append(report)
            Path("seen").touch()

    with repeating(look, 0.05):
        executor.wait()
    assert seen[0].values == {"steps": 7}
    assert seen[0].started < seen[0].received
    assert executor.reports.latest() == {}


@pytest.mark.parametrize("executor", ["inline", "processes", "cluster"], indirect=True)
def test_each_task_comes_back_once_and_shares_no_random_state(executor):
    jobs = {key: job("global_state", key) for key in range(6)}
    for key, each in jobs.items():
        executor.submit(key, each)
    received = dict(executor.wait() for _ in jobs)
    assert {key: each.run.returns for key, each in received.items()} == {
        key: each.run().run.returns for key, each in jobs.items()
    }


@pytest.mark.parametrize(
    ("executor", "fault"),
    [("inline", "raise"), *product(["processes", "cluster"], CAUSES)],  # only a process can be outlived or ended
    indirect=["executor"],
)
def test_a_fault_is_a_failure_that_costs_no_other_task(executor, fault):
    faulty = job("faulty_once", fault=fault, marker=str(Path("happened").resolve()))
    for key, each in {"faulty": faulty, "other": job(sleep=0.2)}.items():
        executor.submit(key, each, seconds=2)
    received = dict(executor.wait() for _ in range(2))
    executor.submit("again", faulty)
    assert CAUSES[fault] in received["faulty"].cause
    assert received["other"].run.state == executor.wait()[1].run.state == "complete"


def test_the_users_module_reaches_the_cluster_and_models_come_back(client, capfd):
    Path("beside").mkdir()
    shutil.copy(TESTS / "probes.py", "beside/walks.py")
    Path("beside/my_sim.py").write_text("from walks import Walk as Sim")
    content = agent_study(
        env="my_sim:Sim", params={"delta_std": {"low": 0.01, "high": 1}}, search={"runs": 6, "window": 1}
    )
    file = write(content | {"module_paths": []}, "beside/study.json")
    results = tuner.run_study(file, "out", cluster=client)
    assert (
        "at most 1 of 2 workers busy. The others test the baseline meanwhile. Raise search.window"
        in capfd.readouterr().err
    )
    assert fingerprint(results) == fingerprint(run(file, "local"))
    assert [Path(each, "model.zip").exists() for each in results.runs.model.dropna()] == [True] * 4


def test_other_versions_on_a_worker_are_reported_first(client, caplog, monkeypatch):
    real = tuner.executors.cluster.modules.version_differences
    monkeypatch.setattr(
        tuner.usercode.modules, "version_differences", lambda here, there: real(here | {"torch": "0.1"}, there)
    )
    with Cluster(client, {}):
        assert "torch 0.1 -> " in caplog.text


def test_workers_join_and_die_and_the_scheduler_is_lost(tmp_path_factory):
    log = str(Path("calls.log").resolve())
    content = function_study(runs=80, params={"x": X, "log": log, "sleep": 0.05})
    command = [sys.executable, "-m", "tuner.run", "--study", write(content), "--out", "out", "--cluster"]
    with contextlib.closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        first = dask.add_worker()
        Client(dask.address, timeout=60, set_as_default=False).close()
        process = subprocess.Popen([*command, dask.address], stderr=subprocess.PIPE, text=True)
        wait_for(lambda: len(calls()) > 10)
        first.kill()
        dask.add_worker()
        wait_for(lambda: len(calls()) > 30)
        dask.scheduler.kill()
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "lost the Dask scheduler" in errors, "Traceback" in errors) == (1, True, False), errors
    assert fingerprint(run(content, workers=2)) == fingerprint(run(content, "local", workers=4))


def test_without_dask_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tuner.InputError, match=r"pip install '.\[dask\]'"):
        tuner.run_study(function_study(), cluster=f"tcp://127.0.0.1:{free_port()}")


def test_a_result_arrives_over_a_slow_link(client):
    with slow_link(client.scheduler.address, 1e6) as address, Cluster(address, {}) as executor:
        executor.submit("model", Errand("os:urandom", 3_000_000))
        assert len(executor.wait()[1]) == 3_000_000


def test_a_run_that_one_worker_cannot_start_is_retried_elsewhere_with_its_cause(tmp_path_factory, caplog):
    with contextlib.closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        workers = dask.add_worker(), dask.add_worker()
        with Client(dask.address, timeout=60, set_as_default=False) as own:
            own.wait_for_workers(len(workers))
            own.run(exec, "import tempfile; tempfile.tempdir = '/no/such/folder'", workers=list(own.nthreads())[:1])
            results = tuner.run_study(function_study(runs=30), "out", cluster=own, progress=False)
    assert fingerprint(results) == fingerprint(run(function_study(runs=30), "local"))
    assert "could not start it: FileNotFoundError" in caplog.text


def test_a_late_worker_is_busy_at_once_and_a_killed_coordinator_leaves_nothing(tmp_path_factory):
    temporary, here = tmp_path_factory.mktemp("temporary"), str(Path.cwd())
    content = function_study(test_seeds=20, params={"folder": here, "sleep": 300})
    command = "--study", write(content | {"algorithm": "simulators:with_a_server"}), "--cluster"
    with contextlib.closing(Dask(tmp_path_factory.mktemp("dask"))) as dask:
        dask.add_worker(TMPDIR=str(temporary))
        Client(dask.address, timeout=60, set_as_default=False).close()
        with subprocess.Popen([sys.executable, "-m", "tuner.run", *command, dask.address]) as process:
            try:
                wait_for(lambda: len(calls("helpers")) == 2)
                dask.add_worker(TMPDIR=str(temporary))
                wait_for(lambda: len(calls("helpers")) == 4)
            finally:
                process.kill()
        wait_for(lambda: len(calls("exits")) == 4 and all(map(is_gone, calls("helpers"))))
        wait_for(lambda: not list(temporary.glob("tuner-*")))
