"""Finding out, before anything trains, whether the environment and the arms will work together."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym

from tuner import modules
from tuner.envs.habits import Habits
from tuner.envs.instances import Instances, open_instances
from tuner.errors import BadKey, Key, suggest
from tuner.jobs import Check, CheckReport, Job, make_job
from tuner.records import Handling
from tuner.space import Space
from tuner.study_file.model import BASELINE, Arm, Study
from tuner.training.agent import run_agent, warm_up
from tuner.training.engines import why_not_fast
from tuner.training.env_check import check_envs
from tuner.training.evaluation import takes_masks
from tuner.training.models import algorithm_class, build_model
from tuner.values import Params


def prepare(check: Check) -> None:
    """Compile what matching classic control needs, so that the check's time limit is not spent on that."""
    if check.study.limits.seconds_per_run:
        from tuner.engine.compiled_lanes import differs_from_compiled

        differs_from_compiled(gym.make("CartPole-v1"))


def check_agents(check: Check) -> CheckReport:
    study = check.study
    assert study.env is not None
    agents = {name: arm for name, arm in study.arms.items() if not arm.definition.is_function}
    unmasked = [name for name, arm in agents.items() if not takes_masks(modules.load(arm.definition.code).predict)]
    envs = check_envs(check, ignores_masks=bool(unmasked))
    is_dict = isinstance(envs.habits.look.observation_space, gym.spaces.Dict)
    handling = replace(envs.handling, policy="MultiInputPolicy" if is_dict else "MlpPolicy")
    warnings = [each.text for each in envs.findings if each.warns]
    warnings += _mismatches(study, agents, unmasked, envs.habits)

    engines = dict.fromkeys(study.arms, "the training function")
    with open_instances(study.env, handling) as instances:
        if any(arm.definition.fast_learner and arm.engine != "sb3" for arm in agents.values()):
            from tuner.engine.compiled_lanes import differs_from_compiled

            handling = replace(handling, compiled=not differs_from_compiled(instances.first()))
        for name, arm in agents.items():
            jobs = [_job_at(study, handling, name, point) for point in Space(arm.params).corners()]
            by_corner = [_check_job(job, instances.first(), _key_of(name)) for job in jobs]
            engines[name] = "; for some settings, ".join(dict.fromkeys(by_corner))
    timed = agents if check.timed else {}
    return CheckReport(
        handling=handling,
        engines=engines,
        warnings=warnings,
        seconds={
            name: _time_run(_job_at(study, handling, name, Space(agents[name].params).middle())) for name in timed
        },
        findings=[each.text for each in envs.findings],
        recording=envs.recording,
        wrong_in_format_1=[each.in_format_1 for each in envs.findings if each.in_format_1],
    )


def _key_of(arm: str) -> Key:
    return (BASELINE,) if arm == BASELINE else ("compare", arm)


def _job_at(study: Study, handling: Handling, name: str, point: Params) -> Job:
    arm = study.arms[name]
    params = arm.definition.resolve(Space(arm.params).params(point), handling.policy)
    return make_job(study, handling, name, params, "search", 0)


def _mismatches(study: Study, agents: dict[str, Arm], unmasked: list[str], habits: Habits) -> Iterator[str]:
    """Warnings of what the study asks for in vain."""
    observations = habits.look.observation_space
    if not study.evaluation.deterministic and any(arm.definition.plays_candidates for arm in agents.values()):
        yield "ARS has no distribution to sample from, so its actions are deterministic in evaluation too."
    normalizes = any(arm.params.get("normalize") for arm in agents.values())
    if normalizes and not isinstance(observations, gym.spaces.Box | gym.spaces.Dict):
        yield f"The observations are {observations}, so `normalize` leaves them as they are."
    for name in unmasked[:1] if habits.look.has_masks else ():
        ignored = f"{agents[name].algorithm} ignores the environment's action masks"
        if habits.masks_enforced:
            reason = f"{ignored}, and a masked action leads to {habits.masks_enforced}. Use maskable_ppo"
            raise BadKey((*_key_of(name), "algorithm"), reason)
        yield f"The algorithm {ignored}. To follow them, use maskable_ppo."


class _StandIn(gym.Env):
    """Lets a model with any n_envs be built on one real instance."""

    def __init__(self, env: gym.Env) -> None:
        self._real, self.observation_space, self.action_space = env, env.observation_space, env.action_space

    def __getattr__(self, name: str) -> Any:
        return self._real.get_wrapper_attr(name)


def _check_job(job: Job, env: gym.Env, key: Key) -> str:
    """Build the job's model, and say which engine would train it."""
    assert job.env is not None
    with _blaming((*key, "params", "policy_kwargs")):
        _check_policy_kwargs(job)
    if job.handling.alone and job.params.get("n_envs", 1) > 1:
        raise BadKey((*key, "params", "n_envs"), "only one instance of this environment can be open at once; use 1")
    unsuited = f"{job.algorithm} does not suit {job.env.id} with these params: "
    with _blaming((*key, "algorithm"), unsuited), _below((*key, "params")):
        model = build_model(job, Instances(lambda index: _StandIn(env), job.handling, side_by_side=1))
    device = job.params.get("device", "auto").partition(":")[0]
    if device not in ("auto", model.device.type):
        raise BadKey((*key, "params", "device"), f"torch finds no {device} here; use cpu or auto")
    with _below(key):
        if reason := why_not_fast(job, model):
            return f"sb3, because {reason}"
    from tuner.engine.compiled_lanes import compiled_dynamics

    if job.handling.compiled and compiled_dynamics(env):
        return "fast, on compiled dynamics"
    return "fast, stepping the real environment, since only unchanged classic control is compiled"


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
