"""`tuner recheck`, on studies that plain Optuna and RL Zoo made."""

import json
import random
from pathlib import Path

import numpy as np
import objectives
import optuna
import pytest
from helpers import TESTS, X, fingerprint, function_study, warm_python, write
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import tuner

pytestmark = pytest.mark.slow

URL = "sqlite:///old.db"


def old_study(objective="noisy", storage=URL, trials=40, name="old", **options):
    np.random.seed(0)
    random.seed(0)
    options = {"direction": "maximize"} | options
    study = optuna.create_study(storage=storage, study_name=name, sampler=optuna.samplers.RandomSampler(0), **options)
    study.optimize(getattr(objectives, objective), n_trials=trials)
    return study


@pytest.fixture
def recheck(cli):
    def call(objective, *flags, url=URL, status=0):
        trainer = ("--objective", f"objectives:{objective}") if objective else ()
        printed = cli("recheck", url, *trainer, "--out", "out", "--workers", 0, "--json", *flags, status=status)
        return printed.err if status else json.loads(printed.out)

    return call


@pytest.mark.parametrize(("objective", "direction", "sign"), [("pruning", "maximize", 1), ("cost", "minimize", -1)])
@pytest.mark.parametrize("url", [URL, "old.db", "journal.log"])
def test_the_old_best_is_shown_to_be_luck_and_its_storage_is_untouched(objective, direction, sign, url, recheck):
    old = old_study(objective, JournalStorage(JournalFileBackend(url)) if "log" in url else URL, direction=direction)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    summary = recheck(objective, url=url)
    main, baseline = summary["arms"]["main"], summary["baseline"]
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    assert baseline["params"] == old.best_params
    assert baseline["search_reward"] == old.best_value
    assert baseline["overstatement"] == pytest.approx(sign * (old.best_value - baseline["mean_reward"]))
    assert baseline["overstatement"] > 0.2
    assert main["params"] in [trial.params for trial in old.trials]
    assert main["search_runs"] == 50
    assert main["test_seeds"] == 30
    assert len(tuner.load_results("out").trials) == 11
    assert "overstated it by" in summary["conclusion"]


def test_it_is_the_same_on_workers_and_can_grow(recheck, cli, monkeypatch):
    old_study()
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    recheck("noisy", "--seeds", 5, "--runs", 20)
    cli("recheck", URL, "--objective", "objectives:noisy", "--seeds", 5, "--runs", 20, "--workers", 2)
    assert fingerprint(tuner.load_results("old_recheck")) == fingerprint(tuner.load_results("out"))
    grown = recheck("noisy", "--seeds", 8, "--runs", 40)["arms"]["main"]
    assert grown["search_runs"] == 40
    assert grown["test_seeds"] == 8


@pytest.mark.parametrize("objective", ["fixed_seed", "solves"])
def test_scores_that_ignore_the_seed_get_no_verdict_and_the_best_is_recommended(objective, recheck):
    study = old_study(objective, trials=0)
    for x, value in ((0.1, 9), (0.9, 1)):
        distributions = {"x": optuna.distributions.FloatDistribution(-1, 1)}
        study.add_trial(optuna.trial.create_trial(params={"x": x}, distributions=distributions, value=value))
    summary = recheck(objective)
    assert summary["comparisons"][0]["verdict"] == "undecided"
    assert summary["recommended"] == "main"
    assert "fixes its own, as with seed=0" in summary["conclusion"]


def test_only_feasible_trials_are_rechecked(recheck):
    old = old_study("constrained")
    summary = recheck("constrained", "--seeds", 3)
    assert summary["baseline"]["params"] == old.best_params
    assert tuner.load_results("out").trials.params_x.max() <= 0.5


def test_an_objective_sees_its_old_study_on_a_worker_too(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    old = old_study(trials=0)
    old.set_user_attr("offset", 100)
    old.optimize(objectives.nosy, n_trials=200)
    assert len(old.trials) < 200
    cli("recheck", URL, "--objective", "objectives:nosy", "--seeds", 3, "--workers", 1)
    results = tuner.load_results("old_recheck")
    assert set(results.runs.state) == {"complete"}
    assert results.summary()["baseline"]["mean_reward"] == pytest.approx(old.best_value, abs=0.1)


def test_a_study_file_trains_the_trials_even_outside_its_ranges(recheck):
    old = old_study("fixed_seed")
    summary = recheck(None, "--study", write(function_study(params={"x": {"low": 0, "high": 0.1}, "noise": 0.01})))
    tenth_best = sorted(trial.params["x"] for trial in old.trials)[-10]
    assert summary["arms"]["main"]["params"] == {"x": tenth_best, "noise": 0.01}
    assert summary["recommended"] == "main"


@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (lambda: old_study(trials=0), [], "no complete trial"),
        (lambda: old_study(trials=0, direction=None, directions=["minimize"] * 2), [], "2 objectives"),
        (lambda: (old_study(trials=1), old_study(trials=1, name="new")), [], "pick one with --name"),
        (lambda: old_study(trials=1), ["--name", "olf"], "Did you mean 'old'"),
        (lambda: old_study(trials=3), ["--objective", "objectives:another"], "asks for 'unknown'"),
        (lambda: old_study(trials=3), ["--objective", "truths:bowl"], "takes one Optuna trial"),
        (lambda: old_study(trials=9), ["--runs", 3], "at least a run of each"),
        (lambda: old_study(trials=1), ["--top", 0], "--top"),
        (lambda: None, [], "there is no file"),
        (lambda: Path("old.db").write_text("my notes\nand more\n"), [], "no Optuna database or journal"),
    ],
)
def test_what_cannot_be_rechecked_gets_a_clear_error(make, flags, message, recheck):
    make()
    assert message in recheck("noisy", *flags, status=2)


@pytest.mark.parametrize(
    ("params", "message"), [({"x": X, "y": X}, "searches 'y'"), ({"x": X}, "for which the study file has no range")]
)
def test_a_study_file_with_other_parameters_is_refused(params, message, recheck):
    old_study(trials=3)
    assert message in recheck(None, "--study", write(function_study(params=params)), status=2)


def test_a_study_of_rl_zoos_own_search(recheck, cli):
    Path("ars.yml").write_text("CartPole-v1: {policy: LinearPolicy, n_timesteps: 100}")
    search = "--optimize-hyperparameters", "--n-trials", 3, "--no-optim-plots", "--n-evaluations", 1
    where = "--storage", "zoo.log", "--study-name", "zoo"
    warm_python(
        "-m", "rl_zoo3.train", "--algo", "ars", "--env", "CartPole-v1", "--conf-file", "ars.yml", *search, *where
    )
    content = {"algorithm": "ars", "env": "CartPole-v1", "timesteps": 100, "suggest": "objectives:zoo_params"}
    file = write(content | {"params": {"policy": "LinearPolicy"}, "evaluation": {"episodes": 2}})
    summary = recheck(None, "--study", file, "--runs", 6, "--seeds", 2, url="zoo.log")
    old = optuna.load_study(study_name="zoo", storage=JournalStorage(JournalFileBackend("zoo.log")))
    assert summary["baseline"]["params"]["learning_rate"] == old.best_params["learning_rate"]
    assert "learning_rate" in cli("export", "out", "--format", "zoo").out


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_lists_may_be_among_the_old_choices(recheck):
    old_study("with_layers", trials=8)
    assert recheck("with_layers", "--runs", 6, "--seeds", 3)["arms"]["main"]["params"] == {"net": [64, 64]}
