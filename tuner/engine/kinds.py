"""Choosing the kind of lanes for an environment. A new kind is one more case here."""

from tuner.engine.compiled_lanes import CompiledLanes, compiled_dynamics
from tuner.engine.lanes import Lanes
from tuner.engine.real_lanes import RealLanes
from tuner.envs.instances import Instances


def open_lanes(instances: Instances, real: bool = False) -> Lanes:
    """The quickest kind that behaves as the instances do. With `real`, it is the instances themselves."""
    env = instances.first()
    if not real and instances.handling.compiled and (dynamics := compiled_dynamics(env)):
        return CompiledLanes(dynamics, env.observation_space)
    return RealLanes(instances)
