"""A real PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from helpers import free_port, need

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


@contextmanager
def postgres():
    found = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=shutil.which("pg_ctl"))
    with tempfile.TemporaryDirectory() as folder:
        made = Server(Path(need(found, "PostgreSQL")).parent, Path(folder))
        made.start()
        try:
            yield made
        finally:
            made.crash()
