"""The fast engine against stock SB3, the bare environment and the JAX peers, on one core.

    python benchmarks/speed.py [--peers PYTHON] [--only ars ppo relatives own seeding update study curves start]

Rates are environment steps per second of CPU time, each the median of three turns in which the two sides
alternate. PYTHON is the interpreter of an environment with SBX and rejax; see peers.py.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from unittest.mock import patch

os.environ["OMP_NUM_THREADS"] = "1"
sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("studies", "tests")]

import busy_env
import gymnasium as gym
import numpy as np
import probes
import psutil
import torch
from sb3_contrib import ARS, MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tuner
from tuner.algorithms import find_algorithm
from tuner.engine.kinds import open_lanes
from tuner.engine.ppo import Learner
from tuner.envs.instances import open_instances
from tuner.jobs import Job
from tuner.records.handling import Handling
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import EvaluationSection
from tuner.training import run as agent
from tuner.training.models import build_model

SETTINGS = {"ars": {"policy_kwargs": {"net_arch": [16]}, "zero_policy": False, "n_delta": 4}, "ppo": {"n_steps": 512}}
SETTINGS |= {"maskable_ppo": SETTINGS["ppo"], "a2c": {}}
CLASSES = {"ppo": PPO, "maskable_ppo": MaskablePPO, "a2c": A2C}
CLASSIC = ("Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0")


def stock(algorithm, env_id, policy="MlpPolicy", frames=1, callback=None, **extra):
    if algorithm == "ars":
        env = VecNormalize(make_vec_env(env_id), norm_reward=False)
        model = ARS("MlpPolicy", env, seed=0, **SETTINGS["ars"])
    else:
        env = make_vec_env(env_id, 4)
        env = VecFrameStack(env, frames) if frames > 1 else env
        model = CLASSES[algorithm](policy, env, seed=0, device="cpu", **SETTINGS[algorithm], **extra)
    model.set_logger(Logger(None, []))
    start = time.process_time()
    return model.learn(4000, callback and callback()).num_timesteps / (time.process_time() - start)


def fast_job(algorithm, env_id, steps, in_python=False, kwargs=None, generators=(), limit=None, **extra):
    own = {"normalize": {"norm_reward": False}} if algorithm == "ars" else {"n_envs": 4}
    params = find_algorithm(algorithm).defaults() | {"policy": "MlpPolicy"} | SETTINGS[algorithm] | own | extra
    wrappers = ["gymnasium.Wrapper"] if in_python else []  # any wrapper rules out compiled dynamics
    env = EnvSpec(id=env_id, kwargs=kwargs or {}, wrappers=wrappers, max_episode_steps=limit)
    handling = Handling(generators=generators, own_dynamics=True)
    return Job(algorithm, algorithm, params, env, steps, "fast", EvaluationSection(), 0, [0], handling)


def fast(*args, **options):
    """A whole run, with building the model and the environments, and one evaluation episode."""
    job = fast_job(*args, **options)
    agent.run_agent(replace(job, timesteps=1))  # which compiles
    gc.freeze()  # as workers do
    start = time.process_time()
    return agent.run_agent(job).run.steps / (time.process_time() - start)


def bare(env_id, steps):
    """Random actions that are drawn beforehand, with resets."""
    env = gym.make(env_id)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    start = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.process_time() - start)


def row(label, ours, against, theirs, turns=3):
    a, b = map(median, zip(*((ours(), theirs()) for _ in range(turns)), strict=True))
    print(f"| {label} | {a:,.0f} | {against} | {b:,.0f} | {a / b:,.{0 if a / b > 100 else 2}f} |", flush=True)


def ars_rows(args):
    for env, seeding in [(env, "common") for env in CLASSIC] + [("Pendulum-v1", "independent")]:
        label = f"ARS, compiled {env}, {seeding}"
        row(label, partial(fast, "ars", env, 5_000_000, seeding=seeding), "stock", partial(stock, "ars", env))
    for env, steps in {"Pendulum-v1": 100_000, "Hopper-v5": 30_000, "HalfCheetah-v5": 48_000}.items():
        ours = partial(fast, "ars", env, steps, in_python=env in CLASSIC)
        row(f"ARS, real {env}", ours, "bare `step`", partial(bare, env, steps // 3))


def own_rows(args):
    """An environment's own compiled dynamics, and the spaces beyond a Box."""
    drone = {"env_id": "windy_drone:WindyDrone", "limit": 200}
    for seeding in ("common", "independent"):
        ars = partial(fast, "ars", seeding=seeding, **drone)
        row(
            f"ARS, the drone compiled, {seeding}",
            partial(ars, steps=3_000_000),
            "in Python",
            partial(ars, steps=100_000, in_python=True),
        )
    ours = partial(fast, "ppo", steps=150_000, **drone)
    row("PPO, the drone compiled", ours, "compiled Pendulum", partial(fast, "ppo", "Pendulum-v1", 150_000))
    ours = partial(fast, "ppo", "probes:Panel", 30_000, policy="MultiInputPolicy")
    row(
        "PPO, Dict observations and MultiDiscrete actions",
        ours,
        "stock",
        partial(stock, "ppo", probes.Panel, "MultiInputPolicy"),
    )


def ppo_rows(args):
    def peer(name, env):
        command = [args.peers, Path(__file__).with_name("peers.py"), name, env]
        return float(subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()[-1])

    cases = [("Pendulum-v1", "compiled", 150_000), ("CartPole-v1", "compiled", 150_000)]
    for env, how, steps in [*cases, ("Pendulum-v1", "real", 50_000), ("Hopper-v5", "real", 16_000)]:
        ours = partial(fast, "ppo", env, steps, in_python=how == "real" and env in CLASSIC)
        row(f"PPO, {how} {env}", ours, "stock", partial(stock, "ppo", env))
        if args.peers:
            name = "rejax" if how == "compiled" else "sbx"
            row(f"PPO, {how} {env}", ours, name, partial(peer, name, env))


def relative_rows(args):
    """What real scripts add to PPO, and its two relatives."""
    real = partial(fast, "ppo", "Pendulum-v1", 40_000, in_python=True)
    theirs = partial(stock, "ppo", "Pendulum-v1")
    label = "PPO, real Pendulum-v1, with a callback that reads each step"
    row(label, partial(real, callback="busy_env:Reader"), "stock", partial(theirs, callback=busy_env.Reader))
    ours = partial(real, frame_stack=3, policy_kwargs={"activation_fn": "ELU"})
    theirs = partial(theirs, frames=3, policy_kwargs={"activation_fn": torch.nn.ELU})
    row("PPO, real Pendulum-v1, with 3 frames and ELU", ours, "stock", theirs)
    ours = partial(fast, "maskable_ppo", "busy_env:Corridor", 50_000)
    row("MaskablePPO, a cheap Python environment", ours, "stock", partial(stock, "maskable_ppo", busy_env.Corridor))
    ours = partial(fast, "a2c", "CartPole-v1", 200_000)
    row("A2C, compiled CartPole-v1", ours, "stock", partial(stock, "a2c", "CartPole-v1"))


def seeding_rows(args):
    """What giving each episode its own state of the generators costs, at about 20 µs a step."""
    for algorithm, uses in product(("ars", "ppo"), (["np.random"], ["np.random", "random"], ["own"])):
        run = partial(fast, algorithm, "busy_env:Busy", 100_000, kwargs={"uses": uses})
        row(f"{algorithm.upper()}, seeding {' and '.join(uses)}", partial(run, generators=uses), "not", run, turns=9)


def update_rows(args):
    """PPO's update, against the most that the core gives: NumPy's product of two large float32 matrices."""

    def gigaflops(work, operations):
        return operations / min(timeit.repeat(work, timer=time.process_time, number=1, repeat=30)) / 1e9

    job, square = fast_job("ppo", "Pendulum-v1", 1), np.ones((1024, 1024), np.float32)
    with open_instances(job.env, job.handling, "training", 0) as instances:
        model = build_model(job, instances)
        learner = Learner(model, job, open_lanes(instances))
        learner.collect()
    # For each weight and sample, a product and a sum in each of three passes: forward, to the weights, and backward.
    weights = sum(each.numel() for each in model.policy.parameters() if each.ndim == 2)
    ours = gigaflops(partial(learner.update, 1), 6 * weights * model.n_epochs * model.n_envs * model.n_steps)
    peak = gigaflops(lambda: square @ square, 2 * len(square) ** 3)
    print(f"PPO's update: {ours:.0f} GFLOP/s, which is {ours / peak:.0%} of the peak of {peak:.0f}")


def seconds(*arguments, **environment):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True, env=os.environ | environment)
    return time.perf_counter() - start


def study_rows(args):
    with tempfile.TemporaryDirectory() as out:
        command = "-m", "tuner.run", "--study", "ppo_pendulum", "--workers"
        one, two = (seconds(*command, n, "--out", f"{out}/{n}") for n in "12")
    print(f"ppo_pendulum: {one:.0f} s on one worker and {two:.0f} s on two, a ratio of {one / two:.2f}")
    with tempfile.TemporaryDirectory() as out:
        command = sys.executable, "-m", "tuner.run", "--study", "ars_seeding", "--workers", "2", "--out", f"{out}/out"
        start, largest = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                largest = max([largest, *(each.memory_info().rss for each in process.children(recursive=True))])
            time.sleep(0.5)
    print(f"ars_seeding: {time.perf_counter() - start:.0f} s on two workers, of at most {largest / 1e6:.0f} MB each")


def curve_rows(args):
    """What playing the checkpoints adds to a study. One without a search, where all are test runs, pays most."""
    untuned = {"name": "untuned", "timesteps": 20_000, "evaluation": {"episodes": 10}, "test": {"seeds": 4}}
    studies = {
        "ars_seeding": "ars_seeding",
        "ppo_pendulum": "ppo_pendulum",
        "untuned PPO on Hopper": untuned | {"algorithm": "ppo", "env": "Hopper-v5", "params": {"n_steps": 512}},
        "untuned A2C on CartPole": untuned | {"algorithm": "a2c", "env": "CartPole-v1", "params": {"n_steps": 5}},
    }
    play, spent = agent.with_evaluations, []

    def timed(*arguments):
        start = time.process_time()
        run = play(*arguments)
        spent.append(time.process_time() - start)
        return run

    for name, study in studies.items():
        spent.clear()
        with tempfile.TemporaryDirectory() as out, patch.object(agent, "with_evaluations", timed):
            start = time.process_time()
            tuner.run_study(study, out, workers=0, progress=False)
            rest = time.process_time() - start - sum(spent)
        print(f"{name}: learning curves add {sum(spent) / rest:.1%}")


def start_rows(args):
    print(f"--help: {median(seconds('-m', 'tuner.run', '--help') for _ in range(5)):.2f} s")
    for algorithm in ("ars", "ppo"):
        code = f"from tuner.training.run import train_briefly; train_briefly('{algorithm}')"
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (seconds("-c", code, NUMBA_CACHE_DIR=cache) for _ in range(2))
        print(f"first compiling for {algorithm}: {cold - warm:.0f} s")


def main():
    parts = {
        "ars": ars_rows,
        "ppo": ppo_rows,
        "relatives": relative_rows,
        "own": own_rows,
        "seeding": seeding_rows,
        "update": update_rows,
        "study": study_rows,
        "curves": curve_rows,
        "start": start_rows,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    print("| Work | Steps/s | Against | Steps/s | Ratio |\n|---|--:|---|--:|--:|")
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
