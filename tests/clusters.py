"""A real Dask cluster on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
from helpers import free_port


class Dask:
    """`dask scheduler` and `dask worker`, in a folder that holds none of the user's files."""

    def __init__(self, folder):
        self.folder, self.processes, port = folder, [], free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.start("scheduler", "--port", str(port), "--dashboard-address", "127.0.0.1:0")

    def start(self, *arguments, **variables):
        command = [Path(sys.executable).with_name("dask"), *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        self.processes.append(
            psutil.Popen(command, cwd=self.folder, env=os.environ | variables, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]

    def add_worker(self, *flags, **variables):
        options = "--nthreads", "2", "--no-nanny", "--dashboard-address", "127.0.0.1:0"
        return self.start("worker", self.address, *options, *flags, **variables)

    def close(self):
        for process in self.processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                process.wait()


@contextlib.contextmanager
def slow_link(address, bytes_per_second):
    """Gives another address for the same scheduler, from which its answers come that slowly."""

    def pump(source, target, rate):
        with contextlib.suppress(OSError), target:
            while piece := source.recv(50_000):
                time.sleep(len(piece) / rate)
                target.sendall(piece)

    def serve():
        with contextlib.suppress(OSError):
            while near := server.accept()[0]:
                far = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
                for arguments in ((near, far, 1e12), (far, near, bytes_per_second)):
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
