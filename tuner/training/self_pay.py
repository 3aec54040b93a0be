"""Finding a searched argument that changes the score of the very same episode, and so would always win."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.envs.building import argument_defaults
from tuner.envs.generators import GLOBALS
from tuner.envs.instances import Instances, open_instances
from tuner.envs.metric import metric_of, reducing
from tuner.envs.one_slot import vector_of
from tuner.envs.seeding import SeededGenerators
from tuner.envs.true_task import for_scoring
from tuner.jobs import Job, PaysItself
from tuner.probing.tracing import Step, digest
from tuner.study_file.envs import EnvSpec, Overlay
from tuner.study_file.yaml_text import to_yaml
from tuner.tools.text import joined
from tuner.training.episodes import View, play_episodes, statistics_of

ROUNDING = 1e-6  # of a score
EPISODES = 3


def require_no_self_pay(job: Job, model: BaseAlgorithm) -> None:
    """Repeat the trained agent's actions with each argument as another setting has it."""
    if not job.forms:
        return
    assert job.env is not None
    base, *forms = job.forms
    with _opened(job.env, job, model) as instances:
        if vector_of(instances.first()):
            return
        played = _recorder(instances, job)
        seeds = job.episode_seeds[:EPISODES]
        play_episodes(model, View(model.get_env()), played, seeds, job.evaluation.deterministic)
    others = {name: twin for form in forms for name, twin in twins(job.env, form)}
    names = []
    for name, twin in others.items():
        # Two settings' arguments need not work together, and then they show nothing.
        with suppress(Exception), _opened(twin, job, model) as instances:
            if _pays_otherwise(played.episodes, _recorder(instances, job)):
                names.append(name)
    if names:
        raise PaysItself(pays_itself(names, [job.env, *forms], base))


def pays_itself(names: list[str], specs: list[EnvSpec], env: EnvSpec) -> str:
    return (
        f"searching or comparing {joined(names)} changes the score of the very same episode, so the winner would "
        "simply be the setting that pays itself most. If you mean that, give evaluation an empty `env: {}`. To score "
        "all settings on one task, use this line with the values of your true task. "
        f"evaluation.env: {remedy(names, specs, env)}"
    )


def twins(spec: EnvSpec, other: EnvSpec) -> Iterator[tuple[str, EnvSpec]]:
    """For each way in which the two differ, its name, and `spec` with that one thing as `other` has it."""
    for name in spec.kwargs | other.kwargs:
        if spec.kwargs.get(name, ...) != other.kwargs.get(name, ...):
            rest = {key: value for key, value in spec.kwargs.items() if key != name}
            theirs = {name: other.kwargs[name]} if name in other.kwargs else {}
            yield name, spec.model_copy(update={"kwargs": rest | theirs})
    ours, others = ({next(iter(each)): each for each in which.wrappers} for which in (spec, other))
    for name in ours | others:
        if ours.get(name) != others.get(name):
            mixed = ours | {name: others.get(name)}
            yield name, spec.model_copy(update={"wrappers": [each for each in mixed.values() if each]})


def remedy(names: list[str], specs: list[EnvSpec], env: EnvSpec, written: Overlay | None = None) -> str:
    """An evaluation.env that takes the values of `env.kwargs`, or else the environment's defaults."""
    first = specs[0]
    overlay = written.model_dump(exclude_none=True) if written else {}
    kwargs = overlay.get("kwargs", {})
    for name in (name for name in names if any(name in spec.kwargs for spec in specs)):
        default = argument_defaults(first, first.id).get(name)
        tried = next(spec.kwargs[name] for spec in specs if name in spec.kwargs)
        kwargs[name] = env.kwargs.get(name, default if isinstance(default, int | float | str) else tried)
    if any(name not in kwargs for name in names):
        overlay["wrappers"] = [name for each in first.wrappers for name in each if name not in names]
    overlay = {key: value for key, value in (overlay | {"kwargs": kwargs}).items() if value != {}}
    return to_yaml(overlay, flow=True).strip()


class _Episode:
    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.actions: list[Any] = []
        self.shown: list[float] = []
        self.score = 0.0


class _Recorder(gym.Wrapper):
    def __init__(self, env: gym.Env, metric: str) -> None:
        super().__init__(env)
        self._metric = metric
        self.episodes: list[_Episode] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.episodes.append(_Episode(seed))
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        episode = self.episodes[-1]
        episode.actions.append(np.copy(action)[()])
        observation, reward, terminated, truncated, info = stepped = self.env.step(action)
        ended = bool(terminated or truncated)
        episode.shown.append(digest(Step(observation, 0.0, ended, {}), self.observation_space, "")[0])
        if self._metric == "return":
            episode.score += float(reward)
        elif ended:
            episode.score = metric_of(info, self._metric)
        return stepped


def _opened(spec: EnvSpec, job: Job, model: BaseAlgorithm) -> Instances:
    return open_instances(reducing(for_scoring(spec, statistics_of(model)), job.evaluation), job.handling, "testing")


def _recorder(instances: Instances, job: Job) -> _Recorder:
    return _Recorder(SeededGenerators(instances.first(), job.handling.unwatched(GLOBALS)), job.evaluation.metric)


def _pays_otherwise(episodes: list[_Episode], twin: _Recorder) -> bool:
    for episode in episodes:
        twin.reset(seed=episode.seed)
        for action in episode.actions:
            _, _, terminated, truncated, _ = twin.step(action)
            if terminated or truncated:
                break
        again = twin.episodes[-1]
        if again.shown == episode.shown and not np.isclose(again.score, episode.score, ROUNDING, 0, equal_nan=True):
            return True
    return False
