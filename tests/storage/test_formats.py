"""What earlier versions stored opens whole, and goes on. tests/stored/make.py wrote the studies."""

import inspect
import json
import shutil
import signal
import sqlite3
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import traces
from helpers import TESTS, agent_study, assert_alike, fingerprint, function_study, python, run
from releases import assert_as_released
from sb3_contrib import ARS
from stable_baselines3 import PPO

import tuner
from tuner.algorithms import BUILT_IN
from tuner.algorithms.parameters import Parameter
from tuner.coordinator import headers
from tuner.history import Header
from tuner.records.handling import Handling
from tuner.records.runs import Run, Trial
from tuner.storage.record import FORMAT
from tuner.study_file import resolving
from tuner.study_file.merging import merge
from tuner.study_file.yaml_text import Document

STORED = TESTS / "stored"
STUDIES = sorted(str(path.parent.relative_to(STORED)) for path in STORED.glob("*/*/study.json"))
ONLY_READ = sorted(
    str(path.relative_to(STORED)) for name in ("recheck", "ablated") for path in STORED.glob(f"*/{name}")
)
FINISHED = {"function_grown", "agents", "default_ranges", "shaped", "minimised", "timed", "arm_removed"}
FINISHED |= {"tasks", "best_checkpoint"}
HANDLED_OTHERWISE = {"1/levels": "each episode got a new instance", "1/global_generator": "never reached"}
GROWTH = {"test.seeds": 7}


def unpack(name):
    """Into `out`, with its study file and its modules beside that. Gives the file, and what is expected of it."""
    shutil.copytree(STORED / name, "out")
    for module in ("world.py", "asking.py"):
        shutil.copy(STORED / module, ".")
    file = shutil.copy("out/study.json", f"{Path(name).name}.json")
    return file, json.loads(Path("out/expected.json").read_text())


def files(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stored_format():
    with sqlite3.connect("out/study.db") as database:
        (header,) = database.execute("SELECT value_json FROM study_system_attributes WHERE key = 'tuner'").fetchone()
    return json.loads(header)["format"]


@pytest.mark.parametrize("name", STUDIES + ONLY_READ)
@pytest.mark.slow
def test_reading_shows_what_the_release_showed_and_writes_nothing(name, cli):
    shutil.copytree(STORED / name, "out")
    before, expected = files(), json.loads(Path("out/expected.json").read_text())
    results = tuner.load_results("out")
    assert_as_released(results, expected["read"])
    assert traces.of_results(results)["checksum"] == expected["read"]["checksum"]
    cli("show", "out")
    assert files() == before
    cli("report", "out", "--csv")
    assert files().items() >= before.items()


@pytest.mark.parametrize("name", [name for name in STUDIES if name not in HANDLED_OTHERWISE])
@pytest.mark.slow
def test_a_study_goes_on_to_the_result_that_the_release_gave_as_far_as_the_method_is_the_same(name):
    file, expected = unpack(name)
    before = tuner.load_results("out").episodes
    results = run(file, overrides=GROWTH)
    got, expected = traces.of_results(results), expected["grown"]
    if name == "1/function_in_search":  # today's method proposes the rest
        assert got["summary"]["finished"]
        assert got["runs"]["phase"][-7:] == ["test"] * 7
        assert len(got["runs"]["seed"]) == len(expected["runs"]["seed"])
    else:
        assert_as_released(results, expected, rel=1e-9 if "function" in name else 2e-3)
    assert len(before.merge(results.episodes)) == len(before)
    assert stored_format() == FORMAT
    assert fingerprint(tuner.load_results("out")) == fingerprint(results)


@pytest.mark.parametrize("name", [name for name in STUDIES if Path(name).name in FINISHED])
@pytest.mark.slow
def test_a_finished_study_trains_nothing(name, monkeypatch):
    file, expected = unpack(name)
    monkeypatch.delattr("tuner.coordinator.study.Runner")
    monkeypatch.delattr("tuner.coordinator.sources.job_errand")
    assert_as_released(run(file), expected["read"])


@pytest.mark.parametrize("state", ["finished", "interrupted"])
@pytest.mark.slow
def test_the_studies_on_cartpole_open_and_go_on(state):
    shutil.copytree(STORED / "1" / state, "out")
    before, expected = tuner.load_results("out"), json.loads(Path("out/expected.json").read_text())
    assert len(before.runs) == expected["runs"]
    assert len(before.episodes) == expected["episodes"]
    assert before.summary()["arms"]["common"]["mean_reward"] == expected["mean_reward"]
    after = run(STORED / "1/study.yaml", "out", overrides={"test.seeds": 4})
    assert len(before.episodes.merge(after.episodes)) == len(before.episodes)

    # A new study searches by today's method, so it is given the winner.
    arms = after.summary()["arms"]
    winner = {f"params.{name}": arms["common"]["params"][name] for name in ("n_delta", "delta_std")}
    new_arms = run(STORED / "1/study.yaml", "new", overrides={"test.seeds": 4, **winner}).summary()["arms"]
    for key in ("mean_reward", "std_reward", "interval", "test_seeds"):
        assert [arm[key] for arm in arms.values()] == [arm[key] for arm in new_arms.values()]
    assert arms["common"]["search_runs"] == 8


@pytest.mark.parametrize("name", [name for name in STUDIES if Path(name).name == "agents"])
@pytest.mark.parametrize(("arm", "cls"), [("ars", ARS), ("ppo", PPO)])
@pytest.mark.slow
def test_stored_agents_load_retrain_and_export(name, arm, cls, cli):
    unpack(name)
    stored = tuner.load_results("out").runs.query("arm == @arm and reported").iloc[0]
    cli("retrain", "out", "--arm", arm, "--seed", stored.seed, "--to", "again")
    old, new = (cls.load(Path(folder, "model.zip")).policy.parameters_to_vector() for folder in (stored.model, "again"))
    assert new == pytest.approx(old, abs=1e-4)
    assert "world" in cli("export", "out", "--arm", arm, "--format", "zoo").out
    is_chosen = (tuner.load_results("out").summary()["agent"] or {}).get("arm") == arm
    exported = cli("export", "out", "--arm", arm, "--format", "enjoy").out
    assert ("the chosen agent" if is_chosen else "test runs") in exported
    names = {}
    sys.path.insert(0, "")  # as for a script beside its module
    exec(cli("export", "out", "--arm", arm, "--format", "script").out, names)
    assert names["model"].num_timesteps >= 200


@pytest.mark.slow
def test_a_kill_during_the_migration_loses_nothing():
    file, expected = unpack("1/function_in_race")
    killed_at_the_fifth_trial = f"""
import os, tuner
from tuner.storage import record
written, write = [], record._put
def dying(*arguments):
    written.append(write(*arguments))
    if len(written) == 5:
        os.kill(os.getpid(), 9)
record._put = dying
tuner.run_study({file!r}, "out", workers=0)
"""
    python("-c", killed_at_the_fifth_trial, status=-signal.SIGKILL)
    assert_as_released(tuner.load_results("out"), expected["read"])
    assert stored_format() == 1
    assert_as_released(run(file, overrides=GROWTH), expected["grown"])


def test_a_newer_format_is_refused_with_the_version_to_install():
    run(function_study())
    with sqlite3.connect("out/study.db") as database:
        header = json.dumps({"format": 99, "written_by": "7.1.0"})
        database.execute("UPDATE study_system_attributes SET value_json = ? WHERE key = 'tuner'", [header])
    before = files()
    for attempt in (lambda: tuner.load_results("out"), lambda: run(function_study())):
        with pytest.raises(tuner.InputError, match=r"format 99.*Install tuner 7\.1\.0 or later"):
            attempt()
    assert files() == before


def change_the_defaults(monkeypatch):
    keys = merge(resolving.todays_keys(), {"seed": 5, "search": {"window": 9}, "evaluation": {"checkpoints": 3}})
    monkeypatch.setattr(resolving, "todays_keys", lambda: keys)
    ars = BUILT_IN["ars"]
    parameters = ars.parameters | {"alive_bonus_offset": Parameter(float, 2.0), "verbose": Parameter(int, 0)}
    ranges = {"delta_std": {"low": 1, "high": 2}}
    monkeypatch.setitem(BUILT_IN, "ars", replace(ars, parameters=parameters, ranges=lambda timesteps: ranges))


@pytest.mark.parametrize("begun_by", ["format 1", "today's version"])
@pytest.mark.slow
def test_a_key_that_is_left_out_keeps_the_default_that_the_study_began_with(begun_by, monkeypatch):
    file, expected = unpack("1/default_ranges")
    if begun_by != "format 1":
        shutil.rmtree("out")
        run(file)
        run(file, "unchanged")
        expected["grown"] = traces.of_results(run(file, "unchanged", overrides=GROWTH))
    resolved = Document.open(Path("out/resolved.yaml")).content
    change_the_defaults(monkeypatch)
    assert_as_released(run(file, overrides=GROWTH), expected["grown"], rel=2e-3)
    resolved["test"]["seeds"] = 7
    del resolved["module_paths"]
    assert_alike(Document.open(Path("out/resolved.yaml")).content, resolved)
    assert run(file, "new").summary()["arms"]["main"]["params"]["alive_bonus_offset"] == 2


@pytest.mark.slow
def test_removing_a_key_that_was_written_is_a_change_even_if_it_is_todays_default(monkeypatch):
    written = agent_study(env="probes:Walk", params={"alive_bonus_offset": 2}, seed=5)
    run(written)
    change_the_defaults(monkeypatch)
    with pytest.raises(tuner.InputError, match=r"(?s)seed: 5 -> 0.*alive_bonus_offset: 2.0 -> 0.0"):
        run(agent_study(env="probes:Walk"))
    assert run(written | {"params": written["params"] | {"verbose": 0}}).summary()["finished"]


@pytest.mark.slow
def test_under_a_new_method_only_an_unfinished_study_goes_on_and_says_so(monkeypatch):
    monkeypatch.setattr(headers, "METHOD_VERSION", 99)
    for name, said in {"1/function_in_race": True, "1/function_grown": False}.items():
        file, _ = unpack(name)
        before, results = tuner.load_results("out").episodes, run(file)
        assert ("from then, and goes on with version 99" in str(results.summary()["warnings"])) == said
        assert len(before.merge(results.episodes)) == len(before)
        shutil.rmtree("out")


@pytest.mark.parametrize(("name", "fault"), HANDLED_OTHERWISE.items())
@pytest.mark.slow
def test_a_study_whose_environment_would_now_be_handled_otherwise_cannot_grow_and_stays_whole(name, fault):
    file, expected = unpack(name)
    with pytest.raises(tuner.InputError, match=f"(?s){fault}.*--set search.start_from=out"):
        run(file, overrides=GROWTH)
    assert_as_released(tuner.load_results("out"), expected["read"])


def test_no_stored_record_changes_without_a_look_at_the_format():
    """A change here after a release needs the next format, and a migration."""
    fields = {
        record.__name__: sorted(inspect.signature(record).parameters) for record in (Header, Trial, Run, Handling)
    }
    assert fields == json.loads((STORED / "fields.json").read_text())
