"""One run of an SB3 agent: build it, train it, and score it."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import scipy.linalg  # noqa: F401 - loads the BLAS that kernels call, so that the controller below knows it
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from threadpoolctl import ThreadpoolController

from tuner.errors import suggest
from tuner.jobs import Job, Outcome
from tuner.records import Run, are_finite
from tuner.spec.model import Env
from tuner.training import sb3_engine
from tuner.training.curve import Curve, Diverged, Pruned
from tuner.training.engines import why_not_fast
from tuner.training.envs import MakeEnv, env_factory
from tuner.training.evaluation import Episodes, evaluate
from tuner.training.models import build_model, model_files

_THREADS = ThreadpoolController()


def run_agent(job: Job) -> Outcome:
    assert job.env is not None
    start, make_env = time.perf_counter(), env_factory(job.env, job.fresh_instances)
    curve = Curve(job.timesteps, job.evaluation.checkpoints, job.thresholds)
    with one_thread(), closing((model := build_model(job, make_env)).get_env()):  # type: ignore[type-var]
        fast = why_not_fast(job, model) is None
        run = Run(job.seed, job.episode_seeds, engine="fast" if fast else "sb3")
        try:
            try:
                train(job, model, make_env, curve, fast)
            except Pruned as pruned:
                run = replace(run, state="pruned", cause=str(pruned))
            run = _score(run, job, model, fast)
        except Diverged as diverged:
            run = replace(run, state="diverged", cause=str(diverged))
        files = model_files(model) if job.keep_model and run.returns else {}
    return Outcome(replace(run, curve=curve.points, steps=curve.steps, seconds=time.perf_counter() - start), files)


def train(job: Job, model: BaseAlgorithm, make_env: MakeEnv, curve: Curve, fast: bool) -> None:
    if fast:
        from tuner.training import fast_ars, fast_ppo  # numba takes a second to import

        (fast_ars if job.family == "ars" else fast_ppo).learn(model, job, make_env, curve)
    else:
        sb3_engine.learn(model, job.timesteps, curve)


def _score(run: Run, job: Job, model: BaseAlgorithm, fast: bool) -> Run:
    assert job.env is not None
    if not all(torch.isfinite(weights).all() for weights in model.policy.parameters()):
        raise Diverged("the weights became NaN or infinite")  # a discrete policy would still act, and score
    episodes = _play(job, model, job.env, fast)
    variants = {name: _play(job, model, job.env.variant(kwargs), fast) for name, kwargs in job.variants.items()}
    returns = metric(episodes, job.evaluation.metric)
    by_variant = {name: metric(each, job.evaluation.metric) for name, each in variants.items()}
    if not are_finite(returns):
        raise Diverged("an evaluation return was NaN or infinite")
    by_variant = {name: each if are_finite(each) else [] for name, each in by_variant.items()}
    return replace(run, returns=returns, lengths=episodes.lengths.tolist(), variants=by_variant)


def _play(job: Job, model: BaseAlgorithm, env: Env, fast: bool) -> Episodes:
    make_env = env_factory(env, job.fresh_instances)
    if not fast or not (job.evaluation.deterministic or job.family == "ars"):
        return evaluate(model, make_env, job.episode_seeds, job.evaluation.deterministic)
    from tuner.training.players import evaluate_fast

    return evaluate_fast(model, make_env, job.episode_seeds, real=job.real_env or job.evaluation.metric != "return")


def metric(episodes: Episodes, name: str) -> list[float]:
    if name == "return":
        return episodes.returns.tolist()
    for info in episodes.infos:
        if name not in info:
            hint = suggest(name, ["return", *map(str, info)])
            raise ValueError(f"evaluation.metric is '{name}', which an episode's last info lacks. {hint}")
    return [float(info[name]) for info in episodes.infos]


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
