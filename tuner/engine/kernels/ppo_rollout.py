"""Collecting PPO's rollout, in the order of SB3's `collect_rollouts` behind VecNormalize.

The weights stand still during a rollout, so the values wait until its end, and are then computed in chunks.
"""

from typing import NamedTuple

from numpy import float32, int64
from numpy.typing import NDArray

from tuner.engine.kernels import kernel, mlp, part, section
from tuner.engine.kernels.board import LENGTHS, RETURNS, REWARDS, TERMINATED, TRUNCATED, Board
from tuner.engine.kernels.distributions import Policy, draw, log_probability, refresh
from tuner.engine.kernels.mlp import CHUNK
from tuner.engine.kernels.native import call
from tuner.engine.kernels.network import CLIP
from tuner.engine.kernels.scaler import FACTOR, LIMIT, scaled, update


class Rollout(NamedTuple):
    """float32. Sample t * n_envs + env is that environment's step t."""

    observations: NDArray  # [sample, feature], with one more step than the others
    actions: NDArray  # [sample, action], before clipping
    rewards: NDArray
    ends: NDArray  # 1 where an episode ended
    log_probabilities: NDArray
    values: NDArray  # with one more step too
    advantages: NDArray


class Normalizer(NamedTuple):
    observations: NDArray  # a scaler
    rewards: NDArray
    discounted: NDArray  # float64 [1, env]
    gamma: float


class Schedule(NamedTuple):
    noise_steps: int  # for which one draw of noise lasts
    gamma: float
    gae_lambda: float


@kernel
def advance(
    policy: Policy,
    rollout: Rollout,
    normalizer: Normalizer,
    schedule: Schedule,
    noise: NDArray,
    board: Board,
    last: NDArray,
    t: int,
) -> int:
    """Record step t − 1 from the board, and choose the actions of step t. Gives the next t, or the dynamics' -error.

    Compiled dynamics are stepped here too, until an episode ends. The caller then resets it, and keeps its final
    observation in last[feature, env]. Past the last step, this completes the rollout instead of acting.
    """
    n_envs, facts = normalizer.discounted.shape[1], board.facts
    if t == 0:
        refresh(policy)
    while True:
        if t > 0:
            _record(policy, rollout, normalizer, schedule.gamma, board, last, t - 1)
        if t * n_envs == len(rollout.rewards):
            _finish(policy, rollout, schedule)
            return t + 1
        _act(policy, rollout, noise, t // schedule.noise_steps, board.actions, t * n_envs, n_envs)
        t += 1
        if not board.step:
            return t
        error = call(board.step, board.context)
        if error:
            return -error
        ended = 0.0
        for env in range(n_envs):
            facts[RETURNS, env] += facts[REWARDS, env]
            facts[LENGTHS, env] += 1
            facts[TRUNCATED, env] += facts[LENGTHS, env] >= board.time_limit
            ended += facts[TERMINATED, env] + facts[TRUNCATED, env]
        if ended:
            return t


@kernel
def take_first_observations(rollout: Rollout, normalizer: Normalizer, raw: NDArray) -> None:
    _take_observations(rollout.observations, int64(0), normalizer.observations, raw, normalizer.discounted.shape[1])


@part
def _take_observations(observations: NDArray, first: int, scaler: NDArray, raw: NDArray, n_envs: int) -> None:
    update(scaler, raw, n_envs)
    for env in range(n_envs):
        for i in range(len(raw)):
            observations[first + env, i] = scaled(scaler, i, raw[i, env])


@part
def _forward(network: mlp.Mlp, observations: NDArray, first: int, end: int) -> int:
    """One chunk from `first`. Gives its number of samples."""
    count = end - first if end - first < CHUNK else CHUNK
    for k in range(count):
        for i in range(observations.shape[1]):
            network.memory[k, i] = observations[first + k, i]
    mlp.forward(network, count)
    return count


@section
def _act(
    policy: Policy, rollout: Rollout, noise: NDArray, time: int, actions: NDArray, first: int, n_envs: int
) -> None:
    for start in range(0, n_envs, CHUNK):
        for k in range(_forward(policy.actor, rollout.observations, first + start, first + n_envs)):
            head, env, sample = mlp.head_row(policy.actor) + k, start + k, first + start + k
            draw(policy, head, noise, time, env, rollout.actions, sample)
            rollout.log_probabilities[sample] = log_probability(policy, head, rollout.actions, sample)
            for j in range(len(actions)):
                action, low, high = rollout.actions[sample, j], policy.bounds[0, j], policy.bounds[1, j]
                actions[j, env] = (
                    action if policy.output != CLIP else low if action < low else high if action > high else action
                )


@section
def _record(
    policy: Policy, rollout: Rollout, normalizer: Normalizer, gamma: float, board: Board, last: NDArray, t: int
) -> None:
    facts, discounted, critic = board.facts, normalizer.discounted, policy.critic
    n_envs = discounted.shape[1]
    _take_observations(rollout.observations, (t + 1) * n_envs, normalizer.observations, board.raw, n_envs)
    for env in range(n_envs):
        discounted[0, env] = discounted[0, env] * normalizer.gamma + float32(facts[REWARDS, env])
    update(normalizer.rewards, discounted, n_envs)
    for env in range(n_envs):
        sample, terminated, truncated = t * n_envs + env, facts[TERMINATED, env], facts[TRUNCATED, env]
        reward, limit = facts[REWARDS, env] * normalizer.rewards[FACTOR, 0], normalizer.rewards[LIMIT, 0]
        rollout.rewards[sample] = -limit if reward < -limit else limit if reward > limit else reward
        rollout.ends[sample] = terminated + truncated > 0
        if terminated or truncated:
            discounted[0, env] = facts[TERMINATED, env] = facts[TRUNCATED, env] = 0
        if truncated and not terminated:  # the time limit is no part of the task
            for i in range(len(last)):
                critic.memory[0, i] = scaled(normalizer.observations, i, last[i, env])
            mlp.forward(critic, int64(1))
            rollout.rewards[sample] += gamma * critic.memory[mlp.head_row(critic), 0]


@section
def _finish(policy: Policy, rollout: Rollout, schedule: Schedule) -> None:
    """A = error + gamma × lambda × the next step's A (Schulman et al., 2015, arXiv 1506.02438, equation 16)."""
    for first in range(0, len(rollout.values), CHUNK):
        for k in range(_forward(policy.critic, rollout.observations, first, len(rollout.values))):
            rollout.values[first + k] = policy.critic.memory[mlp.head_row(policy.critic) + k, 0]
    samples, gamma = len(rollout.rewards), schedule.gamma
    n_envs = len(rollout.values) - samples
    for sample in range(samples - 1, -1, -1):
        following, going_on = sample + n_envs, 1 - rollout.ends[sample]
        error = rollout.rewards[sample] + gamma * going_on * rollout.values[following] - rollout.values[sample]
        later = rollout.advantages[following] if following < samples else 0.0
        rollout.advantages[sample] = error + gamma * schedule.gae_lambda * going_on * later
