"""This is PPO's update, in the order of SB3's `PPO.train`, with the gradients worked out by hand.

With ratio = p(action) / p_old(action) and the advantage A, a minibatch's loss is the mean of

    −min(ratio × A, clip(ratio, 1 − clip_range, 1 + clip_range) × A)
    + vf_coef × (value − target)² − ent_coef × entropy

This is equation 9 of Schulman et al. (2017, arXiv 1707.06347). A "slope" is its derivative by some
values.
"""

import math
from typing import NamedTuple

from numpy.typing import NDArray

from tuner.engine.kernels import kernel, mlp, section
from tuner.engine.kernels.adam import GRADIENT, Adam, adam_step
from tuner.engine.kernels.distributions import Policy, fill_slope, log_probability, refresh
from tuner.engine.kernels.mlp import CHUNK
from tuner.engine.kernels.ppo_rollout import Rollout


class Settings(NamedTuple):
    """The settings are the hyperparameters of one update, under SB3's names."""

    batch_size: int
    learning_rate: float
    clip_range: float
    clip_range_vf: float  # infinite for none
    normalize_advantage: bool
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    target_kl: float  # infinite for none


@kernel
def train_epoch(policy: Policy, adam: Adam, rollout: Rollout, order: NDArray, settings: Settings) -> bool:
    """Make one pass over the samples in `order`.

    Gives False if target_kl ended the pass, and with it the update.
    """
    gradient = adam.table[GRADIENT]
    for first in range(0, len(order), settings.batch_size):
        refresh(policy)
        for i in range(len(gradient)):
            gradient[i] = 0
        batch = order[first : first + settings.batch_size]
        has_moved_too_far = _add_gradient(policy, rollout, batch, settings, gradient)
        if has_moved_too_far:
            return False
        adam_step(adam, settings.max_grad_norm, settings.learning_rate)
    return True


@section
def _add_gradient(
    policy: Policy,
    rollout: Rollout,
    batch: NDArray,
    settings: Settings,
    gradient: NDArray,
) -> bool:
    """Add the gradient of one minibatch's loss to `gradient`.

    By a log-probability, the slope is −A × ratio / size, or 0 where the clipped term is the smaller.
    Says whether the policy has moved further from the old one than target_kl allows.
    """
    actor = policy.actor
    critic = policy.critic
    size = len(batch)
    kl = 0.0
    if settings.normalize_advantage and size > 1:
        mean, std = _mean_and_std(rollout.advantages, batch)
    else:
        mean = 0.0
        std = 1.0

    for first in range(0, size, CHUNK):
        count = size - first if size - first < CHUNK else CHUNK
        for k in range(count):
            for feature in range(rollout.observations.shape[1]):
                observed = rollout.observations[batch[first + k], feature]
                actor.memory[k, feature] = observed
                critic.memory[k, feature] = observed

        mlp.forward(actor, count)
        for k in range(count):
            head = mlp.head_row(actor) + k
            sample = batch[first + k]
            log_p = log_probability(policy, head, rollout.actions, sample)
            log_ratio = log_p - rollout.log_probabilities[sample]
            ratio = math.exp(log_ratio)
            advantage = (rollout.advantages[sample] - mean) / std
            is_too_high = ratio > 1 + settings.clip_range
            is_too_low = ratio < 1 - settings.clip_range
            is_clipped = is_too_high if advantage > 0 else is_too_low
            by_log_p = 0.0 if is_clipped else -advantage * ratio / size
            by_entropy = -settings.ent_coef / size
            fill_slope(policy, head, rollout.actions, sample, by_log_p, by_entropy, gradient)
            kl += (ratio - 1 - log_ratio) / size
        mlp.backward(actor, policy.weights, gradient, count)

        mlp.forward(critic, count)
        for k in range(count):
            head = mlp.head_row(critic) + k
            sample = batch[first + k]
            change = critic.memory[head, 0] - rollout.values[sample]
            # The target is the old value plus the advantage.
            error = change - rollout.advantages[sample]
            is_clipped = abs(change) > settings.clip_range_vf
            by_value = 0.0 if is_clipped else 2 * settings.vf_coef * error / size
            critic.memory[head + CHUNK, 0] = by_value
        mlp.backward(critic, policy.weights, gradient, count)
    return kl > 1.5 * settings.target_kl


@section
def _mean_and_std(advantages: NDArray, batch: NDArray) -> tuple[float, float]:
    """Give the mean and the std by which SB3 normalises a minibatch's advantages."""
    mean = 0.0
    for k in range(len(batch)):
        mean += advantages[batch[k]]
    mean /= len(batch)
    squares = 0.0
    for k in range(len(batch)):
        distance = advantages[batch[k]] - mean
        squares += distance * distance
    std = math.sqrt(squares / (len(batch) - 1)) + 1e-8
    return mean, std
