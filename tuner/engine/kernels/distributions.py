"""These are PPO's action distributions: categorical, Bernoulli, Gaussian, and gSDE's.

gSDE's is a Gaussian whose variance depends on the state. Each function takes one sample by its
*head*: the row of the actor's memory that holds its last layer. The latent features, which are the
layer before that, lie a chunk earlier, and the head's slope lies a chunk later.
"""

import math
from typing import NamedTuple

from numpy import float32, float64
from numpy.typing import NDArray

from tuner.engine.kernels import hot_part, part
from tuner.engine.kernels.mlp import CHUNK, Mlp, take_weights
from tuner.engine.kernels.network import ARGMAX, CLIP, HIGH, LOW, THRESHOLD

_LOG_2PI = math.log(2 * math.pi)
MASKED = -1e8  # the logit that sb3-contrib gives an action that is not allowed


class Policy(NamedTuple):
    """A policy holds the arrays that stand in for SB3's `ActorCriticPolicy`.

    Its noise has *sources*: one for each latent feature with gSDE, and otherwise a single one.
    """

    actor: Mlp
    critic: Mlp
    # float32, in torch's order, which starts with log_std: [action], or [latent, action] with gSDE.
    weights: NDArray
    # float32 [source, action], like log_std. It is empty unless the actions are a Box.
    variances: NDArray
    output: int  # as in a Network
    bounds: NDArray  # as in a Network
    sde: bool


@part
def refresh(policy: Policy) -> None:
    """Bring the two MLPs and the variances up to date, after the weights have changed."""
    take_weights(policy.actor, policy.weights)
    take_weights(policy.critic, policy.weights)
    sources, n_actions = policy.variances.shape
    for source in range(sources):
        for j in range(n_actions):
            log_std = policy.weights[source * n_actions + j]
            policy.variances[source, j] = math.exp(float32(2) * log_std)


@hot_part
def mask(memory: NDArray, row: int, masks: NDArray, sample: int, value: float) -> None:
    """Put `value` into a row of logits or of their slopes, wherever masks[sample] forbids the action."""
    for k in range(masks.shape[1]):
        if not masks[sample, k]:
            memory[row, k] = value


@part
def draw(
    policy: Policy,
    head: int,
    noise: NDArray,
    period: int,
    lane: int,
    actions: NDArray,
    sample: int,
) -> None:
    """Draw an action into actions[sample], before any clipping.

    noise[period, source, output, lane] is Gumbel for a choice and logistic for a bit. For a Box it
    is Gaussian, and already has its std.
    """
    memory = policy.actor.memory
    for j in range(actions.shape[1]):
        if policy.output == ARGMAX:
            first = int(policy.bounds[LOW, j])
            end = int(policy.bounds[HIGH, j])
            best = -math.inf
            for k in range(first, end):
                noisy_logit = float64(memory[head, k] + noise[period, 0, k, lane])
                if memory[head, k] == MASKED:  # float32 would lose the noise, which decides if all are masked
                    noisy_logit = MASKED + noise[period, 0, k, lane]
                if noisy_logit > best:
                    best = noisy_logit
                    actions[sample, j] = k - first
            continue
        noisy = memory[head, j]
        for source in range(noise.shape[1]):
            latent = memory[head - CHUNK, source] if policy.sde else float32(1)
            noisy += noise[period, source, j, lane] * latent
        if policy.output == THRESHOLD:
            actions[sample, j] = float32(noisy > 0)
        else:
            actions[sample, j] = noisy


@hot_part
def log_probability(policy: Policy, head: int, actions: NDArray, sample: int) -> float:
    """Give the log-probability of actions[sample].

    It leaves what `fill_slope` needs in the row of the head's slope: the variances for a Box, and
    otherwise the log-probabilities.
    """
    memory = policy.actor.memory
    slope_row = head + CHUNK
    log_p = 0.0
    for j in range(actions.shape[1]):
        if policy.output == CLIP:
            variance = policy.variances[0, j]
            log_variance = float32(2) * policy.weights[j]
            if policy.sde:
                variance = float32(1e-6)
                for source in range(len(policy.variances)):
                    latent = memory[head - CHUNK, source]
                    variance += policy.variances[source, j] * latent * latent
                log_variance = math.log(variance)
            distance = actions[sample, j] - memory[head, j]
            memory[slope_row, j] = variance
            log_p -= 0.5 * (distance * distance / variance + log_variance + _LOG_2PI)
        elif policy.output == ARGMAX:
            first = int(policy.bounds[LOW, j])
            end = int(policy.bounds[HIGH, j])
            highest = memory[head, first]
            for k in range(first, end):
                highest = memory[head, k] if memory[head, k] > highest else highest
            exponentials = float32(0)
            for k in range(first, end):
                exponentials += math.exp(memory[head, k] - highest)
            log_sum_exp = highest + math.log(exponentials)
            for k in range(first, end):
                memory[slope_row, k] = memory[head, k] - log_sum_exp
            chosen = first + int(actions[sample, j])
            log_p += memory[slope_row, chosen]
        else:
            # log p(1) = −softplus(−logit), and log p(0) is that less the logit.
            logit = memory[head, j]
            negative_part = logit if logit < 0 else 0
            memory[slope_row, j] = negative_part - math.log1p(math.exp(-abs(logit)))
            log_p += memory[slope_row, j] - (1 - actions[sample, j]) * logit
    return log_p


@hot_part
def fill_slope(
    policy: Policy,
    head: int,
    actions: NDArray,
    sample: int,
    by_log_p: float,
    by_entropy: float,
    gradient: NDArray,
) -> float:
    """Write the loss's slope at the head, add its slope by log_std to `gradient`, and give the entropy.

    It follows `log_probability`, and takes the loss's slopes by the log-probability and the entropy.

    Gaussian: with d = action − mean, the log-probability has the slope d / v by the mean and
    (d² / v − 1) / 2v by the variance v, and the entropy has 1 / 2v. gSDE's v is Σ (std × latent)²
    (Raffin, Kober and Stulp, 2021, arXiv 2005.05719), and it sends no gradient into the latent.

    Categorical: by logit k, they have the slopes [k = action] − p_k and −p_k (log p_k + entropy).

    Bernoulli: they have the slopes action − p and −logit × p (1 − p).
    """
    memory = policy.actor.memory
    slope_row = head + CHUNK
    n_actions = actions.shape[1]
    whole_entropy = 0.0
    for j in range(n_actions):
        if policy.output == CLIP:
            log_variance = math.log(memory[slope_row, j]) if policy.sde else float32(2) * policy.weights[j]
            whole_entropy += 0.5 * (log_variance + _LOG_2PI + 1)
            distance = actions[sample, j] - memory[head, j]
            precision = 1 / memory[slope_row, j]
            memory[slope_row, j] = by_log_p * distance * precision
            excess = distance * distance * precision - 1
            twice_by_variance = float32((by_log_p * excess + by_entropy) * precision)
            for source in range(len(policy.variances)):
                latent = memory[head - CHUNK, source] if policy.sde else float32(1)
                by_log_std = twice_by_variance * policy.variances[source, j] * latent * latent
                gradient[source * n_actions + j] += by_log_std
        elif policy.output == ARGMAX:
            first = int(policy.bounds[LOW, j])
            end = int(policy.bounds[HIGH, j])
            entropy = 0.0
            for k in range(first, end):
                # The probabilities replace the logits, which are no longer needed.
                memory[head, k] = math.exp(memory[slope_row, k])
                entropy -= memory[head, k] * memory[slope_row, k]
            for k in range(first, end):
                p = memory[head, k]
                log_p = memory[slope_row, k]
                memory[slope_row, k] = p * (-by_log_p - by_entropy * (log_p + entropy))
            chosen = first + int(actions[sample, j])
            memory[slope_row, chosen] += by_log_p
            whole_entropy += entropy
        else:
            p = math.exp(memory[slope_row, j])
            whole_entropy += (1 - p) * memory[head, j] - memory[slope_row, j]
            through_log_p = by_log_p * (actions[sample, j] - p)
            through_entropy = by_entropy * memory[head, j] * p * (1 - p)
            memory[slope_row, j] = through_log_p - through_entropy
    return whole_entropy
