"""What many tests need: small studies, jobs, and the command line."""

import io
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import optuna
import psutil
import pytest
import warm

import tuner
from tuner.check.running import check_tasks
from tuner.jobs import Check, check_errand, job_errand, make_job
from tuner.records.handling import Handling
from tuner.records.phases import Phase
from tuner.study_file.loading import StudyFile
from tuner.usercode.workplace import Workplace

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
X = {"low": -1.0, "high": 1.0}
EVERY_TRAINER = pytest.mark.parametrize(
    ("algorithm", "engine"), [(a, e) for a in ("ars", "ppo") for e in ("fast", "sb3")]
)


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


def job_of(content, phase="test", replicate=0, **handling):
    study, handling = StudyFile(content).load(), Handling(**handling)
    arm = study.arms["main"]
    return make_job(
        study, handling, "main", arm.definition.resolve(arm.params, handling.policy), Phase(phase), replicate
    )


def check(content):
    file = StudyFile(content)

    def check_one(task, study):
        return check_errand(Check(study), study.workplace()).run_here()

    return check_tasks(file.load(), check_one, file)[1][""]


def checked_job(content, phase="test"):
    return job_of(content, phase, **vars(check(content).handling))


def outcome_of(job):
    return job_errand(job, Workplace([str(TESTS)])).run_here()


def model_of(job):
    """Untrained, with the instances that it plays on."""
    from tuner.training.models import build_model, open_for_training

    instances = open_for_training(job)
    return build_model(job, instances), instances


def run(content, out="out", workers=0, **options):
    return tuner.run_study(content, out, workers, progress=False, **options)


def fingerprint(results):
    """All that must not depend on workers, interrupts or where the study is stored."""
    runs = results.runs.drop(columns=["seconds", "model", "attempts"])
    summary = results.summary()
    if summary["agent"]:
        summary["agent"]["model"] = Path(summary["agent"]["model"]).relative_to(results.folder)
    return summary, *(table.to_json(double_precision=15) for table in (results.trials, runs, results.episodes))


def optuna_trials(name, out="out"):
    return optuna.load_study(study_name=name, storage=f"sqlite:///{out}/study.db").trials


def write(content, name="study.json"):
    Path(name).write_text(json.dumps(content))
    return name


def python(*arguments, status=0, timeout=300, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def warm_python(*arguments, **options):
    """Like `python`, with torch and SB3 imported already. That saves five seconds, where imports are not the point."""
    with warm.forking((("sb3_contrib",), ("torch._dynamo",))):  # torch imports the second for its first optimiser
        return python(*arguments, **options)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def calls(log="calls.log"):
    return Path(log).read_text().splitlines() if Path(log).exists() else []


def interrupt_at(call):
    """For `truths.interrupted`. The number is in the file's name, since a file that a run reads is the study's data."""
    Path(f"stop_at_{call}").touch()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def need(found, what):
    """Only outside CI may a test go without a program that it needs."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def assert_alike(got, expected, rel=1e-9, way=()):
    """Plain values that are equal up to rounding. `got` may have more keys, since the summary can grow."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"checksum", "conclusion", "advice", "warnings"}:  # bits and wording may differ
            assert_alike(got[key], expected[key], rel, (*way, key))
    elif isinstance(expected, list):
        assert len(got) == len(expected), way
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_alike(*pair, rel, (*way, index))
    else:
        assert got == (pytest.approx(expected, rel=rel, abs=rel) if isinstance(expected, float) else expected), way


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def rename(old, new, url="sqlite:///out/study.db"):
    """Through optuna-dashboard's own server, as its button does. Without a new name, it deletes the study."""
    from optuna_dashboard import wsgi

    storage = optuna.storages.RDBStorage(url)
    path, body = f"/api/studies/{storage.get_study_id_from_name(old)}", json.dumps({"study_name": new}).encode()
    request = {"REQUEST_METHOD": "POST" if new else "DELETE", "PATH_INFO": f"{path}/rename" if new else path}
    request |= {"CONTENT_TYPE": "application/json", "CONTENT_LENGTH": str(len(body)), "wsgi.input": io.BytesIO(body)}
    setup_testing_defaults(request)
    statuses = []
    wsgi(storage)(request, lambda status, *_: statuses.append(status))
    storage.engine.dispose()
    assert statuses[0].startswith("20"), statuses
