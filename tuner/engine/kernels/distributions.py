"""PPO's action distributions: categorical, Gaussian, and gSDE's Gaussian whose variance depends on the state.

`head` is the actor's last layer [action, sample], and `latent` the layer before it.
"""

from math import log, pi
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import part, summing
from tuner.engine.kernels.population import ARGMAX, Network

_LOG_2PI = log(2 * pi)


class Policy(NamedTuple):
    actor: Network
    critic: Network
    weights: NDArray  # float32, in torch's order, which starts with log_std: [action], or [latent, action]
    sde: bool


@part
def draw(policy: Policy, head: NDArray, latent: NDArray, noise: NDArray) -> None:
    """Add noise[source, action, sample] to `head`. It is Gumbel for logits, and otherwise has its std."""
    for source in range(len(noise)):
        for j in range(len(head)):
            for sample in range(head.shape[1]):
                head[j, sample] += noise[source, j, sample] * (latent[source, sample] if policy.sde else 1)


@part
def spread(policy: Policy, head: NDArray, latent: NDArray) -> NDArray:
    """[action, sample]: log-probabilities if the actions are discrete, and otherwise variances."""
    result = np.empty_like(head)
    if policy.actor.output == ARGMAX:
        for sample in range(head.shape[1]):
            highest, total = head[0, sample], float32(0)
            for j in range(len(head)):
                highest = max(highest, head[j, sample])
            for j in range(len(head)):
                total += np.exp(head[j, sample] - highest)
            shift = highest + np.log(total)
            for j in range(len(head)):
                result[j, sample] = head[j, sample] - shift
        return result
    for j in range(len(head)):
        result[j] = float32(1e-6) if policy.sde else np.exp(float32(2) * policy.weights[j])
        for source in range(len(latent) if policy.sde else 0):
            variance = np.exp(float32(2) * policy.weights[source * len(head) + j])
            for sample in range(head.shape[1]):
                result[j, sample] += variance * latent[source, sample] * latent[source, sample]
    return result


@part
def log_probability(policy: Policy, head: NDArray, spreads: NDArray, actions: NDArray) -> NDArray:
    result = np.zeros(head.shape[1], float32)
    for sample in range(head.shape[1]):
        if policy.actor.output == ARGMAX:
            result[sample] = spreads[int(actions[0, sample]), sample]
            continue
        for j in range(len(head)):
            distance, variance = actions[j, sample] - head[j, sample], spreads[j, sample]
            result[sample] -= 0.5 * (distance * distance / variance + np.log(variance) + _LOG_2PI)
    return result


@part
def categorical_slope(log_p: NDArray, actions: NDArray, by_log_p: NDArray, by_entropy: float) -> NDArray:
    """The loss's slope at the logits, from its slopes by each log-probability and each entropy.

    By logit j, an action's log-probability has the slope [j = action] − p_j, and the entropy −p_j (log p_j + entropy).
    """
    slope = np.empty_like(log_p)
    for sample in range(log_p.shape[1]):
        entropy = 0.0
        for j in range(len(log_p)):
            slope[j, sample] = np.exp(log_p[j, sample])
            entropy -= slope[j, sample] * log_p[j, sample]
        for j in range(len(log_p)):
            slope[j, sample] *= -by_log_p[sample] - by_entropy * (log_p[j, sample] + entropy)
        slope[int(actions[0, sample]), sample] += by_log_p[sample]
    return slope


@summing
def gaussian_slope(
    policy: Policy,
    head: NDArray,
    latent: NDArray,
    variance: NDArray,
    actions: NDArray,
    by_log_p: NDArray,
    by_entropy: float,
    gradient: NDArray,
) -> NDArray:
    """The loss's slope at the means. Also fills log_std's gradient; gSDE sends none into `latent`.

    With d = action − mean, the log-probability has the slope d / v by the mean and (d² / v − 1) / 2v by the variance
    v. The entropy has 1 / 2v. gSDE's v is Σ (std × latent)² (Raffin, Kober and Stulp, 2021, arXiv 2005.05719).
    """
    slope, by_variance = np.empty_like(head), np.empty(head.shape[1], float32)  # the second is doubled
    for j in range(len(head)):
        for sample in range(head.shape[1]):
            distance, inverse = actions[j, sample] - head[j, sample], 1 / variance[j, sample]
            slope[j, sample] = by_log_p[sample] * distance * inverse
            by_variance[sample] = (by_log_p[sample] * (distance * distance * inverse - 1) + by_entropy) * inverse
        for source in range(len(latent) if policy.sde else 1):
            total, index = float32(0), source * len(head) + j
            for sample in range(head.shape[1]):
                factor = latent[source, sample] if policy.sde else float32(1)
                total += by_variance[sample] * factor * factor
            gradient[index] = total * np.exp(float32(2) * policy.weights[index])
    return slope
