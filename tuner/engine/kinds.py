"""Choosing the kind of lanes for an environment. A new kind is one more case here."""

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

_HARMLESS = WithoutOptions, SeededGenerators, AsDeclared


def open_lanes(instances: Instances, real: bool = False) -> Lanes:
    """The quickest kind that behaves as the instances do. With `real`, it is the instances themselves."""
    env, handling = instances.first(), instances.handling
    if not real and handling.compiled and (dynamics := classic_dynamics(env)):
        return ClassicLanes(dynamics, env)
    if not real and handling.own_dynamics and offers_dynamics(env) and not why_not_own(instances):
        return OwnLanes(instances)
    return RealLanes(instances)


def offers_dynamics(env: gym.Env) -> bool:
    return env.has_wrapper_attr("compiled_dynamics")


def why_not_own(instances: Instances) -> str | None:
    """Why the compiled dynamics that an environment offers cannot stand for it."""
    env, handling = instances.first(), instances.handling
    if handling.remembers:
        return "it remembers earlier episodes, which compiled steps would not leave behind"
    if handling.instances == "isolated" or isinstance(env, NewEachEpisode):
        return "it needs a new instance or process again and again"
    if wrappers := [each for each in layers(env)[:-1] if not (is_stock_wrapper(each) or type(each) in _HARMLESS)]:
        return f"the wrapper {type(wrappers[-1]).__name__} is Python"
    if not isinstance(env.observation_space, gym.spaces.Box):
        return "its observations are no Box"
    return None
