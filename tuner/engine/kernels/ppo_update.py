"""This is PPO's update, in the order of SB3's `PPO.train`, with the gradients worked out by hand.

With ratio = p(action) / p_old(action) and the advantage A, a minibatch's loss is the mean of

    −min(ratio × A, clip(ratio, 1 − clip_range, 1 + clip_range) × A)
    + vf_coef × (value − target)² − ent_coef × entropy

This is equation 9 of Schulman et al. (2017, arXiv 1707.06347). A "slope" is its derivative by some
values. A2C's loss has −log p(action) × A as its first term, whose slope is PPO's at a ratio of 1.
"""

import math
from typing import NamedTuple

from numpy.typing import NDArray

from tuner.engine.kernels import kernel, mlp, section
from tuner.engine.kernels.distributions import MASKED, Policy, fill_slope, log_probability, mask, refresh
from tuner.engine.kernels.mlp import CHUNK
from tuner.engine.kernels.optimizer import GRADIENT, Optimizer, optimizer_step
from tuner.engine.kernels.ppo_rollout import Rollout

# What is measured on each minibatch, for the log. Each is a mean over its samples.
MEASURES = 5
POLICY_LOSS, VALUE_LOSS, ENTROPY, KL, CLIP_FRACTION = range(MEASURES)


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
    is_a2c: bool


@kernel
def train_epoch(
    policy: Policy,
    optimizer: Optimizer,
    rollout: Rollout,
    order: NDArray,
    settings: Settings,
    measures: NDArray,
) -> int:
    """Make one pass over the samples in `order`, and fill measures[minibatch, measure].

    Gives the number of steps that it took. If target_kl ends the pass, and with it the update, that
    is the index of the last minibatch that was measured.
    """
    gradient = optimizer.table[GRADIENT]
    for index in range(len(measures)):
        refresh(policy)
        for i in range(len(gradient)):
            gradient[i] = 0
        batch = order[index * settings.batch_size : (index + 1) * settings.batch_size]
        _add_gradient(policy, rollout, batch, settings, gradient, measures[index])
        if measures[index, KL] > 1.5 * settings.target_kl:
            return index
        optimizer_step(optimizer, settings.max_grad_norm, settings.learning_rate)
    return len(measures)


@section
def _add_gradient(
    policy: Policy,
    rollout: Rollout,
    batch: NDArray,
    settings: Settings,
    gradient: NDArray,
    measures: NDArray,
) -> None:
    """Add the gradient of one minibatch's loss to `gradient`, and fill in its `measures`.

    By a log-probability, the slope is −A × ratio / size, or 0 where the clipped term is the smaller.
    """
    actor = policy.actor
    critic = policy.critic
    size = len(batch)
    policy_loss = value_loss = entropy = kl = clipped_ratios = 0.0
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
            mask(actor.memory, head, rollout.masks, sample, MASKED)
            log_p = log_probability(policy, head, rollout.actions, sample)
            log_ratio = 0.0 if settings.is_a2c else log_p - rollout.log_probabilities[sample]
            ratio = math.exp(log_ratio)
            advantage = (rollout.advantages[sample] - mean) / std
            is_too_high = ratio > 1 + settings.clip_range
            is_too_low = ratio < 1 - settings.clip_range
            is_clipped = is_too_high if advantage > 0 else is_too_low
            by_log_p = 0.0 if is_clipped else -advantage * ratio / size
            by_entropy = -settings.ent_coef / size
            entropy += fill_slope(policy, head, rollout.actions, sample, by_log_p, by_entropy, gradient)
            mask(actor.memory, head + CHUNK, rollout.masks, sample, 0.0)

            if is_clipped:
                policy_loss -= advantage + abs(advantage) * settings.clip_range
            else:
                policy_loss -= advantage * (log_p if settings.is_a2c else ratio)
            clipped_ratios += is_too_high or is_too_low
            kl += (ratio - 1 - log_ratio) / size
        mlp.backward(actor, policy.weights, gradient, count)

        mlp.forward(critic, count)
        for k in range(count):
            head = mlp.head_row(critic) + k
            sample = batch[first + k]
            change = critic.memory[head, 0] - rollout.values[sample]
            error = change - rollout.value_gaps[sample]
            is_clipped = abs(change) > settings.clip_range_vf
            by_value = 0.0 if is_clipped else 2 * settings.vf_coef * error / size
            critic.memory[head + CHUNK, 0] = by_value

            beyond_range = change - math.copysign(settings.clip_range_vf, change) if is_clipped else 0.0
            value_loss += (error - beyond_range) * (error - beyond_range)
        mlp.backward(critic, policy.weights, gradient, count)

    measures[POLICY_LOSS] = policy_loss / size
    measures[VALUE_LOSS] = value_loss / size
    measures[ENTROPY] = entropy / size
    measures[KL] = kl
    measures[CLIP_FRACTION] = clipped_ratios / size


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
