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
from tuner.check.pretrained import check_pretrained, check_statistics
from tuner.check.timing import seconds_per_run
from tuner.envs.building import time_limit
from tuner.envs.instances import Instances, open_instances
from tuner.envs.one_slot import vector_of
from tuner.envs.spaces import suits_cnn
from tuner.errors import BadKey, Key, below, suggest
from tuner.jobs import Check, CheckReport, Job, make_job
from tuner.probing.experiments import SLOW_STEPS, Impression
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
from tuner.training.engines import why_hosted, why_not_fast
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
    """Check a study that has at least one arm which trains an agent."""
    study = check.study
    deadline = time.monotonic() + TIMING_SECONDS
    agents = {name: arm for name, arm in study.arms.items() if not arm.definition.is_function}
    examples = {name: ArmSpace(arm).examples() for name, arm in agents.items()}
    envs = {}
    for name, settings in examples.items():
        envs[name] = [study.envs(name, params) for params in settings]

    unmasked = [name for name, arm in agents.items() if not _follows_masks(arm)]
    typical_envs = {name: arm_envs[0] for name, arm_envs in envs.items()}
    report = check_envs(check, typical_envs, ignores_masks=bool(unmasked))
    impressions = {name: habits.impression for name, habits in report.habits.items()}
    warnings = list(_mismatches(study, agents, unmasked, report.habits))
    forms = Forms(study, report, envs)
    warnings += forms.warnings()

    for name, impression in impressions.items():
        with below(key_of(name)):
            check_memory(study, name, impression.observation_space, impression.action_space, check.workers)

    handling = replace(report.handling, forms=forms.scored_forms(), narrow_engine=check.narrow_engine)
    handling = _with_policies(handling, impressions)
    jobs = {}
    for name, settings in examples.items():
        jobs[name] = [_job_at(study, handling, name, params) for params in settings]
    if fast_jobs := _fast_jobs(jobs):
        handling, about_dynamics = with_dynamics(handling, fast_jobs)
        warnings += about_dynamics

    engines = dict.fromkeys(study.arms, "the training function")
    seconds = time_functions(check)
    test_seconds = dict(seconds)
    for name, arm in agents.items():
        engines[name] = _check_arm(name, jobs[name], handling)
        if check.timed:
            timed = examples[name][:1]
            if arm.is_tuned and check.timed > 1:
                timed = ArmSpace(arm).samples(check.timed)
            is_slow = impressions[name].steps < SLOW_STEPS
            seconds[name], test_seconds[name] = _time_arm(study, handling, name, timed, deadline, is_slow)
    if any(wants_gpu(jobs[name][0].params, impressions[name].observation_space) for name in agents):
        warnings.append(ON_A_GPU)

    notices = [finding.as_notice() for finding in report.findings]
    notices += [Notice("check", text) for text in warnings]
    mended = [finding.mended for finding in report.findings if finding.mended]
    mended += _cut_by_buffers(jobs, impressions)
    return CheckReport(
        handling=handling,
        engines=engines,
        notices=notices,
        seconds=seconds,
        test_seconds=test_seconds,
        implied=_implied_by_baseline(study, handling, agents),
        recording=report.recording,
        mended=mended,
    )


def _follows_masks(arm: Arm) -> bool:
    return takes_masks(modules.load(arm.definition.code).predict)


def _fast_jobs(jobs: dict[str, list[Job]]) -> dict[str, list[Job]]:
    """Pick out the jobs that may use the fast engine's lanes, in the arms whose usual setting may."""
    fast = {}
    for name, arm_jobs in jobs.items():
        if arm_jobs[0].may_be_fast and not arm_jobs[0].is_vector:
            fast[name] = [job for job in arm_jobs if job.may_be_fast]
    return fast


def _cut_by_buffers(jobs: dict[str, list[Job]], impressions: dict[str, Impression]) -> list[Mended]:
    """Note if some job needs AsFloats, since the runs of earlier formats trained without it."""
    for name, arm_jobs in jobs.items():
        like_env: Any = impressions[name]  # it has the spaces, and nothing else is read
        for job in arm_jobs:
            if floats_kwargs(job.params, like_env) and not job.definition.plays_candidates:
                return [Mended(3, "SB3's buffers cut its actions or its normalised observations to whole numbers")]
    return []


def _with_policies(handling: Handling, impressions: dict[str, Impression]) -> Handling:
    """Add the default policy that suits each arm's observations."""
    policies = {name: _policy_for(impression.observation_space) for name, impression in impressions.items()}
    usual = next(iter(policies.values()))
    others = {name: policy for name, policy in policies.items() if policy != usual}
    return replace(handling, policy=usual, policies=others)


def _policy_for(space: gym.Space) -> str:
    if isinstance(space, gym.spaces.Dict):
        return "MultiInputPolicy"
    if suits_cnn(space):
        return "CnnPolicy"
    return "MlpPolicy"


def _time_arm(
    study: Study, handling: Handling, name: str, settings: list[Params], deadline: float, is_slow: bool
) -> tuple[float, float]:
    """Estimate the mean seconds of an arm's search run and of its test run.

    The two differ because the test plays the real environment, and its variants. After the
    deadline, the first setting has to do.
    """

    def seconds_of(params: Params, phase: Phase) -> float:
        return seconds_per_run(_job_at(study, handling, name, params, phase), is_slow)

    first_search = seconds_of(settings[0], Phase.SEARCH)
    first_test = first_search
    if time.monotonic() < deadline or study.test.engine == "sb3":
        first_test = seconds_of(settings[0], Phase.TEST)
    searches = [first_search]
    for params in settings[1:]:
        if time.monotonic() < deadline:
            searches.append(seconds_of(params, Phase.SEARCH))
    mean_search = fmean(searches)
    if study.test.engine == "sb3":
        return mean_search, mean_search * first_test / first_search
    return mean_search, mean_search + max(first_test - first_search, 0)


def _implied_by_baseline(study: Study, handling: Handling, agents: dict[str, Arm]) -> Params:
    """The values that the baseline gets without naming them."""
    if BASELINE not in agents:
        return {}
    job = _job_at(study, handling, BASELINE, agents[BASELINE].params)
    assert job.env is not None
    with open_instances(job.env, job.handling) as instances:
        env = instances.first()
        return implied_params(job, _model_on(env, job), env)


def _model_on(env: gym.Env, job: Job) -> BaseAlgorithm:
    """Build a job's model without opening any further instance."""

    def make_env(index: int) -> gym.Env:
        return env if vector_of(env) else _StandIn(env)

    return build_model(job, Instances(make_env, job.handling, side_by_side=1))


def _job_at(study: Study, handling: Handling, name: str, params: Params, phase: Phase = Phase.SEARCH) -> Job:
    resolved = study.arms[name].definition.resolve(params, handling.policy_of(name))
    job = make_job(study, handling, name, resolved, phase, 0)
    # The seeds are those of the search in every phase, so that no test seed is used early.
    seed, episode_seeds = run_seeds(study.seed, Phase.SEARCH, 0, study.evaluation.episodes)
    return replace(job, seed=seed, episode_seeds=episode_seeds, forms=[])


def _mismatches(study: Study, agents: dict[str, Arm], unmasked: list[str], habits: dict[str, Habits]) -> Iterator[str]:
    """Yield warnings of what the study asks for in vain. `unmasked` names the arms that ignore masks."""
    has_ars = any(arm.definition.plays_candidates for arm in agents.values())
    if has_ars and not study.evaluation.deterministic:
        yield "ARS has no distribution to sample from, so its actions are deterministic in evaluation too."

    normalizing = [name for name, arm in agents.items() if arm.params.get("normalize")]
    normalized = [habits[name].impression.observation_space for name in normalizing]
    discrete = [space for space in normalized if not isinstance(space, gym.spaces.Box | gym.spaces.Dict)]
    if discrete:
        yield f"The observations are {discrete[0]}, so `normalize` leaves them as they are."
    if any(isinstance(space, gym.spaces.Box) and suits_cnn(space) for space in normalized):
        yield "A CNN scales its images itself, so with one `normalize` applies to the rewards alone."

    ignoring = [name for name in unmasked if habits[name].impression.has_masks]
    if ignoring:
        name = ignoring[0]
        ignored = f"{agents[name].algorithm} ignores the environment's action masks"
        if error := habits[name].masks_enforced:
            reason = f"{ignored}, and a masked action leads to {error}. Use maskable_ppo"
            raise BadKey((*key_of(name), "algorithm"), reason)
        yield f"The algorithm {ignored}. To follow them, use maskable_ppo."


class _StandIn(gym.Env):
    """Lets a model with any n_envs be built on one real instance."""

    def __init__(self, env: gym.Env) -> None:
        self._real = env
        self.observation_space = env.observation_space
        self.action_space = env.action_space

    def __getattr__(self, name: str) -> Any:
        return self._real.get_wrapper_attr(name)


def _check_arm(name: str, jobs: list[Job], handling: Handling) -> str:
    """Check some jobs of an arm, and say which engines would train them."""
    engines = []
    for spec, alike in groupby(jobs, lambda job: job.env):
        assert spec is not None
        with open_instances(spec, handling) as instances:
            for job in alike:
                engines.append(_check_job(replace(job, handling=handling), instances.first(), key_of(name)))
    with below((*key_of(name), "params")):
        check_statistics(replace(jobs[0], handling=handling))
    return "; for some settings, ".join(dict.fromkeys(engines))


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
        check_pretrained(job, model)
    _check_device(job, key)
    with below(key):
        if reason := why_not_fast(job, model):
            where = ", on a GPU" if wants_gpu(job.params, env.observation_space) else ""
            return f"sb3{where}, because {reason}"
    if reason := why_hosted(job, model):
        return f"fast, inside SB3's own loop, since {reason}"
    return how_it_steps(job, model, env)


def _check_device(job: Job, key: Key) -> None:
    device = job.params.get("device", "auto").partition(":")[0]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device not in ("auto", "cpu", getattr(accelerator, "type", "")):
        raise BadKey((*key, "params", "device"), f"torch finds no {device} here; use cpu or auto")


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
    least = time_limit(env) * job.params.get("n_envs", 1)
    if job.params.get("learning_starts", 0) < least:
        reason = f"HER cannot sample before an episode has ended, so this must be {least} or more"
        raise BadKey((*key, "params", "learning_starts"), reason)


def _check_policy_kwargs(job: Job) -> None:
    """Refuse an argument that one of SB3's policies does not take."""
    policy = algorithm_class(job).policy_aliases.get(job.params["policy"])
    if not policy:
        return
    parameters = inspect.signature(policy).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in job.params.get("policy_kwargs") or ():
        if name not in parameters:
            hint = suggest(name, list(parameters)[2:])  # the first two are the spaces
            raise ValueError(f"{job.params['policy']} takes no '{name}'. {hint}")
