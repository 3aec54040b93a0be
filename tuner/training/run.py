"""One run of an SB3 agent: build it, train it, and score it.

The fast engine is imported only where it is used, since numba takes a second to import.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

import scipy.linalg  # noqa: F401 - loads the BLAS that kernels call, so that the controller below knows it
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from threadpoolctl import ThreadpoolController

from tuner.algorithms import BUILT_IN
from tuner.envs.instances import Instances, MissedHabit
from tuner.envs.true_task import for_training
from tuner.executors import preload
from tuner.executors.progress import Values, reporting
from tuner.jobs import Job, Outcome, Rescore, job_errand
from tuner.probing.experiments import Probe
from tuner.records.curve import Curve, Diverged, Pruned
from tuner.records.runs import Run
from tuner.records.scoring import Scoring
from tuner.study_file.envs import EnvSpec
from tuner.study_file.model import EvaluationSection
from tuner.training import sb3_engine
from tuner.training.arguments import callbacks
from tuner.training.devices import placed
from tuner.training.engines import why_hosted, why_not_fast
from tuner.training.models import (
    build_model,
    keep_statistics,
    logging_to_tensorboard,
    model_files,
    open_for_training,
    statistics_in,
)
from tuner.training.run_scores import score, score_trained
from tuner.training.self_pay import require_no_self_pay
from tuner.usercode import modules
from tuner.usercode.references import build
from tuner.usercode.workplace import Workplace

Result = TypeVar("Result")
_THREADS = ThreadpoolController()


def run_agent(job: Job) -> Outcome:
    return with_missed_habits(_run, job)


def with_missed_habits(work: Callable[[Job], Result], job: Job) -> Result:
    """The work starts again if it meets a habit that the check missed, so that this is handled like any other."""
    try:
        return work(job)
    except MissedHabit as missed:
        return with_missed_habits(work, replace(job, handling=missed.handling))


def rescore_agent(work: Rescore) -> Outcome:
    return with_missed_habits(_rescore, replace(work.job, pretrained=work.files, timesteps=0))


def _run(job: Job) -> Outcome:
    start = time.perf_counter()
    evaluation = job.evaluation
    curve = Curve(job.timesteps, evaluation.checkpoints, job.thresholds, evaluation.prunes_high_returns, evaluation.at)
    curve.keeps_snapshots = job.real_env or evaluation.at != "last"  # the test runs' learning curves are shown
    training = job.in_own_folder()  # any other instance in that folder would overwrite the files of training
    with one_thread(), ExitStack() as held:
        with reporting(partial(_progress, curve, is_scoring=False)), open_for_training(training) as instances:
            device = held.enter_context(placed(job.params, instances.first().observation_space))
            model = build_model(training, instances, device)
            with logging_to_tensorboard(training, model):
                run = train(training, model, instances, curve)
            if job.definition.plays_candidates and run.state == "complete" and job.timesteps:
                _require_no_memory(job, instances)
        held.enter_context(reporting(partial(_progress, curve, is_scoring=True)))
        if run.state != "diverged":
            run = score_trained(run, job, model, curve)
        if run.returns:
            require_no_self_pay(job, model)
        files = model_files(model) if _keeps_model(job, run) else {}
    seconds = time.perf_counter() - start
    return Outcome(replace(run, curve=curve.points, steps=curve.steps, seconds=seconds), files)


def _keeps_model(job: Job, run: Run) -> bool:
    if not job.keep_model or run.score is None:
        return False
    return Scoring(direction=job.evaluation.direction).merit(run.score) >= job.least_merit


def _progress(curve: Curve, is_scoring: bool) -> Values:
    """What a worker reports while it runs. These are fields of a RunningRun."""
    return {
        "steps": int(curve.steps_now()),
        "training_return": curve.recent_return(),
        "curve": list(curve.points),
        "is_scoring": is_scoring,
    }


def _rescore(job: Job) -> Outcome:
    start = time.perf_counter()
    with one_thread(), reporting(lambda: {"is_scoring": True}), ExitStack() as held:
        with open_for_training(job) as instances:
            device = held.enter_context(placed(job.params, instances.first().observation_space))
            model = build_model(job, instances, device)
        engine = "sb3" if why_not_fast(job, model) else "fast"
        run = score(Run(job.seed, job.episode_seeds, engine=engine), job, model)
    return Outcome(replace(run, seconds=time.perf_counter() - start))


def _require_no_memory(job: Job, instances: Instances) -> None:
    """Candidates that played side by side may have moved a count that random actions leave alone, such as successes."""
    assert job.env is not None
    if len(instances.opened()) < 2 or not job.handling.repeats or job.env.instances == "fresh":
        return
    probe = Probe(for_training(job.env, whole_episodes=True), "return", [job.seed], generators=job.handling.generators)
    with instances.watched():
        has_changed = probe.has_changed(instances.first(), instances.folder)
    if has_changed:
        raise MissedHabit(replace(job.handling, remembers=True))


def warm_up(job: Job) -> None:
    preload(job_errand(job, Workplace()).preload)


def train_briefly(algorithm: str) -> None:
    """Compile or load the kernels by one update, so that no run's time is spent on that."""
    params = BUILT_IN[algorithm].defaults() | {"policy": "MlpPolicy"}
    if "n_steps" in params:
        params["n_steps"] = 64
    env = EnvSpec(id="CartPole-v1")
    run_agent(Job(algorithm, algorithm, params, env, 1, "auto", EvaluationSection(), seed=0, episode_seeds=[0]))


def train(job: Job, model: BaseAlgorithm, instances: Instances, curve: Curve) -> Run:
    is_fast = not why_not_fast(job, model)
    run = Run(job.seed, job.episode_seeds, engine="fast" if is_fast else "sb3")
    if job.timesteps == 0:  # a pretrained model is scored as it is
        return run
    curve.copy_statistics = partial(statistics_in, instances)
    if instances.first().has_wrapper_attr("take_true_returns"):
        curve.true_returns = lambda: list(chain.from_iterable(instances.ask("take_true_returns")))
    host = None
    try:
        if not is_fast:
            sb3_engine.learn(model, job.timesteps, curve, build(callbacks(job)))
        elif why_hosted(job, model):
            from tuner.engine.hosted import Host

            host = Host(build(callbacks(job)), may_move=job.engine != "fast")
            sb3_engine.learn(model, job.timesteps, curve, [host])
        else:
            from tuner.engine.kinds import open_lanes
            from tuner.engine.real_lanes import RealLanes

            lanes = open_lanes(instances, real=job.family == "maskable_ppo")
            run = replace(run, is_compiled=lanes.is_compiled)
            if isinstance(lanes, RealLanes):
                curve.steps_now = lambda: lanes.steps_taken
            assert job.definition.fast_learner
            modules.load(job.definition.fast_learner)(model, job, lanes, curve)
    except Pruned as pruned:
        run = replace(run, state="pruned", cause=str(pruned))
    except Diverged as diverged:
        run = replace(run, state="diverged", cause=str(diverged))
    if host and host.moved:
        run = replace(run, engine="sb3", moved=host.moved)
    if run.state == "diverged":
        return run
    keep_statistics(model, statistics_in(instances))
    if not all(torch.isfinite(weights).all() for weights in model.policy.parameters()):
        # A discrete policy would still act, and score.
        return replace(run, state="diverged", cause="the weights became NaN or infinite")
    return run


@contextmanager
def one_thread() -> Iterator[None]:
    """Two threads round differently from one, and a run must not depend on where it trains."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _THREADS.limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
