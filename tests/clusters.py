"""A real Dask cluster on loopback."""

import contextlib
import subprocess
import sys
from pathlib import Path

import psutil
from helpers import free_port


class Dask:
    """`dask scheduler` and `dask worker`, in a folder that holds none of the user's files."""

    def __init__(self, folder):
        self.folder, self.processes, port = folder, [], free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.start("scheduler", "--port", str(port), "--dashboard-address", "127.0.0.1:0")

    def start(self, *arguments):
        command = [Path(sys.executable).with_name("dask"), *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        self.processes.append(psutil.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def add_worker(self):
        return self.start("worker", self.address, "--nthreads", "2", "--no-nanny", "--dashboard-address", "127.0.0.1:0")

    def close(self):
        for process in self.processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                process.wait()
