"""A user's program that calls every released function, argument, flag and key. It is only ever added to.

If a line here fails, a program of somebody's has broken too. test_released_program.py runs it in an empty folder,
and gives it the address of a Dask scheduler.
"""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import optuna
from distributed import Client
from sb3_contrib import ARS
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import tuner
from tuner import InputError, Results, SeededARS, Seeder, StudyError, evaluate, load_results, objective, run_study

SCHEDULER = sys.argv[1]


def command(line, *more, module="tuner", status=0):
    done = subprocess.run([sys.executable, "-m", module, *line.split(), *more], capture_output=True, text=True)
    assert done.returncode == status, (line, done.stdout, done.stderr)
    return done.stdout


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


# ---- The first release

Path("lib").mkdir()
Path("lib/mine.py").write_text("""
import gymnasium as gym

def train(params, seed, episode_seeds):
    return [seed % 3 - params["x"] ** 2 for _ in episode_seeds]

def broken(params, seed, episode_seeds):
    raise ValueError

class Told(gym.Wrapper):
    def __init__(self, env, name):
        super().__init__(env)
        self.name = name

    def step(self, action):
        *rest, info = self.env.step(action)
        return *rest, {self.name: rest[1]}
""")
Path("studies").mkdir()
Path("studies/every_key.yaml").write_text("""
name: every_key
description: All keys
algorithm: ppo
env:
  id: Pendulum-v1
  kwargs: {g: 9.0}
  wrappers: [gymnasium.Wrapper, {"mine:Told": {name: paid}}]
  max_episode_steps: 10
timesteps: 6e1
seed: 3
engine: auto
module_paths: [../lib]
params:
  policy: MlpPolicy
  seeding: common
  normalize: {norm_obs: true, norm_reward: false, clip_obs: 5, clip_reward: 5, gamma: 0.9, epsilon: 1e-6}
  n_envs: 2
  device: cpu
  n_epochs: 1
  batch_size: 8
  clip_range: lin_0.2
  n_steps: {low: 8, high: 16, log: true, type: int}
  ent_coef: {low: 0, high: 0.02, step: 0.005}
  gamma: {low: 0.9, high: 0.999, log: near_one}
  learning_rate: {low: 1e-5, high: 1e-3, log: true, schedule: linear}
  policy_kwargs:
    activation_fn: {choices: [Tanh, ReLU]}
    net_arch: {choices: {small: [4], large: [8, 8]}}
baseline: {params: {n_steps: 8, frame_stack: 2}, engine: sb3}
compare:
  ppo: {}
  ars:
    algorithm: ars
    timesteps: 40
    engine: fast
    params: {policy: LinearPolicy, seeding: paired, n_delta: 2, top_fraction: 0.5}
  sac:
    algorithm: stable_baselines3:SAC
    params: {buffer_size: 100, replay_buffer_class: "stable_baselines3.common.buffers:ReplayBuffer", seeding: fixed}
  native: {algorithm: "sb3_contrib:ARS", params: {seeding: native, n_delta: 1, n_top: 1}}
  spare: {}
search: {runs: 6, seeds_per_trial: 2, finalists: 2, sampler: tpe, repeats: 2, window: 2, prune: true}
evaluation: {episodes: 2, metric: paid, deterministic: false, failure_reward: -99, checkpoints: 2}
test: {seeds: 2, engine: sb3, variants: {moon: {g: 1.6}}}
limits: {seconds_per_run: 600, retries: 1}
""")
DATABASE = "--storage sqlite:///elsewhere.db"

command("check --study every_key --set compare.spare=null")
printed = command(f"run --study every_key --set compare.spare=null --out all --workers 2 {DATABASE} --json")
summary = json.loads(printed)
assert json.loads(command(f"show all {DATABASE} --json")) == summary
command(f"report all {DATABASE} --csv")
assert {"report.html", "resolved.yaml", "models", "runs.csv", "trials.csv", "episodes.csv", "curves.csv"} <= {
    path.name for path in Path("all").iterdir()
}
command(f"report all {DATABASE} --to paper")
assert {"results.tex", "results.csv", "methods.md", "test_scores.pdf"} <= {
    path.name for path in Path("paper").iterdir()
}
SETTING = f"all {DATABASE} --arm ppo --trial 1 --repeat 1"
command(f"retrain {SETTING} --seed 5 --timesteps 1e2 --to retrained")
assert {path.name for path in Path("retrained").iterdir()} >= {"model.zip", "vecnormalize.pkl"}
for kind in ("zoo", "enjoy", "script"):
    command(f"export {SETTING} --format {kind} --to exported_{kind}")
    assert Path(f"exported_{kind}").exists()
with subprocess.Popen([sys.executable, "-m", "tuner", "dashboard", "all", *DATABASE.split(), "--port", sys.argv[2]],
                      stdout=subprocess.PIPE, text=True) as dashboard:  # fmt: skip
    assert f"127.0.0.1:{sys.argv[2]}" in dashboard.stdout.readline()
    dashboard.terminate()
assert dashboard.returncode == 130

Path("zoo.yml").write_text("CartPole-v1: {n_timesteps: 100, policy: LinearPolicy, n_delta: 2}")
assert "algorithm: ppo" in command("init --algorithm ppo --env CartPole-v1")
command("init --algorithm ars --env CartPole-v1 --timesteps 2e2 --from-zoo zoo.yml --to started.yaml")
command("--study started.yaml --workers 0 --set search.runs=2 --set test.seeds=2", module="tuner.run")
command(f"retrain started --replay {load_results('started').runs.seed[0]}")
command("run --study nothing", status=2)

results = load_results(folder="all", storage="sqlite:///elsewhere.db")
assert isinstance(results, Results)
assert (results.summary(), results.folder) == (summary, Path("all"))
assert summary.keys() >= {*"study finished looks arms baseline comparisons conclusion advice warnings".split()}
for arm in (summary["arms"]["ppo"], summary["baseline"]):
    assert arm.keys() >= {
        *"params search_reward overstatement mean_reward std_reward seed_std_reward median_reward iqm_reward".split(),
        *"interval test_seeds search_runs diverged_runs failed_runs pruned_runs failed_share engine".split(),
    }
    assert arm["variance"].keys() >= {"hyperparameters", "seed", "episode"}
    assert arm["variants"]["moon"].keys() >= {"mean_reward", "std_reward", "interval"}
    assert arm["winners"][1].keys() >= {"params", "trial", "search_reward", "mean_reward"}
assert summary["comparisons"][0].keys() >= {
    *"a b difference interval level verdict probability_of_improvement more_seeds more_repeats".split()
}
RUN = "arm repeat trial phase replicate seed"
COLUMNS = {
    "trials": "arm repeat trial state winner params params_gamma search_reward search_runs confirm_reward "
    "confirm_runs test_reward test_runs mean_reward std_reward seed_std_reward n_seeds n_episodes",
    "runs": f"{RUN} state mean_reward std_reward steps seconds engine attempts cause model reported",
    "episodes": f"{RUN} variant episode episode_seed reward length",
    "curves": f"{RUN} steps training_return",
}
for table, columns in COLUMNS.items():
    assert set(getattr(results, table)) >= set(columns.split())
assert results.figures().keys() >= {
    *"test_scores differences variants learning_curves luck history race parameters variance".split()
}
stored = optuna.load_study(study_name="every_key/ppo/1", storage="sqlite:///elsewhere.db").trials[-1]
assert stored.user_attrs.keys() >= {
    *"phase source_trial params mean_reward std_reward seed_std_reward n_seeds n_episodes".split()
}

FUNCTION = {
    "algorithm": "mine:train",
    "module_paths": ["lib"],
    "params": {"x": {"low": -1, "high": 1}, "y": {"low": 0, "high": 1, "type": "float"}},
    "baseline": None,
    "search": {"runs": 16, "seeds_per_trial": "auto", "finalists": "auto", "sampler": "auto"},
    "test": {"seeds": 2, "engine": "same"},
}
first = run_study(FUNCTION, "first", 0, {"search.sampler": "random"})
with Client(SCHEDULER) as client:
    overrides = {"search.start_from": "first", "seed": 1, "search.sampler": "gp"}
    second = run_study(
        study=FUNCTION, out=Path("second"), workers=None, overrides=overrides, storage=None, cluster=client,
        progress=False,
    )  # fmt: skip
assert second.trials.params[0] == first.summary()["arms"]["main"]["params"]
Path("function.json").write_text(json.dumps(FUNCTION))
command(f"run --study function.json --cluster {SCHEDULER}")
assert raises(InputError, lambda: run_study({}))
assert raises(StudyError, lambda: run_study(FUNCTION | {"algorithm": "mine:broken"}, "broken", workers=0))
assert issubclass(InputError, ValueError)
assert issubclass(StudyError, RuntimeError)

own = optuna.create_study(direction="maximize")
own.optimize(objective(study=FUNCTION, overrides={"search.seeds_per_trial": 2}, arm="main"), n_trials=2)
own.optimize(tuner.objective(FUNCTION, {}), n_trials=1)
assert [trial.user_attrs["n_seeds"] for trial in own.trials] == [2, 2, 1]

seeder = Seeder(seed=0)
env = VecNormalize(DummyVecEnv(seeder.env_factories(env="Pendulum-v1", n=1)))
assert len(seeder.env_factories(lambda: gym.make("Pendulum-v1"), 2)) == len(seeder.seeds(2, 3)) == 2
model = SeededARS("LinearPolicy", env, n_delta=1, seeding="independent", n_processes=2, seed=seeder.seeds())
model.learn(400).save("seeded")
assert ARS.load("seeded").num_timesteps == 400
for where in ("Pendulum-v1", gym.make("Pendulum-v1"), lambda: gym.make("Pendulum-v1"), env):
    episodes = evaluate(model=model, env=where, seeds=[4, 5], deterministic=True)
    assert (episodes.seeds, episodes.lengths.tolist(), episodes.infos != []) == ([4, 5], [200, 200], True)
    assert episodes.returns.tolist() == evaluate(model, "Pendulum-v1", [4, 5], True).returns.tolist()

# ---- Version 0.2

Path("functions.py").write_text("""
from pathlib import Path

import numpy as np

def ask(trial):
    return {"x": trial.suggest_float("x", -1, 1)}

def cost(params, seed, episode_seeds):
    with open("calls.log", "a") as log:
        log.write(".")
    if Path("calls.log").stat().st_size == 6:
        raise KeyboardInterrupt
    return params["x"] ** 2 + seed % 3 / 100

def objective(trial):
    return trial.suggest_float("x", -1, 1) ** 2 + np.random.normal(0, 0.01)
""")
Path("lib/more.py").write_text("""
import gymnasium as gym
import numpy as np
import optuna
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule

def suggest(trial):
    if trial.suggest_categorical("kind", ["falling", "absurd"]) == "absurd":
        raise optuna.TrialPruned
    return {"learning_rate": LinearSchedule(trial.suggest_float("rate", 1e-4, 1e-2, log=True), 0, 1)}

def roll(state, action, constants, rng, observation):
    state[0] += constants[0] * action[0]
    observation[0] = state[0]
    return -abs(state[0]), False, False

class Cart(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, power=0.5, shape=None, size=None):
        self.power = power

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 1)
        return self.state.astype(np.float32), {}

    def step(self, action):
        observation = np.empty(1, np.float32)
        return observation, *roll(self.state, action, (self.power,), self.np_random, observation), {}

    def compiled_dynamics(self):
        return roll, self.state, (self.power,)

class Dial(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3, start=-1)

    def step(self, action):
        return action, float(action), False, False, {}

class Quiet(BaseCallback):
    def _on_step(self):
        return True
""")
Path("studies/more_keys.yaml").write_text("""
algorithm: ppo
env: {id: Pendulum-v1, max_episode_steps: 5, instances: many}
timesteps: 16
module_paths: [../lib]
suggest: more:suggest
params:
  n_steps: 8
  batch_size: 8
  n_epochs: 1
  frame_stack: 2
  normalize: true
  env_kwargs: {g: {low: 8, high: 10}}
  env_wrapper: [{"mine:Told": {name: paid}}]
  callback: ["more:Quiet"]
  tensorboard_log: logs
  policy_kwargs: {activation_fn: {import: "torch.nn:ReLU"}}
compare:
  asked: {}
  noisy:
    algorithm: td3
    suggest: null
    params: {noise_type: normal, noise_std: 0.2, buffer_size: 100, policy_kwargs: {net_arch: [4]}}
baseline: null
search: {runs: 2, finalists: 0}
evaluation:
  episodes: 2
  env: {id: Pendulum-v1, kwargs: {g: 10}, max_episode_steps: 4, wrappers: [{"mine:Told": {name: paid}}]}
  metric: paid
  reduce: sum
  direction: maximize
test: {seeds: 2, env: {max_episode_steps: 3}}
""")
results = run_study("more_keys", workers=0)
summary = results.summary()
assert summary.keys() >= {"recommended", "environment"}
assert summary["arms"]["asked"]["test_failures"] == 0
assert "evaluation_return" in results.curves
assert any(Path("logs").iterdir())
schedule = summary["arms"]["asked"]["params"]["learning_rate"]
assert schedule["call"] == "tuner:suggested"
assert tuner.suggested(**schedule["kwargs"])(0) == 0

played = results.episodes.query("arm == 'asked' and phase == 'test'").iloc[0]
agent = results.load_agent(arm="asked", seed=played.seed)
env = agent.make_env()
observation, _ = env.reset(seed=int(played.episode_seed))
state, paid = None, 0
for step in range(played.length):
    action, state = agent.predict(observation, state=state, episode_start=step == 0, deterministic=True)
    observation, reward, *_ = env.step(action)
    paid += reward
assert abs(paid - played.reward) < 1e-4
assert type(agent.model).__name__ == "PPO"
assert results.load_agent().make_env(g=1.6).unwrapped.g == 1.6
command("video more_keys --arm asked --episodes 2 --to videos")
assert len(list(Path("videos").glob("*.mp4"))) == 2

CART = {
    "algorithm": "ars",
    "module_paths": ["lib"],
    "timesteps": 20,
    "env": {
        "id": "more:Cart",
        "max_episode_steps": 5,
        "kwargs": {
            "shape": {"import": "math:sqrt"},
            "size": {"call": "fractions:Fraction", "kwargs": {"numerator": 2}},
        },
    },
    "params": {"n_delta": 2},
    "engine": "fast",
    "test": {"seeds": 2},
}
assert run_study(CART, "cart", workers=0).summary()["arms"]["main"]["engine"] == "fast"
dial = tuner.StartAtZero(env=import_module("more").Dial())
assert dial.action_space.start == 0
assert dial.step(0)[1] == -1

COST = {
    "algorithm": "functions:cost",
    "suggest": "functions:ask",
    "evaluation": {"direction": "minimize"},
    "test": {"seeds": 2},
}
Path("cost.json").write_text(json.dumps(COST))
command("run --study cost.json --workers 0", status=130)
assert not load_results("cost").summary()["finished"]
summary = json.loads(command("finish cost --workers 1 --json"))
assert summary["finished"]
assert summary["arms"]["main"]["search_runs"] < 100
searched = load_results("cost").trials.search_reward
assert summary["arms"]["main"]["params"]["x"] ** 2 < searched.mean()
assert json.loads(command(f"finish results/cost --cluster {SCHEDULER} --json")) == summary
command(f"finish all {DATABASE}")
timed = run_study(COST, "timed", 0, {"limits.time": "8h", "search.runs": 4})
assert timed.summary()["finished"]
command("check --study cost.json --workers 8")

old = optuna.create_study(
    storage="sqlite:///old.db", study_name="old", direction="minimize", sampler=optuna.samplers.RandomSampler(0)
)
old.optimize(import_module("functions").objective, n_trials=6)
RECHECK = "recheck sqlite:///old.db --name old --top 3 --runs 6 --seeds 2"
summary = json.loads(command(f"{RECHECK} --objective functions:objective --workers 0 --json"))
assert summary == load_results("old_recheck").summary()
assert summary["baseline"]["params"] == old.best_params
command(f"{RECHECK} --study cost.json --out rechecked --cluster {SCHEDULER}")
assert load_results("rechecked").summary()["finished"]

# ---- Version 0.3

Path("lib/heirs.py").write_text("""
from sb3_contrib import ARS

class MyARS(ARS):
    pass
""")
assert "MyARS" in command("init --algorithm lib.heirs:MyARS --env Pendulum-v1")
PAYING = {"id": "Pendulum-v1", "max_episode_steps": 5, "wrappers": [{"mine:Told": {"name": "paid"}}]}
SUITE = {
    "algorithm": "ars",
    "module_paths": ["lib"],
    "timesteps": 20,
    "tasks": {
        "earth": {"env": PAYING, "score_range": [-80, 0], "evaluation": {"env": {}}},
        "moon": {"env": PAYING | {"kwargs": {"g": 1.6}}, "timesteps": 40, "params": {"zero_policy": False}},
        "mars": {"env": PAYING, "test": {"env": {"kwargs": {"g": 3.7}}}, "held_out": True},
    },
    "params": {"n_delta": 2, "delta_std": {"low": 0.1, "high": 1}},
    "baseline": {"params": {"n_delta": 2, "delta_std": 0.01}},
    "compare": {"stock": {}, "mine": {"algorithm": "heirs:MyARS", "search": {"across": "each"}}},
    "search": {"runs": 4, "across": "shared", "window": "auto", "finalists": "auto"},
    "evaluation": {"episodes": 2, "record": [{"paid": "sum"}], "at": "best", "checkpoints": 2},
    "test": {"seeds": 2},
    "agent": {"episodes": 4},
}
results = run_study(SUITE, "suite", workers=0)
summary = results.summary()
stock = summary["arms"]["stock"]
assert summary["running"] == []
assert {"iqm_interval", "held_out"} <= set(stock)
assert {"params", "mean_reward", "std_reward", "interval", "agent"} <= set(stock["tasks"]["moon"])
assert "probability_interval" in summary["comparisons"][0]
assert {"task", "checkpoint", "set_back"} <= set(results.runs)
assert "metric_paid" in results.episodes
assert {"performance_profile", "held_out", "learning_curves/moon"} <= set(results.figures())
agent = results.load_agent(task="moon")
assert len(evaluate(agent, agent.make_env(), seeds=[0, 1]).returns) == 2
command("export suite --task moon --format onnx --to agent.onnx")
command("ablate suite --arm stock --seeds 6 --workers 0")
assert {"ablations", "shortest_change"} <= set(load_results("suite").summary())
command("report suite --to paper")
assert {"results.tex", "results.csv", "methods.md"} <= {path.name for path in Path("paper").iterdir()}

GOING_ON = {
    "algorithm": "ars",
    "module_paths": ["lib"],
    "env": PAYING,
    "timesteps": 20,
    "params": {"pretrained": f"{results.runs.query('reported').model.iloc[0]}/model.zip"},
    "baseline": {"timesteps": 0},
    "evaluation": {"episodes": 2, "record": ["paid"], "at": "mean", "checkpoints": 2},
    "test": {"seeds": 2},
}
summary = run_study(GOING_ON, "going_on", workers=0).summary()
assert {"arm", "seed", "model", "mean_reward", "interval", "metrics", "episodes"} <= set(summary["agent"])
assert {"mean", "interval"} <= set(summary["baseline"]["metrics"]["paid"])
assert tuner.AsFloats(env=gym.make("Pendulum-v1"), observations=True).action_space.dtype.kind == "f"
assert callable(tuner.with_statistics)

# ---- Later releases add their lines above this one.
print("All of it still works.")
