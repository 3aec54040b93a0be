"""Finding out how an environment behaves, by playing it."""

import random
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from tuner.envs.building import EndlessEpisode, MakeEnv, episode_cap, time_limit
from tuner.errors import BadKey

PROBES = 8  # episodes that are compared between a reused instance and fresh ones
PROBE_STEPS = 200


def last_info(env: gym.Env, seed: int) -> dict[str, Any]:
    """Of an episode of random actions. It refuses an environment that breaks Gymnasium's interface, or never ends."""
    started = env.reset(seed=seed)
    if not (isinstance(started, tuple) and len(started) == 2 and isinstance(started[1], dict)):
        raise BadKey(("env",), "reset must return (observation, info), as Gymnasium has it")
    shape, space = np.shape(started[0]), env.observation_space
    if isinstance(space, gym.spaces.Box) and shape != space.shape:
        raise BadKey(("env",), f"reset gave an observation of shape {shape}, but observation_space says {space.shape}")
    env.action_space.seed(seed)
    for _ in range(episode_cap(env)):
        stepped = env.step(env.action_space.sample())
        if len(stepped) != 5:
            raise BadKey(("env",), "step must return (observation, reward, terminated, truncated, info)")
        if stepped[2] or stepped[3]:
            return stepped[4]
    raise BadKey(("env",), str(EndlessEpisode()))


def refuse_getting_stuck(env: gym.Env, seeds: list[int]) -> None:
    """Random actions reach a goal sooner or later. An untrained policy walks into a wall, and stays there."""
    if time_limit(env):
        return
    for seed in seeds:
        env.reset(seed=seed)
        env.action_space.seed(seed)
        action = env.action_space.sample()
        if not any(any(env.step(action)[2:4]) for _ in range(episode_cap(env))):
            raise BadKey(("env",), f"with one action repeated, as an untrained policy may do, {EndlessEpisode()}")


def how_it_repeats(used: gym.Env, make_env: MakeEnv, seeds: list[int]) -> Literal["always", "when new", "never"]:
    """Whether the same seed and actions give the same episode."""
    reused = [_episode(used, seed) for seed in seeds]
    fresh, again = [], []
    for seed in seeds:
        with make_env() as env:
            fresh.append(_episode(env, seed))
        with make_env() as env:
            again.append(_episode(env, seed, in_company=True))
    if fresh != again:
        return "never"
    return "always" if reused == fresh else "when new"


def _episode(env: gym.Env, seed: int, in_company: bool = False) -> list[Any]:
    """The start of an episode under random actions, in a form that compares NaN equal to itself."""

    def frozen(observation: Any) -> Any:
        if isinstance(observation, dict):
            return {key: frozen(value) for key, value in observation.items()}
        return hash(np.asarray(observation).tobytes()) if not isinstance(observation, tuple) else repr(observation)

    trace = [frozen(env.reset(seed=seed)[0])]
    env.action_space.seed(seed)
    for _ in range(PROBE_STEPS):
        if in_company:  # seeding the global generators in reset fails once other instances draw from them too
            np.random.random(), random.random()
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        trace += [frozen(observation), repr(float(reward))]
        if terminated or truncated:
            break
    return trace
