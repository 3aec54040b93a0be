"""From SB3's objects to the arrays that kernels take, and back."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd

from tuner.engine.features import parts
from tuner.engine.kernels.network import ARGMAX, CLIP, SQUASH, THRESHOLD, Network
from tuner.engine.kernels.scaler import COUNT, EPSILON, FACTOR, LIMIT, MEAN, VARIANCE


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
    relu, bias = policy.activation_fn is torch.nn.ReLU, linear[0].bias is not None
    return Network(layers, bias, relu, *output_for(policy.action_space, policy.squash_output))


def output_for(space: Any, squashes: bool = False) -> tuple[int, NDArray]:
    """The `output` and the `bounds` of a Network."""
    if isinstance(space, spaces.Box):
        return SQUASH if squashes else CLIP, np.array([space.low.ravel(), space.high.ravel()], np.float32)
    if isinstance(space, spaces.MultiBinary):
        return THRESHOLD, np.zeros((2, spaces.flatdim(space)), np.float32)
    ends = np.cumsum([0, *np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)])
    return ARGMAX, np.array([ends[:-1], ends[1:]], np.float32)


def unscaled(size: int) -> NDArray:
    """A scaler that changes nothing."""
    scaler = np.zeros((6, size))
    scaler[FACTOR], scaler[LIMIT] = 1, np.inf
    return scaler


def observation_scaler(model: BaseAlgorithm) -> NDArray:
    scaler, source = unscaled(spaces.flatdim(model.observation_space)), model.get_vec_normalize_env()
    for running, features in _observation_statistics(model):
        _fill(scaler[:, features], running, source.clip_obs, source.epsilon)  # type: ignore[union-attr]
    return scaler


def reward_scaler(model: BaseAlgorithm) -> NDArray:
    scaler, source = unscaled(1), model.get_vec_normalize_env()
    if source and source.norm_reward:
        _fill(scaler, source.ret_rms, source.clip_reward, source.epsilon)
    return scaler


def write_back(
    model: BaseAlgorithm, weights: NDArray, steps: int, observations: NDArray, rewards: NDArray | None = None
) -> None:
    """Make `model` what SB3's own training would have left. The last two are scalers."""
    model.policy.load_from_vector(weights.copy())
    model.num_timesteps = steps
    pairs = [(running, observations[:, features]) for running, features in _observation_statistics(model)]
    if rewards is not None and rewards[COUNT, 0]:
        pairs.append((model.get_vec_normalize_env().ret_rms, rewards))  # type: ignore[union-attr]
    for running, scaler in pairs:
        running.mean, running.var = (scaler[row].reshape(running.mean.shape).copy() for row in (MEAN, VARIANCE))
        running.count = float(scaler[COUNT, 0])


def _observation_statistics(model: BaseAlgorithm) -> Iterator[tuple[RunningMeanStd, slice]]:
    source: Any = model.get_vec_normalize_env()
    if not (source and source.norm_obs):
        return
    for key, _, features in parts(model.observation_space):
        if key is None or key in source.norm_obs_keys:
            yield source.obs_rms if key is None else source.obs_rms[key], features


def _fill(scaler: NDArray, running: RunningMeanStd, limit: float, epsilon: float) -> None:
    scaler[MEAN], scaler[VARIANCE], scaler[COUNT] = running.mean.ravel(), running.var.ravel(), running.count
    scaler[FACTOR], scaler[LIMIT], scaler[EPSILON] = 1 / np.sqrt(scaler[VARIANCE] + epsilon), limit, epsilon
