"""What an export needs to know of a setting, and can only learn by building its environment."""

from typing import Any, NamedTuple

import gymnasium as gym

from tuner.envs import old_gym
from tuner.envs.building import WithoutOptions, class_call
from tuner.envs.chain import Chain
from tuner.envs.instances import open_instances
from tuner.envs.one_slot import vector_of
from tuner.envs.statistics import has_normalizer
from tuner.envs.true_task import remove_reward_aids
from tuner.executors import Errand
from tuner.handover.setting import Setting
from tuner.jobs import Job
from tuner.records.handling import Handling
from tuner.records.phases import Phase
from tuner.study_file.envs import EnvSpec
from tuner.tools.text import joined
from tuner.tools.values import Params
from tuner.training.models import algorithm_class, floats_kwargs, normalize_kwargs
from tuner.training.seeded_ars import SeededARS
from tuner.usercode import modules


class RewardAids(NamedTuple):
    """The wrappers of an environment that change its rewards only for training."""

    listed: list[int]  # their places in `env.wrappers`
    built_in: list[str]  # the names of those that the environment or another wrapper adds


class Shape(NamedTuple):
    """The facts about a setting's environment and algorithm that decide what an export writes."""

    normalize: Params | None  # VecNormalize's arguments
    floats: Params | None  # AsFloats's arguments
    has_normalizer: bool  # whether the environment has a NormalizeObservation
    has_vec_normalize: bool  # whether the user's VecEnv has one
    reward_aids: RewardAids
    is_monitored: bool
    is_vector: bool
    action_shape: tuple[int, ...]
    builder: str | None  # module:name, unless Gymnasium makes it from an id
    registered_kwargs: dict[str, Any]
    time_limit: int | None  # to put around the builder's result
    shim: str | None  # shimmy's class, for the old gym API
    lacks_seed_method: bool
    lacks_options: bool  # in its `reset`
    is_seeded_ars: bool  # whether the class that trains is a SeededARS
    is_as_named: bool  # whether that class is the very one that the study names


def shape_of(setting: Setting) -> Shape:
    """Builds the setting's environment in a worker, and reports on it."""
    return setting.call(Errand(f"{__name__}:_shape", setting.job(Phase.RETRAIN, 0)))


def _shape(job: Job) -> Shape:
    assert job.env is not None
    cls = algorithm_class(job)
    call = class_call(job.env)
    with open_instances(job.env, Handling()) as instances:
        env = instances.first()
        innermost = old_gym.layers(env)[-1]
        is_old = old_gym.is_old(innermost)
        vector = vector_of(env)
        return Shape(
            normalize=normalize_kwargs(job.params, env.observation_space, cls),
            floats=None if vector else floats_kwargs(job.params, env),
            has_normalizer=bool(vector.slot_statistics()) if vector else has_normalizer(env),
            reward_aids=_reward_aids(env, job.env),
            is_monitored=vector.is_monitored if vector else bool(Chain(env).of_kind("Monitor")),
            has_vec_normalize=bool(vector and vector.normalizer),
            is_vector=bool(vector),
            action_shape=env.action_space.shape or (),
            builder=call and call.name,
            registered_kwargs=call.kwargs if call else {},
            time_limit=call and call.time_limit,
            shim=old_gym.shim_for(innermost) if is_old else None,
            lacks_seed_method=is_old and old_gym.lacks_seed_method(innermost),
            lacks_options=any(isinstance(layer, WithoutOptions) for layer in old_gym.layers(env)),
            is_seeded_ars=issubclass(cls, SeededARS),
            is_as_named=cls is modules.load(job.definition.code),
        )


def _reward_aids(env: gym.Env, spec: EnvSpec) -> RewardAids:
    """Finds the wrappers that scoring leaves out, and the entries of `env.wrappers` that made them."""
    chain = Chain(env)
    unmatched = chain.wrappers
    with chain.undo:
        remove_reward_aids(chain)
        aids = [layer for layer in unmatched if layer not in chain.wrappers]
    listed = []
    for place, entry in reversed(list(enumerate(spec.wrappers))):  # from the outermost, as the layers are
        wrapper_class = modules.load(next(iter(entry)))
        layer = next((layer for layer in unmatched if type(layer) is wrapper_class), None)
        if layer is None:  # the entry is a function
            continue
        unmatched.remove(layer)
        if layer in aids:
            listed.append(place)
    return RewardAids(listed, [type(aid).__name__ for aid in aids if aid in unmatched])


def lost_in_export(setting: Setting, seeds_generators: bool) -> list[str]:
    """Lists what the study did for its environment, and an export does not."""
    if setting.params["seeding"] == "native":
        return []
    caveats = []
    generators = setting.handling.generators
    if generators and not seeds_generators:
        names = ["generators of its own" if name in ("own", "entropy") else name for name in generators]
        caveats.append(
            f"The environment draws from {joined(names)}. The study seeded that for each episode; this cannot."
        )
    if setting.study.env and setting.study.env.instances == "fresh":
        caveats.append("The study gave each training episode a new instance of the environment; this keeps one.")
    return caveats
