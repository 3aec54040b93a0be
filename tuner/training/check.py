"""Finding out, before anything trains, whether the environment and the arms will work together."""

import inspect
import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from tuner.errors import BadKey, InputError, Key, suggest
from tuner.jobs import Facts, Findings, Job, make_job
from tuner.records import BASELINE
from tuner.seeds import derive
from tuner.spec.model import Env, Study
from tuner.spec.params import resolve
from tuner.spec.space import Space
from tuner.training.agent import metric
from tuner.training.engines import warm_up, why_not_fast
from tuner.training.envs import EndlessEpisode, build_env, env_factory, episode_cap, time_limit
from tuner.training.evaluation import Episodes
from tuner.training.models import algorithm_class, build_model

PROBES = 8  # episodes that are compared between a reused instance and fresh ones
PROBE_STEPS = 200
IGNORES_SEED = (
    "The environment ignores its seed: the same seed and actions gave different episodes. Scores and intervals "
    "still hold, but seeding schemes have no effect and runs cannot be repeated. To mend it, call "
    "super().reset(seed=seed) in reset, and draw from self.np_random instead of np.random or random."
)
REMEMBERS = (
    "The environment, or a wrapper of it, remembers earlier episodes, so each seeded episode gets a new instance. "
    "Running statistics or a curriculum in it start anew each time. Use `normalize` for the first, and "
    "`seeding: native` to train on one instance."
)


def try_study(study: Study, timed: bool) -> Findings:
    assert study.env is not None
    facts = _check_env(study, study.env)
    engines, seconds = {}, {}
    for name, arm in study.arms.items():
        if arm.family == "function":
            engines[name] = "the training function"
            continue
        space, key = Space(arm.params), (BASELINE,) if name == BASELINE else ("compare", name)
        settings = [resolve(arm, space.params(point), facts.policy) for point in space.corners()]
        jobs = [make_job(study, facts, name, params, "search", 0) for params in settings]
        engines[name] = "; for some settings, ".join(dict.fromkeys(_check_job(job, key) for job in jobs))
        if timed:
            seconds[name] = _time_run(replace(jobs[0], params=resolve(arm, space.params(space.middle()), facts.policy)))
    return Findings(facts, engines, seconds)


def _check_env(study: Study, spec: Env) -> Facts:
    seeds, found = derive(study.seed, "check", range(PROBES)).tolist(), []
    for name, kwargs in study.test.variants.items():
        with _build(spec.variant(kwargs), ("test", "variants", name)) as env:
            _check_ending(env, seeds[0], study.evaluation.metric)
    with _build(spec, ("env",)) as env:
        _check_ending(env, seeds[0], study.evaluation.metric)
        _check_getting_stuck(env, seeds[:3])
        reused = [_episode(env, seed) for seed in seeds]
        observations = env.observation_space
    fresh, again = [], []
    for seed in seeds:
        with build_env(spec) as env:
            fresh.append(_episode(env, seed))
        with build_env(spec) as env:
            again.append(_episode(env, seed, in_company=True))
    ignores_seed = fresh != again
    remembers = not ignores_seed and reused != fresh
    found += [IGNORES_SEED] if ignores_seed else [REMEMBERS] if remembers else []
    if not study.evaluation.deterministic and any(arm.family == "ars" for arm in study.arms.values()):
        found.append("ARS has no distribution to sample from, so its actions are deterministic in evaluation too.")
    normalizes = any(arm.params.get("normalize") for arm in study.arms.values())
    if normalizes and not isinstance(observations, gym.spaces.Box | gym.spaces.Dict):
        found.append(f"The observations are {observations}, so `normalize` leaves them as they are.")
    return Facts(
        policy="MultiInputPolicy" if isinstance(observations, gym.spaces.Dict) else "MlpPolicy",
        fresh_instances=remembers,
        warnings=found,
    )


def _build(spec: Env, key: Key) -> gym.Env:
    try:
        return build_env(spec)
    except gym.error.UnregisteredEnv:
        hint = suggest(
            spec.id.rpartition(":")[2], gym.registry, otherwise="Name your own as module:id or module:Class."
        )
        raise BadKey(key, f"Gymnasium has no '{spec.id}'. {hint}") from None
    except (InputError, gym.error.Error, ImportError, TypeError) as error:
        raise BadKey(key, f"cannot build {spec.id}: {_describe(error)}") from None


def _check_ending(env: gym.Env, seed: int, metric_name: str) -> None:
    started = env.reset(seed=seed)
    if not (isinstance(started, tuple) and len(started) == 2 and isinstance(started[1], dict)):
        raise BadKey(("env",), "reset must return (observation, info), as Gymnasium has it")
    if isinstance(env.observation_space, gym.spaces.Box) and np.shape(started[0]) != env.observation_space.shape:
        shapes = np.shape(started[0]), env.observation_space.shape
        raise BadKey(("env",), "reset gave an observation of shape {}, but observation_space says {}".format(*shapes))
    env.action_space.seed(seed)
    for _ in range(episode_cap(env)):
        stepped = env.step(env.action_space.sample())
        if len(stepped) != 5:
            raise BadKey(("env",), "step must return (observation, reward, terminated, truncated, info)")
        if stepped[2] or stepped[3]:
            with _blaming(("evaluation", "metric")):
                metric(Episodes([seed], np.zeros(1), np.zeros(1, int), [stepped[4]]), metric_name)
            return
    raise BadKey(("env",), str(EndlessEpisode()))


def _check_getting_stuck(env: gym.Env, seeds: list[int]) -> None:
    """Random actions reach a goal sooner or later. An untrained policy walks into a wall, and stays there."""
    for seed in [] if time_limit(env) else seeds:
        env.reset(seed=seed)
        env.action_space.seed(seed)
        action = env.action_space.sample()
        if not any(any(env.step(action)[2:4]) for _ in range(episode_cap(env))):
            raise BadKey(("env",), f"with one action repeated, as an untrained policy may do, {EndlessEpisode()}")


def _episode(env: gym.Env, seed: int, in_company: bool = False) -> list[Any]:
    """The start of an episode under random actions, in a form that compares NaN equal to itself."""

    def frozen(observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: frozen(value) for key, value in observation.items()}
        return hash(np.asarray(observation).tobytes()) if not isinstance(observation, tuple) else repr(observation)

    trace = [frozen(env.reset(seed=seed)[0])]
    env.action_space.seed(seed)
    for _ in range(PROBE_STEPS):
        if in_company:  # seeding the global generators in reset fails once other instances draw from them too
            np.random.random(), random.random()
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        trace += [frozen(observation), repr(float(reward))]
        if terminated or truncated:
            break
    return trace


def _check_job(job: Job, key: Key) -> str:
    """Build the job's model, and say which engine would train it."""
    assert job.env is not None
    make_env = env_factory(job.env, job.fresh_instances)
    with _blaming((*key, "params", "policy_kwargs")):
        _check_policy_kwargs(job)
    with _blaming((*key, "algorithm"), f"{job.algorithm} does not suit {job.env.id} with these params: "):
        try:
            model = build_model(job, make_env)
        except BadKey as error:
            raise BadKey((*key, "params", *error.key), error.reason) from None
    with closing(model.get_env()):  # type: ignore[type-var]
        if (device := job.params.get("device", "auto").partition(":")[0]) not in ("auto", model.device.type):
            raise BadKey((*key, "params", "device"), f"torch finds no {device} here; use cpu or auto")
        try:
            reason = why_not_fast(job, model)
        except BadKey as error:
            raise BadKey((*key, *error.key), error.reason) from None
    if reason:
        return f"sb3, because {reason}"
    from tuner.training.bridge import compiled_dynamics

    with make_env() as env:
        if compiled_dynamics(env):
            return "fast, on compiled dynamics"
    return "fast, stepping the real environment, since only plain classic control is compiled"


def _check_policy_kwargs(job: Job) -> None:
    policy = algorithm_class(job).policy_aliases.get(job.params["policy"])
    takes = inspect.signature(policy).parameters if policy else {}
    if policy and all(each.kind != each.VAR_KEYWORD for each in takes.values()):
        for name in set(job.params.get("policy_kwargs") or ()) - set(takes):
            raise ValueError(f"{job.params['policy']} takes no '{name}'. {suggest(name, [*takes][2:])}")


@contextmanager
def _blaming(key: Key, preface: str = "") -> Iterator[None]:
    """SB3 refuses what does not suit it with errors of many kinds."""
    try:
        yield
    except BadKey:
        raise
    except (ValueError, TypeError, AssertionError, NotImplementedError, KeyError) as error:
        raise BadKey(key, preface + _describe(error)) from None


def _describe(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _time_run(job: Job) -> float:
    """Seconds for a whole run, from ever longer pieces of one."""
    warm_up(job)
    short = replace(job, timesteps=min(job.timesteps, 500), episode_seeds=job.episode_seeds[:1])
    while (run := short.run().run).seconds < 1 and short.timesteps < job.timesteps:
        short = replace(short, timesteps=min(job.timesteps, 4 * max(short.timesteps, run.steps or 0)))
    evaluation = sum(run.lengths) * len(job.episode_seeds)
    return run.seconds * (job.timesteps + evaluation) / ((run.steps or 1) + sum(run.lengths))
