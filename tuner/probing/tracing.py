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
    """A reset counts as a step too."""

    observation: Any
    reward: float
    ended: bool
    info: dict[str, Any]


def random_steps(
    env: gym.Env, seed: int, action_seed: int | None = None, repeated: bool = False, masked: bool = True
) -> Iterator[Step]:
    """One episode, or as much as the cap allows. It refuses an environment that breaks Gymnasium's interface."""
    started = env.reset(seed=seed)
    if not (isinstance(started, tuple) and len(started) == 2 and isinstance(started[1], dict)):
        raise BadKey(("env",), "reset must return (observation, info), as Gymnasium has it")
    yield Step(started[0], 0.0, False, started[1])
    masks = env.get_wrapper_attr("action_masks") if masked and has_masks(env) else None
    actions = _random_actions(env.action_space, seed if action_seed is None else action_seed, masks)
    if repeated and not masks:
        actions = repeat(next(actions))
    for action in islice(actions, episode_cap(env)):
        stepped = env.step(action.copy())
        if len(stepped) != 5:
            raise BadKey(("env",), "step must return (observation, reward, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = stepped
        yield Step(observation, float(reward), bool(terminated or truncated), info)
        if terminated or truncated:
            return


def has_masks(env: gym.Env) -> bool:
    return env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks"))


def digest(step: Step, space: gym.Space, metric: str) -> tuple[float, float]:
    """One number for all that the step shows, and its reward. The rest of `info` may hold times or counters."""
    try:
        observation = as_declared(step.observation, space)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        shapes = f"of shape {np.shape(step.observation)}, but observation_space says {space.shape}"
        fault = shapes if "broadcast" in str(error) and space.shape else f"that does not fit its space ({error!r})"
        raise BadKey(("env",), f"it gave an observation {fault}") from None
    parts = [*observation.values()] if isinstance(observation, dict) else [observation]
    score = step.info.get(metric, 0)
    facts: Any = [step.ended, score if isinstance(score, int | float | np.number) else 0, step.reward]
    numbers = np.concatenate([*map(np.ravel, parts), facts], dtype=np.float64)
    if not np.isfinite(numbers).all():  # asked first, since mending takes longer than a cheap environment's step
        numbers = np.nan_to_num(numbers)
    shown, reward = np.arcsinh(numbers[:-1]), numbers[-1]  # squeezed, so that no large one hides the others
    return float((shown * _weights(len(shown))).sum()), float(reward)


class Difference(NamedTuple):
    step: int  # 0 is the reset
    size: float  # about the relative change of the observation or the reward


def first_difference(a: Trace, b: Trace) -> Difference | None:
    """Within the steps that both have."""
    scale = max(abs(reward) for _, reward in (*a, *b)) or 1.0
    for step, ((shown_a, reward_a), (shown_b, reward_b)) in enumerate(zip(a, b, strict=False)):
        if size := max(abs(shown_a - shown_b), abs(reward_a / scale - reward_b / scale)):
            return Difference(step, size)
    return None


@cache
def _weights(count: int) -> NDArray:
    return np.random.RandomState(np.random.MT19937(0)).uniform(0.5, 1.5, count)


def _random_actions(space: Any, seed: int, masks: Callable[[], Any] | None) -> Iterator[Any]:
    """Without end, and of the type that SB3 would send."""
    # RandomState's draws never change between NumPy's versions, so a stored trace stays valid.
    rng = np.random.RandomState(np.random.MT19937(seed))
    if isinstance(space, spaces.Box):
        low = np.where(np.isfinite(space.low), space.low, np.minimum(space.high, 1) - 2).astype(float)
        high = np.where(np.isfinite(space.high), space.high, low + 2).astype(float)
        while True:  # in batches, since one draw takes longer than a cheap environment's step
            yield from rng.uniform(low, high, (50, *space.shape)).astype(np.result_type(np.float32, space.dtype))
    if isinstance(space, spaces.MultiBinary):
        sizes = [2] * math.prod(space.shape)
    else:
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    parts = [slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]
    while True:
        chances = rng.uniform(size=sum(sizes)) + (np.hstack(masks()).astype(bool) if masks else 0)
        chosen = np.array([chances[part].argmax() for part in parts]).reshape(space.shape)
        yield chosen.astype(np.float32) if isinstance(space, spaces.MultiBinary) else (chosen + space.start)[()]
