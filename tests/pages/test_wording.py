"""What the sentences say, for studies whose truth is known."""

from pathlib import Path

import pytest
from helpers import X, function_study, run, write

from tuner.pages.methods import methods
from tuner.pages.settings import description
from tuner.results import load_analysis
from tuner.tools.text import span


def test_an_interval_has_the_digits_to_tell_its_ends_apart():
    assert (span([0.99901, 0.99934]), span([-231.4, -170.2])) == ("0.9990 to 0.9993", "-231 to -170")


@pytest.mark.slow
def test_the_arms_are_described_by_what_sets_them_apart():
    arms = {"low": {"params": {"offset": -1}}, "high": {"params": {"offset": 1}}}
    run(function_study(params={"x": X, "noise": 0.1}, compare=arms, baseline={"params": {"x": 0, "offset": 0}}))
    assert [description(load_analysis("out"), name) for name in ("low", "baseline")] == [
        "Tunes x. It has offset = -1.",
        "Not tuned. It has x = 0, offset = 0.",
    ]


@pytest.mark.slow
def test_the_terminal_gives_the_tuned_values_first_and_says_what_it_counts(cli):
    study = write(function_study(params={"noise": 0.1, "x": X}))
    printed = cli("run", "--study", study, "--workers", 0, "--out", "out")
    x = load_analysis("out").arms["main"].params["x"]
    assert f"Tuned:     x = {x:.4g}\nSettings:  noise = 0.1\n" in printed.out
    assert "done: 12 tuning runs and 4 test runs" in printed.err


def test_an_unfinished_study_has_a_leader_and_no_race_or_test_in_its_methods(cli, gallery):
    gallery.copy("unfinished")
    analysis = load_analysis("out")
    text = " ".join(methods(analysis).values())
    assert "7 runs" in text
    assert not any(word in text.lower() for word in ("race", "test", "winner", "diverged"))
    best = analysis.trials.loc[analysis.trials.search_reward.idxmax()]
    assert f"main: the leader is trial {best.trial}," in cli("show", "out").out
    assert "tuner finish out" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_the_methods_of_a_recheck_speak_of_no_proposals(gallery):
    tuning = methods(load_analysis(gallery["recheck"]))["Tuning"]
    assert ("10 best trials of the Optuna study old" in tuning, "proposed" in tuning) == (True, False)


@pytest.mark.parametrize(("low", "is_advised"), [(1, False), (2, True)])
@pytest.mark.slow
def test_no_wider_range_is_advised_below_a_count_of_one(low, is_advised):
    warnings = run(function_study(params={"x": {"low": low, "high": 9, "type": "int"}})).summary()["warnings"]
    assert any("A wider range" in warning for warning in warnings) == is_advised
