"""Finding a searched argument that changes the score of the very same episode, and so would always win."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from tuner.envs.building import argument_defaults
from tuner.envs.instances import open_instances
from tuner.envs.metric import reducing
from tuner.envs.true_task import for_scoring
from tuner.jobs import Job, PaysItself
from tuner.study_file.envs import EnvSpec, Overlay
from tuner.study_file.yaml_text import to_yaml
from tuner.tools.text import joined
from tuner.training.episodes import episode_scores, statistics_of
from tuner.training.player import play_on

ROUNDING = 1e-6  # of a score
EPISODES = 3


class _Played(NamedTuple):
    shown: list[float]  # one number for the observation of each step
    scores: list[float]


def require_no_self_pay(job: Job, model: BaseAlgorithm) -> None:
    """Let the trained agent play with each argument as another setting has it."""
    if not job.forms:
        return
    assert job.env is not None
    base, *forms = job.forms
    own = _play(job.env, job, model)
    names = []
    for name, twin in {name: twin for form in forms for name, twin in twins(job.env, form)}.items():
        with suppress(Exception):  # two settings' arguments need not work together, and then they show nothing
            other = _play(twin, job, model)
            scores_agree = np.allclose(other.scores, own.scores, ROUNDING, 0, equal_nan=True)
            if other.shown == own.shown and not scores_agree:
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
    ours = {next(iter(wrapper)): wrapper for wrapper in spec.wrappers}
    others = {next(iter(wrapper)): wrapper for wrapper in other.wrappers}
    for name in ours | others:
        if ours.get(name) != others.get(name):
            mixed = ours | {name: others.get(name)}
            yield name, spec.model_copy(update={"wrappers": list(filter(None, mixed.values()))})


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
        overlay["wrappers"] = [name for wrapper in first.wrappers for name in wrapper if name not in names]
    overlay = {key: value for key, value in (overlay | {"kwargs": kwargs}).items() if value != {}}
    return to_yaml(overlay, flow=True).strip()


def _play(spec: EnvSpec, job: Job, model: BaseAlgorithm) -> _Played:
    seeds = job.episode_seeds[:EPISODES]
    scored = reducing(for_scoring(spec, statistics_of(model)), job.evaluation)
    watched = _Watched(model)
    with open_instances(scored, job.handling, "testing") as instances:
        episodes = play_on(instances, watched, seeds, job)  # type: ignore[arg-type]
    return _Played(watched.shown, episode_scores(episodes, job.evaluation.metric))


class _Watched:
    """Stands in for a model, and notes what it is shown."""

    def __init__(self, model: BaseAlgorithm) -> None:
        self.model = model
        self.shown: list[float] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def predict(self, observation: Any, *arguments: Any, **options: Any) -> Any:
        parts = observation.values() if isinstance(observation, dict) else [observation]
        self.shown.append(zlib.crc32(b"".join(np.ascontiguousarray(part).tobytes() for part in parts)))
        return self.model.predict(observation, *arguments, **options)
