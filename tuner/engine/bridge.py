"""The bridge turns SB3's objects into the arrays that kernels take, and writes the arrays back."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd

from tuner.engine.features import choice_sizes, frame_space, parts
from tuner.engine.kernels.network import ARGMAX, CLIP, SQUASH, THRESHOLD, Network
from tuner.engine.kernels.scaler import COUNT, EPSILON, FACTOR, LIMIT, MEAN, SCALER_ROWS, VARIANCE


def flat_weights(policy: BasePolicy) -> NDArray:
    """Copy all of a policy's parameters into one vector, in torch's order."""
    return torch.nn.utils.parameters_to_vector(policy.parameters()).detach().numpy()


def actor_network(policy: BasePolicy) -> Network:
    """Describe the MLP that chooses a policy's actions."""
    if hasattr(policy, "mlp_extractor"):
        return _network(policy, [*policy.mlp_extractor.policy_net, policy.action_net])
    return _network(policy, policy.action_net)


def critic_network(policy: BasePolicy) -> Network:
    """Describe the MLP that estimates a policy's values."""
    return _network(policy, [*policy.mlp_extractor.value_net, policy.value_net])


def _network(policy: BasePolicy, modules: Iterable[torch.nn.Module]) -> Network:
    offsets = {}  # of each parameter in the flat weights
    offset = 0
    for parameter in policy.parameters():
        offsets[parameter] = offset
        offset += parameter.numel()
    linears = [module for module in modules if isinstance(module, torch.nn.Linear)]
    layers = []
    for linear in linears:
        layers.append((offsets[linear.weight], linear.in_features, linear.out_features))
    space: Any = policy.action_space
    if isinstance(policy, MaskableActorCriticPolicy) and isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete([2] * spaces.flatdim(space))  # each value of a bit has a logit to mask
    output, bounds = output_for(space, policy.squash_output)
    return Network(
        layers=np.array(layers, np.int64),
        bias=linears[0].bias is not None,
        relu=policy.activation_fn is torch.nn.ReLU,
        output=output,
        bounds=bounds,
    )


def output_for(space: Any, squashes: bool = False) -> tuple[int, NDArray]:
    """Give the `output` and the `bounds` of a Network that acts in a space."""
    if isinstance(space, spaces.Box):
        output = SQUASH if squashes else CLIP
        return output, np.array([space.low.ravel(), space.high.ravel()], np.float32)
    if isinstance(space, spaces.MultiBinary):
        return THRESHOLD, np.zeros((2, spaces.flatdim(space)), np.float32)
    edges = np.cumsum([0, *choice_sizes(space)])
    return ARGMAX, np.array([edges[:-1], edges[1:]], np.float32)


def unscaled(features: int) -> NDArray:
    """Make a scaler that changes nothing."""
    scaler = np.zeros((SCALER_ROWS, features))
    scaler[FACTOR] = 1
    scaler[LIMIT] = np.inf
    return scaler


def observation_scaler(model: BaseAlgorithm) -> NDArray:
    """Make a scaler that treats observations as the model's VecNormalize does, if it has one."""
    scaler = unscaled(spaces.flatdim(frame_space(model)))
    vec_normalize: Any = model.get_vec_normalize_env()
    for statistics, features in _observation_statistics(model):
        _fill_scaler(scaler[:, features], statistics, vec_normalize.clip_obs, vec_normalize.epsilon)
    return scaler


def reward_scaler(model: BaseAlgorithm) -> NDArray:
    """Make a scaler that treats rewards as the model's VecNormalize does, if it has one."""
    scaler = unscaled(1)
    vec_normalize = model.get_vec_normalize_env()
    if vec_normalize and vec_normalize.norm_reward:
        _fill_scaler(scaler, vec_normalize.ret_rms, vec_normalize.clip_reward, vec_normalize.epsilon)
    return scaler


def write_back(
    model: BaseAlgorithm,
    weights: NDArray,
    steps: int,
    observations: NDArray,
    rewards: NDArray | None = None,
) -> None:
    """Make a model what SB3's own training would have left.

    `observations` and `rewards` are scalers.
    """
    model.policy.load_from_vector(weights.copy())
    model.num_timesteps = steps
    for statistics, features in _observation_statistics(model):
        _fill_statistics(statistics, observations[:, features])
    if rewards is not None and rewards[COUNT, 0]:
        vec_normalize: Any = model.get_vec_normalize_env()
        _fill_statistics(vec_normalize.ret_rms, rewards)


def _observation_statistics(model: BaseAlgorithm) -> Iterator[tuple[RunningMeanStd, slice]]:
    """Yield the statistics and the features of each part of an observation that is normalised."""
    vec_normalize: Any = model.get_vec_normalize_env()
    if not (vec_normalize and vec_normalize.norm_obs):
        return
    for key, _, features in parts(frame_space(model)):
        if key is None:
            yield vec_normalize.obs_rms, features
        elif key in vec_normalize.norm_obs_keys:
            yield vec_normalize.obs_rms[key], features


def _fill_scaler(scaler: NDArray, statistics: RunningMeanStd, limit: float, epsilon: float) -> None:
    scaler[MEAN] = statistics.mean.ravel()
    scaler[VARIANCE] = statistics.var.ravel()
    scaler[COUNT] = statistics.count
    scaler[FACTOR] = 1 / np.sqrt(scaler[VARIANCE] + epsilon)
    scaler[LIMIT] = limit
    scaler[EPSILON] = epsilon


def _fill_statistics(statistics: RunningMeanStd, scaler: NDArray) -> None:
    shape = statistics.mean.shape
    statistics.mean = scaler[MEAN].reshape(shape).copy()
    statistics.var = scaler[VARIANCE].reshape(shape).copy()
    statistics.count = float(scaler[COUNT, 0])
