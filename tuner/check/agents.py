"""Finding out, before anything trains, whether the environment and the arms will work together."""

import inspect
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import groupby
from statistics import fmean
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from tuner.check.blame import blaming
from tuner.check.dynamics import how_it_steps, with_dynamics
from tuner.check.environments import check_envs
from tuner.check.forms import Forms
from tuner.check.functions import time_functions
from tuner.check.implied import implied_params
from tuner.check.memory import check_memory
from tuner.check.timing import seconds_per_run
from tuner.envs.building import time_limit
from tuner.envs.instances import Instances, open_instances
from tuner.envs.one_slot import vector_of
from tuner.envs.spaces import suits_cnn
from tuner.errors import BadKey, Key, below, suggest
from tuner.jobs import Check, CheckReport, Job, make_job
from tuner.probing.experiments import SLOW_STEPS
from tuner.probing.habits import Habits
from tuner.records.handling import Handling, Mended
from tuner.records.notices import Notice
from tuner.records.phases import Phase
from tuner.records.seeds import run_seeds
from tuner.study_file.arm_space import ArmSpace
from tuner.study_file.model import BASELINE, Arm, Study, key_of
from tuner.tools.values import Params
from tuner.training.arguments import callbacks
from tuner.training.devices import wants_gpu
from tuner.training.engines import why_not_fast
from tuner.training.episodes import takes_masks
from tuner.training.models import algorithm_class, build_model, floats_kwargs
from tuner.usercode import modules
from tuner.usercode.references import build

TIMING_SECONDS = 10  # from the start of the check
ON_A_GPU = (
    "Runs train on a GPU, with torch's deterministic operations. They need not repeat exactly on another kind of GPU, "
    "or if torch warns of an operation that has no such form. For runs that always repeat, set params.device to cpu."
)


def check_agents(check: Check) -> CheckReport:
    study = check.study
    deadline = time.monotonic() + TIMING_SECONDS
    agents = {name: arm for name, arm in study.arms.items() if not arm.definition.is_function}
    examples = {name: ArmSpace(arm).examples() for name, arm in agents.items()}
    envs = {name: [study.envs(name, params) for params in own] for name, own in examples.items()}
    unmasked = [name for name, arm in agents.items() if not takes_masks(modules.load(arm.definition.code).predict)]
    report = check_envs(check, {name: own[0] for name, own in envs.items()}, ignores_masks=bool(unmasked))
    warnings = list(_mismatches(study, agents, unmasked, report.habits))
    forms = Forms(study, report, envs)
    warnings += forms.warnings()

    for name in agents:
        look = report.habits[name].impression
        with below(key_of(name)):
            check_memory(study, name, look.observation_space, look.action_space, check.workers)
    handling = _with_policies(replace(report.handling, forms=forms.scored_forms()), report.habits)
    jobs = {name: [_job_at(study, handling, name, params) for params in examples[name]] for name in agents}
    if fast := {name: [job for job in own if job.may_be_fast] for name, own in jobs.items() if own[0].may_be_fast}:
        handling, about_dynamics = with_dynamics(handling, fast)
        warnings += about_dynamics
    engines, seconds, test_seconds = dict.fromkeys(study.arms, "the training function"), time_functions(check), {}
    for name, arm in agents.items():
        own = [replace(job, handling=handling) for job in jobs[name]]
        engines[name] = "; for some settings, ".join(dict.fromkeys(_check_jobs(own, key_of(name))))
        if check.timed:
            timed = ArmSpace(arm).samples(check.timed) if arm.is_tuned and check.timed > 1 else examples[name][:1]
            is_slow = report.habits[name].impression.steps < SLOW_STEPS
            seconds[name], test_seconds[name] = _time_arm(study, handling, name, timed, deadline, is_slow)
    if any(wants_gpu(own[0].params, report.habits[name].impression.observation_space) for name, own in jobs.items()):
        warnings.append(ON_A_GPU)
    return CheckReport(
        handling=handling,
        engines=engines,
        notices=[*(each.as_notice() for each in report.findings), *(Notice("check", text) for text in warnings)],
        seconds=seconds,
        test_seconds=seconds | test_seconds,
        implied=_implied(_job_at(study, handling, BASELINE, agents[BASELINE].params)) if BASELINE in agents else {},
        recording=report.recording,
        mended=[*(each.mended for each in report.findings if each.mended), *_cut_by_buffers(jobs, report.habits)],
    )


def _cut_by_buffers(jobs: dict[str, list[Job]], habits: dict[str, Habits]) -> list[Mended]:
    for name, own in jobs.items():
        look: Any = habits[name].impression
        if any(floats_kwargs(job.params, look) and not job.definition.plays_candidates for job in own):
            return [Mended(3, "SB3's buffers cut its actions or its normalised observations to whole numbers")]
    return []


def _with_policies(handling: Handling, habits: dict[str, Habits]) -> Handling:
    policies = {arm: _policy_for(each.impression.observation_space) for arm, each in habits.items()}
    first = next(iter(policies.values()))
    return replace(handling, policy=first, policies={arm: each for arm, each in policies.items() if each != first})


def _policy_for(space: gym.Space) -> str:
    if isinstance(space, gym.spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if suits_cnn(space) else "MlpPolicy"


def _time_arm(
    study: Study, handling: Handling, name: str, settings: list[Params], deadline: float, is_slow: bool
) -> tuple[float, float]:
    """The mean seconds of a search run and of a test run. The test plays the real environment, and its variants.

    After the deadline, it makes do with the first setting.
    """
    searched = [seconds_per_run(_job_at(study, handling, name, settings[0]), is_slow)]
    tested = searched[0]
    if time.monotonic() < deadline or study.test.engine == "sb3":
        tested = seconds_per_run(_job_at(study, handling, name, settings[0], Phase.TEST), is_slow)
    for params in settings[1:]:
        if time.monotonic() < deadline:
            searched.append(seconds_per_run(_job_at(study, handling, name, params), is_slow))
    if study.test.engine == "sb3":
        return fmean(searched), fmean(searched) * tested / searched[0]
    return fmean(searched), fmean(searched) + max(tested - searched[0], 0)


def _implied(job: Job) -> Params:
    assert job.env is not None
    with open_instances(job.env, job.handling) as instances:
        env = instances.first()
        return implied_params(job, _model_on(env, job), env)


def _model_on(env: gym.Env, job: Job) -> BaseAlgorithm:
    return build_model(
        job, Instances(lambda index: env if vector_of(env) else _StandIn(env), job.handling, side_by_side=1)
    )


def _job_at(study: Study, handling: Handling, name: str, params: Params, phase: Phase = Phase.SEARCH) -> Job:
    resolved = study.arms[name].definition.resolve(params, handling.policy_of(name))
    job = make_job(study, handling, name, resolved, phase, 0)
    seed, episode_seeds = run_seeds(
        study.seed, Phase.SEARCH, 0, study.evaluation.episodes
    )  # no test seed is used early
    return replace(job, seed=seed, episode_seeds=episode_seeds, forms=[])


def _mismatches(study: Study, agents: dict[str, Arm], unmasked: list[str], habits: dict[str, Habits]) -> Iterator[str]:
    """Warnings of what the study asks for in vain."""
    if not study.evaluation.deterministic and any(arm.definition.plays_candidates for arm in agents.values()):
        yield "ARS has no distribution to sample from, so its actions are deterministic in evaluation too."
    normalized = [
        habits[name].impression.observation_space for name, arm in agents.items() if arm.params.get("normalize")
    ]
    if discrete := [each for each in normalized if not isinstance(each, gym.spaces.Box | gym.spaces.Dict)]:
        yield f"The observations are {discrete[0]}, so `normalize` leaves them as they are."
    if any(isinstance(each, gym.spaces.Box) and suits_cnn(each) for each in normalized):
        yield "A CNN scales its images itself, so with one `normalize` applies to the rewards alone."
    if name := next((each for each in unmasked if habits[each].impression.has_masks), None):
        ignored = f"{agents[name].algorithm} ignores the environment's action masks"
        if habits[name].masks_enforced:
            reason = f"{ignored}, and a masked action leads to {habits[name].masks_enforced}. Use maskable_ppo"
            raise BadKey((*key_of(name), "algorithm"), reason)
        yield f"The algorithm {ignored}. To follow them, use maskable_ppo."


class _StandIn(gym.Env):
    """Lets a model with any n_envs be built on one real instance."""

    def __init__(self, env: gym.Env) -> None:
        self._real, self.observation_space, self.action_space = env, env.observation_space, env.action_space

    def __getattr__(self, name: str) -> Any:
        return self._real.get_wrapper_attr(name)


def _check_jobs(jobs: list[Job], key: Key) -> Iterator[str]:
    for spec, alike in groupby(jobs, lambda job: job.env):
        assert spec is not None
        with open_instances(spec, jobs[0].handling) as instances:
            yield from [_check_job(job, instances.first(), key) for job in alike]


def _check_job(job: Job, env: gym.Env, key: Key) -> str:
    """Build the job's model, and say which engine would train it."""
    assert job.env is not None
    with blaming((*key, "params", "policy_kwargs")):
        _check_policy_kwargs(job)
    with blaming((*key, "params", "callback")):
        _check_callbacks(job)
    if job.extra("tensorboard_log") and not find_spec("tensorboard"):
        raise BadKey((*key, "params", "tensorboard_log"), "in tuner's checkout, run: pip install '.[tensorboard]'")
    _check_her(job, env, key)
    _check_slots(env)
    if isinstance(env.observation_space, gym.spaces.Dict) and not _takes_dicts(job):
        remedy = "Add gymnasium.wrappers:FlattenObservation to env.wrappers"
        raise BadKey((*key, "algorithm"), f"{job.algorithm} cannot take Dict observations. {remedy}")
    if job.handling.alone and job.params.get("n_envs", 1) > 1:
        raise BadKey((*key, "params", "n_envs"), "only one instance of this environment can be open at once; use 1")
    unsuited = f"{job.algorithm} does not suit {job.env.id} with these params: "
    with blaming((*key, "algorithm"), unsuited), below((*key, "params")):
        model = _model_on(env, job)
    device = job.params.get("device", "auto").partition(":")[0]
    if device not in ("auto", "cpu", getattr(torch.accelerator.current_accelerator(check_available=True), "type", "")):
        raise BadKey((*key, "params", "device"), f"torch finds no {device} here; use cpu or auto")
    with below(key):
        if reason := why_not_fast(job, model):
            where = ", on a GPU" if wants_gpu(job.params, env.observation_space) else ""
            return f"sb3{where}, because {reason}"
    return how_it_steps(job, env)


def _check_slots(env: gym.Env) -> None:
    """Refuse a VecEnv whose training aids cannot be left out of its scores."""
    if slots := vector_of(env):
        slots.require_true_scores()


def _takes_dicts(job: Job) -> bool:
    is_own_policy = bool(modules.split(job.params["policy"])[0])
    return is_own_policy or any("MultiInput" in name for name in algorithm_class(job).policy_aliases)


def _check_callbacks(job: Job) -> None:
    for call in callbacks(job):
        if not isinstance(build(call), BaseCallback):
            raise ValueError(f"{call.name} is no BaseCallback of SB3's")


def _check_her(job: Job, env: gym.Env, key: Key) -> None:
    if "HerReplayBuffer" not in str(job.params.get("replay_buffer_class")):
        return
    if not env.has_wrapper_attr("compute_reward"):
        raise BadKey((*key, "params", "replay_buffer_class"), "HER needs an environment with compute_reward")
    if job.params.get("learning_starts", 0) < (least := time_limit(env) * job.params.get("n_envs", 1)):
        reason = f"HER cannot sample before an episode has ended, so this must be {least} or more"
        raise BadKey((*key, "params", "learning_starts"), reason)


def _check_policy_kwargs(job: Job) -> None:
    policy = algorithm_class(job).policy_aliases.get(job.params["policy"])
    takes = inspect.signature(policy).parameters if policy else {}
    if policy and all(each.kind != each.VAR_KEYWORD for each in takes.values()):
        for name in set(job.params.get("policy_kwargs") or ()) - set(takes):
            raise ValueError(f"{job.params['policy']} takes no '{name}'. {suggest(name, [*takes][2:])}")
