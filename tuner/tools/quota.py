"""The cores and the memory that this process may use. A container or a job of a cluster has less than its machine."""

import math
from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT = Path("/")


def usable_cores() -> int:
    from loky import cpu_count

    return cpu_count()


def usable_memory() -> float:
    """In bytes. Libraries read only the limit of the topmost control group, and Slurm sets it on one far below."""
    texts = (path.read_text().strip() for path in _limit_files() if path.is_file())
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text.isdigit())])


def address_space_left() -> float:
    """In bytes, under a limit such as that of `ulimit -v`."""
    me = psutil.Process()
    soft = me.rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    return soft - me.memory_info().vms if soft > 0 else math.inf


def _limit_files() -> Iterator[Path]:
    """Those of the process's own control group and of all above it, in both versions of cgroups."""
    memberships = ROOT / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.is_file() else ():
        _, controllers, group = line.split(":", 2)
        for each in (Path(group), *Path(group).parents):
            if not controllers:
                yield ROOT / f"sys/fs/cgroup{each}/memory.max"
            elif "memory" in controllers.split(","):
                yield ROOT / f"sys/fs/cgroup/memory{each}/memory.limit_in_bytes"
