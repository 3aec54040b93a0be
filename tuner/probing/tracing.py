"""Playing random actions, and writing down what happens in a form that can be compared and stored."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, islice, pairwise, repeat
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from tuner.envs.building import episode_cap
from tuner.envs.spaces import as_declared
from tuner.errors import BadKey
from tuner.records.handling import Trace


class Step(NamedTuple):
    """What an environment gave in one step. A reset counts as a step too."""

    observation: Any
    reward: float
    ended: bool
    info: dict[str, Any]


def random_steps(
    env: gym.Env, seed: int, action_seed: int | None = None, repeated: bool = False, masked: bool = True
) -> Iterator[Step]:
    """Play one episode of random actions, or as much of it as the cap allows.

    With `repeated`, the first action is taken throughout. With `masked`, action masks are followed.
    An environment that breaks Gymnasium's interface is refused.
    """
    started = env.reset(seed=seed)
    if not (isinstance(started, tuple) and len(started) == 2 and isinstance(started[1], dict)):
        raise BadKey(("env",), "reset must return (observation, info), as Gymnasium has it")
    observation, info = started
    yield Step(observation, 0.0, False, info)

    if action_seed is None:
        action_seed = seed
    masks = env.get_wrapper_attr("action_masks") if masked and has_masks(env) else None
    actions = _random_actions(env.action_space, action_seed, masks)
    if repeated and not masks:
        actions = repeat(next(actions))
    for action in islice(actions, episode_cap(env)):
        stepped = env.step(action.copy())
        if len(stepped) != 5:
            raise BadKey(("env",), "step must return (observation, reward, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = stepped
        ended = bool(terminated or truncated)
        yield Step(observation, float(reward), ended, info)
        if ended:
            return


def has_masks(env: gym.Env) -> bool:
    return env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks"))


def digest(step: Step, space: gym.Space, metric: str) -> tuple[float, float]:
    """Return one number for all that a step shows, and the step's reward.

    Of the info only the metric counts, since the rest may hold times or counters.
    """
    observation = _fitted(step.observation, space)
    parts = observation.values() if isinstance(observation, dict) else [observation]
    score = step.info.get(metric, 0)
    if not isinstance(score, int | float | np.number):
        score = 0
    facts: Any = [step.ended, score, step.reward]
    numbers = np.concatenate([*map(np.ravel, parts), facts], dtype=np.float64)
    if not np.isfinite(numbers).all():  # asked first, since mending takes longer than a cheap step
        numbers = np.nan_to_num(numbers)
    shown = np.arcsinh(numbers[:-1])  # squeezed, so that no large number hides the others
    reward = numbers[-1]
    return float((shown * _weights(len(shown))).sum()), float(reward)


def _fitted(observation: Any, space: gym.Space) -> Any:
    """Convert an observation to its space, or refuse the environment."""
    try:
        return as_declared(observation, space)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        if "broadcast" in str(error) and space.shape:
            fault = f"of shape {np.shape(observation)}, but observation_space says {space.shape}"
        else:
            fault = f"that does not fit its space ({error!r})"
        raise BadKey(("env",), f"it gave an observation {fault}") from None


class Difference(NamedTuple):
    """Where two traces part, and by how much."""

    step: int  # 0 is the reset
    size: float  # about the relative change of the observation or the reward


def first_difference(a: Trace, b: Trace) -> Difference | None:
    """Find the first step at which two traces differ, among the steps that both have."""
    scale = max(abs(reward) for _, reward in (*a, *b)) or 1.0
    for step, ((shown_a, reward_a), (shown_b, reward_b)) in enumerate(zip(a, b, strict=False)):
        if size := max(abs(shown_a - shown_b), abs(reward_a / scale - reward_b / scale)):
            return Difference(step, size)
    return None


@cache
def _weights(count: int) -> NDArray:
    return np.random.RandomState(np.random.MT19937(0)).uniform(0.5, 1.5, count)


def _random_actions(space: Any, seed: int, masks: Callable[[], Any] | None) -> Iterator[Any]:
    """Return endless random actions, of the type that SB3 would send."""
    # RandomState's draws never change between NumPy's versions, so a stored trace stays valid.
    rng = np.random.RandomState(np.random.MT19937(seed))
    if isinstance(space, spaces.Box):
        return _continuous_actions(space, rng)
    return _discrete_actions(space, rng, masks)


def _continuous_actions(space: spaces.Box, rng: np.random.RandomState) -> Iterator[Any]:
    low = np.where(np.isfinite(space.low), space.low, np.minimum(space.high, 1) - 2).astype(float)
    high = np.where(np.isfinite(space.high), space.high, low + 2).astype(float)
    dtype = np.result_type(np.float32, space.dtype)
    while True:  # in batches, since one draw takes longer than a cheap environment's step
        yield from rng.uniform(low, high, (50, *space.shape)).astype(dtype)


def _discrete_actions(space: Any, rng: np.random.RandomState, masks: Callable[[], Any] | None) -> Iterator[Any]:
    if isinstance(space, spaces.MultiBinary):
        sizes = [2] * math.prod(space.shape)
    elif isinstance(space, spaces.Discrete):
        sizes = [int(space.n)]
    else:
        sizes = np.ravel(space.nvec).tolist()
    parts = [slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]
    while True:
        chances = rng.uniform(size=sum(sizes))
        if masks:  # this lifts each legal choice above all the others
            chances += np.hstack(masks()).astype(bool)
        chosen = np.array([chances[part].argmax() for part in parts]).reshape(space.shape)
        if isinstance(space, spaces.MultiBinary):
            yield chosen.astype(np.float32)
        else:
            yield (chosen + space.start)[()]
