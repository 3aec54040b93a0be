"""Each claim of a caption, a table or the methods, held against the tables of the gallery's studies."""

import functools
import html
import re

import optuna
import pytest
from gallery import KINDS, LONG, risky_study
from helpers import run

from tuner.pages import rows
from tuner.pages.conclusion import conclusion
from tuner.pages.figures import all_charts
from tuner.pages.methods import methods
from tuner.results import load_analysis

pytestmark = pytest.mark.slow
LOST = ("diverged", "failed")


@functools.cache
def pages_of(folder):
    analysis = load_analysis(folder)
    return analysis, all_charts(analysis)


def plain(label):
    return html.unescape(label.replace("<br>", "")).replace(" ", "")


def labels(chart):
    return [plain(tick) for tick in chart.layout["yaxis"]["ticktext"]]


def report_text(folder):
    return html.unescape((folder / "report.html").read_text().partition("<script>")[0])


def as_dicts(table):
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


@pytest.mark.parametrize("kind", ["plain", "lost_runs", "stand_ins", "repeats", "minimised", "recheck", "night"])
def test_a_dot_is_a_test_run_that_finished_and_each_row_counts_those_that_did_not(kind, gallery):
    analysis, charts = pages_of(gallery[kind])
    chart = charts["test_scores"]
    tested = analysis.runs.query("reported")
    for row, label in zip(as_dicts(rows.arm_rows(analysis)), labels(chart), strict=True):
        own = tested[tested.arm == row["arm"]]
        lost = own.state.isin(LOST).sum()
        assert row["runs"] == (f"{len(own)}, {lost} lost" if lost else str(len(own)))
        assert label == row["arm"] + (f"({lost}of{len(own)}lost)" if lost else "")

        seeds, mean = (trace for trace in chart.traces if trace["legendgroup"] == row["arm"])
        marks = list(zip(seeds["x"], seeds["marker"]["symbol"], strict=True))
        assert [x for x, symbol in marks if symbol == "circle"] == pytest.approx(
            own[own.state == "complete"].mean_reward.tolist(), rel=1e-6
        )
        assert [x for x, symbol in marks if symbol == "x"] == ([-500] * lost if kind == "stand_ins" else [])
        assert mean["x"] == pytest.approx([own.mean_reward.mean()], rel=1e-6)
    assert ("A run is lost if" in chart.caption) == tested.state.isin(LOST).any()
    assert ("Crosses" in chart.caption) == (kind == "stand_ins")


def test_a_mean_that_has_stand_ins_says_so():
    content = risky_study(1, 10, {"x": 0, "diverges": 0.4}, evaluation={"episodes": 1, "failure_reward": -500})
    results = run(content)
    lost = results.runs.state.isin(LOST).sum()
    assert f"with {lost} lost runs counted as -500" in results.summary()["conclusion"]
    assert "The means count it as -500" in report_text(results.folder)


@pytest.mark.parametrize("kind", ["plain", "lost_runs", "stand_ins", "repeats", "unfinished", "growing"])
def test_the_marks_of_a_search_are_what_its_caption_says(kind, gallery):
    analysis, charts = pages_of(gallery[kind])
    chart = charts["history"]
    expected = {}
    unscored = 0
    for (arm, repeat, trial), own in analysis.runs.query("phase == 'search'").groupby(["arm", "repeat", "trial"]):
        if repeat != (analysis.arms[arm].repeat or 0):
            continue
        if own.mean_reward.isna().all():
            unscored += 1
        elif own.state.isin(LOST).any():
            expected[arm, trial] = "x"
        else:
            expected[arm, trial] = "circle-open" if own.state.eq("pruned").any() else "circle"
    drawn = {}
    for trace in chart.traces:
        if trace["showlegend"]:
            marks = zip(trace["x"], trace["marker"]["symbol"], strict=True)
            drawn |= {(trace["legendgroup"], trial): symbol for trial, symbol in marks}
    assert drawn == expected
    assert ("A cross" in chart.caption) == ("x" in drawn.values())
    assert ("A ring" in chart.caption) == ("circle-open" in drawn.values())
    assert ("A star" in chart.caption) == any(trace["x"] for trace in chart.traces if not trace["showlegend"])
    assert re.findall(r"(\d+) settings? lost every run", chart.caption) == ([str(unscored)] if unscored else [])


def test_the_race_shows_what_it_ranked_by_also_where_the_best_mean_dropped_out():
    results = run(risky_study(70, 2, {"noise": 30}, search={"finalists": 12}))
    lines = results.figures()["race"].data
    raced = results.runs.query("phase == 'confirm'")
    upsets = 0
    for number in range(1, max(max(line.x) for line in lines)):
        field = [line for line in lines if number in line.x]
        stayed = [line for line in field if number + 1 in line.x]
        dropped = [line for line in field if number + 1 not in line.x]
        assert len(dropped) == len(field) // 2
        assert min(line.y[number - 1] for line in stayed) >= max(line.y[number - 1] for line in dropped)

        runs = {line.name: raced[raced.trial == int(line.name.split()[1])].mean_reward for line in field}
        means = {name: own.head(len(runs[dropped[0].name])).mean() for name, own in runs.items()}
        upsets += min(means[line.name] for line in stayed) < max(means[line.name] for line in dropped)
    assert upsets
    best = max(lines, key=lambda line: (len(line.x), line.y[-1]))
    assert best.name == f"trial {results.summary()['arms']['main']['winners'][0]['trial']}"
    assert best.line.width == max(line.line.width for line in lines)


@pytest.mark.parametrize(("kind", "is_comparable"), [("another_test_environment", False), ("plain", True)])
def test_a_gap_is_called_luck_only_if_the_search_and_the_test_can_be_compared(kind, is_comparable, gallery):
    chart = pages_of(gallery[kind])[1]["luck"]
    assert ("luck" in chart.title) == is_comparable
    assert ("overstates" in chart.caption) == is_comparable
    assert ("cannot be compared" in chart.caption) != is_comparable
    assert ("flatter" in report_text(gallery[kind])) == is_comparable


@pytest.mark.parametrize(
    ("kind", "rival", "reason"),
    [
        ("repeats", f"{LONG}2", "too few repeats"),
        ("lost_runs", "fragile", "the better scorer loses more runs"),
        ("night", "main", "may be luck"),
    ],
)
def test_an_undecided_margin_has_its_reason_beside_it(kind, rival, reason, gallery):
    analysis, charts = pages_of(gallery[kind])
    assert plain(f"over {rival} ({reason})") in labels(charts["differences"])
    verdicts = {(row["arm"], row["against"]): row["verdict"] for row in as_dicts(rows.comparison_rows(analysis))}
    assert verdicts[analysis.recommended, rival].startswith(f"undecided; {reason}")


def test_the_conclusion_gives_the_margin_of_an_arm_that_scores_better_and_crashes(gallery):
    assert re.search("behind fragile by .*, but fragile loses more runs", conclusion(pages_of(gallery["lost_runs"])[0]))


def test_a_recheck_has_the_old_studys_scores_and_numbers(gallery):
    analysis, charts = pages_of(gallery["recheck"])
    old = optuna.load_study(study_name="old", storage=f"sqlite:///{gallery['recheck'].parent}/old.db")
    (winner,) = (trial for trial in old.trials if trial.params == analysis.arms["main"].params)
    assert winner.number != old.best_trial.number
    assert f"trial {winner.number} of the old study" in conclusion(analysis)
    assert labels(charts["luck"]) == [f"main(oldtrial{winner.number})", f"baseline(oldtrial{old.best_trial.number})"]
    assert charts["luck"].traces[0]["x"] == pytest.approx([winner.value, old.best_value], rel=1e-6)

    best = sorted(old.trials, key=lambda trial: -trial.value)[:10]
    assert [line["name"] for line in charts["race"].traces] == [f"old trial {trial.number}" for trial in best]
    raced = {int(row["old trial"]): float(row["old score"]) for row in as_dicts(rows.entrant_rows(analysis))}
    assert raced == pytest.approx({trial.number: trial.value for trial in best}, rel=0.01)
    assert next(iter(raced)) == winner.number


def test_repeats_have_true_counts_and_every_winner(gallery):
    analysis, _ = pages_of(gallery["repeats"])
    tested = analysis.runs.query("reported")
    assert tested.groupby("arm").size().tolist() == [9, 9, 9]
    text = methods(analysis)
    assert "Each search was made 3 times" in text["Tuning"]
    assert "3 winners trained anew on 3 test seeds" in text["Test"]
    assert "the baseline on those 9 test seeds" in text["Test"]

    winners = as_dicts(rows.winner_rows(analysis))
    means = tested.query("arm != 'baseline'").groupby(["arm", "repeat"]).mean_reward.mean()
    assert [float(row["test mean"]) for row in winners] == pytest.approx(means.tolist(), rel=0.01)
    page = report_text(gallery["repeats"])
    assert all(row["tuned values"] in page for row in winners)
    assert "A test on 3 seeds can miss" in page


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_growing_study_speaks_of_an_earlier_test_and_no_two_labels_are_alike(kind, gallery):
    assert ("earlier test" in report_text(gallery[kind])) == (kind == "growing")
    for chart in pages_of(gallery[kind])[1].values():
        ticks = chart.layout["yaxis"].get("ticktext", [])
        legend = [trace["name"] for trace in chart.traces if trace["showlegend"]]
        assert len(set(ticks)) == len(ticks)
        assert len(set(legend)) == len(legend)


def test_a_growing_study_marks_all_that_is_from_its_earlier_test(gallery):
    analysis, charts = pages_of(gallery["growing"])
    assert "from an earlier test" in conclusion(analysis)
    assert charts["test_scores"].title == "Test scores (the earlier test)"
    assert "winner of the earlier test" in charts["history"].caption
    assert "luck" not in charts
    assert methods(analysis)["Test"] == "The 8 test runs are from test 1, before the study grew."


def test_variants_are_defined_and_times_and_untrained_models_are_called_what_they_are(gallery):
    analysis, charts = pages_of(gallery["plain"])
    for text in (charts["variants"].caption, methods(analysis)["Variants"]):
        assert """the test's environment with other arguments: rich has {"bonus": 1}""" in text

    night, _ = pages_of(gallery["night"])  # each run sleeps for an hour, and uses no core
    runs = len(night.runs)
    assert f"The wall-clock times of the {runs} runs add up to {runs}.0 h" in methods(night)["Compute"]

    task = methods(pages_of(gallery["pretrained"])[0])["Task"]
    assert re.match(r"A run of the baseline scored the model \S+ as it is. Every other run trained ARS", task)
