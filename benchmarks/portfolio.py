"""Makes the portfolios again: the settings that a search tries first.

    python benchmarks/portfolio.py measure ppo    # trains each candidate on each task, into portfolio_runs.csv
    python benchmarks/portfolio.py write          # chooses from those runs, into tuner/algorithms/portfolios.json
    python benchmarks/portfolio.py ranges         # where in the default ranges the good candidates lie
    python benchmarks/portfolio.py left-out       # the input of few_runs.py

The candidates are SB3's defaults, RL Zoo's tuned settings, and a Sobol design over the default ranges. `measure` takes
about 20 minutes of one core for each of PPO and ARS, and goes on where it was stopped. The other algorithms get the
most varied of the Zoo's tuned settings.
"""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from scipy.stats import qmc

from tuner.algorithms import BUILT_IN
from tuner.jobs import Check, check_errand, job_errand, make_job
from tuner.records.phases import Phase
from tuner.search.cube import Cube
from tuner.study_file.loading import BUNDLED, StudyFile
from tuner.study_file.portfolio import nearest_point
from tuner.study_file.space import Space
from tuner.study_file.zoo import read_entry

ROOT = Path(__file__).resolve().parents[1]
RUNS = ROOT / "benchmarks/portfolio_runs.csv"
PORTFOLIOS = ROOT / "tuner/algorithms/portfolios.json"
ZOO = Path(find_spec("rl_zoo3").origin).parent / "hyperparams"
SIZE = 8  # of a portfolio
FROM_THE_ZOO = 12  # candidates
CANDIDATES = 36
LONG_RUN = 1_000_000  # timesteps, for which the candidates' ranges are taken


class Task(NamedTuple):
    family: str
    env: str | dict
    timesteps: dict[str, int]  # by algorithm
    seeds: dict[str, int] = {"ppo": 1, "ars": 1}  # noqa: RUF012 - a NamedTuple's default is no class attribute


COMPILED = {"ppo": 2, "ars": 8}
TASKS = {
    "CartPole": Task("classic", "CartPole-v1", {"ppo": 16_000, "ars": 30_000}, COMPILED),
    "Pendulum": Task("classic", "Pendulum-v1", {"ppo": 70_000, "ars": 600_000}, COMPILED),
    "Acrobot": Task("classic", "Acrobot-v1", {"ppo": 30_000, "ars": 100_000}, COMPILED),
    "MountainCarContinuous": Task("classic", "MountainCarContinuous-v0", {"ppo": 30_000, "ars": 300_000}, COMPILED),
    "WindyDrone": Task("drone", "windy_drone:WindyDrone-v0", {"ppo": 40_000, "ars": 100_000}, {"ppo": 1, "ars": 4}),
    "FrozenLake": Task("toy text", "FrozenLake-v1", {"ppo": 20_000, "ars": 20_000}),
    "LunarLander": Task("box2d", "LunarLander-v3", {"ppo": 40_000, "ars": 60_000}),
    "InvertedPendulum": Task("mujoco", "InvertedPendulum-v5", {"ppo": 12_000, "ars": 12_000}),
    "InvertedDoublePendulum": Task("mujoco", "InvertedDoublePendulum-v5", {"ppo": 24_000, "ars": 30_000}),
    "Reacher": Task("mujoco", "Reacher-v5", {"ppo": 24_000, "ars": 30_000}),
    "Hopper": Task("mujoco", "Hopper-v5", {"ppo": 24_000, "ars": 30_000}),
    "Swimmer": Task("mujoco", {"id": "Swimmer-v5", "max_episode_steps": 250}, {"ppo": 20_000, "ars": 30_000}),
}


def default_space(algorithm):
    content = {"algorithm": algorithm, "env": "CartPole-v1", "timesteps": LONG_RUN}
    return Space(StudyFile(content).load().arms["main"].params)


def as_setting(space, point):
    """The searched values alone, by their dotted names, with each choice's value in place of its label."""
    return {name: dimension.value(point[name]) for name, dimension in space.dimensions.items()}


def zoo_points(algorithm, space, count):
    """The most usual of the Zoo's settings, and then each time the one that the others are nearest to."""
    definition = BUILT_IN["ppo" if algorithm == "maskable_ppo" else algorithm]
    path = ZOO / f"{definition.name}.yml"
    points = []
    for env in yaml.safe_load(path.read_text()):
        params = definition.defaults() | read_entry(path, definition, env).params
        if params.get("policy") == "LinearPolicy":
            params["policy_kwargs"] = {"net_arch": []}
        if "Cnn" not in params.get("policy", ""):
            points.append(space.middle() | nearest_point(space, params | definition.equivalents(params)))
    cube = Cube(space.sampler_distributions())
    places = cube.features(np.array([cube.position(space.to_sampler(point)) for point in points]))
    distances = np.linalg.norm(places[:, None] - places[None], axis=2)
    return [points[index] for index in complementary(distances, count)]


def candidates(algorithm):
    space = default_space(algorithm)
    definition = BUILT_IN[algorithm]
    defaults = definition.defaults() | {"policy_kwargs": {"net_arch": [64, 64]}}
    points = [nearest_point(space, defaults | definition.equivalents(defaults))]
    points += zoo_points(algorithm, space, FROM_THE_ZOO)
    cube = Cube(space.sampler_distributions())
    design = qmc.Sobol(cube.dimensions, seed=0).random(64)
    points += [space.from_sampler(cube.params(position)) for position in design]
    distinct = dict.fromkeys(json.dumps(rounded(as_setting(space, point))) for point in points)
    return list(distinct)[:CANDIDATES]


def rounded(setting):
    def short(name, value):
        if not isinstance(value, float):
            return value
        return round(1 - float(f"{1 - value:.2g}"), 6) if name == "gamma" else float(f"{value:.3g}")

    return {name: short(name, value) for name, value in setting.items()}


def complementary(costs, count, own_weight=0.0):
    """Rows of costs[candidate, task], each of which most lowers the mean over the tasks of the best cost so far."""
    chosen = []
    best = np.full(costs.shape[1], np.inf)
    while len(chosen) < min(count, len(costs)):
        totals = np.minimum(costs, best).mean(axis=1) + own_weight * costs.mean(axis=1)
        totals[chosen] = np.inf
        chosen.append(int(totals.argmin()))
        best = np.minimum(best, costs[chosen[-1]])
    return chosen


def stored_runs():
    return pd.read_csv(RUNS) if RUNS.exists() else pd.DataFrame(columns=["algorithm", "task", "setting", "score"])


def study_of(algorithm, name, **keys):
    task = TASKS[name]
    content = {"algorithm": algorithm, "env": task.env, "timesteps": task.timesteps[algorithm]}
    return content | {"module_paths": [str(BUNDLED)], "evaluation": {"episodes": 8}} | keys


def measure(algorithm):
    runs = stored_runs()
    done = set(zip(runs.algorithm, runs.task, runs.setting, strict=True))
    for name, task in TASKS.items():
        episodes = 32 if task.seeds == COMPILED or name == "FrozenLake" else 6
        study = StudyFile(study_of(algorithm, name, evaluation={"episodes": episodes})).load()
        handling = check_errand(Check(study), study.workplace()).run_here().handling
        arm = study.arms["main"]
        space = Space(arm.params)
        for setting in candidates(algorithm):
            if (algorithm, name, setting) in done:
                continue
            params = arm.definition.resolve(space.params(nearest_point(space, json.loads(setting))), handling.policy)
            jobs = [make_job(study, handling, "main", params, Phase.SEARCH, k) for k in range(task.seeds[algorithm])]
            scores = [job_errand(job, study.workplace()).run_here().run.score for job in jobs]
            row = {"algorithm": algorithm, "task": name, "setting": setting}
            row["score"] = round(float(np.mean(np.array(scores, float))), 3)
            pd.DataFrame([row]).to_csv(RUNS, mode="a", header=not RUNS.exists(), index=False)


def regrets(algorithm):
    """[setting, task]: (best − score) / (best − median), and at most 1. A run that diverged has 1."""
    runs = stored_runs().query("algorithm == @algorithm")
    scores = runs.pivot(index="setting", columns="task", values="score").loc[runs.setting.unique()]
    scale = scores.max() - scores.median()
    scale = scale.where(scale > 0, scores.max() - scores.mean())  # most candidates solve the task
    return ((scores.max() - scores) / scale).clip(upper=1).fillna(1)


def portfolio(algorithm, without_family=None):
    """A tenth of a setting's own mean regret counts too, so that none is chosen for one lucky run."""
    table = regrets(algorithm)
    table = table[[name for name in table if TASKS[name].family != without_family]]
    return [json.loads(table.index[row]) for row in complementary(table.to_numpy(), SIZE, own_weight=0.1)]


def write():
    portfolios = {algorithm: portfolio(algorithm) for algorithm in ("ars", "ppo")}
    for algorithm in sorted(BUILT_IN.keys() - portfolios.keys()):
        space = default_space(algorithm)
        settings = [rounded(as_setting(space, point)) for point in zoo_points(algorithm, space, SIZE // 2)]
        portfolios[algorithm] = [setting for index, setting in enumerate(settings) if setting not in settings[:index]]
    lists = [
        f'  "{name}": [\n    ' + ",\n    ".join(map(json.dumps, own)) + "\n  ]" for name, own in portfolios.items()
    ]
    PORTFOLIOS.write_text("{\n" + ",\n".join(lists) + "\n}\n")


def left_out():
    """For benchmarks/few_runs.py: the portfolios without the classic tasks, and the scale of those tasks' regrets."""
    found = {}
    for algorithm in ("ars", "ppo"):
        scores = stored_runs().query("algorithm == @algorithm").groupby("task").score
        tasks = {
            task.env: {"timesteps": task.timesteps[algorithm], "best": scores.max()[name], "mean": scores.mean()[name]}
            for name, task in TASKS.items()
            if task.family == "classic"
        }
        found[algorithm] = {"portfolio": portfolio(algorithm, without_family="classic"), "tasks": tasks}
    print(json.dumps(found))


def ranges():
    """The mean regret in each third of each range, and for each choice."""
    for algorithm in ("ars", "ppo"):
        regret = regrets(algorithm).mean(axis=1)
        space = default_space(algorithm)
        points = [nearest_point(space, json.loads(setting)) for setting in regret.index]
        for name, dimension in space.dimensions.items():
            values = [point[name] for point in points]
            groups = [min(int(3 * dimension.place(v)), 2) for v in values] if hasattr(dimension, "place") else values
            print(algorithm, name, regret.groupby(np.array(groups)).mean().round(2).to_dict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["measure", "write", "ranges", "left-out"])
    parser.add_argument("algorithm", nargs="?", choices=["ars", "ppo"], default="ppo")
    args = parser.parse_args()
    {"measure": lambda: measure(args.algorithm), "write": write, "ranges": ranges, "left-out": left_out}[args.command]()
