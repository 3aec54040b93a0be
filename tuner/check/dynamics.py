"""The part of the check that decides which compiled dynamics the runs may use, and says so."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym

from tuner.envs.instances import Instances, open_instances
from tuner.errors import BadKey
from tuner.executors.wire import PACKAGE
from tuner.jobs import Job
from tuner.records.handling import Handling


def with_dynamics(handling: Handling, jobs: dict[str, list[Job]]) -> tuple[Handling, list[str]]:
    """`jobs` has some settings of each arm that may use the fast engine, the usual one first. Also gives warnings."""
    from tuner.check.own_dynamics import hold_to_real
    from tuner.engine.classic_match import differs_from_compiled
    from tuner.engine.jitting import CannotCompile
    from tuner.engine.kinds import offers_dynamics
    from tuner.training.run import with_missed_habits

    usual = [own[0] for own in jobs.values()]
    offers = differs = False
    for spec in {each.model_dump_json(): each for job in usual for each in (job.env, job.scoring_env) if each}.values():
        with open_instances(spec, handling) as instances:
            differs |= differs_from_compiled(instances.first())
            offers |= offers_dynamics(instances.first())
    if not offers:
        return replace(handling, compiled=not differs), []
    every = [job for own in jobs.values() for job in own]
    try:
        with _blaming_indices():
            trained = _distinct(usual, with_algorithm=True)
            others = [job for job in _distinct([*usual, *every]) if job not in trained]
            for job in (*trained, *others):
                with_missed_habits(partial(hold_to_real, with_policy=job in trained), job)
    except CannotCompile as error:
        if any(job.engine == "fast" for job in usual):
            raise BadKey(("env",), f"its compiled dynamics cannot be used: {error}") from None
        return handling, [f"The environment's compiled dynamics cannot be used, so it is stepped in Python: {error}."]
    return replace(handling, own_dynamics=True), []


@contextmanager
def _blaming_indices() -> Iterator[None]:
    try:
        yield
    except IndexError as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if PACKAGE in Path(last.filename).parents else f" in {last.filename}, line {last.lineno}"
        raise BadKey(("env",), f"its compiled dynamics use an index out of bounds{where}: {error}") from None


def _distinct(jobs: Iterable[Job], with_algorithm: bool = False) -> list[Job]:
    found: dict[str, Job] = {}
    for job in jobs:
        found.setdefault(f"{job.env} {job.scoring_env} {with_algorithm and job.algorithm}", job)
    return list(found.values())


def how_it_steps(job: Job, env: gym.Env) -> str:
    """For a job of the fast engine."""
    from tuner.engine.classic_lanes import classic_dynamics
    from tuner.engine.kinds import offers_dynamics, why_not_own

    metric = job.evaluation.metric
    scoring = "" if metric == "return" else f", but scoring in Python, since compiled dynamics have no info['{metric}']"
    if job.handling.compiled and classic_dynamics(env):
        return f"fast, on compiled dynamics{scoring}"
    if not offers_dynamics(env):
        return "fast, stepping the real environment, since it offers no compiled dynamics"
    reason = why_not_own(Instances(lambda index: env, job.handling, 1))
    if reason or not job.handling.own_dynamics:
        return f"fast, stepping the real environment, since {reason or 'its own dynamics cannot be compiled'}"
    if job.env and job.scoring_env and job.scoring_env.wrappers and not scoring:
        scoring = ", but scoring in Python, since evaluation.env has wrappers"
    return f"fast, on the environment's own compiled dynamics{scoring}"
