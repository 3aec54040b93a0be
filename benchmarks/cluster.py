"""How many Dask workers one coordinator keeps busy, on runs that sleep for 1 s.

    python benchmarks/cluster.py [--workers 32] [--runs 2000] [--window 64] [--seconds 1]

The cluster is on this machine: a scheduler, and four worker processes whose threads make up the workers. The
first trials are left out, because the workers' processes all start at once then, on this machine's few cores.
"""

import argparse
import os
import tempfile
import time

os.environ["OMP_NUM_THREADS"] = "1"  # as the command line has it

import optuna
import workloads
from distributed import Client
from distributed.deploy.subprocess import SubprocessCluster

import tuner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"--workers": 32, "--runs": 2000, "--window": 64}.items():
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--seconds", type=float, default=1, help="per run")
    args = parser.parse_args()
    study = workloads.study(args.runs, sleep=args.seconds, test_seeds=4 * args.workers, window=args.window)
    cluster = SubprocessCluster(
        "127.0.0.1", dashboard_address="127.0.0.1:0", n_workers=4, threads_per_worker=args.workers // 4
    )
    with cluster, Client(cluster) as client, tempfile.TemporaryDirectory() as out:
        cpu = time.thread_time()
        runs = tuner.run_study(study, out, cluster=client, progress=False).runs
        cpu = time.thread_time() - cpu
        storage = f"sqlite:///{out}/study.db"
        trials = [
            t for name in ("bowl/main/0", "bowl") for t in optuna.load_study(study_name=name, storage=storage).trials
        ]
    first, cost = args.window + args.workers, cpu / len(runs)
    race = next(trial.number for trial in trials if trial.user_attrs["phase"] == "confirm")
    for what, end, last in [("the search", race, trials[race - 1]), ("the whole study", len(runs), trials[-1])]:
        seconds = (last.datetime_complete - trials[first].datetime_start).total_seconds()
        print(
            f"{args.workers} workers were {runs.seconds[first:end].sum() / seconds / args.workers:.0%} busy in {what}"
        )
    print(f"The coordinator computed for {cost * 1000:.0f} ms per run, so it cannot pass {1 / cost:.0f} runs a second")


if __name__ == "__main__":
    main()
