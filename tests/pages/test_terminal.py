"""The terminal has what bears on the decision, in one screen."""

import re
from pathlib import Path

import pytest
from gallery import KINDS, risky_study
from helpers import function_study, run

import tuner

pytestmark = pytest.mark.slow
SCREEN = 40  # lines of 100 letters


@pytest.fixture
def show(cli, monkeypatch):
    """What `tuner show` puts on a terminal that is 100 letters wide."""
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("FORCE_COLOR", "1")
    return lambda folder: re.sub(r"\x1b\[[\d;]*m", "", cli("show", folder).out)


def height(printed):
    return sum(len(line.rstrip()) // 101 + 1 for line in printed.splitlines())


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_answer_fits_on_a_screen(kind, gallery, show):
    gallery.copy(kind)
    summary = tuner.load_results("out").summary()
    printed = show("out")
    assert height(printed) <= SCREEN
    assert summary["conclusion"] in " ".join(printed.split())
    assert "Dashboard: tuner dashboard out  # or: optuna-dashboard" in printed
    assert ("earlier test" in printed) == (kind == "growing")
    if chosen := summary["recommended"]:
        arm = summary["arms"].get(chosen, summary["baseline"])
        for own in arm.get("tasks", {"": arm}).values():
            assert all(re.search(rf"\b{name}[\w.]* = ", printed) for name in own["params"])


def test_arms_that_lost_leave_their_rows_and_their_warnings_to_the_report(show):
    """Each losing arm's winner sits on a bound of its own."""
    arms = {f"poor{k}": {"params": {"x": {"low": -9 - k, "high": -2 - k}}} for k in range(10)}
    results = run(risky_study(12, 10, {"noise": 1}, compare=arms | {"good": {}}, baseline={"params": {"x": -30}}))
    warnings = results.summary()["warnings"]
    printed = show("out")
    assert height(printed) <= SCREEN
    table = [line.split() for line in printed.splitlines()[2:11]]
    assert [row[0] for row in table] == ["good", *(f"poor{k}" for k in range(7)), "baseline"]
    assert [row[-1] for row in table] == ["recommended", *["worse"] * 8]
    assert "The report has 3 more arms." in printed
    assert "Warning" not in printed
    assert len(warnings) > 4
    assert f"The report has {len(warnings)} warnings." in printed
    assert all(warning in Path("out/report.html").read_text() for warning in warnings)


def test_a_warning_that_may_tell_why_the_baseline_won_is_shown(gallery, show):
    assert "Warning: main: the winner sits on the lower bound of x" in show(gallery["minimised"])


def test_no_warning_denies_what_the_verdict_has_proven(gallery):
    summary = tuner.load_results(gallery["several_tasks"]).summary()
    assert "better" in [comparison["verdict"] for comparison in summary["comparisons"]]
    assert summary["warnings"] == []


def test_with_repeats_a_rows_verdict_is_about_the_arm_as_its_numbers_are(show):
    """On two seeds no single winner can be proven better, while six searches prove that the arm is."""
    run(function_study("bowl", 6, 2, search={"repeats": 6}, baseline={"params": {"x": -1}}))
    assert tuner.load_results("out").summary()["comparisons"][0]["verdict"] == "better"
    assert re.search(r"^baseline .* worse", show("out"), re.M)
