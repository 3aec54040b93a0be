"""Our dashboard and the plain one, in a real browser, while a study runs and after it."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import optuna
import pytest
from browsing import MIXED, OURS, PLAIN, STUDIES, chromium, clipped, follow, serving, visit
from databases import postgres
from helpers import TESTS, X, function_study, optuna_trials, rename, run, wait_for, write
from hypothesis import given
from hypothesis import strategies as st
from optuna_dashboard import get_note, save_note

import tuner
from tuner.storage.dashboard import with_ours
from tuner.storage.opening import reading
from tuner.tools.text import figure

CARD = "[id='user-defined-plot:status']"
AFTER_SAVING = "Cannot read properties of undefined (reading 'status')"  # optuna-dashboard 0.21 logs it for any note


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        context.set_default_timeout(180_000)  # the dashboard's script takes long to load on a busy machine
        yield context


def load(name="study"):
    return optuna.load_study(study_name=name, storage="sqlite:///out/study.db")


@contextmanager
def running(*flags, sleep=1.0):
    content = function_study(runs=500, params={"x": X, "sleep": sleep}, baseline={"params": {"x": 0}})
    command = [sys.executable, "-m", "tuner.run", "--study", write(content), "--out", "out", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def words(card):
    return " ".join(card.locator(".annotation-text > tspan").all_text_contents())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["whole", "failed and diverged runs", "a recheck", "no finished trial"])
def test_ours_has_the_verdict_and_the_winner_on_the_first_screen(kind, browser):
    STUDIES[kind]()
    summary = tuner.load_results("out").summary()
    headline = summary["conclusion"] if summary["finished"] else "Stopped in the search"
    with serving(*OURS) as url, visit(browser, f"{url}/dashboard/studies/1", url) as page:
        assert headline in page.locator("#headline").text_content()
        assert page.locator("#headline").bounding_box()["y"] < 150
        if chosen := summary["recommended"]:
            row = page.locator("#headline tr", has_text=chosen.split("\x1b")[0]).first
            arm = summary["arms"].get(chosen) or summary["baseline"]
            assert {figure(arm["std_reward"]), figure(arm["mean_reward"], among=arm["interval"])} <= set(
                row.locator("td").all_text_contents()
            )
            assert row.bounding_box()["y"] < 500
        for width in (390, 640, 1280) if kind == "whole" else ():
            page.set_viewport_size({"width": width, "height": 720})
            page.reload()
            page.wait_for_selector("[id='user-defined-plot:test_scores'] .gtitle-subtitle")
            page.wait_for_selector("#headline")
            assert not [text for text in clipped(page) if len(text) > 60]  # the captions
        follow(page, "/dashboard/studies/1/note")
        page.locator("p", has_text=headline[-21:]).first.wait_for()
        follow(page, "/dashboard/studies/2")
        if summary["finished"]:
            winner = next(iter(summary["arms"].values()))["winners"][0]["trial"]
            page.locator("#headline", has_text=f"Trial {winner} is the winner").wait_for()
            page.get_by_text("Best Trial").wait_for(state="hidden")
        if kind == "whole":
            follow(page, "/dashboard/studies/2/smartSelection")
            for name in ("winner", "mean_reward", "std_reward"):
                header = page.locator("th", has_text=f"UserAttribute {name}")
                wait_for(lambda header=header: header.bounding_box()["x"] + header.bounding_box()["width"] < 1280)
            assert page.locator("tbody tr").first.bounding_box()["height"] < 100


@pytest.mark.slow
def test_the_plain_one_names_the_winner_and_has_the_importance_of_the_report(browser):
    results = run(function_study("mixed", 60, params=MIXED))
    winner, bars = results.summary()["arms"]["main"]["winners"][0]["trial"], results.figures()["importances"]
    with serving(*PLAIN) as url, visit(browser, f"{url}/dashboard/studies/2", url) as page:
        (tested,) = optuna_trials("study")
        result = f"mean {figure(tested.value)}, std {figure(tested.user_attrs['std_reward'])}"
        label = page.locator(".ytitle", has_text=f"winner {winner}: {result} (in the test)")
        box = wait_for(label.bounding_box)  # there is none while it is drawn again
        assert 64 < box["y"] < 720 - box["height"]
        page.wait_for_selector("[id='user-defined-plot:importances'] .gtitle-subtitle")
        assert "only its luckiest" in words(page.locator(CARD))
        assert not [text for text in clipped(page) if len(text) > 60]
        with urllib.request.urlopen(f"{url}/api/studies/2/param_importances") as answer:
            own = {each["name"]: each["importance"] for each in json.load(answer)["param_importances"][0]}
        assert own == pytest.approx(dict(zip(bars.layout.yaxis.ticktext, bars.data[0].x, strict=True)), abs=1e-6)
        follow(page, "/dashboard/studies/2/smartSelection")
        page.get_by_text("mean_reward").first.wait_for()
        follow(page, "/dashboard/studies/1")
        page.locator(".ytitle", has_text=f"{result}: use main").wait_for()
    marked = [trial for trial in optuna_trials("study/main/0") if "winner" in trial.user_attrs]
    assert {trial.user_attrs.get("source_trial", trial.number) for trial in marked} == {winner}


@pytest.mark.slow
def test_a_running_study_shows_how_it_stands_in_the_plain_one_and_takes_a_note(browser):
    with running("--workers", "1") as process:
        wait_for(Path("out/resolved.yaml").exists)
        with serving(*PLAIN) as url, visit(browser, f"{url}/dashboard/studies/1", url, AFTER_SAVING) as page:
            page.locator(CARD, has_text="leader").wait_for()
            first = words(page.locator(CARD))
            assert re.match(r"Running the search: \d+ of 500 tuning runs", first)
            page.locator(CARD, has_text=re.compile("should end at about.*leader is")).wait_for()
            wait_for(lambda: page.wait_for_timeout(200) or words(page.locator(CARD)) != first)

            follow(page, "/dashboard/studies/1/note")
            page.get_by_test_id("EditIcon").click()
            editor = page.locator("textarea").first
            editor.fill(editor.input_value() + "Ask about the wind.")
            page.wait_for_timeout(4000)  # our part changes meanwhile
            page.get_by_role("button", name="Save").click()
            wait_for(lambda: page.wait_for_timeout(200) or "the wind" in get_note(load()))
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    assert re.findall("Stopped|is running|Ask about the wind", get_note(load())) == ["Stopped", "Ask about the wind"]


@pytest.mark.slow
def test_ours_saves_a_note_and_keeps_it_and_the_figures_through_a_rename_and_a_deletion(browser, gallery):
    gallery.copy("minimised")
    with serving(*OURS) as url, visit(browser, f"{url}/dashboard/studies/1/note", url) as page:
        page.get_by_test_id("EditIcon").click()
        editor = page.locator("textarea").first
        editor.fill(editor.input_value() + "Ask about the wind.")
        page.get_by_role("button", name="Save").click()
        page.get_by_text("Success to save the note").wait_for()
        page.get_by_text("Markdown Editor").wait_for(state="detached")
        note = get_note(load())
        assert note.endswith("the wind.")

        follow(page, "/dashboard/")
        page.locator(".MuiCard-root", has_text="1. study").get_by_label("rename study").click()
        for name, complaint in (("study/main/0", "visible"), ("mine", "hidden")):  # the dialog takes a name late
            page.get_by_role("dialog").get_by_role("textbox").fill(name)
            page.get_by_text("is already used").wait_for(state=complaint)
        page.get_by_role("dialog").get_by_role("button", name="Rename").click()
        page.locator(".MuiCard-root", has_text="3. mine").wait_for()
        assert get_note(load("mine")) == note
        assert page.request.get(f"{url}/headline/").json()["paragraphs"][0].startswith("Use the baseline")

        page.locator(".MuiCard-root", has_text="3. mine").get_by_label("delete study").click()
        page.get_by_role("dialog").get_by_role("button", name="Yes").click()
        page.get_by_text("3. mine").wait_for(state="detached")
        assert get_note(load()) == note
        follow(page, f"/dashboard/studies/{load()._study_id}")
        page.wait_for_selector("[id='user-defined-plot:test_scores'] .gtitle-subtitle")


@pytest.mark.slow
def test_ours_does_not_rename_or_delete_the_only_copy_of_an_earlier_version(browser):
    shutil.copytree(TESTS / "stored/2/function_grown", "out")
    before = tuner.load_results("out").summary()
    with serving(*OURS) as url:
        for study_id in (1, 2):
            address = f"{url}/api/studies/{study_id}"
            renaming = browser.request.post(f"{address}/rename", data={"study_name": "mine"})
            for answer in (renaming, browser.request.delete(address)):
                assert answer.status == 409
                assert "would lose them" in answer.json()["reason"]
    assert tuner.load_results("out").summary() == before


@pytest.mark.slow
def test_ours_waits_for_a_study_that_starts_on_postgresql(browser):
    with postgres() as server, running("--workers", "1", "--storage", server.url):
        wait_for(Path("out/.lock").exists)
        with serving(*OURS, "--storage", server.url) as url, visit(browser, f"{url}/dashboard/", url) as page:
            page.locator("#headline", has_text=re.compile("Running the search.*main: the leader is", re.S)).wait_for()
            page.get_by_text("study/main/0").click()
            page.get_by_text(re.compile(r"trial score \(search: \d+ of 500")).first.wait_for()


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "1"])
def test_the_page_stays_fresh_during_one_long_run(workers):
    with running("--workers", workers, sleep=1e6):
        wait_for(Path("out/resolved.yaml").exists)
        seen, deadline = set(), time.monotonic() + 30
        while len(seen) < 4:
            assert time.monotonic() < deadline
            seen.add(load().user_attrs.get("tuner_says"))
            time.sleep(0.3)
        states = [trial.state.name for trial in optuna_trials("study/main/0")]
        assert len(states) > 1
        assert states == ["RUNNING"] + ["WAITING"] * (len(states) - 1)
        assert [trial.number for trial in optuna_trials("study/main/0") if trial.datetime_start] == [0]


@pytest.mark.slow
def test_a_note_stays_through_growth_and_a_rename_and_the_old_verdict_goes():
    run(function_study())
    save_note(load(), f"Above.\n\n{get_note(load())}Below, in €. " + "x" * 5000)
    save_note(load("study/main/0"), "All mine.")
    rename("study", "other")
    conclusion = run(function_study(test_seeds=9)).summary()["conclusion"]
    note = get_note(load("other"))
    assert (note.count("Its mean test"), conclusion in note) == (1, True)
    assert all(text in note for text in ("Above.", "Below, in €. " + "x" * 5000))
    assert get_note(load("study/main/0")).endswith("All mine.")


@pytest.mark.slow
def test_the_verdict_comes_back_to_a_note_that_was_saved_from_an_editor_opened_earlier(gallery, cli):
    gallery.copy("minimised")
    note = get_note(load())
    save_note(load(), with_ours("Mine.", "The study is running."))
    cli("report", "out")
    assert get_note(load()) == f"{note}Mine."


@pytest.mark.slow
@pytest.mark.parametrize("new", ["mine", None])
def test_a_page_of_a_stopped_study_says_so_again_after_a_rename_or_a_deletion(new, gallery, cli):
    gallery.copy("growing")
    rename("study", new)
    rename("study/main/0", new and "search")
    cli("report", "out")
    assert load(new or "study").metric_names == ["test mean (stopped)"]
    assert "from an earlier test" in get_note(load(new or "study"))


@pytest.mark.slow
def test_the_notes_of_another_study_in_the_database_are_kept_too(cli):
    for name in ("study", "other"):
        run(function_study(name=name), name, storage="sqlite:///both.db")
    other = optuna.load_study(study_name="other", storage="sqlite:///both.db")
    save_note(other, "Mine.")
    with reading(Path("study"), "sqlite:///both.db") as (store, _):
        store.keep_notes()
    rename("other", None, "sqlite:///both.db")
    cli("report", "other", "--storage", "sqlite:///both.db")
    assert get_note(optuna.load_study(study_name="other", storage="sqlite:///both.db")).endswith("Mine.")


@pytest.mark.slow
def test_with_repeats_only_the_setting_that_is_handed_over_is_recommended(gallery):
    gallery.copy("repeats")
    summary = tuner.load_results("out").summary()
    chosen = summary["recommended"]
    repeat = summary["arms"][chosen]["repeat"]
    (marked,) = [trial for trial in optuna_trials("study") if "winner" in trial.user_attrs]
    assert marked.user_attrs["params"] == summary["arms"][chosen]["params"]
    assert f"mean {figure(marked.value)}, std {figure(marked.user_attrs['std_reward'])}" in load().metric_names[0]
    for number in range(3):
        verdict = "recommends it;" if number == repeat else f"the winner of repeat {repeat} instead"
        assert verdict in load(f"study/{chosen}/{number}").user_attrs["tuner_says"]


@pytest.mark.slow
def test_the_page_of_a_search_whose_winner_loses_runs_says_so_beside_its_mean(gallery):
    gallery.copy("lost_runs")
    lost = tuner.load_results("out").summary()["arms"]["fragile"]["test_failures"]
    page = load("study/fragile/0")
    assert f"{lost} of 10 lost" in page.metric_names[0]
    assert f"{lost} of 10 lost" in page.user_attrs["tuner_says"].splitlines()[0]


@pytest.mark.slow
def test_after_more_seeds_the_recommended_trial_is_the_one_with_the_reported_mean():
    run(function_study())
    mean = run(function_study(test_seeds=9)).summary()["arms"]["main"]["mean_reward"]
    assert [trial.value for trial in optuna_trials("study") if "winner" in trial.user_attrs] == [mean]


def test_the_note_of_format_1_is_replaced_and_what_follows_it_stays():
    shutil.copytree(TESTS / "stored/1/finished", "out")
    for study in map(load, optuna.get_all_study_names("sqlite:///out/study.db")):
        assert get_note(study)
        assert with_ours(get_note(study) + "\n\nMine.", "New.") == with_ours("Mine.", "New.")


@given(st.text("ab\n|*", min_size=1), st.text("cd \n"), st.integers(0, 30))
def test_whatever_the_user_types_anywhere_in_a_note_stays(ours, typed, place):
    note = with_ours("", ours)
    line = [0, *(found.end() for found in re.finditer("\n", note))][place % note.count("\n")]
    edited = f"{note[:line]}<{typed}>\n{note[line:]}"
    assert f"<{typed}>" in with_ours(with_ours(edited, "newer"), "newest")
    assert with_ours(note, "newer") == with_ours("", "newer")
