"""A real PostgreSQL server, which these tests start on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import kills
import pytest
from helpers import X, calls, fingerprint, free_port, function_study, need, run, wait_for, write

import tuner

pytestmark = pytest.mark.slow

PASSWORD = "s3cret-word"


class Server:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        (folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(folder, self.user)
        self.call("initdb", "-U", "me", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
        self.url = f"postgresql://me:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def call(self, program, *arguments):
        subprocess.run(
            [self.programs / program, "-D", "data", *arguments],
            cwd=self.folder,
            user=self.user,
            check=True,
            capture_output=True,
        )

    def start(self):
        self.call("pg_ctl", "start", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k ''")

    def crash(self):
        self.call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(scope="module")
def server():
    found = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=shutil.which("pg_ctl"))
    with tempfile.TemporaryDirectory() as folder:
        made = Server(Path(need(found, "PostgreSQL")).parent, Path(folder))
        made.start()
        yield made
        made.crash()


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
