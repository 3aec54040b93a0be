"""Kill a study at random moments, resume it, and compare all that it stored with an undisturbed run.

    python benchmarks/kills.py [--kills 100] [--ars]

Each study is killed up to three times, by SIGKILL, SIGTERM or SIGINT, before it is left to finish. It trains a
function that takes no time, or with --ars real agents, which is slower and also writes models.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import psutil
import workloads

import tuner

ARS = "--study", "smoke", "--set", "search.runs=40", "--set", "test.seeds=20"


def heed_signals():
    """A shell's background job, or nohup, would hand down "ignore" to the studies."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def start(study, out):
    heed_signals()
    command = [sys.executable, "-m", "tuner.run", *study, "--out", str(out), "--workers", "2", "--json"]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(study, out):
    """Everything about a finished study that must not depend on its history."""
    process = start(study, out)
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    results = tuner.load_results(out)
    assert (out / "report.html").read_text().endswith("</html>")
    assert all(zipfile.ZipFile(Path(each, "model.zip")).testzip() is None for each in results.runs.model.dropna())
    runs = results.runs.drop(columns=["seconds", "model"])
    return json.loads(printed), runs.to_json(double_precision=15), results.episodes.to_json(double_precision=15)


def kill(process, number):
    """Send a signal to the coordinator alone. False if it had already ended."""
    try:
        workers = process.children(recursive=True)
        process.send_signal(number)
    except psutil.NoSuchProcess:
        workers = []
    process.communicate()
    deadline = time.monotonic() + 5
    while alive := [each for each in workers if _alive(each)]:
        assert time.monotonic() < deadline, f"{alive} outlived the coordinator"
        time.sleep(0.05)
    return process.returncode != 0


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--ars", action="store_true")
    args, rng = parser.parse_args(), random.Random(0)
    kills = studies = same = 0
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.json").write_text(json.dumps(workloads.study(60)))
        study, began = ARS if args.ars else ("--study", f"{folder}/study.json"), time.monotonic()
        expected = finish(study, Path(folder, "undisturbed"))
        seconds = time.monotonic() - began
        while kills < args.kills:
            out, studies = Path(folder, str(studies)), studies + 1
            for _ in range(min(3, args.kills - kills)):
                process = start(study, out)
                try:
                    process.wait(rng.uniform(0, seconds))
                except psutil.TimeoutExpired:
                    kills += kill(process, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
                else:
                    break
            same += finish(study, out) == expected
    print(f"{kills} kills in {studies} studies; {same} ended exactly like the undisturbed one")
    return same != studies


if __name__ == "__main__":
    sys.exit(main())
