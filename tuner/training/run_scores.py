"""Scoring a trained model: on its scoring environment, on the variants, and as it was at each checkpoint."""

from dataclasses import replace
from itertools import groupby
from statistics import fmean
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.envs.generators import GLOBALS
from tuner.envs.instances import Instances, open_instances
from tuner.envs.metric import reducing
from tuner.envs.one_slot import vector_of
from tuner.envs.seeding import SeededGenerators
from tuner.envs.statistics import Statistics
from tuner.envs.true_task import for_scoring
from tuner.jobs import Job
from tuner.records.curve import Curve, Snapshot
from tuner.records.runs import Run
from tuner.records.scoring import Scoring, are_finite
from tuner.study_file.envs import EnvSpec
from tuner.training.episodes import Episodes, View, episode_metrics, episode_scores, play_episodes, statistics_of
from tuner.training.sb3_engine import as_it_was
from tuner.training.vector_episodes import play_slots

SAMPLED_EPISODES = 10
CURVE_SHARE = 0.06  # of a run's steps, for the episodes at its checkpoints


def score(run: Run, job: Job, model: BaseAlgorithm) -> Run:
    assert job.env is not None
    env, metric, player = job.scoring_env or job.env, job.evaluation.metric, _Player(job, model, run.engine == "fast")
    episodes = player.play(env)
    returns = episode_scores(episodes, metric)
    if not are_finite(returns):
        return replace(run, state="diverged", cause="an evaluation return was NaN or infinite")
    variants = {name: episode_scores(player.play(spec), metric) for name, spec in job.variants.items()}
    variants = {name: there if are_finite(there) else [] for name, there in variants.items()}
    run = replace(run, returns=returns, lengths=episodes.lengths.tolist(), variants=variants)
    run = replace(run, metrics=episode_metrics(episodes))
    if job.real_env and job.handling.own_dynamics and player.uses_engine and metric == "return":
        run = replace(run, compiled=player.on_own_dynamics(env))
    return run


def with_sampled(run: Run, job: Job, model: BaseAlgorithm, curve: Curve) -> Run:
    """Some policies need sampled actions. A test run tries those if it trained to more than it ever scored."""
    evaluation = job.evaluation
    can_sample = evaluation.deterministic and evaluation.metric == "return" and not job.definition.plays_candidates
    if not (job.real_env and can_sample and run.returns and curve.points and job.scoring_env):
        return run
    merit = Scoring(direction=evaluation.direction).merit
    if merit(curve.points[-1][1]) <= max(map(merit, run.returns)):
        return run
    sampling = evaluation.model_copy(update={"deterministic": False})
    sampler = replace(job, evaluation=sampling, episode_seeds=job.episode_seeds[:SAMPLED_EPISODES])
    returns = _Player(sampler, model, run.engine == "fast").play(job.scoring_env).returns.tolist()
    return replace(run, sampled=returns) if are_finite(returns) else run


def with_evaluations(run: Run, job: Job, model: BaseAlgorithm, curve: Curve) -> Run:
    """The last point is the run's score. The others are played after training, so they cannot change it."""
    if run.score is None:
        return run
    assert job.env is not None
    points = []
    if curve.snapshots:
        spare_steps = CURVE_SHARE * (curve.steps + sum(run.lengths))
        affordable = max(int(spare_steps / fmean(run.lengths) / len(curve.snapshots)), 1)
        player = _Player(job, model, run.engine == "fast")
        played = player.at_snapshots(job.scoring_env or job.env, affordable, curve.snapshots)
        for snapshot, episodes in zip(curve.snapshots, played, strict=True):
            scores = episode_scores(episodes, job.evaluation.metric)
            if are_finite(scores):
                points += [(steps, fmean(scores)) for steps in snapshot.checkpoints]
    return replace(run, evaluations=[*points, (min(curve.steps, job.timesteps), run.score)])


class _Player:
    def __init__(self, job: Job, model: BaseAlgorithm, is_fast: bool) -> None:
        self._job, self._model, self._is_fast = job, model, is_fast
        samples_actions = not job.evaluation.deterministic and not job.definition.plays_candidates
        self.uses_engine = is_fast and not samples_actions

    def play(self, env: EnvSpec) -> Episodes:
        job = self._job
        with self._opened(env) as instances:
            return self._episodes(instances, self._lanes(instances, job.real_env), job.episode_seeds)

    def on_own_dynamics(self, env: EnvSpec) -> list[float]:
        """Empty if they cannot stand for this environment."""
        from tuner.engine.own_lanes import OwnLanes

        with self._opened(env) as instances:
            lanes = self._lanes(instances, real=False)
            if not isinstance(lanes, OwnLanes):
                return []
            returns = self._episodes(instances, lanes, self._job.episode_seeds).returns
            return returns.tolist() if are_finite(returns) else [1e99] * len(returns)

    def at_snapshots(self, env: EnvSpec, affordable: int, snapshots: list[Snapshot]) -> list[Episodes]:
        """Compiled dynamics can afford all the run's episodes."""
        played = []
        for statistics, alike in groupby(snapshots, lambda snapshot: snapshot.statistics):
            with self._opened(env, statistics) as instances:
                lanes = self._lanes(instances, real=False)
                seeds = self._job.episode_seeds[: None if lanes and lanes.is_compiled else affordable]
                played += [self._episodes(instances, lanes, seeds, snapshot.policy) for snapshot in alike]
        return played

    def _opened(self, env: EnvSpec, statistics: Statistics | None = None) -> Instances:
        job = self._job
        spec = reducing(for_scoring(env, statistics or statistics_of(self._model)), job.evaluation)
        return open_instances(spec, job.handling, "testing" if job.real_env else "scoring")

    def _lanes(self, instances: Instances, real: bool) -> Any:
        if not self.uses_engine:
            return None
        from tuner.engine.kinds import open_lanes

        return open_lanes(instances, real=real or self._job.evaluation.metric != "return")

    def _episodes(self, instances: Instances, lanes: Any, seeds: list[int], snapshot: Any = None) -> Episodes:
        job, model = self._job, self._model
        if lanes:
            from tuner.engine.evaluation import play_model

            played = play_model(model, lanes, seeds, snapshot)
            return Episodes(seeds, played.returns[0], played.lengths[0].astype(int), played.infos)
        with as_it_was(model, snapshot, self._is_fast):
            return play_on(instances, model, seeds, job)


def play_on(instances: Instances, model: BaseAlgorithm, seeds: list[int], job: Job) -> Episodes:
    """Episodes with the model's own `predict`."""
    env = instances.first()
    if slots := vector_of(env):
        return play_slots(model, slots, seeds, job.evaluation)
    seeded = SeededGenerators(env, job.handling.unwatched(GLOBALS))
    return play_episodes(model, View(model.get_env()), seeded, seeds, job.evaluation.deterministic)
