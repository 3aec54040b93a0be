"""PPO's update, in the order of SB3's `PPO.train`, with the gradients worked out by hand.

With ratio = p(action) / p_old(action) and the advantage A, a minibatch's loss is the mean of

    −min(ratio × A, clip(ratio, 1 − clip_range, 1 + clip_range) × A) + vf_coef × (value − target)² − ent_coef × entropy

This is equation 9 of Schulman et al. (2017, arXiv 1707.06347). A "slope" is its derivative by some values.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import kernel, mlp, part, section, summing
from tuner.engine.kernels.distributions import Policy, categorical_slope, gaussian_slope, log_probability, spread
from tuner.engine.kernels.functions import clip
from tuner.engine.kernels.population import ARGMAX
from tuner.engine.kernels.ppo_rollout import Rollout


class Settings(NamedTuple):
    batch_size: int
    learning_rate: float
    clip_range: float
    clip_range_vf: float  # infinite for none
    normalize_advantage: bool
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    target_kl: float  # infinite for none


class Adam(NamedTuple):
    mean: NDArray
    square: NDArray
    steps: NDArray  # int64 [1]


@kernel
def train_epoch(policy: Policy, adam: Adam, rollout: Rollout, order: NDArray, settings: Settings) -> bool:
    """One pass over the samples in `order`. False if target_kl ended it, and with it the update."""
    gradient = np.empty_like(policy.weights)
    for first in range(0, len(order), settings.batch_size):
        kl = fill_gradient(policy, rollout, order[first : first + settings.batch_size], settings, gradient)
        if kl > 1.5 * settings.target_kl:
            return False
        shrink = min(settings.max_grad_norm / (_norm(gradient) + 1e-6), 1.0)
        _adam_step(adam, policy.weights, gradient, shrink, settings.learning_rate)
    return True


@section
def fill_gradient(policy: Policy, rollout: Rollout, batch: NDArray, settings: Settings, gradient: NDArray) -> float:
    """The gradient of one minibatch's loss. Returns the approximate KL divergence from the old policy."""
    observations, actions = mlp.columns(rollout.observations, batch), mlp.columns(rollout.actions, batch)
    layers = mlp.forward(policy.actor, policy.weights, observations)
    head, latent = layers[-1], layers[-2]
    spreads = spread(policy, head, latent)
    by_log_p, kl = _surrogate_slope(rollout, batch, log_probability(policy, head, spreads, actions), settings)
    by_entropy = -settings.ent_coef / len(batch)
    if policy.actor.output == ARGMAX:
        slope = categorical_slope(spreads, actions, by_log_p, by_entropy)
    else:
        slope = gaussian_slope(policy, head, latent, spreads, actions, by_log_p, by_entropy, gradient)
    mlp.backward(policy.actor, policy.weights, layers, slope, gradient)

    layers = mlp.forward(policy.critic, policy.weights, observations)
    mlp.backward(policy.critic, policy.weights, layers, _value_slope(rollout, batch, layers[-1], settings), gradient)
    return kl


@part
def _surrogate_slope(rollout: Rollout, batch: NDArray, log_p: NDArray, settings: Settings) -> tuple[NDArray, float]:
    """By each log-probability: −A × ratio / n, or 0 where the clipped term is the smaller."""
    n = len(batch)
    advantages = np.empty(n)
    for i in range(n):
        advantages[i] = rollout.advantages[batch[i]]
    mean, std = 0.0, 1.0
    if settings.normalize_advantage and n > 1:
        mean, std = advantages.mean(), np.sqrt(advantages.var() * n / (n - 1)) + 1e-8
    slope, kl = np.empty(n, float32), 0.0
    for i in range(n):
        advantage, log_ratio = (advantages[i] - mean) / std, log_p[i] - rollout.log_probabilities[batch[i]]
        ratio = np.exp(log_ratio)
        clipped = advantage * ratio > advantage * clip(ratio, 1 - settings.clip_range, 1 + settings.clip_range)
        slope[i] = 0.0 if clipped else -advantage * ratio / n
        kl += (ratio - 1 - log_ratio) / n
    return slope, kl


@part
def _value_slope(rollout: Rollout, batch: NDArray, values: NDArray, settings: Settings) -> NDArray:
    slope = np.empty_like(values)
    for i in range(len(batch)):
        moved = values[0, i] - rollout.values[batch[i]]
        error = moved - rollout.advantages[batch[i]]  # the target is the old value plus the advantage
        slope[0, i] = 0.0 if abs(moved) > settings.clip_range_vf else 2 * settings.vf_coef * error / len(batch)
    return slope


@summing
def _norm(gradient: NDArray) -> float:
    total = float32(0)
    for i in range(len(gradient)):
        total += gradient[i] * gradient[i]
    return np.sqrt(total)


@part
def _adam_step(adam: Adam, weights: NDArray, gradient: NDArray, shrink: float, rate: float) -> None:
    """Adam (Kingma and Ba, 2014, arXiv 1412.6980), with torch's betas and SB3's epsilon of 1e-5."""
    adam.steps[0] += 1
    step = float32(rate / (1 - 0.9 ** float(adam.steps[0])))
    unbias = float32(1 / np.sqrt(1 - 0.999 ** float(adam.steps[0])))
    tiny, means, squares = float32(1e-30), adam.mean, adam.square  # a dead unit's would decay to slow subnormals
    for i in range(len(weights)):
        g = gradient[i] * float32(shrink)
        mean = float32(0.9) * means[i] + float32(0.1) * g
        square = float32(0.999) * squares[i] + float32(0.001) * g * g
        means[i] = float32(0) if abs(mean) < tiny else mean
        squares[i] = float32(0) if square < tiny else square
        weights[i] -= step * mean / (np.sqrt(square) * unbias + float32(1e-5))
