"""An instance lives for the whole run, with all that it carries from one episode to the next."""

import carrying
import habits
import numpy as np
import pytest
from helpers import EVERY_TRAINER, agent_study, check, checked_job, outcome_of
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from sb3_contrib import ARS
from stable_baselines3 import PPO


def counting(rule, algorithm="ars", timesteps=300, params=None):
    return agent_study(algorithm, {"id": "carrying:Counting", "kwargs": {"rule": rule}}, timesteps, params)


@pytest.mark.parametrize("rule", ["threshold", "stages", "exact", "ramp", "episodes", "window"])
def test_a_count_that_shows_only_after_thousands_of_steps_is_found_in_the_state(rule, capsys):
    report = check(counting(rule))
    assert report.handling.remembers
    assert {"episodes": "course.episodes", "window": "recent"}.get(rule, "total") in str(report.findings)
    assert report.warnings == []
    assert "milestone" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "env",
    [
        {"id": "carrying:Counting", "kwargs": {"rule": "logging"}},
        {"id": "habits:Boat", "wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"]},
        {"id": "habits:Boat", "wrappers": ["stable_baselines3.common.monitor:Monitor"]},
    ],
)
def test_a_count_that_is_only_for_logging_costs_nothing(env):
    assert check(agent_study(env=env)).findings == ["Its episodes follow the seed of reset."]


def test_candidates_play_side_by_side_until_they_move_a_count_that_the_check_could_not():
    params = {"policy": "LinearPolicy", "policy_kwargs": None, "delta_std": 9}
    most = {}
    for rule in ("logging", "successes"):
        job = checked_job(counting(rule, timesteps=800, params=params))
        assert not job.handling.remembers
        carrying.Counting.closed_at.clear()
        outcome_of(job)
        most[rule] = max(carrying.Counting.closed_at)
    assert most["logging"] < 800
    assert most["successes"] == 800


@EVERY_TRAINER
@pytest.mark.parametrize("env", ["habits:Boat", "BipedalWalker-v3"])
@pytest.mark.slow
def test_one_instance_meets_every_step_of_training(algorithm, engine, env):
    env = {"id": env, "wrappers": ["carrying:Ramp"], "max_episode_steps": 20}
    job = checked_job(agent_study(algorithm, env, 320, engine=engine))
    carrying.Ramp.reached.clear()
    steps = outcome_of(job).run.steps
    assert steps >= 320
    assert steps in carrying.Ramp.reached


@pytest.mark.parametrize("how", ["env_method", "set_attr"])
def test_what_a_callback_does_to_the_environment_lasts(how):
    callback = [{"carrying:Promote": {"how": how}}]
    outcome_of(checked_job(agent_study("ppo", "carrying:Levelled", 256, {"callback": callback})))
    assert carrying.Promote.hard_steps == 256 - 55


def test_only_episodes_that_start_in_another_way_get_the_warning_about_data():
    traces, stages = (check(agent_study(env=f"habits:{name}")) for name in ("KeepsLastAction", "Stages"))
    assert traces.handling.remembers
    assert traces.warnings == []
    assert "days of data" not in str(traces.findings)
    assert "days of data" in str(stages.warnings)


@pytest.mark.slow
def test_a_count_of_the_class_that_shows_during_the_check_is_not_taken_for_a_draw(monkeypatch):
    monkeypatch.setattr(habits.SharedCount, "total", 0)
    report = check(agent_study(env="habits:SharedCount"))
    assert report.warnings == []
    assert report.handling.generators == ()
    assert report.handling.instances == "isolated"
    assert "SharedCount.total" in str(report.findings)


def test_an_environment_that_never_repeats_is_not_said_to_make_unseeded_generators():
    report = check(agent_study(env={"id": "habits:Unseedable", "instances": "many"}))
    assert "It draws from" not in str(report.findings)


def test_a_generator_that_is_only_seeded_or_held_is_not_said_to_be_drawn_from(monkeypatch):
    class Idle(habits.Boat):
        def __init__(self):
            self.rng = np.random.default_rng()

        def reset(self, *, seed=None, options=None):
            np.random.seed(seed)
            return super().reset(seed=seed)

    monkeypatch.setattr(habits, "Idle", Idle, raising=False)
    findings = str(check(agent_study(env="habits:Idle")).findings)
    assert "It seeds or holds the global np.random and its own generator rng" in findings
    assert "It draws from" not in findings
    assert "It draws from the global np.random" in str(check(agent_study(env="habits:SeedsGlobals")).findings)


@pytest.mark.slow
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sets(st.sampled_from(carrying.CARRIED)), st.sampled_from(["ars", "ppo"]), st.sampled_from(["auto", "sb3"]))
def test_training_meets_the_environment_as_in_a_plain_script(chosen, algorithm, engine):
    habits = sorted(chosen - {"callback"} if algorithm == "ars" else chosen)
    assume(algorithm == "ppo" or set(habits) - {"Monitor"})  # candidates that carry nothing play side by side
    callbacks = [{"carrying:Promote": {"how": "env_method"}}] * ("callback" in habits)
    env = {"id": "carrying:plot", "kwargs": {"habits": habits}}
    job = checked_job(agent_study(algorithm, env, 160, {"callback": callbacks}, engine=engine))
    carrying.DIARIES.clear()
    outcome_of(job)
    ours = carrying.DIARIES[0]

    plain = carrying.plot(habits)
    if algorithm == "ars":
        ARS("MlpPolicy", plain, n_delta=2).learn(160)
    else:
        model = PPO("MlpPolicy", plain, n_steps=32, batch_size=16, n_epochs=2)
        model.learn(160, [carrying.Promote("env_method") for _ in callbacks])
    assert ours == plain.entries
