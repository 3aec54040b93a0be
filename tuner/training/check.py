"""Finding out, before anything trains, whether the environment and the arms will work together."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import gymnasium as gym

from tuner.envs.building import build_env
from tuner.envs.instances import open_instances
from tuner.envs.probing import PROBES, how_it_repeats, last_info, refuse_getting_stuck
from tuner.errors import BadKey, InputError, Key, suggest
from tuner.jobs import Check, CheckReport, Job, make_job
from tuner.records import Handling
from tuner.seeds import derive
from tuner.space import Space
from tuner.study_file.model import BASELINE, EnvSpec, Study
from tuner.training.agent import run_agent, warm_up
from tuner.training.engines import why_not_fast
from tuner.training.evaluation import metric_of
from tuner.training.models import algorithm_class, build_model
from tuner.values import Params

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


def check_agents(check: Check) -> CheckReport:
    study = check.study
    assert study.env is not None
    handling, warnings = _check_env(study, study.env)
    engines, seconds = {}, {}
    for name, arm in study.arms.items():
        if arm.definition.is_function:
            engines[name] = "the training function"
            continue
        space = Space(arm.params)
        key = (BASELINE,) if name == BASELINE else ("compare", name)
        by_corner = [_check_job(_job_at(study, handling, name, point), key) for point in space.corners()]
        engines[name] = "; for some settings, ".join(dict.fromkeys(by_corner))
        if check.timed:
            seconds[name] = _time_run(_job_at(study, handling, name, space.middle()))
    return CheckReport(handling, engines, warnings, seconds)


def _job_at(study: Study, handling: Handling, name: str, point: Params) -> Job:
    arm = study.arms[name]
    params = arm.definition.resolve(Space(arm.params).params(point), handling.policy)
    return make_job(study, handling, name, params, "search", 0)


def _check_env(study: Study, spec: EnvSpec) -> tuple[Handling, list[str]]:
    seeds = derive(study.seed, "check", range(PROBES)).tolist()
    for name, variant in study.variant_envs().items():
        with _build(variant, ("test", "variants", name)) as env:
            _check_ending(env, seeds[0], study.evaluation.metric)
    with _build(spec, ("env",)) as env:
        _check_ending(env, seeds[0], study.evaluation.metric)
        refuse_getting_stuck(env, seeds[:3])
        repeats = how_it_repeats(env, partial(build_env, spec), seeds)
        observations = env.observation_space
    warnings = {"always": [], "when new": [REMEMBERS], "never": [IGNORES_SEED]}[repeats]
    if not study.evaluation.deterministic and any(arm.definition.plays_candidates for arm in study.arms.values()):
        warnings.append("ARS has no distribution to sample from, so its actions are deterministic in evaluation too.")
    normalizes = any(arm.params.get("normalize") for arm in study.arms.values())
    if normalizes and not isinstance(observations, gym.spaces.Box | gym.spaces.Dict):
        warnings.append(f"The observations are {observations}, so `normalize` leaves them as they are.")
    handling = Handling(
        policy="MultiInputPolicy" if isinstance(observations, gym.spaces.Dict) else "MlpPolicy",
        instances="fresh" if repeats == "when new" else "many",
    )
    return handling, warnings


def _build(spec: EnvSpec, key: Key) -> gym.Env:
    try:
        return build_env(spec)
    except gym.error.UnregisteredEnv:
        hint = suggest(
            spec.id.rpartition(":")[2], gym.registry, otherwise="Name your own as module:id or module:Class."
        )
        raise BadKey(key, f"Gymnasium has no '{spec.id}'. {hint}") from None
    except (InputError, gym.error.Error, ImportError, TypeError) as error:
        raise BadKey(key, f"cannot build {spec.id}: {_describe(error)}") from None


def _check_ending(env: gym.Env, seed: int, metric: str) -> None:
    info = last_info(env, seed)
    if metric != "return":
        with _blaming(("evaluation", "metric")):
            metric_of(info, metric)


def _check_job(job: Job, key: Key) -> str:
    """Build the job's model, and say which engine would train it."""
    assert job.env is not None
    with _blaming((*key, "params", "policy_kwargs")):
        _check_policy_kwargs(job)
    unsuited = f"{job.algorithm} does not suit {job.env.id} with these params: "
    with open_instances(job.env, job.handling) as instances:
        with _blaming((*key, "algorithm"), unsuited), _below((*key, "params")):
            model = build_model(job, instances)
        device = job.params.get("device", "auto").partition(":")[0]
        if device not in ("auto", model.device.type):
            raise BadKey((*key, "params", "device"), f"torch finds no {device} here; use cpu or auto")
        with _below(key):
            if reason := why_not_fast(job, model):
                return f"sb3, because {reason}"
        from tuner.engine.compiled_lanes import compiled_dynamics

        if compiled_dynamics(instances.first()):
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


@contextmanager
def _below(key: Key) -> Iterator[None]:
    """For code that knows only the end of a key."""
    try:
        yield
    except BadKey as error:
        raise BadKey((*key, *error.key), error.reason) from None


def _describe(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _time_run(job: Job) -> float:
    """Seconds for a whole run, from ever longer pieces of one."""
    warm_up(job)
    short = replace(job, timesteps=min(job.timesteps, 500), episode_seeds=job.episode_seeds[:1])
    while (run := run_agent(short).run).seconds < 1 and short.timesteps < job.timesteps:
        short = replace(short, timesteps=min(job.timesteps, 4 * max(short.timesteps, run.steps or 0)))
    evaluation = sum(run.lengths) * len(job.episode_seeds)
    return run.seconds * (job.timesteps + evaluation) / ((run.steps or 1) + sum(run.lengths))
