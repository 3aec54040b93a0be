"""Scoring a trained model: on its scoring environment, on the variants, and as it was at each checkpoint."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.jobs import Job
from tuner.records.curve import Curve, Snapshot
from tuner.records.runs import Run
from tuner.records.scoring import Scoring, are_finite
from tuner.records.seeds import checkpoint_seeds
from tuner.tools.files import file_name
from tuner.training.episodes import episode_metrics, episode_scores, statistics_of
from tuner.training.models import keep_statistics
from tuner.training.player import Player
from tuner.training.snapshots import set_policy

SAMPLED_EPISODES = 10
CURVE_SHARE = 0.06  # of a run's steps, for the episodes at its checkpoints
SHORTLIST = 3  # checkpoints, which play all the episodes of the choice. The others play a quarter
_SCORING = "scoring"  # inside a run's folder. Only the episodes of its score and of its variants leave files
_NOT_FINITE = "an evaluation return was NaN or infinite"


def score_trained(run: Run, job: Job, model: BaseAlgorithm, curve: Curve) -> Run:
    """Score a run as `evaluation.at` says. With `best`, the model then has that checkpoint's policy."""
    if job.evaluation.at == "best":
        return _at_best(run, job, model, curve)
    run = score(run, job, model)
    if run.score is None:
        return run
    if job.evaluation.at == "mean":
        return _over_checkpoints(run, job, model, curve)
    points = _curve_points(job, Player(job, model, run.engine == "fast"), curve, curve.snapshots, run.lengths)
    run = replace(run, evaluations=[*points, (_last_step(job, curve), run.score)])
    return _with_sampled(run, job, model, curve)


def score(run: Run, job: Job, model: BaseAlgorithm) -> Run:
    """Score the model as it is."""
    assert job.env is not None
    env = job.scoring_env or job.env
    metric = job.evaluation.metric
    player = Player(job, model, run.engine == "fast")
    episodes = player.play(job.writing_to(env, _SCORING))
    returns = episode_scores(episodes, metric)
    if not are_finite(returns):
        return replace(run, state="diverged", cause=_NOT_FINITE)

    variants = {}
    for name, spec in job.variants.items():
        there = episode_scores(player.play(job.writing_to(spec, _SCORING, "variants", file_name(name))), metric)
        variants[name] = there if are_finite(there) else []
    lengths = episodes.lengths.tolist()
    run = replace(run, returns=returns, lengths=lengths, variants=variants, metrics=episode_metrics(episodes))
    if job.real_env and job.handling.own_dynamics and player.uses_lanes and not job.evaluation.reads_infos:
        run = replace(run, compiled=player.on_own_dynamics(env))
    return run


def _at_best(run: Run, job: Job, model: BaseAlgorithm, curve: Curve) -> Run:
    """The checkpoint is chosen on episodes of its own, so the luck of that choice is not in the score."""
    player = Player(job, model, run.engine == "fast")
    last = Snapshot([_last_step(job, curve)], curve.copy_policy() if job.timesteps else None, statistics_of(model))
    snapshots = [*curve.snapshots, last]
    best = _best_snapshot(job, player, snapshots)
    if best is not last:
        set_policy(model, best.policy)
        keep_statistics(model, best.statistics)
    run = score(replace(run, checkpoint=best.checkpoints[0]), job, model)
    if run.score is None:
        return run
    others = [snapshot for snapshot in snapshots if snapshot is not best] if job.real_env else []
    points = _curve_points(job, player, curve, others, run.lengths)
    points += [(steps, run.score) for steps in best.checkpoints]
    return replace(run, evaluations=sorted(points))


def _best_snapshot(job: Job, player: Player, snapshots: list[Snapshot]) -> Snapshot:
    """A tie goes to the later one, which has learnt more."""
    assert job.choosing_env
    merit = Scoring(direction=job.evaluation.direction).merit
    seeds = checkpoint_seeds(job.seed, len(job.episode_seeds))
    first_seeds = math.ceil(len(seeds) / 4)
    scores: dict[int, list[float]] = {index: [] for index in range(len(snapshots))}

    def standing(index: int) -> tuple[float, int]:
        return merit(fmean(scores[index])) if are_finite(scores[index]) else -math.inf, index

    field = list(scores)
    for own_seeds, survivors in ((seeds[:first_seeds], SHORTLIST), (seeds[first_seeds:], 1)):
        if own_seeds and len(field) > 1:
            played = player.at_snapshots(job.choosing_env, [snapshots[index] for index in field], own_seeds)
            for index, episodes in zip(field, played, strict=True):
                scores[index] += episode_scores(episodes, job.evaluation.metric)
            field = sorted(field, key=standing, reverse=True)[:survivors]
    return snapshots[field[0]]


def _over_checkpoints(run: Run, job: Job, model: BaseAlgorithm, curve: Curve) -> Run:
    """Each episode's score becomes its mean over the checkpoints. Any that a run never reached has its last policy."""
    assert job.scoring_env
    player = Player(job, model, run.engine == "fast")
    by_checkpoint: dict[int, list[float]] = {}
    for snapshot in curve.snapshots:
        scores = episode_scores(player.as_scored(job.scoring_env, snapshot), job.evaluation.metric)
        if not are_finite(scores):
            return Run(run.seed, run.episode_seeds, "diverged", engine=run.engine, moved=run.moved, cause=_NOT_FINITE)
        by_checkpoint |= dict.fromkeys(snapshot.checkpoints, scores)
    table = [by_checkpoint.get(steps, run.returns) for steps in curve.checkpoints]
    by_checkpoint[_last_step(job, curve)] = run.returns
    evaluations = [(steps, fmean(scores)) for steps, scores in by_checkpoint.items()]
    return replace(run, returns=np.mean(table, axis=0).tolist(), evaluations=evaluations, compiled=[])


def _curve_points(
    job: Job, player: Player, curve: Curve, snapshots: list[Snapshot], lengths: list[int]
) -> list[tuple[int, float]]:
    """The snapshots' scores on a few episodes. They are played after training, so they cannot change it."""
    if not snapshots:
        return []
    assert job.scoring_env
    spare_steps = CURVE_SHARE * (curve.steps + sum(lengths))
    affordable = max(int(spare_steps / fmean(lengths) / len(snapshots)), 1)
    played = player.at_snapshots(job.scoring_env, snapshots, job.episode_seeds, affordable)
    points = []
    for snapshot, episodes in zip(snapshots, played, strict=True):
        scores = episode_scores(episodes, job.evaluation.metric)
        if are_finite(scores):
            points += [(steps, fmean(scores)) for steps in snapshot.checkpoints]
    return points


def _last_step(job: Job, curve: Curve) -> int:
    """The step of the trained policy. A run ends with a whole update, so it may have gone a little beyond that."""
    return min(curve.steps, job.timesteps)


def _with_sampled(run: Run, job: Job, model: BaseAlgorithm, curve: Curve) -> Run:
    """Some policies need sampled actions. A test run tries those if it trained to more than it ever scored."""
    evaluation = job.evaluation
    can_sample = evaluation.deterministic and evaluation.metric == "return" and not job.definition.plays_candidates
    if not (job.real_env and can_sample and curve.points and job.scoring_env):
        return run
    merit = Scoring(direction=evaluation.direction).merit
    if merit(curve.points[-1][1]) <= max(map(merit, run.returns)):
        return run
    sampling = evaluation.model_copy(update={"deterministic": False})
    sampler = replace(job, evaluation=sampling, episode_seeds=job.episode_seeds[:SAMPLED_EPISODES])
    returns = Player(sampler, model, run.engine == "fast").play(job.scoring_env).returns.tolist()
    return replace(run, sampled=returns) if are_finite(returns) else run
