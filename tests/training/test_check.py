import tracemalloc
from pathlib import Path

import gymnasium as gym
import probes
import pytest
from helpers import agent_study, check, job_of, outcome_of, run, write

from tuner import InputError, StudyError
from tuner.check import memory
from tuner.jobs import Check, check_errand
from tuner.study_file.loading import StudyFile
from tuner.training.run import warm_up


def test_stochastic_evaluation_of_ars_is_warned_of():
    assert "no distribution" in check(agent_study(evaluation={"deterministic": False})).warnings[0]


def test_dict_observations_get_their_policy_and_the_reason_for_their_engine():
    report = check(agent_study("ppo", "probes:Keyed"))
    assert (report.handling.policy, report.engines) == (
        "MultiInputPolicy",
        {"main": "fast, stepping the real environment, since it offers no compiled dynamics"},
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (agent_study(env="Pendulum-v7"), "env: .*Pendulum"),
        (agent_study(env="CartPoel-v1"), "Did you mean 'CartPole-v1'"),
        (agent_study(env={"id": "Pendulum-v1", "kwargs": {"gravity": 1}}), "gravity"),
        (agent_study(env={"id": "Pendulum-v1", "wrappers": ["probes.Scald"]}), "Did you mean 'Scaled'"),
        (agent_study(env={"id": "probes:Walk", "kwargs": {"length": -1}}), "set env.max_episode_steps"),
        (agent_study(env={"id": "CartPole-v1", "max_episode_steps": 5, "kwargs": {"max_episode_steps": 9}}), "once"),
        (agent_study(params={"device": "cuda"}), "params.device: torch finds no cuda"),
        (agent_study(env="probes:GetsStuck"), "one action repeated.*set env.max_episode_steps"),
        (agent_study(env="project/envs.py:Grid"), "is a path; name the module, as in project.envs"),
        (agent_study(env="BreakoutNoFrameskip-v4"), "write ale_py:BreakoutNoFrameskip-v4"),
        (agent_study(env="probes:Keyed"), "Dict observations. Add gymnasium.wrappers:FlattenObservation"),
        (agent_study("crossq", "probes:Keyed"), "Dict observations. Add gymnasium.wrappers:FlattenObservation"),
        (agent_study("sac", params={"normalize": True, "frame_stack": 2}), "params.frame_stack: SB3 cannot"),
        (agent_study("td3", params={"train_freq": [1, "episode"], "n_envs": 2}), "params.train_freq: SB3 counts"),
        (agent_study("stable_baselines3:SAC"), "does not suit CartPole-v1"),
        (agent_study("ppo", params={"use_sde": {"choices": [False, True]}}), "continuous actions"),
        (agent_study("ppo", params={"policy": "MplPolicy"}), "params.policy: .*Did you mean 'MlpPolicy'"),
        (agent_study("ppo", params={"policy_kwargs": {"net_ach": [4]}}), "Did you mean 'net_arch'"),
        (agent_study(params={"seeding": "native"}, engine="fast"), "engine: the fast engine cannot .*unmodified SB3"),
        (agent_study(env="probes:Walk", evaluation={"metric": "success"}), "Did you mean 'is_success'"),
        (
            agent_study(env="probes:Walk", test={"variants": {"v": {"bonsu": 1}}}),
            "test.variants.v.kwargs.bonsu: .*bonus",
        ),
    ],
)
def test_what_cannot_train_is_refused_before_anything_is_made(content, message, monkeypatch):
    monkeypatch.setattr("tuner.envs.building.EPISODE_CAP", 1000)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match=rf"study.json, line 1: .*{message}"):
        run(write(content), "results/new")
    assert not Path("results").exists()


def test_an_environment_that_raises_shows_the_users_traceback_and_none_of_ours():
    with pytest.raises(StudyError, match=r"(?s)probes.py.*the simulator is down") as caught:
        run(agent_study(env="probes:Raises"))
    assert "tuner/training" not in str(caught.value)


@pytest.mark.slow
def test_a_subclass_gets_its_own_parameter_beside_searched_policy_kwargs():
    params = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "mark": {"low": 5, "high": 9}}
    params["policy_kwargs"] = {"net_arch": {"choices": {"small": [3], "wide": [5]}}, "log_std_init": -1.5}
    probes.MarkedPPO.marks.clear()
    results = run(agent_study("probes:MarkedPPO", "probes:Walk", 16, params, search={"runs": 4}, baseline=None))
    winner = results.summary()["arms"]["main"]["params"]
    model = probes.PPO.load(Path(results.runs.model.iloc[-1], "model.zip"))
    assert probes.MarkedPPO.marks[-1] == winner["mark"] in range(5, 10)
    assert model.policy.net_arch == winner["policy_kwargs"]["net_arch"]
    assert model.policy.log_std.item() == pytest.approx(-1.5, abs=0.01)


@pytest.mark.slow
def test_the_command_says_which_engine_and_how_long(cli):
    printed = cli("check", "--study", "smoke").out
    assert "main: 12 tuning runs and 10 test runs. Engine: fast, on compiled dynamics." in printed
    assert "It should take about" in printed
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("algorithm", "params", "key"),
    [
        (
            "ars",
            {"n_delta": {"low": 1, "high": 10_000}, "policy_kwargs": {"net_arch": {"choices": [[], [4096] * 3]}}},
            "net_arch",
        ),
        ("ars", {"n_delta": 10_000, "policy_kwargs": {"net_arch": [2_000_000 // 2, 1]}}, "n_delta|net_arch"),
        ("ppo", {"n_envs": 4096, "n_steps": {"low": 8, "high": 1_000_000}}, "n_steps|n_envs"),
        ("sac", {"buffer_size": {"choices": [1000, 10**11]}}, "buffer_size"),
    ],
)
@pytest.mark.slow
def test_what_cannot_fit_in_memory_is_refused_with_the_key_to_lower(algorithm, params, key, monkeypatch):
    monkeypatch.setattr("tuner.check.memory.usable_memory", lambda: 64e9)
    monkeypatch.delattr("tuner.check.agents.build_model")
    with pytest.raises(InputError, match=f"({key}): with .* a run needs about .* GB"):
        check(agent_study(algorithm, "Pendulum-v1", 10**11, params))


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("ars", {"n_delta": 100, "policy_kwargs": {"net_arch": [512, 512]}}),
        (
            "ppo",
            {"n_envs": 64, "n_steps": 40_000, "n_epochs": 1, "batch_size": 4096, "policy_kwargs": {"net_arch": []}},
        ),
    ],
)
@pytest.mark.slow
def test_the_estimate_of_memory_is_near_the_truth_and_counts_every_worker(algorithm, params, monkeypatch):
    content = agent_study(algorithm, {"id": "Pendulum-v1", "max_episode_steps": 20}, 1, params, test={"seeds": 30})
    study, env = StudyFile(content).load(), gym.make("Pendulum-v1")
    arm, spaces = study.arms["main"], (env.observation_space, env.action_space)
    job = job_of(content, "search")
    warm_up(job)
    tracemalloc.start()
    outcome_of(job)
    peak = tracemalloc.get_traced_memory()[1]  # of NumPy's arrays, and not torch's
    tracemalloc.stop()
    assert 0.9 < memory._bytes_of_run(arm, arm.params, *spaces) / peak < 3
    monkeypatch.setattr(memory, "usable_memory", lambda: 2e9)
    memory.check_memory(study, "main", *spaces, workers=1)
    with pytest.raises(InputError, match=r"on 16 workers.*or use --workers [2-5]"):
        memory.check_memory(study, "main", *spaces, workers=16)


def test_only_the_part_of_a_replay_buffer_that_a_run_writes_is_counted(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 8e9)
    humanoid = gym.spaces.Box(-1, 1, (348,), float), gym.spaces.Box(-1, 1, (17,))
    short, long = (
        StudyFile(agent_study("sac", timesteps=steps, test={"seeds": 8})).load() for steps in (50_000, 10**6)
    )
    memory.check_memory(short, "main", *humanoid, workers=8)
    with pytest.raises(InputError, match="buffer_size"):
        memory.check_memory(long, "main", *humanoid, workers=8)


def test_the_timing_ends_though_a_callback_stops_training():
    stop = {"stable_baselines3.common.callbacks:StopTrainingOnMaxEpisodes": {"max_episodes": 2}}
    study = StudyFile(agent_study("ppo", "probes:Walk", 10_000, {"callback": [stop]})).load()
    assert check_errand(Check(study, timed=1), study.workplace()).run_here().seconds["main"] > 0


@pytest.mark.slow
def test_a_time_limit_that_an_inner_one_cuts_short_is_warned_of():
    (warning,) = check(agent_study(env={"id": "habits:made_pendulum", "max_episode_steps": 500})).warnings
    assert "time limit of 200 steps" in warning
