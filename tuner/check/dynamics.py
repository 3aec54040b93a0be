"""The part of the check that decides which compiled dynamics the runs may use, and says so."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.envs.instances import Instances, open_instances
from tuner.errors import BadKey
from tuner.executors.wire import PACKAGE
from tuner.jobs import Job
from tuner.records.handling import Handling
from tuner.study_file.envs import EnvSpec
from tuner.training.engines import why_not_population


def with_dynamics(handling: Handling, jobs: dict[str, list[Job]]) -> tuple[Handling, list[str]]:
    """Add to a handling which compiled dynamics the runs may use, and return it with any warnings.

    `jobs` has some settings of each arm that may use the fast engine, the usual one first.
    """
    from tuner.engine.classic_match import differs_from_compiled
    from tuner.engine.jitting import CannotCompile
    from tuner.engine.kinds import offers_dynamics

    usual = [arm_jobs[0] for arm_jobs in jobs.values()]
    offers = False
    differs = False
    for spec in _distinct_envs(usual):
        with open_instances(spec, handling) as instances:
            differs |= differs_from_compiled(instances.first())
            offers |= offers_dynamics(instances.first())
    if not offers:
        return replace(handling, compiled=not differs), []
    try:
        with _blaming_indices():
            _hold_all_to_real(usual, chain.from_iterable(jobs.values()))
    except CannotCompile as error:
        if any(job.engine == "fast" for job in usual):
            raise BadKey(("env",), f"its compiled dynamics cannot be used: {error}") from None
        return handling, [f"The environment's compiled dynamics cannot be used, so it is stepped in Python: {error}."]
    return replace(handling, own_dynamics=True), []


def _hold_all_to_real(usual: list[Job], all_jobs: Iterable[Job]) -> None:
    """Compare every form with its dynamics. Only the usual settings also train a policy for that."""
    from tuner.check.own_dynamics import hold_to_real
    from tuner.training.run import with_missed_habits

    trained = _distinct(usual, with_algorithm=True)
    for job in trained:
        with_missed_habits(partial(hold_to_real, with_policy=True), job)
    for job in _distinct([*usual, *all_jobs]):
        if job not in trained:
            with_missed_habits(partial(hold_to_real, with_policy=False), job)


def _distinct_envs(jobs: list[Job]) -> list[EnvSpec]:
    specs = {}
    for job in jobs:
        for spec in (job.env, job.scoring_env):
            if spec:
                specs[spec.model_dump_json()] = spec
    return list(specs.values())


@contextmanager
def _blaming_indices() -> Iterator[None]:
    try:
        yield
    except IndexError as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if PACKAGE in Path(last.filename).parents else f" in {last.filename}, line {last.lineno}"
        raise BadKey(("env",), f"its compiled dynamics use an index out of bounds{where}: {error}") from None


def _distinct(jobs: Iterable[Job], with_algorithm: bool = False) -> list[Job]:
    """Keep the first job for each pair of environments, or for each such pair and algorithm."""
    firsts: dict[tuple[str, ...], Job] = {}
    for job in jobs:
        algorithm = job.algorithm if with_algorithm else ""
        firsts.setdefault((str(job.env), str(job.scoring_env), algorithm), job)
    return list(firsts.values())


def how_it_steps(job: Job, model: BaseAlgorithm, env: gym.Env) -> str:
    """Say how the fast engine would step a job's environment."""
    from tuner.engine.classic_lanes import classic_dynamics
    from tuner.engine.kinds import offers_dynamics, why_not_own

    if job.family == "maskable_ppo":
        return "fast, stepping the real environment, since that gives the action masks"
    metric = job.evaluation.metric
    scoring = ""
    if metric != "return":
        scoring = f", but scoring in Python, since compiled dynamics have no info['{metric}']"
    elif reason := why_not_population(job, model):
        scoring = f", but scoring in Python, since {reason}"
    if job.handling.compiled and classic_dynamics(env):
        return f"fast, on compiled dynamics{scoring}"
    if not offers_dynamics(env):
        return "fast, stepping the real environment, since it offers no compiled dynamics"
    reason = why_not_own(Instances(lambda index: env, job.handling, side_by_side=1))
    if reason or not job.handling.own_dynamics:
        return f"fast, stepping the real environment, since {reason or 'its own dynamics cannot be compiled'}"
    if job.env and job.scoring_env and job.scoring_env.wrappers and not scoring:
        scoring = ", but scoring in Python, since evaluation.env has wrappers"
    return f"fast, on the environment's own compiled dynamics{scoring}"
