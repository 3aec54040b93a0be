"""PPO's update, in the order of SB3's `PPO.train`, with the gradients worked out by hand.

With ratio = p(action) / p_old(action) and the advantage A, a minibatch's loss is the mean of

    −min(ratio × A, clip(ratio, 1 − clip_range, 1 + clip_range) × A) + vf_coef × (value − target)² − ent_coef × entropy

This is equation 9 of Schulman et al. (2017, arXiv 1707.06347). A "slope" is its derivative by some values.
"""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tuner.engine.kernels import kernel, mlp, section
from tuner.engine.kernels.distributions import Policy, fill_slope, log_probability, refresh
from tuner.engine.kernels.mlp import CHUNK
from tuner.engine.kernels.ppo_rollout import Rollout
from tuner.engine.kernels.vectors import WIDE, load_wide, store, total, vectorised, where

WEIGHTS, GRADIENT, MEAN, SQUARE = range(4)  # the rows of `Adam.table`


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
    table: NDArray  # float32 [row, parameter], padded with zeros to whole vectors. The policy's weights are a view
    steps: NDArray  # int64 [1]


@kernel
def train_epoch(policy: Policy, adam: Adam, rollout: Rollout, order: NDArray, settings: Settings) -> bool:
    """One pass over the samples in `order`. False if target_kl ended it, and with it the update."""
    gradient = adam.table[GRADIENT]
    for first in range(0, len(order), settings.batch_size):
        refresh(policy)
        for i in range(len(gradient)):
            gradient[i] = 0
        if _add_gradient(policy, rollout, order[first : first + settings.batch_size], settings, gradient):
            return False
        _adam_step(adam, settings.max_grad_norm, settings.learning_rate)
    return True


@section
def _add_gradient(policy: Policy, rollout: Rollout, batch: NDArray, settings: Settings, gradient: NDArray) -> bool:
    """Of one minibatch's loss. Says whether the policy has moved further from the old one than target_kl allows.

    By a log-probability, the slope is −A × ratio / n, or 0 where the clipped term is the smaller.
    """
    actor, critic, n, kl = policy.actor, policy.critic, len(batch), 0.0
    mean, std = _spread(rollout.advantages, batch) if settings.normalize_advantage and n > 1 else (0.0, 1.0)
    for first in range(0, n, CHUNK):
        count = n - first if n - first < CHUNK else CHUNK
        for k in range(count):
            for i in range(rollout.observations.shape[1]):
                actor.memory[k, i] = critic.memory[k, i] = rollout.observations[batch[first + k], i]

        mlp.forward(actor, count)
        for k in range(count):
            head, sample = mlp.head_row(actor) + k, batch[first + k]
            log_ratio = log_probability(policy, head, rollout.actions, sample) - rollout.log_probabilities[sample]
            ratio, advantage = math.exp(log_ratio), (rollout.advantages[sample] - mean) / std
            is_clipped = ratio > 1 + settings.clip_range if advantage > 0 else ratio < 1 - settings.clip_range
            by_log_p = 0.0 if is_clipped else -advantage * ratio / n
            fill_slope(policy, head, rollout.actions, sample, by_log_p, -settings.ent_coef / n, gradient)
            kl += (ratio - 1 - log_ratio) / n
        mlp.backward(actor, policy.weights, gradient, count)

        mlp.forward(critic, count)
        for k in range(count):
            head, sample = mlp.head_row(critic) + k, batch[first + k]
            moved = critic.memory[head, 0] - rollout.values[sample]
            error = moved - rollout.advantages[sample]  # the target is the old value plus the advantage
            is_clipped = abs(moved) > settings.clip_range_vf
            critic.memory[head + CHUNK, 0] = 0.0 if is_clipped else 2 * settings.vf_coef * error / n
        mlp.backward(critic, policy.weights, gradient, count)
    return kl > 1.5 * settings.target_kl


@section
def _spread(advantages: NDArray, batch: NDArray) -> tuple[float, float]:
    mean = squares = 0.0
    for k in range(len(batch)):
        mean += advantages[batch[k]]
    mean /= len(batch)
    for k in range(len(batch)):
        distance = advantages[batch[k]] - mean
        squares += distance * distance
    return mean, math.sqrt(squares / (len(batch) - 1)) + 1e-8


@section
def _adam_step(adam: Adam, max_grad_norm: float, rate: float) -> None:
    """Adam (Kingma and Ba, 2014, arXiv 1412.6980), with torch's betas and SB3's epsilon of 1e-5."""
    table = adam.table
    squares = _squared(load_wide(table, GRADIENT, 0))
    for i in range(WIDE, table.shape[1], WIDE):
        squares = _plus_square(squares, load_wide(table, GRADIENT, i))
    shrink = max_grad_norm / (math.sqrt(total(squares)) + 1e-6)
    shrink = 1.0 if shrink > 1 else shrink
    adam.steps[0] += 1
    step, unbias = rate / (1 - 0.9 ** float(adam.steps[0])), 1 / math.sqrt(1 - 0.999 ** float(adam.steps[0]))
    for i in range(0, table.shape[1], WIDE):
        weights, mean, square = _stepped(
            load_wide(table, WEIGHTS, i), load_wide(table, GRADIENT, i), load_wide(table, MEAN, i),
            load_wide(table, SQUARE, i), shrink, step, unbias,
        )  # fmt: skip
        store(table, WEIGHTS, i, weights)
        store(table, MEAN, i, mean)
        store(table, SQUARE, i, square)


@vectorised
def _stepped(weights: Any, gradient: Any, mean: Any, square: Any, shrink: Any, step: Any, unbias: Any) -> Any:
    gradient = gradient * shrink
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
    weights = weights - mean * step / (square.function("sqrt") * unbias + 1e-5)
    # A dead unit's moments would decay to subnormal numbers, which are slow.
    return weights, where(abs(mean) < 1e-30, 0, mean), where(square < 1e-30, 0, square)


_squared = vectorised(lambda x: x * x)
_plus_square = vectorised(lambda so_far, x: so_far + x * x)
