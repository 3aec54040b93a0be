"""From SB3's objects to the arrays that kernels take, and back."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd

from tuner.engine.kernels.population import ARGMAX, CLIP, SQUASH, Network
from tuner.engine.kernels.scaler import Scaler


def flat_weights(policy: BasePolicy) -> NDArray:
    return torch.nn.utils.parameters_to_vector(policy.parameters()).detach().numpy()


def actor_network(policy: BasePolicy) -> Network:
    if isinstance(policy, ActorCriticPolicy):
        return _network(policy, [*policy.mlp_extractor.policy_net, policy.action_net])
    return _network(policy, policy.action_net)


def critic_network(policy: ActorCriticPolicy) -> Network:
    return _network(policy, [*policy.mlp_extractor.value_net, policy.value_net])


def _network(policy: BasePolicy, modules: Iterable[torch.nn.Module]) -> Network:
    parameters = list(policy.parameters())
    starts = np.cumsum([0] + [each.numel() for each in parameters])
    offsets: dict[Any, int] = dict(zip(parameters, starts, strict=False))
    linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
    layers = np.array([(offsets[each.weight], each.in_features, each.out_features) for each in linear], np.int64)
    space = policy.action_space
    if isinstance(space, gym.spaces.Box):
        output, bounds = SQUASH if policy.squash_output else CLIP, [space.low.ravel(), space.high.ravel()]
    else:
        output, bounds = ARGMAX, [np.zeros(1), np.zeros(1)]
    relu, bias = policy.activation_fn is torch.nn.ReLU, linear[0].bias is not None
    return Network(layers, int(layers[:, 1:].max()), bias, relu, output, np.array(bounds, np.float32))


def observation_scaler(model: BaseAlgorithm) -> Scaler:
    source: Any = model.get_vec_normalize_env()
    if source is None or not source.norm_obs:
        return _scaler(None, gym.spaces.flatdim(model.observation_space), np.inf, 0)
    return _scaler(source.obs_rms, source.obs_rms.mean.size, source.clip_obs, source.epsilon)


def reward_scaler(model: BaseAlgorithm) -> Scaler:
    source = model.get_vec_normalize_env()
    if source is None or not source.norm_reward:
        return _scaler(None, 1, np.inf, 0)
    return _scaler(source.ret_rms, 1, source.clip_reward, source.epsilon)


def unscaled(size: int) -> Scaler:
    """It changes nothing, but still has the observations summed."""
    return _scaler(RunningMeanStd(shape=(size,)), size, np.inf, 0)


def _scaler(source: RunningMeanStd | None, size: int, limit: float, epsilon: float) -> Scaler:
    running, moments = source or RunningMeanStd(), np.empty((4, size))
    moments[0], moments[1], moments[2] = running.mean.ravel(), running.var.ravel(), running.count
    moments[3] = 1 / np.sqrt(moments[1] + epsilon)
    return Scaler(moments, float(limit), float(epsilon), source is not None)


def write_back(model: BaseAlgorithm, weights: NDArray, steps: int, **scalers: Scaler) -> None:
    """Make `model` what SB3's own training would have left. Scalers are named as VecNormalize's attributes."""
    model.policy.load_from_vector(weights)
    model.num_timesteps = steps
    for name, scaler in scalers.items():
        if scaler.enabled:
            running = getattr(model.get_vec_normalize_env(), name)
            running.mean, running.var = (row.reshape(running.mean.shape).copy() for row in scaler.moments[:2])
            running.count = float(scaler.moments[2, 0])
