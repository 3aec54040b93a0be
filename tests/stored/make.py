"""Makes the stored studies of a format, once, with the release that has that format.

    PYTHONPATH=tests python tests/stored/make.py FOLDER

Each study's folder gets its study file, and expected.json: what the release read there, and what it made of the
study when it went on with `GROWTH`.
"""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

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

# The study, the call of `world` at which it is interrupted, and the overrides of an earlier, smaller study.
STUDIES = {
    "function_grown": (FUNCTION | REPEATED, None, {"search.runs": 8, "test.seeds": 3}),
    "function_in_search": (FUNCTION, 8, None),
    "function_in_race": (FUNCTION, 15, None),
    "agents": (AGENTS, None, None),
    "agents_in_test": (AGENTS, 540, None),
    "default_ranges": (DEFAULTS, None, None),
    "global_generator": (ARS | {"env": "world:GlobalSlider"}, None, None),
    "levels": (ARS | {"env": "world:Levels"}, None, None),
}


def make(name, content, stop_at, earlier):
    def run(out, overrides=None):
        return tuner.run_study(f"{name}.json", out, workers=0, overrides=overrides, progress=False)

    Path(f"{name}.json").write_text(json.dumps(content))
    if earlier:
        run(name, earlier)
    world.calls, os.environ["STOP_AT"] = 0, str(stop_at)
    with contextlib.suppress(KeyboardInterrupt):
        run(name)
    shutil.copytree(name, "copy")
    expected = {"read": traces.of_results(tuner.load_results(name)), "grown": traces.of_results(run("copy", GROWTH))}
    shutil.rmtree("copy")
    for derived in ("report.html", ".lock"):
        Path(name, derived).unlink(missing_ok=True)
    Path(name, "expected.json").write_text(json.dumps(expected))
    Path(f"{name}.json").rename(Path(name, "study.json"))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    shutil.copy(world.__file__, sys.argv[1])
    os.chdir(sys.argv[1])
    for name, study in STUDIES.items():
        make(name, *study)
    Path("world.py").unlink()
