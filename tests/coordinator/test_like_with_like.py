"""Scores are compared only if they come from equal searches, the same code and data, and fresh seeds."""

import shutil
from pathlib import Path

import pytest
from helpers import X, agent_study, calls, fingerprint, function_study, interrupt_at, run, write

import tuner

pytestmark = pytest.mark.slow

TRAIN = """
import numpy as np
AT_IMPORT = float(np.loadtxt("shift.txt"))

def train(params, seed, episode_seeds):
    return AT_IMPORT + float(open("level.txt").read()) + params["x"] + np.random.default_rng(seed).normal()
"""
ENV = """
from pathlib import Path
import probes
BONUS = float(Path(__file__).with_name("bonus.txt").read_text())

def make():
    return probes.Walk(bonus=BONUS)
"""
TWINS = {"compare.twin.params": {}}


def stored():
    return Path("out/study.db").read_bytes()


def search_runs(results):
    return [arm["search_runs"] for arm in results.summary()["arms"].values()]


@pytest.fixture
def mine():
    for name, text in {"mine.py": TRAIN, "shift.txt": "1", "level.txt": "10"}.items():
        Path(name).write_text(text)
    return {"algorithm": "mine:train", "params": {}, "compare": {"a": {"params": {"x": 0}}}, "test": {"seeds": 3}}


@pytest.mark.parametrize(
    ("file", "text"),
    [("mine.py", TRAIN.replace("AT_IMPORT +", "5 + AT_IMPORT +")), ("shift.txt", "2"), ("level.txt", "11")],
    ids=["code", "data read at import", "data read in a run"],
)
def test_a_function_that_now_gives_another_result_is_refused_and_nothing_is_lost(file, text, mine):
    first = fingerprint(run(mine, workers=1))
    before, original = stored(), Path(file).read_text()
    Path(file).write_text(text)
    for overrides in ({"compare.b.params.x": 1}, {}):
        with pytest.raises(tuner.InputError, match=rf"{file} has changed.*run of a on seed \d+ now scores"):
            run(mine, overrides=overrides)
        assert stored() == before
    Path(file).write_text(original)
    assert fingerprint(run(mine)) == first


def arms(**levels):
    compare = {name: {"params": {"x": x}} for name, x in levels.items()}
    return {"algorithm": "edited:train", "params": {}, "compare": compare, "test": {"seeds": 8}}


def edit(body):
    luck = "    x, luck = params['x'], np.random.default_rng(seed).random()"
    Path("edited.py").write_text(
        f"import glob, numpy as np\ndef train(params, seed, episodes):\n{luck}\n    return {body}"
    )


@pytest.mark.parametrize("faulty", ["np.nan if x == 1 else x + luck", "-99 if luck < 0.2 else x + luck"])
def test_an_edit_that_mends_the_lost_or_the_worst_runs_is_refused(faulty):
    edit(faulty)
    run(arms(a=1, b=0), workers=1)
    edit("x + luck")
    with pytest.raises(tuner.InputError, match=r"now scores .*, where it (diverged|scored -99)"):
        run(arms(a=1, b=0, c=0.5), workers=1)


def test_test_runs_that_crashed_are_made_again_after_an_edit():
    edit("1 / (x - 1) + luck")
    assert run(arms(a=1, b=0), workers=1).summary()["recommended"] == "b"
    edit("1 / ((x - 1) or 1) + luck")
    assert run(arms(a=1, b=0), workers=1).summary()["recommended"] == "a"


def test_an_arm_that_was_removed_during_an_edit_is_checked_when_it_comes_back():
    edit("x + luck")
    run(arms(a=0, b=5), workers=1)
    edit("-x + luck")
    run(arms(a=0), workers=1)
    with pytest.raises(tuner.InputError, match="the run of b on seed"):
        run(arms(a=0, b=5), workers=1)


def test_a_new_file_in_a_folder_of_data_is_noticed():
    Path("levels").mkdir()
    Path("levels/1.txt").write_text("1")
    edit("luck + sum(float(open(name).read()) for name in glob.glob('levels/*'))")
    run(arms(a=0), workers=1)
    Path("levels/2.txt").write_text("100")
    with pytest.raises(tuner.InputError, match="levels has changed"):
        run(arms(a=0, twin=0), workers=1)


def test_an_edit_that_changes_no_result_is_accepted_and_checked_only_once():
    shutil.copy(Path(__file__).parents[1] / "truths.py", "mine.py")
    content = function_study(params={"x": 0, "log": "calls.log"}) | {"algorithm": "mine:bowl"}
    run(content)
    Path("mine.py").write_text(Path("mine.py").read_text() + "\n# changed\n")
    for _ in range(2):
        assert run(content, overrides={"test.seeds": 5}).summary()["arms"]["main"]["test_seeds"] == 5
        assert len(calls()) == 5 + 2  # the latest run and the worst were repeated


def test_two_files_of_one_name_with_other_data_do_not_share_a_result():
    for folder, bonus in {"one": "0", "two": "5"}.items():
        Path(folder).mkdir()
        Path(folder, "task.py").write_text(ENV)
        Path(folder, "bonus.txt").write_text(bonus)
        write(agent_study(env="task:make"), f"{folder}/study.json")
    first = run("one/study.json")
    before = stored()
    with pytest.raises(tuner.InputError, match="the environment has changed"):
        run("two/study.json")
    assert stored() == before
    assert fingerprint(run("one/study.json")) == fingerprint(first)


def test_a_variant_that_cannot_be_scored_anew_keeps_its_old_scores():
    content = agent_study(env="probes:Walk", test={"seeds": 2, "variants": {"rich": {"bonus": 1}}})
    first = run(content).summary()
    shutil.rmtree("out/models")
    with pytest.raises(tuner.StudyError, match="needs the saved models"):
        run(content, overrides={"test.variants.rich.bonus": 2})
    assert tuner.load_results("out").summary() == first


def test_a_new_arm_gets_as_many_runs_as_the_others_had():
    content = function_study(runs=30, compare={"main": {}})
    run(content)
    results = run(content, overrides=TWINS | {"search.runs": 8})
    assert search_runs(results) == [30, 30]
    assert "gets the 30 runs that the others have had" in str(results.summary()["warnings"])


def test_finish_brings_a_new_arm_level_before_the_test(cli):
    content = function_study("interrupted", 30, params={"x": X, "log": "calls.log"}, compare={"main": {}})
    run(content)
    interrupt_at(len(calls()) + 2)
    with pytest.raises(KeyboardInterrupt):
        run(content, overrides=TWINS)
    cli("finish", "out", "--workers", 0)
    assert search_runs(tuner.load_results("out")) == [30, 30]


@pytest.mark.parametrize("episodes", [1, 3, 7])
def test_a_chain_of_studies_never_tests_on_seeds_that_an_earlier_one_used(episodes):
    first = run(function_study(), "first")
    run(function_study(seed=1, search={"start_from": "first"}), "second")
    shutil.rmtree("first")
    third = run(function_study(search={"start_from": "second"}, evaluation={"episodes": episodes}), "third")
    tested = third.episodes.query("phase == 'test'")
    assert tested.seed.nunique() == 4
    assert set(tested.seed).isdisjoint(first.episodes.seed)
    assert set(tested.episode_seed).isdisjoint(first.episodes.episode_seed)
