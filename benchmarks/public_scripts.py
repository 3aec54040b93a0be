"""How many of the public scripts in public_scripts.yaml train on the fast engine, and what keeps the others off it.

    python benchmarks/public_scripts.py

Each script becomes a study with its settings, on a small environment of its kind and with callbacks that do what its
own do. The study is checked, and one short run is trained, since a callback may still move that to SB3's engine.
"""

import io
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

import probes  # noqa: E402
import yaml  # noqa: E402
from busy_env import Corridor  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402

from tuner.check.running import check_tasks  # noqa: E402
from tuner.jobs import Check, check_errand, make_job  # noqa: E402
from tuner.records.phases import Phase  # noqa: E402
from tuner.study_file.loading import StudyFile  # noqa: E402
from tuner.training.engines import why_not_fast  # noqa: E402
from tuner.training.models import build_model, open_for_training  # noqa: E402
from tuner.training.run import run_agent  # noqa: E402

WALK = {"env": {"import": "probes:Walk"}}
CALLBACKS = {
    "progress": "calling:Progress",
    "checkpoints": {
        "stable_baselines3.common.callbacks:CheckpointCallback": {"save_freq": 40, "save_path": "{run_dir}"}
    },
    "evaluation": {"calling:evaluating": WALK},
    "evaluation with a stop": {"calling:stopping_at_a_reward": WALK},
    "evaluation with masks": {"calling:evaluating": {"env": {"import": "probes:MaskedPanel"}, "masks": True}},
    "own saving": "calling:Saves",
    "own predicting": "calling:Saves",
    "own curriculum": "calling:Teaches",
    "gradient hooks": {"calling:Meddles": {"how": "gradient_hook"}},
}


def vector():
    return make_vec_env(probes.Walk, 2)


def vector_of_dicts():
    return make_vec_env(probes.MaskedPanel, 2)


def study_of(script):
    algorithm = script.get("algorithm", "ppo")
    plain = Corridor if algorithm == "maskable_ppo" else probes.Walk
    envs = {"plain": plain, "images": probes.Pictured, "vector": vector, "vector of Dicts": vector_of_dicts}
    env = envs[script.get("env", "plain")]
    params = {"policy": "MlpPolicy", "n_steps": 16} | script.get("params", {})
    params["callback"] = [CALLBACKS[name] for name in script.get("callbacks", [])]
    if script.get("tensorboard"):
        params["tensorboard_log"] = "logs"
    return {
        "algorithm": algorithm,
        "env": f"{env.__module__.replace('__main__', 'public_scripts')}:{env.__name__}",
        "module_paths": [str(HERE), str(HERE.parent / "tests")],
        "timesteps": 128,
        "params": params,
        "evaluation": {"episodes": 2},
    }


def causes_of(script):
    """Why it trains on SB3's engine in a new study, and in one of an earlier version. None if it does not."""
    file = StudyFile(study_of(script))
    study, reports = check_tasks(file.load(), lambda _, own: check_errand(Check(own), own.workplace()).run_here(), file)
    handling = reports[""].handling
    arm = study.arms["main"]
    job = make_job(study, handling, "main", arm.definition.resolve(arm.params, handling.policy), Phase.SEARCH, 0)
    with open_for_training(job) as instances:
        model = build_model(job, instances)
        now = why_not_fast(job, model)
        earlier = why_not_fast(replace(job, handling=replace(handling, narrow_engine=True)), model)
    moved = run_agent(replace(job, folder=Path.cwd())).run.moved
    return now or moved, earlier and earlier.partition(", and the version")[0]


def main():
    scripts = yaml.safe_load((HERE / "public_scripts.yaml").read_text())
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        causes = [causes_of(script) for script in scripts]
    for label, own in zip(
        ("A new study", "A study that an earlier version began"), zip(*causes, strict=True), strict=True
    ):
        counts = Counter(own)
        fast = counts.pop(None, 0)
        print(f"{label}: {fast} of {len(scripts)} ({fast / len(scripts):.0%}) train on the fast engine")
        for cause, count in counts.most_common():
            print(f"  {count:2}  {cause}")


if __name__ == "__main__":
    main()
