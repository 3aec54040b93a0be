"""Collecting PPO's rollout, in the order of SB3's `collect_rollouts` behind VecNormalize.

The weights stand still during a rollout, so values and log-probabilities wait until its end, and are then
computed in one batch.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from tuner.engine.kernels import dynamics, kernel, mlp, part
from tuner.engine.kernels.distributions import Policy, draw, log_probability, spread
from tuner.engine.kernels.dynamics import Dynamics
from tuner.engine.kernels.functions import clip
from tuner.engine.kernels.population import ARGMAX, to_actions
from tuner.engine.kernels.scaler import Scaler, scale, update


class Rollout(NamedTuple):
    """float32. Sample t * n_envs + env is that environment's step t."""

    observations: NDArray  # [sample, feature], with one more step than the others
    actions: NDArray  # [sample, action], before clipping
    rewards: NDArray
    ends: NDArray  # 1 where an episode ended
    log_probabilities: NDArray
    values: NDArray  # with one more step too
    advantages: NDArray


class Step(NamedTuple):
    """What all environments answered to one step."""

    raw: NDArray  # float64 [feature, env]; after the reset, where an episode ended
    last: NDArray  # the same, before the reset
    rewards: NDArray
    terminated: NDArray
    truncated: NDArray


def new_step(raw: NDArray) -> Step:
    lanes = raw.shape[1]
    return Step(raw, raw.copy(), np.zeros(lanes), np.zeros(lanes, bool), np.zeros(lanes, bool))


class Normalizer(NamedTuple):
    observations: Scaler
    rewards: Scaler
    discounted: NDArray  # float64 [1, env]
    gamma: float


@kernel
def take_observations(rollout: Rollout, t: int, normalizer: Normalizer, raw: NDArray) -> None:
    update(normalizer.observations, raw)
    n_envs = raw.shape[1]
    scale(normalizer.observations, raw, rollout.observations[t * n_envs : (t + 1) * n_envs].T)


@kernel
def act(policy: Policy, rollout: Rollout, t: int, noise: NDArray) -> NDArray:
    """Sample and store step t's actions, and return them as the environments get them."""
    n_envs = noise.shape[-1]
    samples = np.arange(t * n_envs, (t + 1) * n_envs)
    layers = mlp.forward(policy.actor, policy.weights, mlp.columns(rollout.observations, samples))
    head, actions = layers[-1], np.empty((rollout.actions.shape[1], n_envs), float32)
    draw(policy, head, layers[-2], noise)
    to_actions(policy.actor, head, actions)
    stored = actions if policy.actor.output == ARGMAX else head
    for env in range(n_envs):
        for j in range(len(actions)):
            rollout.actions[samples[env], j] = stored[j, env]
    return actions


@kernel
def record(policy: Policy, rollout: Rollout, t: int, normalizer: Normalizer, step: Step, gamma: float) -> None:
    n_envs, discounted, scaler = len(step.rewards), normalizer.discounted, normalizer.rewards
    take_observations(rollout, t + 1, normalizer, step.raw)
    for env in range(n_envs):
        discounted[0, env] = discounted[0, env] * normalizer.gamma + float32(step.rewards[env])
    update(scaler, discounted)
    for env in range(n_envs):
        sample, ended = t * n_envs + env, step.terminated[env] or step.truncated[env]
        rollout.rewards[sample] = clip(step.rewards[env] * scaler.moments[3, 0], -scaler.limit, scaler.limit)
        rollout.ends[sample] = ended
        if ended:
            discounted[0, env] = 0
        if ended and not step.terminated[env]:  # the time limit is no part of the task
            last = np.empty(step.last.shape, float32)
            scale(normalizer.observations, step.last, last)
            rollout.rewards[sample] += gamma * mlp.forward(policy.critic, policy.weights, last)[-1][0, env]


class Ongoing(NamedTuple):
    """The compiled environments' current episodes."""

    state: NDArray
    returns: NDArray
    lengths: NDArray
    numbers: NDArray  # how many episodes each environment has started


@kernel
def start(env: Dynamics, episodes: Ongoing, seeds: NDArray, raw: NDArray) -> None:
    for lane in range(len(seeds)):
        dynamics.reset(env, seeds[lane], episodes.state, lane)
    dynamics.observe(env, episodes.state, raw)


@kernel
def collect(
    env: Dynamics,
    episodes: Ongoing,
    seeds: NDArray,
    policy: Policy,
    rollout: Rollout,
    normalizer: Normalizer,
    step: Step,
    noise: NDArray,
    noise_steps: int,
    gamma: float,
) -> tuple[float, int]:
    """A whole rollout on compiled dynamics, with the next seeds[env, episode]. Sums the finished episodes."""
    n_envs, total, finished = len(seeds), 0.0, 0
    used = np.zeros(n_envs, np.int64)
    for t in range(len(rollout.rewards) // n_envs):
        actions = act(policy, rollout, t, noise[t // noise_steps])
        dynamics.step(env, episodes.state, actions[0], step.rewards, step.terminated)
        dynamics.observe(env, episodes.state, step.last)
        for lane in range(n_envs):
            episodes.returns[lane] += step.rewards[lane]
            episodes.lengths[lane] += 1
            step.truncated[lane] = episodes.lengths[lane] >= env.time_limit
            if step.terminated[lane] or step.truncated[lane]:
                total, finished = total + episodes.returns[lane], finished + 1
                dynamics.reset(env, seeds[lane, used[lane]], episodes.state, lane)
                episodes.returns[lane] = episodes.lengths[lane] = 0
                episodes.numbers[lane] += 1
                used[lane] += 1
        dynamics.observe(env, episodes.state, step.raw)
        record(policy, rollout, t, normalizer, step, gamma)
    return total, finished


@kernel
def finish(policy: Policy, rollout: Rollout, gamma: float, gae_lambda: float) -> None:
    samples = len(rollout.rewards)
    for first in range(0, len(rollout.values), 128):  # in pieces that fit the cache
        chosen = np.arange(first, min(first + 128, len(rollout.values)))
        values = mlp.forward(policy.critic, policy.weights, mlp.columns(rollout.observations, chosen))[-1]
        for i in range(len(chosen)):
            rollout.values[first + i] = values[0, i]
    for first in range(0, samples, 128):
        chosen = np.arange(first, min(first + 128, samples))
        layers = mlp.forward(policy.actor, policy.weights, mlp.columns(rollout.observations, chosen))
        spreads = spread(policy, layers[-1], layers[-2])
        log_p = log_probability(policy, layers[-1], spreads, mlp.columns(rollout.actions, chosen))
        for i in range(len(chosen)):
            rollout.log_probabilities[first + i] = log_p[i]
    _advantages(rollout, gamma, gae_lambda)


@part
def _advantages(rollout: Rollout, gamma: float, gae_lambda: float) -> None:
    """A = error + gamma × lambda × the next step's A (Schulman et al., 2015, arXiv 1506.02438, equation 16)."""
    samples = len(rollout.rewards)
    n_envs = len(rollout.values) - samples
    for sample in range(samples - 1, -1, -1):
        following, going_on = sample + n_envs, 1 - rollout.ends[sample]
        error = rollout.rewards[sample] + gamma * going_on * rollout.values[following] - rollout.values[sample]
        later = rollout.advantages[following] if following < samples else 0.0
        rollout.advantages[sample] = error + gamma * gae_lambda * going_on * later
