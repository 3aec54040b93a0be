import contextlib
import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import yaml
from helpers import check
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from tuner import InputError
from tuner.algorithms import BUILT_IN
from tuner.handover.starter import zoo_starter_file
from tuner.jobs import make_job
from tuner.records.handling import Handling
from tuner.records.phases import Phase
from tuner.study_file.loading import BUNDLED, StudyFile
from tuner.study_file.model import Traits
from tuner.study_file.zoo import read_expression
from tuner.training.arguments import constructor_arguments
from tuner.usercode.references import build

ZOO = Path(find_spec("rl_zoo3").origin).parent / "hyperparams"
ENTRIES = [
    (name, env, entry)
    for name in sorted(BUILT_IN.keys() - {"maskable_ppo"})
    for env, entry in yaml.safe_load((ZOO / f"{name}.yml").read_text()).items()
]


@pytest.mark.parametrize(("algorithm", "env", "entry"), ENTRIES, ids=[f"{name}-{env}" for name, env, _ in ENTRIES])
@pytest.mark.slow
def test_each_zoo_entry_becomes_the_baseline_inside_the_default_ranges(algorithm, env, entry):
    Path("study.yaml").write_text(
        zoo_starter_file(ZOO / f"{algorithm}.yml", BUILT_IN[algorithm], env, None, Traits())[0]
    )
    study = StudyFile("study.yaml").load()
    baseline = study.arms["baseline"]
    assert baseline.timesteps == entry["n_timesteps"]
    assert baseline.params["seeding"] == "independent"
    assert bool(study.env.wrappers) == ("env_wrapper" in entry)
    built = baseline.params | build(
        constructor_arguments(make_job(study, Handling(), "baseline", baseline.params, Phase.TEST, 0))
    )
    lacks_policy = (algorithm, entry["policy"]) == ("ppo_lstm", "MlpPolicy")
    assert ("policy" in baseline.params) != lacks_policy
    for name in entry.keys() - {"n_timesteps", "env_wrapper", "n_envs"} - ({"policy"} if lacks_policy else set()):
        value = entry[name]
        if str(value).startswith("lin_"):
            value = float(value[4:])
            assert built[name](0.5) == value / 2
        else:  # as the Zoo reads its own file
            is_code = isinstance(value, str) and ("(" in value or "{" in value or name.endswith("_class"))
            names = {"nn": torch.nn, "RMSpropTFLike": RMSpropTFLike, "HerReplayBuffer": HerReplayBuffer}
            assert built[name] == (
                eval(value, names) if is_code else tuple(value) if isinstance(value, list) else value
            )
        searched = BUILT_IN[algorithm].ranges(baseline.timesteps).get(name, {})
        assert not isinstance(searched, dict) or "low" not in searched or searched["low"] <= value <= searched["high"]


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("findings/zoo_*.yaml")), ids=lambda path: path.stem)
def test_the_findings_use_the_zoos_settings(path):
    study = StudyFile(path).load()
    ours = study.arms.get("baseline") or study.arms["main"]
    Path("zoo.yaml").write_text(
        zoo_starter_file(ZOO / f"{ours.algorithm}.yml", ours.definition, study.env.id, None, Traits())[0]
    )
    assert ours == StudyFile("zoo.yaml").load().arms["baseline"]


@pytest.mark.parametrize("algorithm", ["ars", "ppo"])
@pytest.mark.slow
def test_a_starter_file_runs_and_is_not_overwritten(algorithm, cli):
    command = ("init", "--algorithm", algorithm, "--env", "CartPole-v1", "--timesteps", "2e3", "--to", "mine.yaml")
    cli(*command)
    assert "exists" in cli(*command, status=2).err
    assert (
        "baseline"
        in cli("run", "--study", "mine.yaml", "--workers", 0, "--set", "search.runs=6", "--set", "test.seeds=2").out
    )


def test_a_missing_environment_and_another_version_only_draw_warnings(cli):
    command = "init", "--from-zoo", ZOO / "ars.yml", "--algorithm", "ars", "--env"
    assert "not available here" in cli(*command, "AntBulletEnv-v0").err
    printed = cli(*command, "Hopper-v5")
    assert "'Hopper-v4' entry" in printed.err
    assert "alive_bonus_offset: -1" in printed.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vec_env_wrapper: my.Wrapper", "line 3: A-v0.vec_env_wrapper: this cannot be converted"),
        ("policy_kwargs: \"dict(net_arch=open('made', 'w'))\"", "line 3: A-v0.policy_kwargs: cannot read open"),
        ("n_stesp: 4", "Did you mean 'n_steps'"),
    ],
)
def test_an_entry_is_refused_with_the_key_that_stops_it(line, message, cli):
    Path("zoo.yml").write_text(f"A-v0:\n  n_timesteps: 100\n  {line}\n")
    assert message in cli("init", "--from-zoo", "zoo.yml", "--algorithm", "ppo", "--env", "A-v0", status=2).err
    assert not Path("made").exists()


plain = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5)
)


@given(
    st.recursive(
        plain, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    )
)
@pytest.mark.slow
def test_any_literal_reads_as_python_reads_it(value):
    assert read_expression(f"dict(a={value!r},\n)") == {"a": value}


@given(
    st.lists(
        st.sampled_from(
            ["dict(", ")", "a=", "[", "]", "1", "-", "**", "nn.ReLU", ",", "lambda:", "{", "}", "\0", "'", "1e999"]
        )
    )
)
def test_any_other_text_is_read_or_refused(parts):
    with contextlib.suppress(InputError):
        assert json.dumps(read_expression("".join(parts)), allow_nan=False)


def test_a_zoo_entry_keeps_its_cost_and_loses_a_policy_that_the_algorithm_lacks(cli):
    Path("zoo.yml").write_text(
        "CartPole-v1: {n_timesteps: 100, policy: MlpLstmPolicy, train_freq: 256, gradient_steps: 128}"
    )
    printed = cli("init", "--algorithm", "dqn", "--env", "CartPole-v1", "--from-zoo", "zoo.yml", "--to", "study.yaml")
    assert "DQN has no MlpLstmPolicy" in printed.err
    frequency = StudyFile("study.yaml").load().arms["main"].params["train_freq"]
    assert frequency["low"] == 128
    assert frequency["high"] == 512
    assert check("study.yaml").warnings == []
