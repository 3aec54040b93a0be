"""This module chooses the kind of lanes for an environment. A new kind is one more case here."""

import gymnasium as gym

from tuner.engine.classic_lanes import ClassicLanes, classic_dynamics
from tuner.engine.lanes import Lanes
from tuner.engine.own_lanes import OwnLanes
from tuner.engine.real_lanes import RealLanes
from tuner.envs.building import WithoutOptions
from tuner.envs.chain import is_stock_wrapper
from tuner.envs.instances import Instances, NewEachEpisode
from tuner.envs.old_gym import layers
from tuner.envs.seeding import SeededGenerators
from tuner.envs.spaces import AsDeclared

_HARMLESS_WRAPPERS = WithoutOptions, SeededGenerators, AsDeclared


def open_lanes(instances: Instances, real: bool = False) -> Lanes:
    """Open the quickest kind of lanes that behaves as the instances do.

    With `real`, the lanes step the instances themselves.
    """
    env = instances.first()
    handling = instances.handling
    if real:
        return RealLanes(instances)
    if handling.compiled:
        dynamics = classic_dynamics(env)
        if dynamics:
            return ClassicLanes(dynamics, env)
    if handling.own_dynamics and offers_dynamics(env) and not why_not_own(instances):
        return OwnLanes(instances)
    return RealLanes(instances)


def offers_dynamics(env: gym.Env) -> bool:
    """Say whether an environment offers compiled dynamics of its own."""
    return env.has_wrapper_attr("compiled_dynamics")


def why_not_own(instances: Instances) -> str | None:
    """Say why the compiled dynamics that an environment offers cannot stand for it, if they cannot."""
    env = instances.first()
    handling = instances.handling
    if handling.remembers:
        return "it remembers earlier episodes, which compiled steps would not leave behind"
    if handling.instances == "isolated" or isinstance(env, NewEachEpisode):
        return "it needs a new instance or process again and again"
    wrappers = layers(env)[:-1]
    for wrapper in reversed(wrappers):
        if not is_stock_wrapper(wrapper) and type(wrapper) not in _HARMLESS_WRAPPERS:
            return f"the wrapper {type(wrapper).__name__} is Python"
    if not isinstance(env.observation_space, gym.spaces.Box):
        return "its observations are no Box"
    return None
