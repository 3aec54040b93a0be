"""What many tests need: small studies, jobs, and the command line."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import optuna
import pytest

import tuner
from tuner.jobs import Facts, make_job
from tuner.spec.loading import Source
from tuner.spec.params import resolve

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
X = {"low": -1.0, "high": 1.0}


def function_study(function="bowl", runs=12, test_seeds=4, params=None, search=None, **keys):
    return {
        "algorithm": f"truths:{function}",
        "module_paths": [str(TESTS)],
        "params": {"x": X} if params is None else params,
        "search": {"runs": runs} | (search or {}),
        "evaluation": {"episodes": 3},
        "test": {"seeds": test_seeds},
    } | keys


def agent_study(algorithm="ars", env="CartPole-v1", timesteps=300, params=None, **keys):
    small = {
        "ars": {"n_delta": 2, "policy_kwargs": {"net_arch": [4]}},
        "ppo": {"n_steps": 32, "batch_size": 16, "n_epochs": 2},
    }
    return {
        "algorithm": algorithm,
        "env": env,
        "timesteps": timesteps,
        "module_paths": [str(TESTS)],
        "params": small.get(algorithm, {}) | (params or {}),
        "evaluation": {"episodes": 3},
        "test": {"seeds": 2},
    } | keys


def job_of(content, phase="test", replicate=0, **facts):
    study, facts = Source(content).load(), Facts(**facts)
    arm = study.arms["main"]
    return make_job(study, facts, "main", resolve(arm, arm.params, facts.policy), phase, replicate)


def run(content, out="out", workers=0, drawn=False, **options):
    """Unless it is `drawn`, its report has no figures, which take longer than a small study."""
    with nullcontext() if drawn else patch("tuner.results.figures.all_figures", return_value={}):
        return tuner.run_study(content, out, workers, progress=False, **options)


def fingerprint(results):
    """All that must not depend on workers, interrupts or where the study is stored."""
    runs = results.runs.drop(columns=["seconds", "model", "attempts"])
    return results.summary(), *(
        table.to_json(double_precision=15) for table in (results.trials, runs, results.episodes)
    )


def optuna_trials(name, out="out"):
    return optuna.load_study(study_name=name, storage=f"sqlite:///{out}/study.db").trials


def write(content, name="study.json"):
    Path(name).write_text(json.dumps(content))
    return name


def python(*arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def calls(log="calls.log"):
    return Path(log).read_text().splitlines() if Path(log).exists() else []


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def need(found, what):
    """Only outside CI may a test go without a program that it needs."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found
