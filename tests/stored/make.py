"""Makes the stored studies of a format, once, with the release that has that format.

    PYTHONPATH=tests python tests/stored/make.py FOLDER

Each study's folder gets its study file, and expected.json: what the release read there, and what it made of the
study when it went on with `GROWTH`.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import asking
import optuna
import traces
import world

import tuner

GROWTH = {"test.seeds": 7}
FUNCTION = {
    "algorithm": "world:train",
    "params": {"x": {"low": -1, "high": 1}},
    "baseline": {"params": {"x": 0}},
    "search": {"runs": 16},
    "evaluation": {"episodes": 2},
    "test": {"seeds": 5},
    "limits": {"retries": 0},
}
ARS = {
    "algorithm": "ars",
    "env": "world:Slider-v0",
    "timesteps": 200,
    "params": {"policy": "LinearPolicy", "n_delta": 2, "normalize": True},
    "evaluation": {"episodes": 3, "checkpoints": 2},
    "test": {"seeds": 2},
}
PPO = {"n_steps": 32, "batch_size": 16, "n_epochs": 2, "n_envs": 2, "policy_kwargs": {"net_arch": [4]}}
AGENTS = ARS | {
    "compare": {
        "ars": {"params": {"delta_std": {"low": 0.01, "high": 1, "log": True}}},
        "ppo": {"algorithm": "ppo", "params": PPO | {"normalize": True}},
    },
    "search": {"runs": 8},
    "test": {"seeds": 2, "variants": {"rich": {"bonus": 1}}},
}
DEFAULTS = {"algorithm": "ars", "env": "world:Slider-v0", "timesteps": 20, "search": {"runs": 4}, "test": {"seeds": 1}}
REPEATED = {"search": {"runs": 20, "repeats": 2}, "evaluation": {"episodes": 2, "failure_reward": -2}}
SHAPED = ARS | {
    "params": ARS["params"] | {"env_kwargs": {"bonus": {"low": 0, "high": 1}}, "delta_std": {"low": 0.01, "high": 1}},
    "search": {"runs": 8},
    "evaluation": ARS["evaluation"] | {"env": {"kwargs": {"bonus": 0}}},
    "test": {"seeds": 2, "env": {"kwargs": {"bonus": 2}}},
}
TASKS = {key: value for key, value in ARS.items() if key != "env"} | {
    "tasks": {
        "plain": {"env": "world:Slider-v0", "score_range": [-5, 0]},
        "rich": {"env": {"id": "world:Slider-v0", "kwargs": {"bonus": 1}}, "timesteps": 100},
        "unseen": {"env": "world:GlobalSlider", "held_out": True},
    },
    "params": ARS["params"] | {"delta_std": {"low": 0.01, "high": 1}},
    "search": {"runs": 8},
}
TWO_ARMS = {"compare": {"wide": {}, "narrow": {"params": {"x": {"low": 0, "high": 0.5}}}}}

# The study, the call of `world` at which it is interrupted, and the overrides of an earlier, smaller study.
# A negative call counts from the end.
STUDIES = {
    "function_grown": (FUNCTION | REPEATED, None, {"search.runs": 8, "test.seeds": 3}),
    "function_in_search": (FUNCTION, 8, None),
    "function_in_race": (FUNCTION, 15, None),
    "agents": (AGENTS, None, None),
    "agents_in_test": (AGENTS, -60, None),
    "default_ranges": (DEFAULTS, None, None),
    "global_generator": (ARS | {"env": "world:GlobalSlider"}, None, None),
    "levels": (ARS | {"env": "world:Levels"}, None, None),
    # These use what format 1 did not have.
    "shaped": (SHAPED, None, None),
    "minimised": (FUNCTION | {"evaluation": {"episodes": 2, "direction": "minimize"}}, None, None),
    "conditional": (FUNCTION | {"params": {}, "suggest": "asking:sample_params"}, 10, None),
    "timed": (FUNCTION | {"limits": {"retries": 0, "time": "10h"}}, None, None),
    "arm_removed": (FUNCTION | TWO_ARMS, None, {"compare.gone.params.x": 0.9}),
    # These use what format 2 did not have.
    "tasks": (TASKS, None, None),
    "tasks_unfinished": (TASKS | {"search": {"runs": 6, "across": "each"}}, -150, None),
    "best_checkpoint": (ARS | {"evaluation": ARS["evaluation"] | {"at": "best"}}, None, None),
}


def make(name, content, stop_at, earlier):
    def run(out, overrides=None):
        return tuner.run_study(f"{name}.json", out, workers=0, overrides=overrides, progress=False)

    Path(f"{name}.json").write_text(json.dumps(content))
    if earlier:
        run(name, earlier)
    if stop_at and stop_at < 0:
        world.calls = 0
        run("whole")
        shutil.rmtree("whole")
        stop_at += world.calls
    world.calls, os.environ["STOP_AT"] = 0, str(stop_at)
    with contextlib.suppress(KeyboardInterrupt):
        run(name)
    del os.environ["STOP_AT"]
    shutil.copytree(name, "copy")
    expected = {"read": traces.of_results(tuner.load_results(name)), "grown": traces.of_results(run("copy", GROWTH))}
    shutil.rmtree("copy")
    keep(name, expected)
    Path(f"{name}.json").rename(Path(name, "study.json"))


def make_recheck():
    """It has no study file, so it is only read."""
    old = optuna.create_study(storage="sqlite:///old.db", study_name="old", sampler=optuna.samplers.RandomSampler(0))
    old.optimize(asking.objective, 12)
    command = "recheck sqlite:///old.db --objective asking:objective --out recheck --top 4 --runs 12 --seeds 5"
    subprocess.run([sys.executable, "-m", "tuner", *command.split()], check=True)
    keep("recheck", {"read": traces.of_results(tuner.load_results("recheck"))})
    Path("old.db").unlink()


def make_ablation():
    """It is only read."""
    content = FUNCTION | {"params": {"x": {"low": 0, "high": 1}}, "baseline": {"params": {"x": 1}}}
    tuner.run_study(content, "ablated", workers=0, progress=False)
    subprocess.run([sys.executable, "-m", "tuner", "ablate", "ablated", "--workers", "0"], check=True)
    keep("ablated", {"read": traces.of_results(tuner.load_results("ablated"))})


def keep(name, expected):
    for derived in ("report.html", ".lock"):
        Path(name, derived).unlink(missing_ok=True)
    Path(name, "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    modules = [Path(shutil.copy(module.__file__, sys.argv[1])).resolve() for module in (world, asking)]
    os.chdir(sys.argv[1])
    for name, study in STUDIES.items():
        make(name, *study)
    make_recheck()
    make_ablation()
    for module in modules:
        module.unlink()
