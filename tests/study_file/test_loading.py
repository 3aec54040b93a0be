import inspect
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import X, agent_study, function_study

from tuner import InputError
from tuner.algorithms import BUILT_IN, find_algorithm
from tuner.study_file.loading import BUNDLED, StudyFile
from tuner.study_file.space import Space
from tuner.study_file.yaml_text import to_yaml
from tuner.usercode import modules

MINIMAL = {"algorithm": "ars", "env": "Pendulum-v1", "timesteps": 1e5}


def load(content, overrides=None):
    return StudyFile(content, overrides).load()


@pytest.mark.parametrize("path", sorted(BUNDLED.rglob("*.yaml")), ids=lambda path: path.stem)
def test_each_bundled_study_loads_and_survives_being_saved(path):
    study = load(path)
    Path("saved.yaml").write_text(to_yaml(study.as_file(), flow=None))
    assert load("saved.yaml").as_file() | {"module_paths": []} == study.as_file() | {"module_paths": []}


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_tables_of_parameters_match_sb3(name):
    ours = find_algorithm(name)
    theirs = inspect.signature(modules.load(ours.code)).parameters
    assert set(theirs) - set(ours.parameters) == {"env", "seed", "_init_setup_model"}
    assert set(ours.parameters) - set(theirs) <= {
        "seeding", "normalize", "n_envs", "frame_stack", "top_fraction", "env_kwargs", "env_wrapper", "callback",
        "pretrained",
        "noise_type", "noise_std",
    }  # fmt: skip
    assert all(theirs[key].default == value for key, value in ours.defaults().items() if key in theirs)


def test_a_study_in_the_current_folder_comes_before_a_bundled_one():
    Path("studies").mkdir()
    Path("studies/smoke.yml").write_text(to_yaml(MINIMAL))
    assert (load("smoke").name, load("smoke").env.id) == ("smoke", "Pendulum-v1")
    with pytest.raises(InputError, match="Did you mean 'ars_seeding'"):
        load("ars_seding")


def test_a_minimal_study_searches_the_default_ranges_against_the_defaults():
    study = load(MINIMAL, {"params.seeding": "paired"})
    assert (study.name, list(study.arms)) == ("study", ["main", "baseline"])
    assert "learning_rate" in Space(study.arms["main"].params).dimensions
    assert study.arms["baseline"].params["learning_rate"] == 0.02
    assert study.arms["main"].params["seeding"] == "paired"


@pytest.mark.parametrize(
    ("content", "has_baseline"),
    [
        (MINIMAL | {"baseline": None}, False),
        (MINIMAL | {"params": {"n_delta": 2}}, False),
        (MINIMAL | {"compare": {"a": {"params": {"delta_std": {"low": 0.1, "high": 1}}}}}, False),
        (MINIMAL | {"params": {"n_delta": 2}, "baseline": {}}, True),
        (function_study(), False),
        (function_study(baseline={"params": {"x": 0}}), True),
    ],
)
def test_when_there_is_a_baseline(content, has_baseline):
    assert ("baseline" in load(content).arms) == has_baseline


def test_overrides_merge_deeply_but_replace_ranges_whole():
    params = {"policy_kwargs": {"net_arch": [8], "with_bias": False}, "top_fraction": 0.5}
    params["delta_std"] = {"low": 0.1, "high": 1, "log": True}
    own = {"policy_kwargs": {"net_arch": [4]}, "delta_std": {"low": 0.2, "high": 0.3}, "n_top": 1}
    arms = load(MINIMAL | {"params": params, "compare": {"a": {"params": own}, "b": {"algorithm": "PPO"}}}).arms
    assert arms["a"].params["policy_kwargs"] == {"net_arch": [4], "with_bias": False}
    assert arms["a"].params["delta_std"] == {"low": 0.2, "high": 0.3}
    assert "top_fraction" not in arms["a"].params
    assert arms["b"].params == find_algorithm("ppo").defaults()


def test_an_override_reaches_into_a_range_and_into_a_short_env():
    study = load("ars_seeding", {"params.delta_std.high": 0.2, "env.kwargs.g": 9, "params.n_top": 1})
    assert study.arms["common"].params["delta_std"] == {"low": 0.01, "high": 0.2, "log": True}
    assert (study.env.id, study.env.kwargs) == ("Pendulum-v1", {"g": 9})
    with pytest.raises(InputError, match=r"override of search.rnus.*Did you mean 'runs'"):
        load("ars_seeding", {"search.rnus": 3})


def test_a_null_override_removes_an_arm_and_an_empty_one_is_refused(cli):
    assert "fixed" not in load("ars_seeding", {"compare.fixed": None}).arms
    assert "KEY=VALUE" in cli("check", "--study", "smoke", "--set", "seed=", status=2).err


def test_a_range_has_the_type_of_its_parameter():
    params = {
        "n_steps": {"low": 8.0, "high": 64},
        "vf_coef": {"low": 0, "high": 1},
        "learning_rate": {"low": 1e-4, "high": 1e-3, "schedule": "linear"},
        "policy_kwargs": {"net_arch": [{"low": 4, "high": 8}, 4], "activation_fn": {"choices": ["Tanh", "ReLU"]}},
        "normalize": {"choices": [False, {"norm_reward": False}]},
    }
    arm = load(agent_study("ppo", params=params | {"batch_size": 32})).arms["main"]
    space = Space(arm.params)
    first = arm.definition.resolve(space.params(space.corners()[0]), "MlpPolicy")
    assert [repr(first[key]) for key in params] == [
        "8", "0.0", "'lin_0.0001'", "{'net_arch': [4, 4], 'activation_fn': 'Tanh'}", "False",
    ]  # fmt: skip
    assert first["batch_size"] == 8
    assert space.distributions["normalize"].choices == ("false", '{"norm_reward": false}')


def test_other_ranges_are_real_unless_they_say_otherwise():
    space = Space(
        load(function_study(params={"a": {"low": 1, "high": 5}, "b": {"low": 1, "high": 5, "type": "int"}}))
        .arms["main"]
        .params
    )
    assert [type(each).__name__ for each in space.distributions.values()] == ["FloatDistribution", "IntDistribution"]


def test_the_annotations_of_a_subclass_give_its_types():
    params = {"layers": [1, 2], "every": {"low": 1, "high": 4}}
    loaded = load(agent_study("probes:MarkedPPO", params=params)).arms["main"].params
    assert (loaded["layers"], loaded["every"]["type"]) == ([1, 2], "int")


def test_a_dict_may_hold_numpy_numbers_and_classes():
    params = {"n_delta": np.int64(3), "policy_kwargs": {"activation_fn": torch.nn.Tanh}}
    loaded = load(agent_study(params=params)).arms["main"].params
    assert (loaded["n_delta"], loaded["policy_kwargs"]["activation_fn"]) == (3, "torch.nn.modules.activation:Tanh")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"algorithm": "ars", "timesteps": 1}, "env: this key is required"),
        (MINIMAL | {"algorithm": "pppo"}, "Did you mean 'ppo'"),
        (MINIMAL | {"algorithm": "truths:bwol"}, "Did you mean 'bowl'"),
        (MINIMAL | {"algorithm": "nowhere:train"}, "cannot import 'nowhere'"),
        (MINIMAL | {"algorithm": "json:loads"}, r"takes \(params, seed, episode_seeds\)"),
        (MINIMAL | {"timesteps": True}, "expected a number"),
        (MINIMAL | {"search": {"runs": 4, "seeds_per_trial": 5}}, "above search.runs"),
        (MINIMAL | {"search": {"runs": 1e9}}, "100000"),
        (MINIMAL | {"compare": {"baseline": {}}}, "taken"),
        (MINIMAL | {"baseline": {"params": {"delta_std": {"low": 0, "high": 1}}}}, "fixed value"),
        (agent_study(params={"n_top": 3}), "above n_delta"),
        (agent_study(params={"n_top": 16, "n_delta": {"low": 16, "high": 64}}), "8 in the baseline"),
        (agent_study(params={"n_top": 1, "top_fraction": 1}), "one of the two"),
        (agent_study(params={"n_envs": 4}), "n_envs must be 1"),
        (agent_study(params={"delta_std": [0.1, 0.2]}), "plain list is one value"),
        (agent_study(params={"delta_std": {"min": 0.1, "max": 0.2}}), "unknown key"),
        (agent_study(params={"normalize": {"norm_ob": True}}), "Did you mean 'norm_obs'"),
        (agent_study("ppo", params={"seeding": "paired"}), "only ARS has"),
        (agent_study("ppo", params={"batch_size": {"low": 1, "high": 8}}), "greater than or equal to 2"),
        (agent_study("probes:MarkedPPO", params={"marc": 2}), "Did you mean 'mark'"),
        (function_study(params={"x": X | {"lgo": True}}), "Did you mean 'log'"),
        (function_study(params={"x": {"choices": [1, 1.0]}}), "equal"),
        (function_study(search={"prune": True}), "does not apply"),
    ],
)
def test_a_wrong_study_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        load(content)
