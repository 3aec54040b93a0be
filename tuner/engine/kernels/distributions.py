"""PPO's action distributions: categorical, Bernoulli, Gaussian, and gSDE's, whose variance depends on the state.

Each function takes one sample, by the row of the actor's memory that holds its last layer: its *head*.
"""

import math
from typing import NamedTuple

from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import part
from tuner.engine.kernels.mlp import CHUNK, Mlp, take_weights
from tuner.engine.kernels.network import ARGMAX, CLIP, THRESHOLD

_LOG_2PI = math.log(2 * math.pi)


class Policy(NamedTuple):
    actor: Mlp
    critic: Mlp
    weights: NDArray  # float32, in torch's order, which starts with log_std: [action], or [latent, action]
    variances: NDArray  # float32, in the shape [source, action] of log_std. It is empty unless the actions are a Box
    output: int
    bounds: NDArray  # as in a Network
    sde: bool


@part
def refresh(policy: Policy) -> None:
    """After the weights have changed."""
    take_weights(policy.actor, policy.weights)
    take_weights(policy.critic, policy.weights)
    sources, actions = policy.variances.shape
    for source in range(sources):
        for j in range(actions):
            policy.variances[source, j] = math.exp(float32(2) * policy.weights[source * actions + j])


@part
def draw(policy: Policy, head: int, noise: NDArray, time: int, lane: int, drawn: NDArray, sample: int) -> None:
    """Fill drawn[sample], before any clipping.

    noise[time, source, output, lane] is Gumbel for a choice and logistic for a bit, and otherwise has its std.
    """
    memory = policy.actor.memory
    for j in range(drawn.shape[1]):
        if policy.output == ARGMAX:
            first, best = int(policy.bounds[0, j]), -math.inf
            for k in range(first, int(policy.bounds[1, j])):
                value = memory[head, k] + noise[time, 0, k, lane]
                if value > best:
                    best, drawn[sample, j] = value, k - first
            continue
        noisy = memory[head, j]
        for source in range(noise.shape[1]):
            noisy += noise[time, source, j, lane] * (memory[head - CHUNK, source] if policy.sde else float32(1))
        drawn[sample, j] = float32(noisy > 0) if policy.output == THRESHOLD else noisy


@part
def log_probability(policy: Policy, head: int, actions: NDArray, sample: int) -> float:
    """It leaves what `fill_slope` needs in the row of the head's slope: the variances, or the log-probabilities."""
    memory, kept, total = policy.actor.memory, head + CHUNK, 0.0
    for j in range(actions.shape[1]):
        if policy.output == CLIP:
            variance, log_variance = policy.variances[0, j], float32(2) * policy.weights[j]
            if policy.sde:
                variance = float32(1e-6)
                for source in range(len(policy.variances)):
                    variance += (
                        policy.variances[source, j] * memory[head - CHUNK, source] * memory[head - CHUNK, source]
                    )
                log_variance = math.log(variance)
            memory[kept, j], distance = variance, actions[sample, j] - memory[head, j]
            total -= 0.5 * (distance * distance / variance + log_variance + _LOG_2PI)
        elif policy.output == ARGMAX:
            first, end = int(policy.bounds[0, j]), int(policy.bounds[1, j])
            highest, exponentials = memory[head, first], float32(0)
            for k in range(first, end):
                highest = memory[head, k] if memory[head, k] > highest else highest
            for k in range(first, end):
                exponentials += math.exp(memory[head, k] - highest)
            shift = highest + math.log(exponentials)
            for k in range(first, end):
                memory[kept, k] = memory[head, k] - shift
            total += memory[kept, first + int(actions[sample, j])]
        else:  # log p(1) = −softplus(−logit), and log p(0) is that less the logit
            logit = memory[head, j]
            memory[kept, j] = (logit if logit < 0 else 0) - math.log1p(math.exp(-abs(logit)))
            total += memory[kept, j] - (1 - actions[sample, j]) * logit
    return total


@part
def fill_slope(
    policy: Policy, head: int, actions: NDArray, sample: int, by_log_p: float, by_entropy: float, gradient: NDArray
) -> None:
    """The loss's slope at the head, from its slopes by the log-probability and the entropy. Adds log_std's gradient.

    Gaussian: with d = action − mean, the log-probability has the slope d / v by the mean and (d² / v − 1) / 2v by the
    variance v, and the entropy has 1 / 2v. gSDE's v is Σ (std × latent)² (Raffin, Kober and Stulp, 2021, arXiv
    2005.05719), and it sends no gradient into the latent.
    Categorical: by logit k, they have the slopes [k = action] − p_k and −p_k (log p_k + entropy).
    Bernoulli: they have the slopes action − p and −logit × p (1 − p).
    """
    memory, slope, count = policy.actor.memory, head + CHUNK, actions.shape[1]
    for j in range(count):
        if policy.output == CLIP:
            distance, inverse = actions[sample, j] - memory[head, j], 1 / memory[slope, j]
            memory[slope, j] = by_log_p * distance * inverse
            doubled = float32((by_log_p * (distance * distance * inverse - 1) + by_entropy) * inverse)
            for source in range(len(policy.variances)):
                latent = memory[head - CHUNK, source] if policy.sde else float32(1)
                gradient[source * count + j] += doubled * policy.variances[source, j] * latent * latent
        elif policy.output == ARGMAX:
            first, end, entropy = int(policy.bounds[0, j]), int(policy.bounds[1, j]), 0.0
            for k in range(first, end):
                memory[head, k] = math.exp(memory[slope, k])  # the logits are no longer needed
                entropy -= memory[head, k] * memory[slope, k]
            for k in range(first, end):
                memory[slope, k] = memory[head, k] * (-by_log_p - by_entropy * (memory[slope, k] + entropy))
            memory[slope, first + int(actions[sample, j])] += by_log_p
        else:
            p = math.exp(memory[slope, j])
            memory[slope, j] = by_log_p * (actions[sample, j] - p) - by_entropy * memory[head, j] * p * (1 - p)
