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
    """The bytes of memory that this process may use.

    Libraries read only the limit of the topmost control group, and Slurm sets it on one far below.
    """
    limits = [psutil.virtual_memory().total]
    for path in _limit_files():
        if not path.is_file():
            continue
        text = path.read_text().strip()
        if text.isdigit():  # it reads "max" where there is no limit
            limits.append(int(text))
    return min(limits)


def address_space_left() -> float:
    """The bytes of address space that are left under a limit such as that of `ulimit -v`."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process = psutil.Process()
    soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
    if soft_limit <= 0:
        return math.inf
    return soft_limit - process.memory_info().vms


def _limit_files() -> Iterator[Path]:
    """Yield the files that may limit the memory of the process's control group, or of one above it."""
    memberships = ROOT / "proc/self/cgroup"
    if not memberships.is_file():
        return
    for line in memberships.read_text().splitlines():
        _, controllers, own_group = line.split(":", 2)
        for group in (Path(own_group), *Path(own_group).parents):
            if not controllers:  # version 2 of cgroups
                yield ROOT / f"sys/fs/cgroup{group}/memory.max"
            elif "memory" in controllers.split(","):  # version 1
                yield ROOT / f"sys/fs/cgroup/memory{group}/memory.limit_in_bytes"
