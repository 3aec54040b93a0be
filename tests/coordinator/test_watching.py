"""The runs in flight, as the terminal, `tuner show` and the dashboard have them."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch
from helpers import agent_study, job_of, optuna_trials, outcome_of, run, wait_for, write
from stable_baselines3 import PPO

import tuner
from tuner.coordinator.planning import wall_seconds, work_left
from tuner.coordinator.publisher import restore_pages
from tuner.pages.status import running_lines, status_line
from tuner.records.live import RunningRun, Status


def dawdling(engine):
    params = {"n_steps": 2000, "learning_rate": {"low": 1e-4, "high": 1e-3}}
    keys = {"engine": engine, "search": {"runs": 2}, "baseline": None}
    return agent_study("ppo", "lengthy:Dawdling", 10**7, params, **keys)


@contextmanager
def running_study(content, *flags):
    command = [sys.executable, "-m", "tuner.run", "--study", write(content), "--out", "out", *flags]
    with Path("log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            wait_for(lambda: "search: 0" in Path("log").read_text())
            Path("slow").touch()
            yield process
        finally:
            process.kill()


def running():
    with suppress(tuner.InputError):
        return [run for run in tuner.load_results("out").summary()["running"] if run["steps"]]


def headline():
    return optuna.load_study(study_name="study", storage="sqlite:///out/study.db").user_attrs["tuner_says"]


@pytest.mark.parametrize(("engine", "workers"), [("fast", "1"), ("sb3", "0")])
@pytest.mark.slow
def test_steps_move_then_stand_still_and_a_killed_study_has_stopped(engine, workers, cli):
    with running_study(dawdling(engine), "--workers", workers) as process:
        (first,) = wait_for(running)
        assert first["arm"] == "main"
        assert first["phase"] == "search"
        wait_for(lambda: running()[0]["steps"] > first["steps"], seconds=10)  # within one rollout of 20 s
        assert "It is running" in cli("show", "out").out

        Path("slow").unlink()
        assert 0 <= wait_for(lambda: running()[0]["training_return"]) <= 10
        curve = wait_for(lambda: optuna_trials("study/main/0")[0].intermediate_values)
        wait_for(lambda: max(optuna_trials("study/main/0")[0].intermediate_values) > max(curve))
        wait_for(lambda: "of 10,000,000 steps, training return" in Path("log").read_text())
        assert "trial 0" in headline()

        if engine == "fast":
            Path("frozen").touch()
            wait_for(lambda: running()[0]["stands_still"])
            shown = cli("show", "out").out
            assert "has stood still for" in shown
            assert " left" not in shown
        process.send_signal(signal.SIGKILL)
        process.wait()

    summary = json.loads(cli("show", "out", "--json").out)
    assert summary["running"] == []
    assert "It has stopped" in summary["conclusion"]
    restore_pages(Path("out"), None)
    assert headline().startswith("Stopped in the search")


def test_a_run_that_stands_still_is_named_first_and_ends_all_forecasts():
    runs = [RunningRun("main", "search", 0, k, "", False, k, 1000, 60, 20.0 * (k == 11), steps=5) for k in range(12)]
    lines = running_lines(runs)
    assert lines[0] == "main, trial 11: 5 of 1,000 steps, has stood still for 20 s"
    assert lines[-1] == "and 4 more runs"
    assert "left" not in status_line(Status("search", 0, 14, 0, 6, 120, runs))
    assert "left" in status_line(Status("search", 0, 14, 0, 6, 120, runs[:11]))


@pytest.mark.parametrize(("runs", "minutes_gone", "minutes_left"), [(1, 0, 60), (1, 45, 15), (3, 45, 135), (1, 90, 9)])
def test_the_time_left_falls_while_a_run_of_an_hour_is_in_flight(runs, minutes_gone, minutes_left):
    assert wall_seconds(work_left(runs, 3600, [60 * minutes_gone]), workers=1, overhead=0) == 60 * minutes_left


def worth(model_bytes):
    Path("model.zip").write_bytes(model_bytes)
    distribution = PPO.load("model.zip").policy.get_distribution(torch.ones(1, 1))
    return 500 * float(distribution.distribution.probs[0, 1].detach())


@pytest.mark.parametrize("engine", ["fast", "sb3"])
@pytest.mark.slow
def test_each_point_of_a_curve_is_the_policy_at_that_step(engine):
    def outcome(timesteps):
        params = {"n_envs": 8, "n_steps": 64, "batch_size": 64, "n_epochs": 10}
        keys = {"engine": engine, "evaluation": {"episodes": 2, "deterministic": False}}
        return outcome_of(job_of(agent_study("ppo", "lengthy:Tap", timesteps, params, **keys)))

    whole = outcome(5120).run
    points = dict(whole.evaluations)
    assert list(points) == list(range(512, 5121, 512))
    for steps in (512, 2048):  # a shorter run ends with the policy that the long one had then
        assert points[steps] == pytest.approx(worth(outcome(steps).files["model.zip"]), abs=35)
    assert [steps for steps, _ in whole.curve] == [4096]  # no other part of the run saw an episode end


@pytest.mark.parametrize("engine", ["fast", "sb3"])
@pytest.mark.slow
def test_a_checkpoint_within_an_iteration_of_ars_has_the_policy_from_before_it(engine):
    def results(timesteps):
        keys = {"engine": engine, "evaluation": {"episodes": 1, "checkpoints": 4}, "test": {"seeds": 1}}
        return run(agent_study("ars", "probes:Walk", timesteps, {"normalize": True}, **keys), f"out{timesteps}")

    curve = results(120).curves.set_index("steps").evaluation_return  # an iteration takes 40 steps
    after_one, after_two = (results(steps).runs.mean_reward[0] for steps in (40, 80))
    assert after_one != after_two
    assert np.allclose(curve[[60, 90]], [after_one, after_two])
