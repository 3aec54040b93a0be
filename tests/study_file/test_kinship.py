"""A subclass and its parent are tuned alike."""

import json
import sqlite3

import pytest
import subclasses
from helpers import TESTS, agent_study, run

from tuner import InputError
from tuner.algorithms import BUILT_IN
from tuner.coordinator.warm_start import anchors, portfolios
from tuner.storage.earlier import format_2
from tuner.study_file.loading import StudyFile
from tuner.study_file.model import Defaults
from tuner.study_file.space import Space
from tuner.usercode import modules

MINE = "subclasses:MyPPO"
RATE = {"learning_rate": {"low": 1e-5, "high": 1e-2, "log": True}}


def two_arms(top, other, **keys):
    content = {"algorithm": top, "env": "CartPole-v1", "timesteps": 100_000, "module_paths": [str(TESTS)]}
    return content | {"compare": {"top": {}, "other": {"algorithm": other}}} | keys


def searched_by(study):
    return [Space(study.arms[arm].params).dimensions for arm in ("top", "other")]


@pytest.mark.parametrize("params", [None, RATE], ids=["default ranges", "written"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_subclass_of_any_algorithm_is_tuned_as_its_parent_is(name, params, monkeypatch):
    parent = BUILT_IN[name]
    monkeypatch.setattr(subclasses, "Child", type("Child", (modules.load(parent.code),), {}), raising=False)
    for pair in ((name, "subclasses:Child"), ("subclasses:Child", name), (name, parent.code)):
        study = StudyFile(two_arms(*pair, params=params)).load()
        top, other = searched_by(study)
        assert top == other
        assert "learning_rate" in top
        assert portfolios(study)["top"] == portfolios(study)["other"]
        assert anchors(study, {}).get("top") == anchors(study, {}).get("other")


@pytest.mark.parametrize(("top", "other"), [("ppo", "a2c"), ("td3", "ddpg"), ("td3", "stable_baselines3:DDPG")])
def test_two_stock_algorithms_stay_unrelated(top, other):
    assert searched_by(StudyFile(two_arms(top, other, params=RATE)).load())[1] == {}


def test_the_parent_goes_without_the_arguments_of_the_subclass_and_both_have_an_anchor():
    tasks = {"a": {"params": {"gamma": 0.5, "bonus": 1}}, "b": {}}
    content = two_arms(MINE, "ppo", params=RATE | {"bonus": {"low": 0, "high": 1}}, tasks=tasks)
    study = StudyFile(content | {"baseline": {"algorithm": "ppo"}}).load()
    assert study.arms["top"].tasks["a"].params == {"gamma": 0.5, "bonus": 1}
    assert study.arms["other"].tasks["a"].params == {"gamma": 0.5}
    assert anchors(study, {}) == {"top": {"bonus": 0.5, "learning_rate": 3e-4}, "other": {"learning_rate": 3e-4}}
    assert StudyFile(study.as_file()).load().arms == study.arms
    with pytest.raises(InputError, match="no such parameter"):
        StudyFile(two_arms(MINE, "ppo", params={"bonsu": 1})).load()


def test_a_subclass_inherits_suggest():
    assert StudyFile(two_arms("ppo", MINE, suggest="m:f")).load().arms["other"].suggest == "m:f"


def test_a_subclass_that_takes_less_than_its_parent_is_warned_of():
    file = StudyFile(two_arms("ppo", "subclasses:Narrow", params=RATE | {"n_steps": 32}))
    study = file.load()
    assert "n_steps" not in study.arms["other"].params
    assert ["does not take n_steps," in remark for remark in file.remarks(study)] == [True]


def test_a_class_without_its_parent_gets_no_default_ranges():
    content = {"algorithm": MINE, "env": "CartPole-v1", "timesteps": 100, "module_paths": [str(TESTS)]}
    assert StudyFile(content).load().tuned_arms() == []


def test_a_study_of_an_earlier_format_keeps_its_arms_apart():
    with sqlite3.connect(f"file:{TESTS / 'stored/2/agents/study.db'}?immutable=1", uri=True) as database:
        texts = database.execute("SELECT value_json FROM study_system_attributes WHERE key = 'tuner'").fetchall()
    header = next(found for (text,) in texts if "study" in (found := json.loads(text)))
    format_2.migrate(header, [])
    earlier = Defaults(**header["study"]["defaults"])
    for params in (None, RATE):
        study = StudyFile(two_arms("sac", "subclasses:MySAC", params=params)).load(earlier)
        assert study.tuned_arms() == ["top"]
        assert study.arms["other"].family == "other"


@pytest.mark.slow
def test_a_study_whose_subclass_inherited_nothing_gives_its_result_again(monkeypatch):
    own = {"algorithm": MINE, "params": {"n_steps": 16}}
    content = agent_study("ppo", timesteps=16, compare={"stock": {}, "mine": own}, test={"seeds": 1})
    load = StudyFile.load
    with monkeypatch.context() as patch:
        patch.setattr(StudyFile, "load", lambda file: load(file, Defaults(inherits_by_name=True)))
        before = run(content).summary()
    assert before["arms"]["mine"]["params"]["n_epochs"] == 10
    monkeypatch.delattr("tuner.coordinator.study.Runner")
    assert run(content).summary() == before


@pytest.mark.parametrize("subclass", [MINE, "subclasses:Narrow", "subclasses:MySAC"])
def test_init_compares_a_subclass_with_its_parent(subclass, cli):
    cli("init", "--algorithm", subclass, "--env", "Pendulum-v1", "--to", "mine.yaml")
    file = StudyFile("mine.yaml")
    study = file.load()
    parent, child, baseline = study.arms.values()
    assert (parent.algorithm, child.algorithm, baseline.algorithm) == (child.family, subclass, child.family)
    assert Space(parent.params).dimensions == Space(child.params).dimensions != {}
    assert file.remarks(study) == []


def test_init_still_takes_capitals_and_refuses_a_function(cli):
    for name in ("PPO", "stable_baselines3:PPO"):
        printed = cli("init", "--algorithm", name, "--env", "CartPole-v1").out
        assert "algorithm: ppo" in printed
        assert "compare" not in printed
    assert "no subclass" in cli("init", "--algorithm", "truths:bowl", "--env", "CartPole-v1", status=2).err
