"""The match plays a classic-control task both compiled and for real, to see that the two agree."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit
from numpy.typing import NDArray

from tuner.engine.bridge import output_for, unscaled
from tuner.engine.classic_lanes import ClassicLanes, classic_dynamics
from tuner.engine.kernels.network import Network
from tuner.engine.real_lanes import RealLanes
from tuner.envs.generators import GLOBALS
from tuner.envs.instances import Instances
from tuner.records.handling import Handling

MATCHED_POLICIES = 24
MATCHED_STEPS = 100
LEAST_AGREEMENT = 0.9  # a share of the episodes, since rounding may flip one discrete action


def differs_from_compiled(env: gym.Env) -> bool:
    """Say whether an environment looks like one of the five tasks, and does not behave so.

    A constant of its class may have changed.
    """
    dynamics = classic_dynamics(env)
    if dynamics is None:
        return False
    steps = min(dynamics.time_limit, MATCHED_STEPS)
    network, policies = _linear_policies(env)
    scaler = unscaled(gym.spaces.flatdim(env.observation_space))
    seeds = np.arange(MATCHED_POLICIES)[:, None]

    compiled_lanes = ClassicLanes(dynamics._replace(time_limit=steps), env)
    compiled = compiled_lanes.play(network, policies, scaler, seeds)

    handling = Handling(generators=GLOBALS)  # so that a draw from one of these is no surprise
    instances = Instances(lambda index: TimeLimit(env, steps), handling, 1)
    real = RealLanes(instances).play(network, policies, scaler, seeds)

    same_returns = np.isclose(compiled.returns, real.returns, rtol=1e-4).ravel()
    same_observations = np.isclose(compiled.sums, real.sums, rtol=1e-3, atol=1e-4).all(axis=0)
    agreement = (same_returns & same_observations).mean()
    return agreement < LEAST_AGREEMENT


def _linear_policies(env: gym.Env) -> tuple[Network, NDArray]:
    """Make a linear network, and random weights [policy, parameter] for it.

    Large weights swing the system up, so the policies also reach its limits and its goal.
    """
    features = gym.spaces.flatdim(env.observation_space)
    outputs = gym.spaces.flatdim(env.action_space)
    layers = np.array([[0, features, outputs]], np.int64)
    output, bounds = output_for(env.action_space)
    network = Network(layers, bias=True, relu=False, output=output, bounds=bounds)

    feature_scales = 1 / np.minimum(env.observation_space.high, 1)  # type: ignore[attr-defined]
    bias_scale = 0.1
    normals = np.random.default_rng(0).normal(size=(MATCHED_POLICIES, outputs, features + 1))
    weights = normals * [*feature_scales, bias_scale]
    matrices = weights[..., :-1].reshape(MATCHED_POLICIES, -1)
    biases = weights[..., -1]
    return network, np.hstack([matrices, biases]).astype(np.float32)
