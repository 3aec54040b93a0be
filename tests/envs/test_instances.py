"""Environments that remember, or that cannot share a process."""

from dataclasses import replace
from pathlib import Path

import habits
import pytest
import torch
from helpers import EVERY_TRAINER, agent_study, check, free_port, job_of, outcome_of, run, write

from tuner import InputError
from tuner.envs.instances import open_instances


@EVERY_TRAINER
@pytest.mark.slow
def test_training_and_every_phase_of_scoring_meet_all_stages(algorithm, engine):
    content = agent_study(algorithm, "habits:Stages", engine=engine, evaluation={"episodes": 8, "metric": "stage"})
    report = check(content)
    assert ["not fresh" in each and "test.env" in each and "shared seeds" in each for each in report.warnings] == [True]
    for phase in ("search", "test"):
        job = job_of(content, phase, **vars(report.handling))
        assert outcome_of(job).run.returns == [0, 1, 2, 3] * 2
    habits.Stages.met.clear()
    outcome_of(replace(job, episode_seeds=[0]))
    assert habits.Stages.met == {0, 1, 2, 3}


def test_a_stage_that_lasts_many_episodes_is_noticed():
    assert check(agent_study(env={"id": "habits:Stages", "kwargs": {"every": 100}})).handling.remembers


@pytest.mark.slow
def test_a_counter_of_the_process_starts_anew_for_each_run():
    results = run(agent_study(env="habits:StagesOfTheProcess", evaluation={"episodes": 5, "metric": "stage"}))
    assert results.episodes.reward.tolist() == [0, 1, 2, 3, 0] * 2
    assert "every instance gets a new process" in str(results.summary()["environment"])


@pytest.mark.parametrize("name", ["SharedClock", "Licensed", "ClosesForAll"])
@pytest.mark.parametrize(
    ("algorithm", "engine", "n_envs"),
    [("ars", "fast", 1), *(pytest.param("ppo", e, n, marks=pytest.mark.slow) for e in ("fast", "sb3") for n in (1, 3))],
)
@pytest.mark.slow
def test_one_simulator_for_each_process_gets_its_true_score(name, algorithm, engine, n_envs):
    results = run(agent_study(algorithm, f"one_at_a_time:{name}", 100, {"n_envs": n_envs}, engine=engine))
    assert set(results.episodes.reward) == set(results.curves.training_return.dropna()) == {12}
    assert "only one instance" in str(results.summary()["environment"])


@pytest.mark.slow
def test_torch_is_seeded_in_a_process_of_its_own_though_the_environment_imports_it_late():
    report = check(agent_study("ppo", "one_at_a_time:LateTorch", params={"n_envs": 2}))
    assert (report.handling.generators, report.handling.alone) == (("torch",), False)
    spec = job_of(agent_study(env="one_at_a_time:LateTorch")).env
    with open_instances(spec, report.handling) as instances:
        for env in instances.take(2):
            env.reset(seed=5)
            assert env.step(env.action_space.sample())[1] == torch.rand((), generator=torch.manual_seed(5))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["NeverLetsGo", "Segfaults"])
def test_a_simulator_that_cannot_be_opened_twice_gets_new_processes(name):
    results = run(agent_study(env=f"one_at_a_time:{name}", limits={"retries": 0}), workers=1)
    assert results.episodes.reward.tolist() == [12] * 6


@pytest.mark.slow
def test_a_fixed_port_has_one_run_at_a_time():
    env = {"id": "one_at_a_time:OnAPort", "kwargs": {"port": free_port()}}
    results = run(agent_study(env=env, timesteps=20_000, test={"seeds": 12}, limits={"retries": 0}), workers=2)
    assert set(results.runs.state) == {"complete"}
    assert "one run goes at a time" in str(results.summary()["warnings"])
    with pytest.raises(InputError, match=r"params\.n_envs: only one instance"):
        run(agent_study("ppo", env, params={"n_envs": 2}), "other")


@pytest.mark.parametrize(
    ("env", "instances", "expected"),
    [
        ("one_at_a_time:SharedClock", "many", {"instances": "many"}),
        ("habits:Boat", "One", {"instances": "one"}),
        ("habits:Unseedable", "many", {"instances": "many"}),
        ("habits:KeepsLastAction", "many", {"remembers": True}),
        ("habits:Stages", "fresh", {"remembers": False}),
    ],
)
def test_the_study_file_overrides_the_check(env, instances, expected):
    handling = check(agent_study(env={"id": env, "instances": instances})).handling
    assert vars(handling).items() >= expected.items()


@pytest.mark.slow
def test_a_slow_environment_gets_a_bounded_check():
    habits.Slow.steps = 0
    check(agent_study(env="habits:Slow"))
    assert habits.Slow.steps < 700


@pytest.mark.slow
def test_the_command_the_summary_and_the_report_say_what_was_found(cli):
    file = write(agent_study(env="habits:NumpyBoat"))
    (finding,) = run(file).summary()["environment"]
    assert "draws from the global np.random" in finding
    assert finding in cli("check", "--study", file).out
    assert "draws from the global np.random" in Path("out/report.html").read_text()
