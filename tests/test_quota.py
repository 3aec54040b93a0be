"""The default workers and the memory limit follow a container's or a job's quota."""

import builtins
import io
import os
from pathlib import Path

import pytest

from tuner.tools import quota


def test_a_container_with_4_cpus_on_a_host_with_96_gets_4_workers(monkeypatch):
    real_open, real_exists, limit = builtins.open, os.path.exists, "/sys/fs/cgroup/cpu.max"
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(96)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == limit or real_exists(path))
    monkeypatch.setattr(
        builtins,
        "open",
        lambda path, *a, **k: io.StringIO("400000 100000") if path == limit else real_open(path, *a, **k),
    )
    assert quota.usable_cores() == 4


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "5:memory:/slurm/uid_7/job_9/step_0\n4:cpu,cpuacct:/\n0::/init.scope",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
            "sys/fs/cgroup/memory/slurm/uid_7/job_9/memory.limit_in_bytes": "1000000",
        },
        {
            "proc/self/cgroup": "0::/system.slice/job_9/step_0",
            "sys/fs/cgroup/system.slice/job_9/memory.max": "1000000",
            "sys/fs/cgroup/system.slice/job_9/step_0/memory.max": "max",
        },
        {"proc/self/cgroup": "3:memory:/docker/abc", "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000"},
    ],
    ids=["Slurm, cgroup v1", "Slurm, cgroup v2", "Docker, cgroup v1"],
)
def test_the_memory_is_the_lowest_limit_above_the_process(files, monkeypatch):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(quota, "ROOT", Path.cwd())
    assert quota.usable_memory() == 1_000_000
