"""How long a run will take, from a second or two of training."""

import time
from dataclasses import replace
from typing import NamedTuple

from tuner.curve import Curve
from tuner.envs.building import time_limit
from tuner.envs.instances import open_instances
from tuner.jobs import Job
from tuner.training.agent import one_thread, train, warm_up, with_missed_habits
from tuner.training.models import build_model
from tuner.training.playing import score

ENOUGH = 0.5  # seconds of learning


class _Piece(NamedTuple):
    steps: int
    building: float  # these are seconds
    training: float
    per_scored_step: float
    episode_steps: float


def seconds_per_run(job: Job) -> float:
    return with_missed_habits(_seconds_per_run, job)


def _seconds_per_run(job: Job) -> float:
    warm_up(job)
    job = replace(job, params=_with_short_rollouts(job) | {"tensorboard_log": None})
    # A replay buffer first fills at a fraction of the cost of learning, so the two are timed apart.
    idle_steps = min(job.params.get("learning_starts", 0), job.timesteps)
    idle = _piece(job, min(idle_steps, 500), learning_starts=idle_steps) if idle_steps else _Piece(0, 0, 0, 0, 0)
    start, more = min(idle_steps, max(idle.steps, _steps_for_her(job))), 16
    per_idle_step = idle.training / max(idle.steps, 1)
    _piece(job, start + more, start)  # torch loads much of itself during the first update
    while True:
        piece = _piece(job, start + more, start)
        learning = piece.training - start * per_idle_step
        has_stopped = piece.steps < start + more  # a callback ended it, or it diverged
        if learning > ENOUGH or piece.steps >= job.timesteps or has_stopped:
            break
        more = min(max(2 * (piece.steps - start), int(ENOUGH / max(learning, 1e-4) * more / 2)), job.timesteps)
    learnt_steps = max(job.timesteps, job.params.get("n_steps", 0) * job.params.get("n_envs", 1)) - idle_steps
    training = idle_steps * per_idle_step + max(learning, 0) / max(piece.steps - start, 1) * learnt_steps
    return piece.building + training + piece.per_scored_step * piece.episode_steps * len(job.episode_seeds)


def _with_short_rollouts(job: Job) -> dict:
    """A step costs the same in a short rollout, as long as that holds a minibatch."""
    params = job.params
    enough = max(256, params.get("batch_size", 0))
    return params | {"n_steps": enough} if params.get("n_steps", 0) > enough and "n_epochs" in params else params


def _steps_for_her(job: Job) -> int:
    """HER cannot sample before an episode has ended."""
    if "HerReplayBuffer" not in str(job.params.get("replay_buffer_class")):
        return 0
    return int(job.params.get("learning_starts", 0))


def _piece(job: Job, steps: int, learning_starts: int) -> _Piece:
    starts = {"learning_starts": learning_starts} if "learning_starts" in job.params else {}
    job = replace(job, timesteps=steps, params=job.params | starts, episode_seeds=job.episode_seeds[:2])
    assert job.env is not None
    curve, times = Curve(steps, 1, {}), [time.perf_counter()]
    with one_thread():
        with open_instances(job.env, job.handling) as instances:
            model, limit = build_model(job, instances), time_limit(instances.first())
            times.append(time.perf_counter())
            run = train(job, model, instances, curve)
            times.append(time.perf_counter())
        lengths = ([] if run.is_lost else score(run, job, model).lengths) or [1]
    scoring = time.perf_counter() - times[2]
    # Learning makes some episodes longer, up to their limit, and others shorter.
    episode_steps = (sum(lengths) / len(lengths) + (limit or max(lengths))) / 2
    return _Piece(curve.steps or steps, times[1] - times[0], times[2] - times[1], scoring / sum(lengths), episode_steps)
