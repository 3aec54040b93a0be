"""A small study of each kind, to look at. The fixture `gallery` makes each when it is first asked for.

`python tests/gallery.py DIR [KIND ...]` makes them outside the tests.
"""

import contextlib
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import objectives
import optuna
import pytest
from helpers import TESTS, X, agent_study, calls, function_study, interrupt_at, run
from simulated import Simulated

from tuner.cli import main

DELTA = {"low": 0.01, "high": 3, "log": True}
LONG = "a_long_name_that_two_arms_share_nearly_to_its_very_end_"


def risky(params, seed, episode_seeds):
    """The best x is 0.3. A share of the runs crashes or diverges, and those of a larger x diverge more often."""
    time.sleep(params.get("sleep", 0))
    rng = np.random.default_rng([seed, abs(hash(params["x"]))])
    if rng.random() < params.get("crashes", 0):
        raise ValueError("the simulator broke")
    if rng.random() < params.get("diverges", 0) * (1 + params["x"]):
        return np.nan
    truth = params.get("level", 0) - 100 * (params["x"] - 0.3) ** 2 + params.get("noise", 10) * rng.normal()
    return [truth + 5 * np.random.default_rng(episode).normal() for episode in episode_seeds]


def risky_study(runs, test_seeds, params=None, **keys):
    content = function_study(runs=runs, test_seeds=test_seeds, params={"x": X} | (params or {}), **keys)
    return content | {"algorithm": "gallery:risky", "limits": {"retries": 0}}


def plain():
    """Agents, two arms and a baseline, a race, pruning and a variant."""
    params = {"delta_std": DELTA, "zero_policy": {"choices": [False, True]}}
    arms = {"common": {}, "fixed": {"params": {"seeding": "fixed"}}}
    test = {"seeds": 4, "variants": {"rich": {"bonus": 1}}}
    search = {"runs": 30, "prune": True}
    run(agent_study("ars", "probes:Walk", 400, params, compare=arms, baseline={}, search=search, test=test))


def lost_runs():
    """The arm with the best mean crashes in most of its runs."""
    arms = {"steady": {"params": {"diverges": 0.15}}, "fragile": {"params": {"level": -250, "crashes": 0.6}}}
    run(risky_study(50, 10, {"level": -278}, compare=arms, baseline={"params": {"x": -0.5}}))


def stand_ins():
    """Lost runs that count as `failure_reward`."""
    evaluation = {"episodes": 3, "failure_reward": -500}
    run(risky_study(50, 10, {"diverges": 0.2}, baseline={"params": {"x": -0.5}}, evaluation=evaluation))


def repeats():
    arms = {f"{LONG}1": {}, f"{LONG}2": {"params": {"level": -5}}}
    run(risky_study(30, 3, compare=arms, baseline={"params": {"x": -0.5}}, search={"repeats": 3}))


def another_test_environment():
    """The test pays 100 more than the search."""
    test = {"seeds": 3, "env": {"kwargs": {"bonus": 10}}}
    run(agent_study("ars", "probes:Walk", 200, {"delta_std": DELTA}, baseline={}, search={"runs": 10}, test=test))


def minimised():
    """The baseline is recommended, since it lies beyond the range that was searched."""
    evaluation = {"episodes": 3, "direction": "minimize"}
    run(risky_study(30, 10, {"level": 900}, baseline={"params": {"x": -1.5}}, evaluation=evaluation))


def _logged(runs, test_seeds=4):
    params = {"x": X, "log": "calls.log"}
    return function_study("interrupted", runs, test_seeds, params, baseline={"params": {"x": -0.5}})


def _run_until(call, content):
    interrupt_at(call)
    with contextlib.suppress(KeyboardInterrupt):
        run(content)
    assert main(["report", "out"]) == 0


def unfinished():
    _run_until(8, _logged(12))


def growing():
    """It has finished once, and is stopped in a longer search."""
    run(_logged(12))
    _run_until(len(calls()) + 8, _logged(30))


def recheck():
    sampler = optuna.samplers.RandomSampler(0)
    old = optuna.create_study(storage="sqlite:///old.db", sampler=sampler, study_name="old", direction="maximize")
    np.random.seed(0)
    objectives.random.seed(0)
    old.optimize(objectives.noisy, 40)
    sys.path.append(str(TESTS))
    assert main(["recheck", "old.db", "--objective", "objectives:noisy", "--out", "out", "--workers", "0"]) == 0


def several_tasks():
    tasks = {
        "near": {"params": {"best": -0.6}, "score_range": [-1, 0]},
        "far": {"params": {"best": 0.6, "scale": 1000}},
        "unseen": {"params": {"best": 0}, "held_out": True},
    }
    arms = {"shared": {}, "each": {"search": {"across": "each"}}}
    content = function_study(tasks=tasks, compare=arms, baseline={"params": {"x": -1}})
    run(content | {"algorithm": "suite:peak", "evaluation": {"episodes": 1}})


def night():
    """Twenty runs of an hour each, on two workers under a simulated clock."""
    content = risky_study(0, 0, {"sleep": 36}, baseline={"params": {"x": 0.0}})
    del content["search"], content["test"]
    with pytest.MonkeyPatch.context() as patch:
        Simulated(patch, 2)
        run(content | {"limits": {"time": "10.5h"}})


def pretrained():
    """Tunes an old agent further, against that agent as it is."""
    old = run(agent_study("ars", "landers:Lander", 160), "old").summary()["agent"]["model"]
    params = {"pretrained": str(Path(old).resolve().relative_to(Path.cwd())), "delta_std": DELTA}
    evaluation = {"episodes": 3, "record": ["crashed", {"fuel": "sum"}]}
    keys = {"baseline": {"timesteps": 0}, "search": {"runs": 10}, "test": {"seeds": 3}, "evaluation": evaluation}
    run(agent_study("ars", "landers:Lander", 160, params, **keys))


_MAKERS = (
    plain,
    lost_runs,
    stand_ins,
    repeats,
    another_test_environment,
    minimised,
    unfinished,
    growing,
    recheck,
    several_tasks,
    night,
    pretrained,
)
KINDS = {make.__name__: make for make in _MAKERS}


class Gallery:
    def __init__(self, root):
        self._root = Path(root).resolve()

    def __getitem__(self, kind):
        """The folder of that study, which is only to be read. Its name in the dashboard is "study", or "old"."""
        home = self._root / kind
        if not (home / "made").exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(parents=True)
            with contextlib.chdir(home):
                KINDS[kind]()
            (home / "made").touch()
        return home / "out"

    def copy(self, kind):
        """Copies a study to `out`, for a test that changes it."""
        return Path(shutil.copytree(self[kind], "out"))


if __name__ == "__main__":
    for name in sys.argv[2:] or KINDS:
        print(Gallery(sys.argv[1])[name])
