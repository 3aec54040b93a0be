"""Seeds reach whatever an environment draws from."""

import io
import json
import random
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import habits
import mixed_habits
import numpy as np
import pytest
import torch
from helpers import EVERY_TRAINER, agent_study, check, checked_job, fingerprint, job_of, model_of, outcome_of, run
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import tuner
from tuner.engine import bridge
from tuner.engine.kinds import open_lanes

DRAWS_FROM = {
    "NumpyBoat": "np.random",
    "PythonBoat": "random",
    "TorchBoat": "torch",
    "NewGeneratorBoat": "entropy",
    "SeedsGlobals": "np.random",
    **dict.fromkeys(("OwnBoat", "DeepBoat", "ModuleBoat", "SpaceBoat", "ForgetsSuper"), "own"),
}


@pytest.mark.parametrize("env", ["habits:Boat", "Pendulum-v1", "LunarLander-v3", "Hopper-v5", "FrozenLake-v1"])
@pytest.mark.slow
def test_an_environment_that_follows_the_conventions_is_left_alone(env):
    report = check(agent_study("ppo", env, engine="sb3"))
    assert report.handling == type(report.handling)()
    assert report.warnings == []
    assert report.findings == ["Its episodes follow the seed of reset."]


@pytest.mark.parametrize("name", DRAWS_FROM)
@pytest.mark.slow
def test_identical_candidates_get_the_same_return_side_by_side_and_other_seeds_another(name):
    content = agent_study(env=f"habits:{name}")
    report = check(content)
    assert report.handling.generators == (DRAWS_FROM[name],)
    assert report.handling.instances == "many"
    assert report.warnings == []
    model, instances = model_of(checked_job(content))
    network, weights = bridge.actor_network(model.policy), bridge.flat_weights(model.policy)
    seeds = np.tile(np.arange(100), (2, 1))
    returns = open_lanes(instances).play(network, np.stack([weights] * 2), bridge.observation_scaler(model), seeds)[0]
    assert returns[0].tolist() == returns[1].tolist()
    assert len(set(returns[0])) == 100
    assert tuner.evaluate(model, f"habits:{name}", range(5)).returns == pytest.approx(returns[0, :5], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["NumpyBoat", "OwnBoat"])
def test_a_shared_seed_gains_as_much_as_on_the_conventional_twin(name):
    def gain(env):
        params = {"policy": "LinearPolicy", "policy_kwargs": None, "n_delta": 4, "learning_rate": 0.05}
        arms = {scheme: {"params": {"seeding": scheme}} for scheme in ("common", "independent")}
        content = agent_study("ars", f"habits:{env}", 4000, params, compare=arms, test={"seeds": 30})
        summary = run(content, env).summary()
        assert summary["warnings"] == []
        return summary["comparisons"][0]

    twin, ours = gain("Boat"), gain(name)
    assert ours["verdict"] == twin["verdict"] == "better"
    assert ours["difference"] == pytest.approx(twin["difference"], rel=0.4)


@EVERY_TRAINER
@pytest.mark.slow
def test_the_learners_own_draws_are_not_disturbed(algorithm, engine, monkeypatch):
    """The twin gets the same numbers from generators of its own, so the two must train alike."""

    class Twin(habits.Boat):
        def reset(self, *, seed=None, options=None):
            self.sources = np.random.RandomState(seed), random.Random(seed), torch.Generator().manual_seed(seed)
            return super().reset(seed=seed)

        def normal(self):
            legacy, plain, torchs = self.sources
            return legacy.normal() + plain.gauss(0, 1) + torch.randn((), generator=torchs).item()

    class Global(habits.Boat):
        def normal(self):
            return np.random.normal() + random.gauss(0, 1) + torch.randn(()).item()

    runs = []
    for env in (Twin, Global):
        monkeypatch.setattr(habits, "Either", env, raising=False)
        content = agent_study(
            algorithm, "habits:Either", 200, {"n_envs": 2} if algorithm == "ppo" else {}, engine=engine
        )
        runs.append(outcome_of(checked_job(content)).run)
    assert runs[0].curve == runs[1].curve
    assert runs[0].returns == runs[1].returns


@EVERY_TRAINER
@pytest.mark.slow
def test_a_draw_that_the_check_never_saw_is_seeded_all_the_same(algorithm, engine):
    params = {"policy": "LinearPolicy", "policy_kwargs": None, "delta_std": 9, "learning_rate": 9}
    content = agent_study(algorithm, "habits:RareDraw", 200, params if algorithm == "ars" else {}, engine=engine)
    assert check(content).handling.generators == ()
    unseen, seen = (outcome_of(job_of(content, generators=names)).run for names in ((), ("np.random", "random")))
    assert unseen.curve == seen.curve
    assert unseen.returns == seen.returns


def test_native_is_stock_sb3_on_the_global_generators_too():
    job = checked_job(agent_study("ppo", "habits:NumpyBoat", 128, {"seeding": "native", "n_envs": 2}))
    stock = PPO("MlpPolicy", make_vec_env(habits.NumpyBoat, 2), n_steps=32, batch_size=16, n_epochs=2, seed=job.seed)
    expected = bridge.flat_weights(stock.learn(128).policy).tolist()
    assert bridge.flat_weights(PPO.load(io.BytesIO(outcome_of(job).files["model.zip"])).policy).tolist() == expected


@pytest.mark.parametrize("env", [habits.NumpyBoat, habits.DeepBoat])
def test_seeded_ars_by_itself_gives_identical_candidates_the_same_return(env):
    model = tuner.SeededARS("LinearPolicy", env(), n_delta=3, delta_std=0.0, seed=0).learn(1)
    assert len({episode["r"] for episode in model.ep_info_buffer}) == 1


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("Unseedable", "cannot be seeded"),
        ("DrawnWhenBuilt", "Every instance gets the same draw"),
        ("DifferentEachTime", "Each new instance of the environment is different"),
    ],
)
@pytest.mark.slow
def test_what_no_seed_reaches_still_trains_with_a_warning(name, warning):
    summary = run(agent_study(env=f"habits:{name}")).summary()
    assert summary["arms"]["main"]["test_seeds"] == 2
    assert [warning in each for each in summary["warnings"] if "test seeds" not in each] == [True]


def drawing_on_import(module, draw, then=0, **keys):
    """A study in which every step pays the module's first draw, and the constructor's."""
    Path(f"{module}.py").write_text(
        f"import os, random, time, torch, numpy as np, habits\nFIRST = {draw}\n"
        f"class Env(habits.Clock):\n    def __init__(self): super().__init__(); self.second = {then}\n"
        "    def pay(self, action): return FIRST + self.second"
    )
    return agent_study(env=f"{module}:Env", **keys)


@pytest.mark.slow
@pytest.mark.parametrize("draw", ["np.random.normal()", "random.random()", "torch.rand(()).item()"])
def test_data_that_a_module_draws_when_it_is_imported_is_that_of_seed_0_in_every_worker(draw):
    content = drawing_on_import(f"drawn_from_{draw[:2]}", draw, then=draw, test={"seeds": 6})
    for seed in (np.random.seed, random.seed, torch.manual_seed):
        seed(0)
    expected = 12 * (eval(draw) + eval(draw))
    results = run(content, "a", workers=2)
    assert results.episodes.reward.tolist() == pytest.approx([expected] * 18)
    assert fingerprint(results) == fingerprint(run(content, "b", workers=0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "workers"),
    [("np.random.default_rng().random()", 2), ("random.Random().random()", 1), ("time.time() % 1000", 1)],
)
def test_a_module_that_differs_in_each_process_gets_a_warning(draw, workers):
    summary = run(drawing_on_import("unseeded", draw), workers=workers).summary()
    assert "different in each process" in str(summary["warnings"])


@pytest.mark.slow
def test_a_study_of_such_a_module_can_go_on():
    content = drawing_on_import("unseeded", "np.random.default_rng().random()")
    run(content, workers=1)
    summary = run(content | {"test": {"seeds": 3}}, workers=1).summary()
    assert summary["arms"]["main"]["test_seeds"] == 3
    assert str(summary["warnings"]).count("different in each process") == 1


@pytest.fixture(scope="module")
def plain_loop():
    with Popen([sys.executable, mixed_habits.__file__], stdin=PIPE, stdout=PIPE, text=True) as program:

        def ask(*arguments):
            print(json.dumps(arguments), file=program.stdin, flush=True)
            return json.loads(program.stdout.readline())

        yield ask
        program.kill()


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sets(st.sampled_from(mixed_habits.HABITS)), st.sampled_from(["ars", "ppo"]), st.sampled_from(["fast", "sb3"]))
@example(set(mixed_habits.HABITS), "ppo", "sb3")
@example(set(mixed_habits.HABITS), "ars", "fast")
def test_a_stored_score_is_what_a_plain_loop_gets_in_a_new_process(
    tmp_path_factory, plain_loop, chosen, algorithm, engine
):
    env = {"id": "mixed_habits:Mixed", "kwargs": {"habits": sorted(chosen)}}
    params = {"n_envs": 2} if algorithm == "ppo" else {"zero_policy": False}
    content = agent_study(algorithm, env, 100, params, engine=engine, evaluation={"episodes": 20}, test={"seeds": 1})
    results = run(content, tmp_path_factory.mktemp("study"))
    model = f"{results.runs.model[0]}/model.zip"
    expected = plain_loop(algorithm, model, sorted(chosen), results.episodes.episode_seed.tolist())
    assert results.episodes.reward.tolist() == (
        expected if engine == "sb3" else pytest.approx(expected, rel=1e-4, abs=1e-4)
    )
