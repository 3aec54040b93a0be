"""Nothing that a user can ordinarily do destroys a study."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath

import optuna
import optuna_dashboard
import pytest
from helpers import TESTS, X, calls, fingerprint, function_study, optuna_trials, rename, run, write
from releases import assert_as_released

import tuner
from tuner.storage.location import sqlite_uri
from tuner.storage.opening import reading

pytestmark = pytest.mark.slow

CONTENT = function_study("patchy", params={"x": X, "log": "calls.log"}, baseline={"params": {"x": 0}})
MORE = {"search.runs": 20}


@pytest.mark.parametrize(
    "renames",
    [
        [("study", "mine")],
        [("study", "mine"), ("mine", "study")],
        [("study/main/0", "search")],
        [("study", "a"), ("study/main/0", "study"), ("a", "study/main/0")],
    ],
    ids=str,
)
def test_a_renamed_study_opens_whole_and_goes_on(renames):
    first = fingerprint(run(CONTENT))
    for old, new in renames:
        rename(old, new)
    trained = len(calls())
    assert fingerprint(tuner.load_results("out")) == fingerprint(run(CONTENT)) == first
    assert len(calls()) == trained
    run(CONTENT, "twin")
    assert fingerprint(run(CONTENT, overrides=MORE)) == fingerprint(run(CONTENT, "twin", overrides=MORE))
    assert fingerprint(tuner.load_results("out")) == fingerprint(tuner.load_results("twin"))
    assert len(optuna.get_all_study_names("sqlite:///out/study.db")) == 2


@pytest.mark.parametrize("part", ["study", "study/main/0"])
@pytest.mark.parametrize("new", ["mine", None])
def test_a_part_that_is_renamed_or_deleted_while_the_study_runs_is_whole_in_the_end(part, new):
    content = function_study("meddling", params={"x": X, "log": "calls.log"})
    Path("meddle").write_text(f"import helpers; helpers.rename({part!r}, {new!r})")
    run(content)
    assert fingerprint(tuner.load_results("out")) == fingerprint(run(content, "undisturbed"))
    values = [[trial.value for trial in optuna_trials(*each)] for each in ((new or part, "out"), (part, "undisturbed"))]
    assert values[0] == values[1]


def test_a_study_with_more_choices_than_at_first_can_be_renamed():
    for choices, runs in (([0, 1], 8), ([0.3, 1, 0], 20)):
        first = fingerprint(run(function_study(runs=runs, params={"x": {"choices": choices}})))
    rename("study/main/0", "search")
    rename("study", "tests")
    assert fingerprint(tuner.load_results("out")) == first


def dashboard_page(name):
    """Its label, the names of its figures, its trials' values, and the notes of the user by trial."""
    storage = optuna.storages.RDBStorage("sqlite:///out/study.db")
    study = optuna.load_study(study_name=name, storage=storage)
    attributes = storage.get_study_system_attrs(study._study_id)
    notes = {trial.number: optuna_dashboard.get_note(optuna.Trial(study, trial._trial_id)) for trial in study.trials}
    figures = {key.split(":")[2] for key in attributes if "plot_data" in key}
    own_note = optuna_dashboard.get_note(study).rpartition("go below)")[2].strip()
    storage.engine.dispose()
    return study.metric_names, figures, [trial.value for trial in study.trials], notes, own_note


def write_notes(name):
    study = optuna.load_study(study_name=name, storage="sqlite:///out/study.db")
    optuna_dashboard.save_note(study, optuna_dashboard.get_note(study) + "of the page")
    optuna_dashboard.save_note(optuna.Trial(study, study.trials[1]._trial_id), "of a trial")


@pytest.mark.parametrize("part", ["study", "study/main/0"])
@pytest.mark.parametrize("new", ["mine", None])
@pytest.mark.parametrize("command", ["run", "report"])
def test_a_page_that_was_renamed_or_deleted_gets_its_results_figures_and_notes_back(part, new, command, cli):
    first = fingerprint(run(CONTENT))
    write_notes(part)
    before = dashboard_page(part)
    assert before[1:] != (set(), [], {}, "")
    with reading(Path("out"), None) as (store, _):
        store.keep_notes()  # as `tuner dashboard` does before it deletes a page
    rename(part, new)
    assert fingerprint(tuner.load_results("out")) == first
    cli("report", "out") if command == "report" else run(CONTENT)
    assert dashboard_page(new or part) == before


def test_renaming_a_search_that_goes_on_moves_no_note():
    run(CONTENT)
    write_notes("study/main/0")
    rename("study/main/0", "mine")
    run(CONTENT, overrides=MORE)
    *_, notes, own_note = dashboard_page("mine")
    assert {number: note for number, note in notes.items() if note} == {1: "of a trial"}
    assert own_note == "of the page"


def test_a_deleted_part_of_an_earlier_format_is_named():
    shutil.copytree(TESTS / "stored/2/function_grown", "out")
    rename("function_grown", None)
    with pytest.raises(tuner.InputError, match=r"lacks 'function_grown'.*deleted"):
        tuner.load_results("out")


@pytest.mark.parametrize("name", ["agents", "agents_in_test", "function_grown", "function_in_race"])
@pytest.mark.parametrize("back", [False, True])
def test_a_renamed_study_of_format_1_is_rebuilt_and_says_what_was_lost(name, back):
    shutil.copytree(TESTS / "stored/1" / name, "out")
    shutil.copy(TESTS / "stored/world.py", ".")
    file = shutil.copy("out/study.json", f"{name}.json")
    before = tuner.load_results("out")
    rename(name, "mine")
    if back:
        rename("mine", name)
    after = tuner.load_results("out")
    assert_as_released(after, json.loads(Path("out/expected.json").read_text())["read"])
    assert "What is lost is" in after.summary()["warnings"][0]
    assert len(before.episodes.merge(run(file, overrides={"test.seeds": 7}).episodes)) == len(before.episodes)
    assert tuner.load_results("out").summary()["finished"]


def test_without_its_resolved_file_it_is_refused_and_a_renamed_search_needs_none():
    shutil.copytree(TESTS / "stored/1/agents", "out")
    Path("out/resolved.yaml").unlink()
    before = fingerprint(tuner.load_results("out"))
    rename("agents/ars/0", "search")
    assert fingerprint(tuner.load_results("out")) == before
    rename("agents", "mine")
    with pytest.raises(tuner.InputError, match=r"lost its header.*resolved\.yaml"):
        tuner.load_results("out")


def test_a_copy_that_fails_the_integrity_check_is_refused_and_left_as_it_is():
    run(CONTENT)
    with closing(sqlite3.connect("out/study.db")) as database:
        size = database.execute("PRAGMA page_size").fetchone()[0]
        page = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'ix_trials_study_id'").fetchone()[0]
    content = bytearray(Path("out/study.db").read_bytes())
    content[(page - 1) * size + 3 : (page - 1) * size + 5] = (1).to_bytes(2)  # as if that page were an older one
    Path("out/study.db").write_bytes(content)
    with pytest.raises(tuner.InputError, match="is damaged"):
        run(CONTENT, overrides=MORE)
    assert Path("out/study.db").read_bytes() == content


@pytest.mark.parametrize("text", [os.fsdecode(b"gel\xe4nde"), "nul\0", "a/b\n'c\" %s {x} 名"])
def test_any_text_in_a_name_or_a_folder(text, cli):
    folder = Path(text.replace("\0", ""))
    folder.mkdir(parents=True)
    content = function_study(name=text, description=text, compare={text: {"params": {"note": text}}})
    cli("run", "--study", write(content, folder / "study.json"), "--out", folder / "out", "--workers", 0)
    cli("report", folder / "out", "--csv")
    assert tuner.load_results(folder / "out").summary()["finished"]


def test_a_windows_network_path_has_no_host_in_its_uri():
    assert sqlite_uri(PureWindowsPath(r"\\nas\share\a b\study.db"), "rw") == "file:////nas/share/a%20b/study.db?mode=rw"
    assert sqlite_uri(PureWindowsPath(r"C:\x\study.db"), "ro") == "file:///C:/x/study.db?mode=ro"
