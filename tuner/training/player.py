"""Playing seeded episodes with a run's model, on the engine that trained it."""

from itertools import groupby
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
from tuner.records.curve import Snapshot
from tuner.records.scoring import are_finite
from tuner.study_file.envs import EnvSpec
from tuner.training.engines import why_not_population
from tuner.training.episodes import Episodes, View, play_episodes, statistics_of
from tuner.training.snapshots import as_it_was, is_of_lanes
from tuner.training.vector_episodes import play_slots


class Player:
    def __init__(self, job: Job, model: BaseAlgorithm, is_fast: bool) -> None:
        self._job = job
        self._model = model
        samples_actions = not job.evaluation.deterministic and not job.definition.plays_candidates
        self._uses_engine = is_fast and not samples_actions
        self.uses_lanes = self._uses_engine and not why_not_population(job, model)

    def play(self, env: EnvSpec) -> Episodes:
        """Play the job's episodes."""
        job = self._job
        with self._opened(env) as instances:
            return self._episodes(instances, self._lanes(instances, job.real_env), job.episode_seeds)

    def on_own_dynamics(self, env: EnvSpec) -> list[float]:
        """The returns of those episodes on the environment's compiled dynamics. Empty if they cannot stand for it."""
        from tuner.engine.own_lanes import OwnLanes

        with self._opened(env) as instances:
            lanes = self._lanes(instances, real=False)
            if not isinstance(lanes, OwnLanes):
                return []
            returns = self._episodes(instances, lanes, self._job.episode_seeds).returns
            return returns.tolist() if are_finite(returns) else [1e99] * len(returns)

    def at_snapshots(
        self, env: EnvSpec, snapshots: list[Snapshot], seeds: list[int], affordable: int | None = None
    ) -> list[Episodes]:
        """Play the episodes with each snapshot. A real environment plays only as many as are `affordable`."""
        played = []
        for statistics, alike in groupby(snapshots, lambda snapshot: snapshot.statistics):
            with self._opened(env, statistics) as instances:
                lanes = self._lanes(instances, real=False)
                own_seeds = seeds if lanes and lanes.is_compiled else seeds[:affordable]
                played += [self._episodes(instances, lanes, own_seeds, snapshot.policy) for snapshot in alike]
        return played

    def as_scored(self, env: EnvSpec, snapshot: Snapshot) -> Episodes:
        """Play the job's episodes with a snapshot, exactly as `play` does with the trained model."""
        job = self._job
        with self._opened(env, snapshot.statistics) as instances:
            return self._episodes(instances, self._lanes(instances, job.real_env), job.episode_seeds, snapshot.policy)

    def _opened(self, env: EnvSpec, statistics: Statistics | None = None) -> Instances:
        job = self._job
        spec = reducing(for_scoring(env, statistics or statistics_of(self._model)), job.evaluation)
        return open_instances(spec, job.handling, "testing" if job.real_env else "scoring")

    def _lanes(self, instances: Instances, real: bool) -> Any:
        if not self.uses_lanes:
            return None
        from tuner.engine.kinds import open_lanes

        return open_lanes(instances, real=real or self._job.evaluation.reads_infos)

    def _episodes(self, instances: Instances, lanes: Any, seeds: list[int], policy: Any = None) -> Episodes:
        """`policy` is that of a snapshot, and by default the model's own."""
        if lanes and policy and is_of_lanes(policy):
            return self._on_lanes(lanes, seeds, policy)
        with as_it_was(self._model, policy):
            if lanes:
                return self._on_lanes(lanes, seeds)
            return play_on(instances, self._model, seeds, self._job, is_quick=self._uses_engine)

    def _on_lanes(self, lanes: Any, seeds: list[int], policy: Any = None) -> Episodes:
        from tuner.engine.evaluation import play_model

        played = play_model(self._model, lanes, seeds, policy)
        return Episodes(seeds, played.returns[0], played.lengths[0].astype(int), played.infos)


def play_on(instances: Instances, model: BaseAlgorithm, seeds: list[int], job: Job, is_quick: bool = False) -> Episodes:
    """Play episodes with the model's own `predict`. If `is_quick`, the fast engine's forward pass stands in for it."""
    env = instances.first()
    if slots := vector_of(env):
        return play_slots(model, slots, seeds, job.evaluation)
    seeded = SeededGenerators(env, job.handling.unwatched(GLOBALS))
    policy: Any = model
    if is_quick:
        from tuner.training.quick_policy import QuickPolicy

        policy = QuickPolicy(model)
    return play_episodes(policy, View(model.get_env()), seeded, seeds, job.evaluation.deterministic)
