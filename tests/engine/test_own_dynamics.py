"""An environment's own compiled dynamics give what its Python step gives, or are not used."""

import io
import os
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import dynamics
import numpy as np
import pytest
import torch
from helpers import ROOT, agent_study, check, job_of, outcome_of, python, run

import tuner
from tuner.engine.kernels import population, ppo_rollout

pytestmark = pytest.mark.slow


def glider(name="Glider", algorithm="ars", timesteps=3000, params=None, limit=40, **keys):
    return agent_study(algorithm, {"id": f"dynamics:{name}", "max_episode_steps": limit}, timesteps, params, **keys)


def weights(outcome):
    layers = torch.load(io.BytesIO(zipfile.ZipFile(io.BytesIO(outcome.files["model.zip"])).read("policy.pth")))
    return torch.cat([layer.ravel() for layer in layers.values()]).numpy()


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        *(("ars", {"seeding": scheme, "n_delta": 20}) for scheme in ("independent", "paired", "common", "fixed")),
        *(("ppo", {"seeding": scheme, "n_envs": 3}) for scheme in ("independent", "common", "fixed")),
    ],
    ids=str,
)
def test_training_is_that_on_the_real_environment_without_one_step_in_python(algorithm, params, monkeypatch):
    job = job_of(glider(algorithm=algorithm, timesteps=4000 if algorithm == "ars" else 400, params=params))
    real = outcome_of(job)
    monkeypatch.delattr(dynamics.Glider, "step")
    compiled = outcome_of(replace(job, handling=replace(job.handling, own_dynamics=True), real_env=False))
    np.testing.assert_allclose(weights(compiled), weights(real), atol=1e-5)
    np.testing.assert_allclose(compiled.run.returns, real.run.returns, rtol=1e-4)
    assert compiled.run.steps == real.run.steps
    assert compiled.run.lengths == real.run.lengths


def test_searched_arguments_reach_it_with_no_new_compiling():
    content = glider(params={"env_kwargs": {"drag": {"low": 0.1, "high": 2}}}, search={"runs": 6})
    assert "own compiled dynamics" in check(content).engines["main"]
    compiled = len(tuner.engine.own_lanes._compiled)
    results = run(content)
    slow = run(content, "in Python", overrides={"env.wrappers": ["gymnasium.Wrapper"]})
    np.testing.assert_allclose(results.runs.mean_reward, slow.runs.mean_reward, rtol=1e-4)
    assert len(tuner.engine.own_lanes._compiled) == compiled
    assert len(population.play.signatures) == 1 >= len(ppo_rollout.advance.signatures)
    assert "differ" not in results.summary()["conclusion"]


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        (
            "other_reward",
            {},
            r"random actions\. In episode 1 .* at step 7, the reward is -[\d.]+ in Python and -[\d.]+",
        ),
        ("fixed_drag", {"env_kwargs": {"drag": {"low": 0.1, "high": 0.9}}}, r"at step 2, observation\[1\]"),
        (
            "wrong_at_full_thrust",
            {"policy": "LinearPolicy", "policy_kwargs": None, "learning_rate": 1},
            "briefly trained",
        ),
        ("past_the_end", {}, "index out of bounds"),
        ("with_scratch", {}, "write to an array of their constants"),
    ],
)
def test_a_difference_is_refused(name, params, message):
    with pytest.raises(tuner.InputError, match=message):
        check(glider(name, params=params))


@pytest.mark.parametrize("name", ["Pump", "Logging"])
def test_the_rounding_of_large_numbers_and_a_count_for_logging_cost_no_speed(name):
    assert "own compiled dynamics" in check(glider(name)).engines["main"]


def test_a_draw_from_a_global_generator_is_not_compiled_and_its_line_is_named():
    report = check(glider("Glitch"))
    assert not report.handling.own_dynamics
    assert re.search(r"glitch draws from a global generator in .*dynamics.py, line \d+", str(report.warnings))


def test_a_difference_that_the_check_does_not_reach_is_in_the_conclusion(monkeypatch):
    monkeypatch.setattr("tuner.check.own_dynamics.MOST_STEPS", 30)
    assert "compiled dynamics differ from the real step in" in run(glider("wrong_late")).summary()["conclusion"]


def test_what_numba_cannot_compile_goes_on_in_python_with_the_line():
    (warning,) = check(glider("with_a_file")).warnings
    assert all(each in warning for each in ("stepped in Python", "dynamics.py, line", 'open("log.txt")', "Use only"))
    assert run(glider("with_a_file")).summary()["finished"]
    with pytest.raises(tuner.InputError, match="numba cannot compile"):
        check(glider("with_a_file", engine="fast"))


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"params": {"env_wrapper": ["gymnasium.wrappers.TimeAwareObservation"]}}, "TimeAwareObservation is Python"),
        ({"evaluation": {"metric": "x"}}, "scoring in Python, since compiled dynamics have no info"),
    ],
)
def test_the_check_says_why_they_cannot_serve(overrides, reason):
    assert reason in check(glider(algorithm="ppo") | overrides).engines["main"]


def test_an_edit_to_a_helper_is_compiled(monkeypatch):
    job = replace(job_of(glider(), own_dynamics=True), real_env=False)
    before = outcome_of(job).run.returns
    monkeypatch.setattr(dynamics, "drag_of", lambda speed, drag: 3 * speed)
    real = outcome_of(replace(job, handling=replace(job.handling, own_dynamics=False))).run.returns
    assert outcome_of(job).run.returns == pytest.approx(real, rel=1e-4) != before


def test_the_engine_is_right_on_a_processor_with_avx2_alone(tmp_path_factory):
    features = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+sse4.2"}
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no AVX2")
    cache = tmp_path_factory.mktemp("cache")
    chosen = "-k", "(whole_update and (wide or narrow)) or (updates_of_sb3_contrib and Pendulum) or product"
    python("-m", "pytest", ROOT / "tests/engine", *chosen, env=os.environ | features | {"NUMBA_CACHE_DIR": str(cache)})
    (compiled_in,) = {path.relative_to(cache).parts[0] for path in cache.rglob("*.nbc")}
    assert compiled_in != tuner.engine.kernels._CACHE.name
