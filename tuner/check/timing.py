"""How long a run will take, from a second or two of training."""

import math
import time
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import torch

from tuner.envs.building import time_limit
from tuner.jobs import Job
from tuner.records.curve import Curve
from tuner.records.runs import Run
from tuner.training.devices import placed
from tuner.training.engines import why_not_fast
from tuner.training.models import build_model, open_for_training
from tuner.training.run import one_thread, train, warm_up, with_missed_habits
from tuner.training.run_scores import SHORTLIST, score

PASSES = 8  # gradient steps that are timed in one update
FEW_STEPS = 8
USUAL_EPISODE = 100  # steps, where none has been seen to end
ENOUGH = 0.5  # seconds of learning


class _Piece(NamedTuple):
    steps: int
    building: float  # these are seconds
    training: float
    spared: float  # by updates that were cut short
    model: Any  # None if the run was lost
    engine: str | None = None
    time_limit: int = 0


def seconds_per_run(job: Job, has_slow_steps: bool = False) -> float:
    if job.timesteps == 0:  # only scoring takes time, which a single step of training will not hide
        job = replace(job, timesteps=1)
    return with_missed_habits(_seconds_on_slow_steps if has_slow_steps else _seconds_per_run, job)


def _seconds_on_slow_steps(job: Job) -> float:
    """The environment sets the pace, so a few steps of training tell enough. Scoring is taken to have that pace."""
    _load_optimizer()
    job = replace(job, params=job.params | {"tensorboard_log": None})
    if job.definition.plays_candidates or _steps_for_her(job):  # neither can train on less than whole episodes
        return _seconds_per_run(job)
    few = _with_rollouts_of(job, FEW_STEPS) if "n_steps" in job.params and "buffer_size" not in job.params else job
    piece = _piece(few, FEW_STEPS, 0)
    scored_steps = _episodes_played(job) * (piece.time_limit or USUAL_EPISODE)
    learning = (piece.training + piece.spared) * job.timesteps
    return piece.building + (learning + piece.training * scored_steps) / piece.steps


def _seconds_per_run(job: Job) -> float:
    warm_up(job)
    _load_optimizer()
    job = replace(job, params=job.params | {"tensorboard_log": None})
    rollout = job.params.get("n_steps", 0) * job.params.get("n_envs", 1)
    if _has_minibatches(job) and _piece(tiny := _with_rollouts_of(job, 32), 1, 0).training > ENOUGH:
        job = tiny
    elif _has_minibatches(job):
        job = _with_rollouts_of(job, max(256, job.params.get("batch_size", 0)))
    # A replay buffer first fills at a fraction of the cost of learning, so the two are timed apart.
    idle_steps = min(job.params.get("learning_starts", 0), job.timesteps)
    idle = _idle_piece(job, idle_steps)
    start = min(idle_steps, max(idle.steps, _steps_for_her(job)))
    more = 16
    per_idle_step = idle.training / max(idle.steps, 1)
    while True:
        piece = _piece(job, start + more, start)
        learning = piece.training + piece.spared - start * per_idle_step
        has_stopped = piece.steps < start + more  # a callback ended it, or it diverged
        if piece.training > ENOUGH + start * per_idle_step or piece.steps >= job.timesteps or has_stopped:
            break
        enough = int(ENOUGH / max(learning - piece.spared, 1e-4) * more / 2)
        more = min(max(2 * (piece.steps - start), enough), job.timesteps)
    learnt_steps = max(job.timesteps, rollout) - idle_steps
    training = idle_steps * per_idle_step + max(learning, 0) / max(piece.steps - start, 1) * learnt_steps
    return piece.building + training + _scoring_seconds(job, piece)


@cache
def _load_optimizer() -> None:
    """torch loads much of itself during the first update."""
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    weight.sum().backward()
    optimizer.step()


def _has_minibatches(job: Job) -> bool:
    return "n_steps" in job.params and "n_epochs" in job.params


def _with_rollouts_of(job: Job, samples: int) -> Job:
    """A step costs the same in a short rollout, as long as that holds a minibatch. A slow one makes do with less."""
    n_envs = job.params.get("n_envs", 1)
    n_steps = min(job.params["n_steps"], max(math.ceil(samples / n_envs), 2))
    return replace(job, params=job.definition.adjust(job.params | {"n_steps": n_steps}))


def _idle_piece(job: Job, idle_steps: int) -> _Piece:
    piece = _piece(job, min(idle_steps, 16), idle_steps) if idle_steps else _Piece(0, 0, 0, 0, None)
    if 0 < piece.training < ENOUGH / 10:
        return _piece(job, min(idle_steps, 200), idle_steps)
    return piece


def _steps_for_her(job: Job) -> int:
    """HER cannot sample before an episode has ended."""
    if "HerReplayBuffer" not in str(job.params.get("replay_buffer_class")):
        return 0
    return int(job.params.get("learning_starts", 0))


def _piece(job: Job, steps: int, learning_starts: int) -> _Piece:
    starts = {"learning_starts": learning_starts} if "learning_starts" in job.params else {}
    job = replace(job, timesteps=steps, params=job.params | starts)
    curve = Curve(steps, 1, {})
    began = time.perf_counter()
    with (
        one_thread(),
        open_for_training(job) as instances,
        placed(job.params, instances.first().observation_space) as device,
    ):
        model = build_model(job, instances, device)
        spared = _cut_updates_short(model) if why_not_fast(job, model) else []
        built = time.perf_counter()
        run = train(job, model, instances, curve)
        training = time.perf_counter() - built
        limit = time_limit(instances.first())
    trained = None if run.is_lost else model
    return _Piece(curve.steps or steps, built - began, training, sum(spared), trained, run.engine, limit)


def _cut_updates_short(model: Any) -> list[float]:
    """Each update makes only a few of its passes. The list gets the seconds that the others would have taken."""
    spared: list[float] = []
    whole_update = getattr(model, "train", None)
    epochs = getattr(model, "n_epochs", 1)

    def short_update(**options: Any) -> None:
        wanted = options.get("gradient_steps", epochs)
        made = min(wanted, PASSES if "gradient_steps" in options else 1)
        start = time.perf_counter()
        assert whole_update
        whole_update(**options | ({"gradient_steps": made} if "gradient_steps" in options else {}))
        spared.append((time.perf_counter() - start) * (wanted / made - 1))

    if whole_update:
        model.n_epochs = 1
        model.train = short_update
    return spared


def _scoring_seconds(job: Job, piece: _Piece) -> float:
    if piece.model is None:
        return 0
    seeds = job.episode_seeds[: 1 if piece.training > 2 * ENOUGH else 2]
    start = time.perf_counter()
    with one_thread():
        run = score(Run(job.seed, seeds, engine=piece.engine), replace(job, episode_seeds=seeds), piece.model)
    lengths = run.lengths or [1]
    per_step = (time.perf_counter() - start) / sum(lengths)
    # Learning makes some episodes longer, up to their limit, and others shorter.
    episode_steps = (fmean(lengths) + (piece.time_limit or max(lengths))) / 2
    return per_step * episode_steps * _episodes_played(job)


def _episodes_played(job: Job) -> float:
    """To score a run, and to choose its best checkpoint."""
    checkpoints = job.evaluation.checkpoints
    times = {"last": 1, "mean": checkpoints, "best": 1 + checkpoints / 4 + 0.75 * min(checkpoints, SHORTLIST)}
    return times[job.evaluation.at] * len(job.episode_seeds)
