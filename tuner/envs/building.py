"""Building one instance of an environment."""

import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from tuner import modules
from tuner.study_file.model import EnvSpec

MakeEnv = Callable[[], gym.Env]
EPISODE_CAP = 100_000  # steps, for environments that have no time limit of their own


class EndlessEpisode(RuntimeError):
    def __init__(self) -> None:
        super().__init__(f"an episode did not end within {EPISODE_CAP:,} steps; set env.max_episode_steps")

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()


def build_env(spec: EnvSpec) -> gym.Env:
    """The environment inside its time limit, inside the user's wrappers."""
    kwargs = spec.model_copy(deep=True).kwargs  # an environment may change the lists that it is given
    if builder := env_builder(spec.id):
        env = builder(**kwargs)
        if not isinstance(env, gym.Env):
            raise TypeError(f"{spec.id} gave a {type(env).__name__}, which is no gymnasium.Env")
        env = TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env
    elif spec.max_episode_steps and "max_episode_steps" in kwargs:
        raise TypeError("max_episode_steps is in its kwargs too; give it once")
    else:
        with warnings.catch_warnings():  # an older version says so each time that it is built
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            _tidy_mujoco(spec.id)
            limit: dict[str, Any] = {"max_episode_steps": spec.max_episode_steps}
            env = gym.make(spec.id.rpartition(":")[2], disable_env_checker=True, **limit | kwargs)
    for wrapper in spec.wrappers:
        for wrapper_name, wrapper_kwargs in wrapper.items():
            env = modules.load(wrapper_name)(env, **wrapper_kwargs)
    return env


def _tidy_mujoco(env_id: str) -> None:
    """MuJoCo repeats its warnings for each instance, and writes them to a file in the current folder."""
    if "mujoco" in str(getattr(gym.registry.get(env_id), "entry_point", "")) and find_spec("mujoco"):
        import_module("mujoco").set_mju_user_warning(_warn_once)


@cache
def _warn_once(message: str) -> None:
    print(f"MuJoCo: {message}", file=sys.stderr)


def env_builder(env_id: str) -> Callable[..., Any] | None:
    """The class or function that `module:name` names. None for an id, whose module is then imported."""
    module, _, name = env_id.rpartition(":")
    found = getattr(modules.import_module(module), name, None) if module else None
    return found if callable(found) and name not in gym.registry else None


def time_limit(env: gym.Env) -> int:
    """That of its wrappers, or 0."""
    limit = 0
    while isinstance(env, gym.Wrapper):
        limit, env = max(limit, vars(env).get("_max_episode_steps") or 0), env.env
    return limit


def episode_cap(env: gym.Env) -> int:
    """The steps after which an episode counts as endless."""
    return max(time_limit(env), EPISODE_CAP)
