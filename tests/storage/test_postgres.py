"""A real PostgreSQL server, which these tests start on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from functools import partial
from pathlib import Path

import kills
import objectives
import optuna
import psutil
import pytest
from databases import PASSWORD, postgres
from helpers import X, calls, fingerprint, free_port, function_study, need, rename, run, wait_for, write

import tuner
from tuner.storage import database
from tuner.storage.location import Location

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with postgres() as made:
        yield made


def test_the_study_is_the_same_and_every_reader_works_and_the_password_stays_out(server, cli, monkeypatch):
    content = function_study("patchy", 20, name="shared")
    printed = [cli("run", "--study", write(content), "--storage", server.url, "--out", "out", "--workers", 0)]
    expected = fingerprint(run(content, "local"))
    assert not Path("out/study.db").exists()
    assert fingerprint(tuner.load_results("shared", storage=server.url)) == expected
    printed += [
        cli("show", "out", status=1),
        cli("show", "out", "--storage", server.url.replace("me:", "you:"), status=1),
    ]
    printed += [cli("run", "--study", "study.json", "--storage", server.url, "--out", "local", status=2)]
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    printed += [cli(*command, "out") for command in (["show"], ["report", "--csv"], ["retrain"])]
    assert fingerprint(run(content)) == expected
    dump = subprocess.run([server.programs / "pg_dump", server.url], capture_output=True, text=True, check=True).stdout
    files = [path.read_text() for path in Path("out").rglob("*") if path.is_file()]
    assert "mean_reward" in dump
    assert not any(PASSWORD in text for text in (str(printed), dump, *files))


def test_one_coordinator_at_a_time_and_a_restart_loses_nothing(server):
    content = function_study(runs=60, name="restarted", params={"x": X, "log": "calls.log", "sleep": 0.1})
    process = kills.start(("--study", write(content), "--storage", server.url), "out")
    wait_for(lambda: len(calls()) > 3)
    with pytest.raises(tuner.StudyError, match="another process is running"):
        run(content, "on another machine", storage=server.url)
    server.crash()
    server.start()
    errors = process.communicate()[1]
    assert (process.returncode, "Lost the database" in errors, len(calls())) == (0, True, 64)
    assert fingerprint(tuner.load_results("out", storage=server.url)) == fingerprint(run(content, "local", workers=4))


@pytest.mark.parametrize("step", ["create_tables", "RDBStorage"])
def test_a_restart_while_the_study_opens_is_waited_for(server, monkeypatch, caplog, step):
    original = getattr(database, step)

    def crash_once(*arguments, **options):
        monkeypatch.setattr(database, step, original)
        server.crash()
        threading.Timer(1, server.start).start()
        return original(*arguments, **options)

    monkeypatch.setattr(database, step, crash_once)
    content = function_study(runs=10, name=step)
    assert fingerprint(run(content, "out", storage=server.url)) == fingerprint(run(content, "local"))
    assert "Lost the database" in caplog.text


def test_pgbouncer_and_the_users_options_work(server, monkeypatch):
    port, folder = free_port(), server.folder
    (folder / "users").write_text(f'"me" "{PASSWORD}"')
    (folder / "bouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = session\n"
    )
    program = need(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "PgBouncer")
    content = function_study(name="pooled")
    with subprocess.Popen([program, "-q", "bouncer.ini"], cwd=folder, user=server.user) as bouncer:
        try:
            wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            url = server.url.replace(str(server.port), str(port))
            run(content, storage=url)
            pooled = run(content, overrides={"test.seeds": 5}, storage=url)
        finally:
            bouncer.kill()
    assert pooled.summary()["looks"] == 2

    def settings(url):
        with Location.of(Path(), url).connect() as connection:
            shown = [connection.execute(f"SHOW {name}").fetchone()[0] for name in ("work_mem", "tcp_keepalives_idle")]
            return *shown, connection.info.get_parameters()["keepalives_idle"]

    monkeypatch.setenv("PGOPTIONS", "-c work_mem=7MB")
    assert settings(server.url) == ("7MB", "20", "20")
    assert settings(f"{server.url}?options=-c%20work_mem%3D9MB") == ("9MB", "20", "20")


def test_ctrl_c_acts_though_the_server_has_stopped_answering(server):
    content = function_study(runs=300, name="frozen", params={"x": X, "log": "calls.log", "sleep": 0.02})
    process = kills.start(("--study", write(content), "--storage", server.url), "out")
    wait_for(lambda: len(calls()) > 15)
    backends = psutil.Process(int((server.folder / "data/postmaster.pid").read_text().split()[0])).children()
    try:
        for each in backends:
            each.suspend()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=30)[1]  # the server would never answer
    finally:
        for each in backends:
            each.resume()
    assert (process.returncode, "Traceback" in errors) == (130, False), errors


def test_a_renamed_study_is_found_by_either_name_and_one_of_optunas_can_be_rechecked(server, cli):
    first = fingerprint(run(function_study(name="first"), storage=server.url))
    rename("first", "second", server.url)
    assert [fingerprint(tuner.load_results(name, storage=server.url)) for name in ("first", "second")] == [first] * 2

    optuna.create_study(storage=server.url, study_name="plain").optimize(objectives.cost, n_trials=5)
    dump = partial(subprocess.check_output, [server.programs / "pg_dump", "--data-only", server.url], text=True)
    before = dump()
    flags = "--name", "plain", "--objective", "objectives:cost", "--workers", 0, "--seeds", 3
    assert "The old best trial scored" in cli("recheck", server.url, *flags).out
    assert [line for line in set(dump().splitlines()) ^ set(before.splitlines()) if "restrict" not in line] == []
