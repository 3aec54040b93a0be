"""The coordinator's own costs, on runs that take no time: 100, 500 and 5,000 of them.

python benchmarks/growth.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import workloads


def watch(folder, runs, *flags, until=None):
    """Run the study. Gives the seconds at which each phase began, and the peaks of memory and open files."""
    file = folder / "study.json"
    file.write_text(json.dumps(workloads.study(runs)))
    command = [sys.executable, "-m", "tuner.run", "--study", file, "--out", folder / "out", *flags]
    start, moments, memory, files = time.monotonic(), {}, 0, 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            moments.setdefault(line.partition(":")[0], time.monotonic() - start)
            memory, files = max(memory, _peak_memory(process)), max(files, process.num_fds())
            if until in moments:
                process.kill()
                break
    return moments | {"end": time.monotonic() - start}, memory, files


def _peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main():
    print("| Runs | Whole study | Per search run | Memory | Open files | Resume | Report | Its size |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    for runs in (100, 500, 5000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            moments, memory, files = watch(folder, runs, "--workers", "0")
            start = time.monotonic()
            subprocess.run([sys.executable, "-m", "tuner", "report", folder / "out"], check=True, capture_output=True)
            report, size = time.monotonic() - start, (folder / "out/report.html").stat().st_size / 1e6
            resume = watch(folder, 2 * runs, "--workers", "0", until="search")[0]["search"]
        each = (moments["test"] - moments["search"]) / runs * 1000
        print(
            f"| {runs:,} | {moments['end']:.1f} s | {each:.0f} ms | {memory:.0f} MB | {files} "
            f"| {resume:.1f} s | {report:.1f} s | {size:.1f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
