"""These kernels collect a rollout, in the order of SB3's `collect_rollouts`.

They also do the work of VecNormalize, and then of VecFrameStack. The weights stand still during a rollout,
so the values wait until its end, and are then computed in chunks.
"""

from typing import NamedTuple

from numpy import float32, int64
from numpy.typing import NDArray

from tuner.engine.kernels import hot_part, kernel, mlp, part, section
from tuner.engine.kernels.board import LENGTHS, RETURNS, REWARDS, TERMINATED, TRUNCATED, Board
from tuner.engine.kernels.distributions import MASKED, Policy, draw, log_probability, mask, refresh
from tuner.engine.kernels.mlp import CHUNK
from tuner.engine.kernels.native import call
from tuner.engine.kernels.network import CLIP, HIGH, LOW
from tuner.engine.kernels.scaler import FACTOR, LIMIT, scaled, update


class Rollout(NamedTuple):
    """A rollout holds the samples for one update, as float32.

    Sample t * n_envs + env is that environment's step t.
    """

    observations: NDArray  # [sample, feature], with one more step than the others
    actions: NDArray  # [sample, action], before clipping
    rewards: NDArray
    ends: NDArray  # 1 where an episode ended
    log_probabilities: NDArray
    values: NDArray  # with one more step too
    advantages: NDArray
    value_gaps: NDArray  # each value's target less the value: the advantages, unless a callback changes either
    masks: NDArray  # bool [sample, logit]: which actions were allowed. It has no columns if all always are


class Normalizer(NamedTuple):
    """A normalizer holds the arrays that stand in for VecNormalize and VecFrameStack."""

    observations: NDArray  # a scaler
    rewards: NDArray  # a scaler
    discounted: NDArray  # float64 [1, env]: the discounted returns, whose spread scales the rewards
    gamma: float
    # int64 [feature]: the feature of the previous step's stack that each one repeats. For those of
    # the newest frame it is −1 less the feature of the environment's observation.
    origins: NDArray


class Schedule(NamedTuple):
    """A schedule holds the settings of a rollout that concern time."""

    noise_steps: int  # the length of a *period*, for which one draw of noise lasts
    gamma: float
    gae_lambda: float
    # These are for a caller that takes only the first step, again and again.
    has_new_weights: bool = True
    values_at_once: bool = False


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
    """Record step t − 1 from the board, and choose the actions of step t.

    Compiled dynamics are stepped here too, until an episode ends. The caller then resets it, and
    keeps its last observation in last[feature, env]. Past the last step, this completes the rollout
    instead of acting. Gives the next t, or the dynamics' error with a minus sign.
    """
    n_envs = normalizer.discounted.shape[1]
    facts = board.facts
    if t == 0 and schedule.has_new_weights:
        refresh(policy)
    while True:
        if t > 0:
            _record(policy, rollout, normalizer, schedule.gamma, board, last, t - 1)
        if t * n_envs == len(rollout.rewards):
            _finish(policy, rollout, schedule)
            return t + 1
        period = t // schedule.noise_steps
        _act(policy, rollout, noise, period, board.actions, t * n_envs, n_envs)
        t += 1
        if schedule.values_at_once:
            _fill_values(policy.critic, rollout)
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
    """Begin a run's first rollout with the observations raw[feature, env] of the first resets."""
    _take_observations(rollout, int64(0), normalizer, raw)


@part
def _take_observations(rollout: Rollout, first: int, normalizer: Normalizer, raw: NDArray) -> None:
    """Update the scaler with one step's observations, and store their features from sample `first`."""
    n_envs = normalizer.discounted.shape[1]
    update(normalizer.observations, raw, n_envs)
    for env in range(n_envs):
        previous = first + env - n_envs
        if previous >= 0 and rollout.ends[previous]:
            previous = -1
        _observe(rollout.observations, first + env, normalizer, raw, env, rollout.observations, previous)


@hot_part
def _observe(
    target: NDArray,
    row: int,
    normalizer: Normalizer,
    raw: NDArray,
    env: int,
    observations: NDArray,
    previous: int,
) -> None:
    """Scale raw[:, env], and stack it on the frames of observations[previous], into target[row].

    If `previous` is negative the episode has just begun, and its earlier frames are zeros.
    """
    for feature in range(len(normalizer.origins)):
        origin = normalizer.origins[feature]
        if origin < 0:
            target[row, feature] = scaled(normalizer.observations, -1 - origin, raw[-1 - origin, env])
        else:
            target[row, feature] = observations[previous, origin] if previous >= 0 else 0


@part
def _forward_chunk(network: mlp.Mlp, observations: NDArray, first: int, end: int) -> int:
    """Run an MLP on the first chunk of observations[first:end], and give its number of samples."""
    count = end - first if end - first < CHUNK else CHUNK
    for k in range(count):
        for feature in range(observations.shape[1]):
            network.memory[k, feature] = observations[first + k, feature]
    mlp.forward(network, count)
    return count


@part
def _fill_values(critic: mlp.Mlp, rollout: Rollout) -> None:
    values = rollout.values
    for first in range(0, len(values), CHUNK):
        count = _forward_chunk(critic, rollout.observations, first, len(values))
        for k in range(count):
            values[first + k] = critic.memory[mlp.head_row(critic) + k, 0]


@section
def _act(
    policy: Policy,
    rollout: Rollout,
    noise: NDArray,
    period: int,
    actions: NDArray,
    first: int,
    n_envs: int,
) -> None:
    """Draw the actions of the step that begins at sample `first`.

    The rollout gets them as they are drawn, and actions[action, env] gets them clipped.
    """
    actor = policy.actor
    for first_env in range(0, n_envs, CHUNK):
        count = _forward_chunk(actor, rollout.observations, first + first_env, first + n_envs)
        for k in range(count):
            head = mlp.head_row(actor) + k
            env = first_env + k
            sample = first + first_env + k
            mask(actor.memory, head, rollout.masks, sample, MASKED)
            draw(policy, head, noise, period, env, rollout.actions, sample)
            log_p = log_probability(policy, head, rollout.actions, sample)
            rollout.log_probabilities[sample] = log_p
            for j in range(len(actions)):
                action = rollout.actions[sample, j]
                low = policy.bounds[LOW, j]
                high = policy.bounds[HIGH, j]
                if policy.output == CLIP:
                    if action < low:
                        action = low
                    elif action > high:
                        action = high
                actions[j, env] = action


@section
def _record(
    policy: Policy,
    rollout: Rollout,
    normalizer: Normalizer,
    gamma: float,
    board: Board,
    last: NDArray,
    t: int,
) -> None:
    """Store what step t left on the board: its rewards, its ends and the next observations."""
    facts = board.facts
    discounted = normalizer.discounted
    critic = policy.critic
    n_envs = discounted.shape[1]
    for env in range(n_envs):
        rollout.ends[t * n_envs + env] = facts[TERMINATED, env] + facts[TRUNCATED, env] > 0
        discounted[0, env] = discounted[0, env] * normalizer.gamma + float32(facts[REWARDS, env])
    update(normalizer.rewards, discounted, n_envs)
    _take_observations(rollout, (t + 1) * n_envs, normalizer, board.raw)

    for env in range(n_envs):
        sample = t * n_envs + env
        terminated = facts[TERMINATED, env]
        truncated = facts[TRUNCATED, env]
        reward = facts[REWARDS, env] * normalizer.rewards[FACTOR, 0]
        limit = normalizer.rewards[LIMIT, 0]
        if reward < -limit:
            reward = -limit
        elif reward > limit:
            reward = limit
        rollout.rewards[sample] = reward
        if terminated or truncated:
            discounted[0, env] = 0
            facts[TERMINATED, env] = 0
            facts[TRUNCATED, env] = 0
        if truncated and not terminated:
            # The time limit is no part of the task, so the last observation's value is added.
            _observe(critic.memory, int64(0), normalizer, last, env, rollout.observations, sample)
            mlp.forward(critic, int64(1))
            rollout.rewards[sample] += gamma * critic.memory[mlp.head_row(critic), 0]


@section
def _finish(policy: Policy, rollout: Rollout, schedule: Schedule) -> None:
    """Compute the values and the advantages of a full rollout.

        advantage = error + gamma × lambda × the next step's advantage

    This is equation 16 of Schulman et al. (2015, arXiv 1506.02438).
    """
    _fill_values(policy.critic, rollout)
    values = rollout.values
    samples = len(rollout.rewards)
    n_envs = len(values) - samples
    gamma = schedule.gamma
    for sample in range(samples - 1, -1, -1):
        next_sample = sample + n_envs
        goes_on = 1 - rollout.ends[sample]
        error = rollout.rewards[sample] + gamma * goes_on * values[next_sample] - values[sample]
        next_advantage = rollout.advantages[next_sample] if next_sample < samples else 0.0
        rollout.advantages[sample] = error + gamma * schedule.gae_lambda * goes_on * next_advantage
