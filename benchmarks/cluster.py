"""How many Dask workers one coordinator keeps busy, on runs that sleep for 1 s.

    python benchmarks/cluster.py [--workers 32] [--runs 2000] [--window 64]

The cluster is on this machine: four worker processes, whose threads make up the workers.
"""

import argparse
import tempfile
import time
from pathlib import Path

import optuna
import workloads
from distributed import Client, LocalCluster

import tuner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"--workers": 32, "--runs": 2000, "--window": 64}.items():
        parser.add_argument(name, type=int, default=default)
    args = parser.parse_args()
    study = workloads.study(args.runs, sleep=1, test_seeds=4 * args.workers, window=args.window)
    study["module_paths"] = [str(Path(__file__).resolve().parent)]
    cluster = LocalCluster(n_workers=4, threads_per_worker=args.workers // 4, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client, tempfile.TemporaryDirectory() as out:
        cpu = time.thread_time()
        runs = tuner.run_study(study, out, cluster=client, progress=False).runs
        cpu = time.thread_time() - cpu
        storage = f"sqlite:///{out}/study.db"
        trials = [
            t for name in ("bowl/main/0", "bowl") for t in optuna.load_study(study_name=name, storage=storage).trials
        ]
    seconds = (trials[-1].datetime_complete - trials[0].datetime_start).total_seconds()
    busy, cost = runs.seconds.sum() / seconds / args.workers, cpu / len(runs)
    print(f"{args.workers} workers were {busy:.0%} busy, from the first trial to the last run")
    print(f"The coordinator spent {cost * 1000:.0f} ms per run, so it saturates near {1 / cost:.0f} runs a second")


if __name__ == "__main__":
    main()
