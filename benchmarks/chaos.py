"""Every kind of fault at random, with kills. Each study must end exactly like its undisturbed twin, and leave nothing.

    python benchmarks/chaos.py [--faults 1000] [--cluster] [--seed 0]

By default it uses local workers and SQLite. With --cluster, it starts Dask and PostgreSQL on loopback.
"""

import argparse
import contextlib
import ctypes
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from difflib import unified_diff
from pathlib import Path

import numpy as np
import psutil

HERE = Path(__file__).resolve().parent
IN_A_RUN = ["error", "odd bytes", "spoilt process", "segfault", "segfault beside a helper", "exit", "hang", "killed"]
IN_A_RUN += ["leaked handles", "leaked memory", "stray server", "killed keeper"]
SIGNALS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "SIGINT": signal.SIGINT, "SIGHUP": signal.SIGHUP}
HUNG_AFTER = 300  # seconds
_process = {"is_spoilt": False, "kept": []}


def train(params, seed, episode_seeds):
    """It has a region that always crashes. Besides, it takes any fault that waits in its folder, once for each seed."""
    folder = Path(params["folder"])
    if (folder / "down").exists() or _process["is_spoilt"]:
        raise ConnectionError(f"<Link at {os.urandom(5).hex()}> was refused")
    if params["x"] < -0.8:
        raise ValueError("this setting always crashes")
    for path in [] if (folder / f"hit {seed}").exists() else sorted(folder.glob("fault *")):
        with contextlib.suppress(FileNotFoundError):
            fault = path.rename(folder / f"hit {seed}").read_text()
            break
    else:
        fault = None
    if fault:
        with (folder / "taken").open("a") as taken:
            print(fault, file=taken)
        _suffer(fault)
    time.sleep(0.05)
    return np.random.default_rng(seed).normal(0, 0.1) - (params["x"] - 0.3) ** 2


def _suffer(fault):
    if "helper" in fault:
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,), daemon=True).start()
    if "segfault" in fault:
        ctypes.string_at(0)
    _process["is_spoilt"] = fault == "spoilt process"
    if fault in ("error", "odd bytes", "spoilt process"):
        raise OSError(os.fsdecode(b"gel\xe4nde") if fault == "odd bytes" else "connection reset")
    if "killed" in fault:
        os.kill(os.getppid() if fault == "killed keeper" else os.getpid(), signal.SIGKILL)
    if fault in ("hang", "killed keeper"):
        ctypes.PyDLL(None).sleep(600)
    if fault == "exit":
        os._exit(3)
    if fault == "leaked handles":
        _process["kept"] += [os.open(os.devnull, os.O_RDONLY) for _ in range(300)]
    if fault == "leaked memory":
        _process["kept"].append(np.ones(20_000_000))
    if fault == "stray server":
        subprocess.Popen(["sleep", "600"], start_new_session=True)


class Stage:
    """Where the studies run. All that starts here has its mark, so that what is left over can be found."""

    def __init__(self, folder, cleanup, on_cluster):
        self.folder, self.mark, self.dask, self.server = folder, str(folder), None, None
        (folder / "tmp").mkdir()
        self.variables = {"CHAOS": self.mark, "TMPDIR": str(folder / "tmp")}
        if on_cluster:
            sys.path.append(str(HERE.parent / "tests"))
            from clusters import Dask
            from databases import postgres

            self.server = cleanup.enter_context(postgres())
            self.dask = cleanup.enter_context(contextlib.closing(Dask(folder)))
            self.workers = [self.dask.add_worker(**self.variables) for _ in range(2)]

    def start(self, name, seed):
        study = {"name": name, "algorithm": "chaos:train", "module_paths": [str(HERE)], "seed": seed}
        study["params"] = {"x": {"low": -1, "high": 1}, "folder": str(self.folder)}
        study |= {"baseline": {"params": {"x": 0}}, "search": {"runs": 60}, "test": {"seeds": 15}}
        (self.folder / "study.json").write_text(json.dumps(study | {"limits": {"seconds_per_run": 3, "retries": 4}}))
        where = ["--cluster", self.dask.address, "--storage", self.server.url] if self.dask else ["--workers", "2"]
        command = [sys.executable, "-m", "tuner.run", "--study", "study.json", "--out", name, "--json", *where]
        options = {"stdout": subprocess.PIPE, "stderr": (self.folder / "errors").open("w"), "text": True}
        return psutil.Popen(command, cwd=self.folder, env=os.environ | self.variables, **options)

    def result(self, name):
        import tuner

        results = tuner.load_results(self.folder / name, storage=self.server and self.server.url)
        runs = results.runs[["arm", "trial", "phase", "seed", "state", "mean_reward"]]
        return [*runs.to_csv().splitlines(), *json.dumps(results.summary() | {"study": None}, indent=0).splitlines()]

    def left_over(self):
        own = {each.pid for each in self.dask.processes} if self.dask else set()
        marked = [each for each in psutil.process_iter(["environ", "status"]) if each.pid not in own]
        alive = [each for each in marked if (each.info["environ"] or {}).get("CHAOS") == self.mark]
        return alive + [path for path in (self.folder / "tmp").iterdir() if not path.name.startswith("dask")]


def disturbed(stage, name, seed, rng, counts):
    """Run a study to its end, with a fault about every third of a second."""
    outside = [*SIGNALS, "outage", *(["killed Dask worker", "database restart"] if stage.dask else [])]

    def start():
        """With some calm, so that the study gets on. A start on a cluster takes about 6 s, and is struck at times."""
        return stage.start(name, seed), time.monotonic() + (rng.uniform(3, 15) if stage.dask else 5)

    deadline, fault = time.monotonic() + HUNG_AFTER, None
    process, calm_until = start()
    while process.poll() != 0:
        assert time.monotonic() < deadline, "the study hangs"
        if process.poll() is not None:
            errors = (stage.folder / "errors").read_text()
            found_no_server = errors.startswith("Error: cannot use postgresql")  # at its very start
            is_excused = (stage.folder / "down").exists() or (found_no_server and fault == "database restart")
            assert process.returncode != 1 or is_excused, errors
            (stage.folder / "down").unlink(missing_ok=True)
            process, calm_until = start()
        time.sleep(rng.uniform(0, 0.6))
        if not any(stage.folder.glob("fault *")):
            (stage.folder / "next").write_text(rng.choice(IN_A_RUN))
            (stage.folder / "next").rename(stage.folder / f"fault {rng.random()}")
        if time.monotonic() > calm_until and rng.random() < 0.2 and process.poll() is None:
            counts[fault := rng.choice(outside)] += 1
            calm_until = time.monotonic() + 4
            _strike(stage, process, fault)
    counts.update((stage.folder / "taken").read_text().splitlines() if (stage.folder / "taken").exists() else [])
    for path in [
        *stage.folder.glob("fault *"),
        *stage.folder.glob("hit *"),
        stage.folder / "taken",
        stage.folder / "down",
    ]:
        path.unlink(missing_ok=True)


def _strike(stage, process, fault):
    if fault in SIGNALS:
        process.send_signal(SIGNALS[fault])
    elif fault == "outage":
        (stage.folder / "down").touch()
    elif fault == "database restart":
        stage.server.crash()
        stage.server.start()
    else:
        stage.workers.pop(0).kill()
        stage.workers.append(stage.dask.add_worker(**stage.variables))


def chaos(faults, on_cluster=False, seed=0):
    """Gives the number of studies, and the faults by kind."""
    from kills import heed_signals  # not at the top, since workers import this file

    heed_signals()
    rng, counts, studies = random.Random(seed), Counter(), 0
    with contextlib.ExitStack() as cleanup:
        stage = Stage(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup, on_cluster)
        while counts.total() < faults:
            studies += 1
            assert stage.start(f"twin{studies}", studies).wait(HUNG_AFTER) == 0, (stage.folder / "errors").read_text()
            disturbed(stage, f"study{studies}", studies, rng, counts)
            differences = [*unified_diff(stage.result(f"twin{studies}"), stage.result(f"study{studies}"), n=0)]
            assert not differences, "\n".join([f"study {studies} differs from its twin:", *differences])
            deadline = time.monotonic() + 20
            while left := stage.left_over():
                assert time.monotonic() < deadline, f"left over: {left}"
                time.sleep(0.2)
            print(f"study {studies}: {counts.total():,} faults so far", flush=True)
    return studies, counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    studies, counts = chaos(args.faults, args.cluster, args.seed)
    print(f"After {counts.total():,} faults, all {studies} studies ended like their twins: {dict(counts)}")
